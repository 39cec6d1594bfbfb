"""Which tests go together, and which go with failing."""

import math

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import correlation, plots
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, significance
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import Measured, all_measured, each_measured, find_measured
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_WEAK = 0.15
_SAMPLED = "To keep this quick, an even sample of the dies was screened."


@tool(needs=[TestData])
def test_correlation(
    lab: Lab,
    scope: Scope,
    test: str | None = None,
    other_test: str | None = None,
    top: Top = 10,
    first_pass: bool = False,
) -> Finding:
    """Correlate two tests die by die, find one test's best partners, or find the tests that go with failing.

    Args:
        test: A test's name or number. Without it, all tests are screened against pass and fail.
        other_test: The second test. Without it, all tests are ranked against the first.
        top: How many tests to list.
        first_pass: Use first insertions, before any retest.
    """
    selection = select(lab, scope)
    first, second = (test, other_test) if test else (other_test, None)
    if first is None:
        alpha = analysis_settings(lab).significance
        return each_cohort(selection, lambda cohort: _with_failing(cohort.judged(), top, alpha), first_pass)
    found = all_measured(selection, first, first_pass)
    if second is None:
        return each_measured(found, lambda measured: _partners(measured, top))
    selection.find_tests(second)
    return each_measured(
        found, lambda measured: _pair(measured, find_measured(measured.cohort, second, most=1)[0])
    )


def _strength(rho: float) -> str:
    grade = (
        "strongly"
        if abs(rho) >= 0.7
        else "moderately"
        if abs(rho) >= 0.4
        else "weakly"
        if abs(rho) >= _WEAK
        else ""
    )
    return (
        f"{grade} and {'positively' if rho > 0 else 'negatively'} correlated"
        if grade
        else "practically uncorrelated"
    )


def _scatter(first: Measured, second: Measured, pair: correlation.Pair) -> Figure:
    """Without the wildest readings, which would squeeze the rest into a dot."""
    near = np.ones(len(pair.xs), dtype=bool)
    for values in (pair.xs, pair.ys):
        low, high = np.percentile(values, [2, 98])
        near &= (values >= low - 2 * (high - low)) & (values <= high + 2 * (high - low))
    title = f"{second.label} against {first.label}" + (
        "" if near.all() else f", less {count(int((~near).sum()), 'outlier')}"
    )
    return plots.scatter(title, pair.xs[near].tolist(), pair.ys[near].tolist(), (first.axis, second.axis))


def _pair(first: Measured, second: Measured) -> Finding:
    cohort, pair = first.cohort, correlation.pair(first, second)
    both, size = f"{first.label} and {second.label}", len(pair.xs)
    if size < correlation.FEWEST_DIES:
        raise CannotAnswer(
            f"Only {cohort.count(size)} in {cohort.subject} can be read on both {both}: too few to correlate."
        )
    if pair.spearman is None or pair.pearson is None:
        raise CannotAnswer(f"One of {both} never varies in {cohort.subject}, so they have no correlation.")
    noise = abs(pair.spearman) * math.sqrt(size - 1) < 1.96
    lead = (
        f"{both} are {'not correlated beyond noise' if noise else _strength(pair.spearman)} "
        f"in {cohort.subject}: Pearson's r is {pair.pearson:.2f} and Spearman's rho "
        f"{pair.spearman:.2f}, over {cohort.count(size)}."
    )
    detail = (
        "Outliers or a curve set the two apart; rho is the safer."
        if abs(pair.pearson - pair.spearman) > 0.2
        else ""
    )
    runs = "wafer" if cohort.wafers else "lot"
    if pair.within is not None and max(cohort.lots, cohort.wafers) > 1:
        detail += f" Within a {runs}, rho is {pair.within:.2f}"
        detail += (
            f", so the link is mostly between {runs}s."
            if abs(pair.within) < abs(pair.spearman) - 0.25
            else "."
        )
    row = first.columns | {"other_test": second.columns["test"], "dies": size, "pearson": pair.pearson}
    row |= {"spearman": pair.spearman, "spearman_within": pair.within, "r_squared": pair.pearson**2}
    row["slope"] = pair.pearson * pair.ys.std() / pair.xs.std()
    return Finding(
        summary=paragraphs(lead, detail),
        rows=[row | cohort.columns],
        figures=[_scatter(first, second, pair)],
        caveats=first.pooling + second.pooling,
    )


