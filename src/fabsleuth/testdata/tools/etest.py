"""E-test (PCM, WAT), alone and against test data."""

from contextlib import suppress

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import context
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs
from fabsleuth.testdata.etest import responses, wafer_medians
from fabsleuth.testdata.etest.relations import relate
from fabsleuth.testdata.etest.report import report
from fabsleuth.testdata.etest.summary import groups
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import all_measured, each_measured
from fabsleuth.testdata.resolve import describe
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_MOST_PRODUCTS_TOLD = 6
_FEW_LOTS = 6
_BREAK = "\n\n"


@tool(needs=[context.ETest, TestData])
def etest_correlation(
    lab: Lab,
    scope: Scope,
    parameter: str | None = None,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    test: str | None = None,
    pattern: str | None = None,
    first_pass: bool = False,
    top: Top = 10,
) -> Finding:
    """Find which e-test (PCM, WAT) parameters go with yield, a bin, a test or a wafer pattern.

    Args:
        parameter: One e-test parameter. Without it, all are screened.
        bin: Correlate with this bin's rate instead of yield.
        bin_kind: Hard bins unless "soft".
        test: Correlate with this test's median instead of yield.
        pattern: Correlate with loss at the "edge" or "centre", or with a class of map such as "Scratch".
        first_pass: Use first insertions, before any retest.
        top: How many parameters to list.
    """
    if sum(given is not None for given in (bin, test, pattern)) > 1:
        raise UsageError("etest_correlation takes one of bin, test and pattern at a time.")
    selection = select(lab, scope)

    def analyse(cohort: Cohort) -> Finding:
        if pattern:
            return relate(lab, responses.of_pattern(cohort, pattern), parameter, top)
        response = responses.of_yield(cohort) if bin is None else responses.of_bin(cohort, bin, bin_kind)
        return relate(lab, response, parameter, top)

    if test:
        measured = all_measured(selection, test, first_pass)
        finding = each_measured(measured, lambda item: relate(lab, responses.of_test(item), parameter, top))
    else:
        finding = each_cohort(selection, analyse, first_pass)
    if len(selection.scope.lots or selection.scope.wafers) in range(1, _FEW_LOTS):
        _add_what_stands_out(lab, scope, parameter, finding)
    finding.sources[:0] = context.sources(lab, "etest")
    return finding


def _add_what_stands_out(lab: Lab, scope: Scope, parameter: str | None, finding: Finding) -> None:
    """A lot that is shifted as a whole shows no correlation among its own wafers."""
    with suppress(CannotAnswer):
        alone = etest_summary(lab, scope, parameter)
        if abnormal := [verdict for verdict in alone.verdicts if verdict.value == "abnormal"]:
            finding.summary = f"{alone.summary.partition(_BREAK)[0]} {finding.summary}"
            finding.rows += [row for row in alone.rows if "lot" in row]
            finding.verdicts += abnormal


@tool(needs=[context.ETest])
def etest_summary(lab: Lab, scope: Scope, parameter: str | None = None, top: Top = 6) -> Finding:
    """Show e-test (PCM, WAT) values, outlier and out-of-limit wafers, and whether a parameter has moved.

    Args:
        parameter: One e-test parameter. Without it, all are checked.
        top: How many things that stand out to name.
    """
    medians, settings = wafer_medians(context.etest(lab)), analysis_settings(lab)
    columns = medians.find(parameter) if parameter else range(len(medians.parameters))
    found = []
    for group in groups(lab, medians, scope):
        measured = medians.sites[group.judged].sum(axis=0)
        mine = [column for column in columns if measured[column]]
        apart = [[column] for column in mine] if parameter and len(mine) <= top else [mine]
        found += [report(group, some, settings, top) for some in apart if some]
    if not found:
        raise CannotAnswer(f"{parameter} was not measured at e-test in {describe(scope)}.")
    found.sort(key=lambda finding: not any(v.value in ("abnormal", "significant") for v in finding.verdicts))
    untold = len(found) - _MOST_PRODUCTS_TOLD
    caveats = [caveat for finding in found for caveat in finding.caveats]
    return Finding(
        summary=paragraphs(*(finding.summary for finding in found[:_MOST_PRODUCTS_TOLD])),
        rows=[row for finding in found for row in finding.rows],
        figures=[figure for finding in found[:3] for figure in finding.figures],
        verdicts=[verdict for finding in found for verdict in finding.verdicts],
        caveats=[*dict.fromkeys(caveats), *[f"{untold} more products are only in the rows."] * (untold > 0)],
        scope=f"{describe(scope).replace('test data', 'e-test')}, wafer medians at e-test",
        sources=context.sources(lab, "etest"),
    )
