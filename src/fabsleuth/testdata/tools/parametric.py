"""Statistics, capability and distributions of parametric tests."""

import math

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.arguments import Finite, Order, Top
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, signed
from fabsleuth.testdata.distributions import histogram, probability_points, shape
from fabsleuth.testdata.groupings import Grouping
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import (
    Measured,
    all_measured,
    describe_limits,
    each_measured,
    limit_lines,
    limit_sets,
    statistics,
)
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import AnalysisSettings, analysis_settings
from fabsleuth.testdata.stats.capability import cpk

_FEW_RESULTS = 30
_MOST_TESTS = 200
# A limit further from the data than this many times its range would shrink the histogram to a line.
_FURTHEST_LIMIT = 6
_LIMIT_CAVEATS = {
    "latest": "Where limits changed between files, Cpk is against the latest limits.",
    "per part": "Where limits differ by part, Cpk is from each reading's distance to its own limits.",
}


@tool(needs=[TestData])
def test_stats(
    lab: Lab,
    scope: Scope,
    test: str | None = None,
    pin: str | None = None,
    by: Grouping | None = None,
    below: Finite | None = None,
    top: Top | None = None,
    order: Order = "lowest",
    first_pass: bool = False,
) -> Finding:
    """Give a test's mean, median, sigma, range, limits and Cpk, or rank all tests by Cpk.

    Args:
        test: The test's name or number. Without it, all tests are ranked.
        pin: One pin of a multi-pin test.
        by: Give the statistics for each group.
        below: Only tests whose Cpk is under this.
        top: How many tests to list.
        order: Whether the lowest or the highest Cpk comes first.
        first_pass: Use first insertions, before any retest.
    """
    selection, settings = select(lab, scope), analysis_settings(lab)
    groups: list[str] = [by] if by else []
    if test is None:
        sign = 1 if order == "lowest" else -1
        return each_cohort(
            selection,
            lambda cohort: _ranking(cohort, groups, below, top, order, settings),
            first_pass,
            rank=lambda finding: min((sign * row["cpk"] for row in finding.rows), default=math.inf),
        )
    found = all_measured(selection, test, first_pass, pin, _MOST_TESTS)
    tests: dict[int, list[int]] = {}
    for measured in found:
        tests.setdefault(id(measured.cohort), []).append(measured.test["test_id"])
    leads = list({id(measured.cohort): measured for measured in found}.values())
    rows = [
        row | lead.cohort.columns | {"subject": lead.cohort.subject}
        for lead in leads
        for row in statistics(lead.cohort, tests[id(lead.cohort)], groups, lead.pin)
    ]
    if by:
        groupings.require_recorded(rows, groups)
    finding = _named_test(rows, groups, found[0].cohort.basis, settings)
    changed = next(
        (m for m in found for r in rows if r["limits"] == "latest" and r["subject"] == m.cohort.subject), None
    )
    if changed and not by and len(found) == len(leads) and not changed.pooling:
        finding.summary = paragraphs(finding.summary, _by_limit_set(changed))
    finding.caveats += [caveat for lead in leads for caveat in lead.cohort.caveats]
    return signed(selection, finding, f"{found[0].cohort.basis} insertions")


def _by_limit_set(measured: Measured) -> str:
    told = [
        f"{describe_limits(row)} on {count(row['results'], 'result')}, of which {row['fails']:,} failed"
        + ("" if row["cpk"] is None else f" (Cpk {row['cpk']:z.2f})")
        for row in limit_sets(measured)[-6:]
    ]
    return f"The limits changed in {measured.cohort.subject}: {'; then '.join(told)}."


def _public(row: Row) -> Row:
    return {
        column: value for column, value in row.items() if column not in ("test_id", "subject", "tested_at")
    }