def _partners(measured: Measured, top: int) -> Finding:
    cohort, (rows, sampled) = measured.cohort, correlation.partners(measured)
    if not rows:
        raise CannotAnswer(
            f"No other test can be correlated with {measured.subject}: that takes {correlation.FEWEST_DIES} "
            "parts with values that vary on both."
        )
    best, *rest = shown = rows[:top]
    # The best of many tests reaches a higher correlation by chance than a named one does.
    noise = (
        abs(best["spearman"]) < _WEAK
        or len(rows) * math.erfc(abs(best["spearman"]) * math.sqrt((best["dies"] - 1) / 2)) > 0.05
    )
    figures = (
        f"Spearman's rho {best['spearman']:.2f}, Pearson's r "
        f"{best['pearson']:.2f}, {cohort.count(best['dies'])}"
    )
    lead = (
        f"No test is clearly correlated with {measured.subject}; the closest of {len(rows):,} is "
        f"{test_label(best)} ({figures})."
        if noise
        else f"Of {count(len(rows), 'test')}, {test_label(best)} goes most closely with {measured.subject}: "
        f"they are {_strength(best['spearman'])} ({figures})."
    )
    others = listing([f"{test_label(row)} at {row['spearman']:.2f}" for row in rest], 9)
    partner = Measured(cohort, next(t for t in cohort.selection.tests if t["test_id"] == best["test_id"]), 0)
    charts = [
        plots.bars(
            f"Correlation with {measured.label}",
            [(test_label(r), r["spearman"]) for r in shown],
            "Spearman's rho",
        ),
        _scatter(measured, partner, correlation.pair(measured, partner)),
    ]
    summary = paragraphs(lead, f"Next: {others}." if rest else "")
    caveats = measured.pooling + [_SAMPLED] * sampled
    return Finding(summary=summary, rows=_public(shown, cohort), figures=charts, caveats=caveats)


def _with_failing(cohort: Cohort, top: int, alpha: float) -> Finding:
    rows, sampled = correlation.with_failing(cohort)
    if not rows:
        raise CannotAnswer(
            f"No test in {cohort.subject} has varying values on at "
            f"least 3 failing and 3 passing {cohort.noun}s."
        )
    real = [row for row in rows if row["q"] < alpha]

    def tell(row: Row) -> str:
        medians = " against ".join(
            quantity(row[f"{side}_median"], row["unit"]) for side in ("failing", "passing")
        )
        return (
            f"{test_label(row)} reads {'higher' if row['auc'] > 0.5 else 'lower'} "
            f"(median {medians}, AUC {row['auc']:.2f})"
        )

    if real:
        lead = (
            f"In {cohort.subject}, {len(real):,} of {count(len(rows), 'test')} differ between failing and "
            f"passing {cohort.noun}s. On the failing ones, {'; '.join(map(tell, real[:3]))}."
        )
        if max(abs(row["auc"] - 0.5) for row in real) < 0.25:
            lead += " These links are real but weak: no single test tells failing from passing."
    else:
        lead = f"None of the {count(len(rows), 'test')} in {cohort.subject} goes with failing beyond noise."
    shown = (real or rows)[:top]
    chart = plots.bars(
        "How far each test sets failing parts apart",
        [(test_label(r), 2 * r["auc"] - 1) for r in shown],
        "Rank-biserial correlation",
    )
    caveats = [
        "Parts were compared within each wafer or lot, at a false discovery rate of "
        f"{100 * alpha:g} %. A link is not a cause: a part's own failing reading counts "
        "too, and tests after a stop on fail see few failing parts."
    ]
    return Finding(
        summary=paragraphs(
            lead, f"Next: {listing(map(test_label, shown[3:]))}." if real and shown[3:] else ""
        ),
        rows=_public(shown, cohort),
        figures=[chart],
        caveats=caveats + [_SAMPLED] * sampled,
        verdicts=[significance(f"links to failing in {cohort.subject}", bool(real))],
    )


def _public(rows: list[Row], cohort: Cohort) -> list[Row]:
    return [
        {column: value for column, value in row.items() if column != "test_id"} | cohort.columns
        for row in rows
    ]
