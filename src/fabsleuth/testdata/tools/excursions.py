"""Why yield was lost, and what the low lots share."""

from typing import Literal

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import context
from fabsleuth.testdata.arguments import Percent, Top
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, cohorts, each, each_cohort
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select

Factor = Literal[
    "tool", "chamber", "change", "test_cell", "tester", "probe_card", "load_board", "handler", "revision",
    "program", "facility", "operator", "slot",
]  # fmt: skip


@tool(needs=[TestData])
def explain_excursion(
    lab: Lab, scope: Scope, bin: int | None = None, bin_kind: BinKind | None = None, top: Top = 3
) -> Finding:
    """Explain why a lot, wafer or period lost yield, and rank the causes with the evidence for each.

    It finds the baseline, splits the loss into bins and tests, rules out test artefacts, reads the wafer
    maps, and screens e-test, equipment and dated changes. With no lot named it finds the worst lots.

    Args:
        bin: Explain only this bin's loss.
        bin_kind: Hard bins unless "soft".
        top: How many excursions to explain when the scope holds several lots.
    """
    from fabsleuth.testdata.excursion.explain import Survey, survey
    from fabsleuth.testdata.excursion.report import report

    surveys, refusals = [], []
    for cohort in cohorts(select(lab, scope)):
        try:
            surveys.append(survey(lab, cohort, bin, bin_kind))
        except CannotAnswer as error:
            refusals.append(str(error))
    if not surveys:
        raise CannotAnswer(refusals[0])
    surveys.sort(key=lambda found: -found.worst)
    causes: list[str] = []

    def analyse(found: Survey) -> Finding:
        finding = report(lab, found, top if found is surveys[0] else 1)
        causes.extend(finding.causes)
        return finding

    finding = each(
        surveys, analyse, lambda found: found.cohort, "final yield, with causes from first insertions"
    )
    finding.caveats += refusals[:3]
    return _completed(lab, finding, causes, "etest", "history", "changes")


@tool(needs=[TestData])
def commonality(
    lab: Lab,
    scope: Scope,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    factor: Factor | None = None,
    step: str | None = None,
    below: Percent | None = None,
    first_pass: bool = False,
) -> Finding:
    """Find what low-yield lots or wafers have in common: tool, chamber, tester, card, revision or slot.

    The low lots in scope are compared with all other lots of their product and stage. False discoveries
    are controlled, and factors that the data cannot tell apart are named.

    Args:
        bin: Look at this bin's first-pass loss instead of yield.
        bin_kind: Hard bins unless "soft".
        factor: Screen only this kind. "tool" takes in chambers, and "test_cell" all test equipment.
        step: Screen only the process steps with this word in their name, such as "etch".
        below: Call a lot low if its yield is under this percentage; by default, if it is abnormal.
        first_pass: Use first-pass yield, before any retest.
    """
    from fabsleuth.testdata.commonality.population import with_bin
    from fabsleuth.testdata.commonality.report import commonality_of

    causes: list[str] = []

    def analyse(cohort: Cohort) -> Finding:
        population, column = with_bin(lab, cohort, bin, bin_kind)
        finding = commonality_of(
            lab, cohort, population, column, factor=factor, step=step, below=below, first_pass=first_pass
        )
        causes.extend(finding.causes)
        return finding

    basis = "first-pass loss" if first_pass or bin is not None else "final yield"
    return _completed(
        lab, each_cohort(select(lab, scope), analyse, basis=basis), causes, "history", "changes"
    )


def _completed(lab: Lab, finding: Finding, causes: list[str], *tables: str) -> Finding:
    sources = finding.sources + context.sources(lab, *tables)
    return finding.model_copy(update={"causes": list(dict.fromkeys(causes)), "sources": sources})