def _caveats(rows: list[Row]) -> list[str]:
    caveats = [
        text for limits, text in _LIMIT_CAVEATS.items() if any(row["limits"] == limits for row in rows)
    ]
    if any(row["cpk"] is not None and row["results"] < _FEW_RESULTS for row in rows):
        caveats.append(f"A Cpk from fewer than {_FEW_RESULTS} results is only a rough guide.")
    return caveats


def _capability(row: Row) -> str:
    if row.get("weakest_pin"):
        return f"The lowest Cpk of a pin is {row['cpk']:z.2f}, on {row['weakest_pin']}"
    if row["cpk"] is not None:
        return f"Cpk is {row['cpk']:z.2f} against {describe_limits(row)}"
    if row["low"] is None and row["high"] is None and row["limits"] != "per part":
        return "It has no limits, so no Cpk"
    why = "one result" if row["results"] == 1 else "values that never vary"
    return f"It has {describe_limits(row)}, but no Cpk can be had from {why}"


def _describe(row: Row, subject: str, basis: str, settings: AnalysisSettings) -> tuple[str, str]:
    """A test's conclusion and its detail."""

    def say(column: str) -> str:
        return quantity(row[column], row["unit"])

    if row["results"] == 1:
        verdict = "failed" if row["fails"] else "passed"
        return f"{subject} has one result, {say('mean')}, which {verdict}. {_capability(row)}.", ""
    lead = (
        f"{subject} has a mean of {say('mean')} and a standard deviation of {say('std')} over "
        f"{count(row['results'], 'result')} ({basis} insertions). {_capability(row)}."
    )
    detail = (
        f"The median is {say('median')}, the minimum {say('min')} and the maximum {say('max')}; "
        f"{row['fails']:,} failed ({percent(row['fail_pct'])})."
    )
    robust = cpk(row["median"], (row["q3"] - row["q1"]) / settings.pat_iqr_per_sigma, row["low"], row["high"])
    comparable = row["results"] >= _FEW_RESULTS and row["cpk"] is not None and not row.get("weakest_pin")
    if comparable and robust is not None and robust > max(1.5 * row["cpk"], 0):
        detail += f" Outliers or a long tail hold Cpk down: from the median and quartiles it is {robust:.2f}."
    return lead, detail


def _named_test(rows: list[Row], by: list[str], basis: str, settings: AnalysisSettings) -> Finding:
    public = [_public(row) for row in rows]
    several_tests = len({(row["test_id"], row["pin"]) for row in rows}) > 1
    several_cohorts = len({row["subject"] for row in rows}) > 1
    if len(rows) == 1 or (not by and not several_tests and len(rows) <= 3):
        texts = [_describe(row, f"{test_label(row)} in {row['subject']}", basis, settings) for row in rows]
        summary = paragraphs(*(text for pair in texts for text in pair))
        chart = plots.boxes(
            test_label(rows[0]), [row | {"label": row["subject"]} for row in rows], rows[0]["unit"] or "",
            _shared_limits(rows),
        )  # fmt: skip
        return Finding(summary=summary, rows=public, figures=[chart], caveats=_caveats(rows))

    apart = [name for name in ("product", "stage") if len({row[name] for row in rows}) > 1]
    # A stage's name already holds its temperature.
    apart = [name for name in apart if name not in by and (name != "stage" or by != ["temperature"])]

    def label(row: Row) -> str:
        return ", ".join(
            filter(None, [test_label(row) if several_tests else "", groupings.name(row, by + apart)])
        )

    def mean(row: Row) -> str:
        return quantity(row["mean"], row["unit"])

    low, high = min(rows, key=lambda row: row["mean"]), max(rows, key=lambda row: row["mean"])
    what = "the matching tests and pins" if several_tests else test_label(rows[0])
    lead = (
        f"The mean of {what}{'' if several_cohorts else ' in ' + rows[0]['subject']} runs from "
        f"{mean(low)} for {label(low)} to {mean(high)} for {label(high)} ({basis} insertions)."
    )
    if len({row["unit"] for row in rows}) > 1:
        lead = f"{count(len(rows), 'test or pin', 'tests or pins')} match ({basis} insertions)."
    if capable := [row for row in rows if row["cpk"] is not None]:
        worst = min(capable, key=lambda row: row["cpk"])
        lead += (
            f" The lowest Cpk is {worst['cpk']:z.2f}, for {label(worst)}, against {describe_limits(worst)}."
        )
    told = [
        f"{label(row)}: mean {mean(row)}"
        + (f", sigma {quantity(row['std'], row['unit'])}" if row["std"] is not None else "")
        + (f", Cpk {row['cpk']:z.2f}" if row["cpk"] is not None else "")
        for row in rows[:12]
    ]
    more = f" The other {len(rows) - 12:,} are in the rows." if len(rows) > 12 else ""
    title = f"{'Matching tests' if several_tests else what}: 1st, 25th, 50th, 75th and 99th percentiles"
    chart = plots.boxes(
        title, [row | {"label": label(row)} for row in rows], low["unit"] or "", _shared_limits(rows)
    )
    summary = paragraphs(lead, f"{'; '.join(told)}.{more}")
    return Finding(summary=summary, rows=public, figures=[chart], caveats=_caveats(rows))


