"""Comparison of groups: the gap, what makes it up, and whether it is noise."""

from datetime import date
from typing import Literal, cast

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata.arguments import Percent
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, cohorts, each, paragraphs
from fabsleuth.testdata.compare import splits
from fabsleuth.testdata.compare.report import Question, compare
from fabsleuth.testdata.groupings import SCOPE_FIELDS, Grouping
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import Selection, select
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.tools.yields import yield_summary

# A retest can hide a fault of these, or move the die to another of them.
_EQUIPMENT = ("site", "tester", "probe_card", "load_board", "handler", "operator")


@tool(needs=[TestData])
def compare_groups(
    lab: Lab,
    scope: Scope,
    by: Literal[Grouping, "date", "yield"] | None = None,
    split_date: date | None = None,
    below: Percent | None = None,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    test: str | None = None,
    first_pass: bool | None = None,
) -> Finding:
    """Compare testers, sites, cards, lots, revisions or dates: the gap, its bins and whether it is noise.

    Name the groups in the scope, or none for all of them. One named group is compared with the rest. A
    wafer that two groups both probed is compared die by die.

    Args:
        by: What to compare. By default, what the scope names.
        split_date: Compare the time from this date on with the time before.
        below: With `by` "yield", the percentage under which a lot is low. By default the lowest third are.
        bin: Compare this bin's rate, among the dies that reached its test, instead of yield.
        bin_kind: Hard bins unless "soft".
        test: Compare this test's readings instead of yield.
        first_pass: Use first insertions. That is the default for sites, testers, cards and boards.
    """
    selection = select(lab, scope)
    implied = "date" if split_date else None if below is None else "yield"
    grouping = by or implied or splits.implied_grouping(selection.scope)
    if (grouping == "date") != (split_date is not None):
        raise UsageError('compare_groups takes `split_date` with `by` "date", and only then.')
    if test:
        selection.find_tests(test)
    question = Question(bin, bin_kind, test, analysis_settings(lab).significance)
    first = grouping in _EQUIPMENT and _has_retests(selection) if first_pass is None else first_pass
    field = SCOPE_FIELDS.get(grouping)

    def cohorts_of(some: Selection) -> list[Cohort]:
        found = cohorts(some, first, unsaid=field)
        return splits.across_stages(found) if grouping in ("stage", "temperature") else found

    named = cohorts_of(selection)
    alone = field is not None and len({str(name).casefold() for name in getattr(scope, field)}) == 1
    near = selection if grouping == "lot" and not (scope.since or scope.until or scope.last_lots) else None
    wider = cohorts_of(select(lab, _without(scope, grouping, selection), near)) if alone else named
    pairs = [(own, cohort) for own in named for cohort in wider if cohort.columns == own.columns]

    def analyse(pair: tuple[Cohort, Cohort]) -> Finding:
        own, cohort = pair
        if split_date:
            groups = splits.by_date(split_date)
        elif grouping == "yield":
            groups = splits.by_yield(cohort.judged(), below)
        else:
            groups = splits.against_rest(own, grouping) if alone else splits.by_grouping(cohort, grouping)
        return compare(cohort, *groups, question)

    try:
        return each(pairs, analyse, lambda pair: pair[1])
    except CannotAnswer:
        if field is None or bin is not None or test or not _spans_groups(selection, grouping):
            raise
    finding = yield_summary(lab, scope, [cast(Grouping, grouping)], first)
    lead, _, detail = finding.summary.partition("\n\n")
    note = "The groups share no product and stage, so the gap was neither tested nor split into bins."
    return finding.model_copy(update={"summary": paragraphs(f"{lead} {note}", detail)})


def _spans_groups(selection: Selection, grouping: str) -> bool:
    return (
        len(selection.rows(f"SELECT DISTINCT {grouping} FROM parts WHERE {grouping} IS NOT NULL LIMIT 2")) > 1
    )


def _has_retests(selection: Selection) -> bool:
    return bool(selection.rows("SELECT 1 FROM parts WHERE NOT is_first LIMIT 1"))


def _without(scope: Scope, grouping: str, selection: Selection) -> Scope:
    """The scope with every group in it. A wafer's peers are the other wafers of its lot."""
    wider: dict[str, object] = {SCOPE_FIELDS[grouping]: []}
    if grouping == "wafer":
        lots = selection.rows("SELECT DISTINCT lot FROM parts WHERE lot IS NOT NULL")
        wider |= {"lots": [row["lot"] for row in lots], "last_lots": None}
    return scope.model_copy(update=wider)