def _shared_limits(rows: list[Row]) -> plots.Lines:
    return limit_lines(rows[0]) if len({(row["low"], row["high"]) for row in rows}) == 1 else {}


def _ranking(
    cohort: Cohort,
    by: list[str],
    below: float | None,
    top: int | None,
    order: Order,
    settings: AnalysisSettings,
) -> Finding:
    rows = statistics(cohort, by=by)
    if not rows:
        raise CannotAnswer(f"There are no measured values in {cohort.subject}.")
    groupings.require_recorded(rows, by)
    ranked = sorted(
        (r for r in rows if r["cpk"] is not None), key=lambda r: r["cpk"], reverse=order == "highest"
    )
    if not ranked:
        limited = any(row["low"] is not None or row["high"] is not None for row in rows)
        why = "has both limits and values that vary" if limited else "has limits"
        raise CannotAnswer(
            f"None of the {count(len(rows), 'measured test')} in {cohort.subject} {why}, so none has a Cpk. "
            "Name a test for its other statistics."
        )

    def label(row: Row) -> str:
        return test_label(row) + (f" for {groupings.name(row, by)}" if by else "")

    def told(some: list[Row]) -> str:
        return listing([f"{label(row)} at {row['cpk']:z.2f}" for row in some], 10)

    bound = settings.cpk_target if below is None else below
    under = [row for row in ranked if row["cpk"] < bound]
    shown = (ranked if below is None else under)[: top or (10 if below is None else None)]
    pins = any(row["pin"] for row in ranked)
    tests = count(
        len(ranked),
        *(
            ("test and group", "tests and groups")
            if by
            else ("test or pin", "tests and pins")
            if pins
            else ("test",)
        ),
    )
    tally = f"{len(under):,} of {tests} {'has' if len(under) == 1 else 'have'} a Cpk below {bound:g}"
    if below is None:
        first = ranked[0]
        lead = f"The {order} Cpk in {cohort.subject} is {first['cpk']:z.2f}, for {label(first)}. {tally}."
        detail = f"Next: {told(shown[1:])}." if shown[1:] else ""
    elif under:
        lead, detail = f"In {cohort.subject}, {tally}: {told(under[:top])}.", ""
    else:
        least = min(ranked, key=lambda row: row["cpk"])
        lead, detail = (
            f"No test in {cohort.subject} has a Cpk below {bound:g}; the lowest is {told([least])}.",
            "",
        )
    without = len(rows) - len(ranked)
    detail += f" Cpk is from all valid results of {cohort.basis} insertions, failing ones included."
    detail += f" {without:,} more have no limits or no spread, and so no Cpk." if without else ""
    charted = (shown or ranked)[:20]
    chart = plots.bars(
        f"Cpk in {cohort.subject}", [(label(row), row["cpk"]) for row in charted], "Cpk",
        {label(row) for row in charted if row["cpk"] < bound}, {f"Cpk {bound:g}": bound},
    )  # fmt: skip
    public = [_public(row) | cohort.columns for row in shown]
    return Finding(summary=paragraphs(lead, detail), rows=public, figures=[chart], caveats=_caveats(shown))


@tool(needs=[TestData])
def test_distribution(
    lab: Lab,
    scope: Scope,
    test: str,
    pin: str | None = None,
    by: Grouping | None = None,
    first_pass: bool = False,
) -> Finding:
    """Draw a test's histogram with its limits, its box plot and its normal probability plot.

    Args:
        test: The test's name or number.
        pin: One pin of a multi-pin test.
        by: Draw a box for each group.
        first_pass: Use first insertions, before any retest.
    """
    settings = analysis_settings(lab)
    found = all_measured(select(lab, scope), test, first_pass, pin)
    return each_measured(found, lambda measured: _distribution(measured, by, settings))


def _distribution(measured: Measured, by: Grouping | None, settings: AnalysisSettings) -> Finding:
    cohort, ids = measured.cohort, [measured.test["test_id"]]
    whole = statistics(cohort, ids, pin=measured.pin, per_pin=False)[0]
    groups: list[str] = [by] if by else []
    parts = (
        statistics(cohort, ids, groups, measured.pin, per_pin=not by) if by or measured.pooling else [whole]
    )
    groupings.require_recorded(parts, groups)
    labels = [groupings.name(row, groups) if by else str(row["pin"] or "All") for row in parts]
    if measured.pooling:
        pins = [row for row in (statistics(cohort, ids) if by else parts) if row["cpk"] is not None]
        weakest = min(pins, key=lambda row: row["cpk"], default={"cpk": None, "pin": None})
        whole |= {"cpk": weakest["cpk"], "cp": None, "weakest_pin": weakest["pin"]}
    lead, detail = _describe(whole, measured.subject, cohort.basis, settings)

    buckets, beyond = histogram(measured, whole)
    if form := shape(whole, buckets):
        lead += f" The distribution {form}."
    detail += f" {count(beyond, 'far result')} off the histogram can be seen on the probability plot." * bool(
        beyond
    )
    if len(parts) > 1:
        medians = sorted(zip((row["median"] for row in parts), labels, strict=True))
        (low, low_label), (high, high_label) = medians[0], medians[-1]
        detail += (
            f" Medians run from {measured.quantity(low)} ({low_label}) "
            f"to {measured.quantity(high)} ({high_label})."
        )

    lines = limit_lines(whole)
    reach = _FURTHEST_LIMIT * (buckets[-1]["end"] - buckets[0]["start"])
    near = {name: at for name, at in lines.items() if at is not None and abs(at - whole["median"]) <= reach}
    if far := [name.lower() for name, at in lines.items() if at is not None and name not in near]:
        detail += f" The {listing(far)} would be too far from the data for the histogram: see the box plot."
    figures: list[Figure] = [
        plots.histogram(f"Histogram of {measured.subject}", buckets, measured.axis, near),
        plots.boxes(
            f"{measured.label}: 1st, 25th, 50th, 75th and 99th percentiles",
            [row | {"label": label} for row, label in zip(parts, labels, strict=True)], measured.axis, lines,
        ),
        plots.scatter(
            f"Normal probability plot of {measured.label}", *probability_points(measured),
            (measured.axis, "Normal score (sigma)"), near,
        ),
    ]  # fmt: skip
    rows = [_public(row) | cohort.columns for row in ([whole, *parts] if len(parts) > 1 else [whole])]
    caveats = _caveats([whole]) + measured.pooling
    return Finding(summary=paragraphs(lead, detail), rows=rows, figures=figures, caveats=caveats)
