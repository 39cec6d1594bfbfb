"""Yield, bins and tests over time."""

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import bins, groupings, plots
from fabsleuth.testdata.bins import BinKind, bin_label, test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, significance
from fabsleuth.testdata.groupings import Keys, Period
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import Measured, all_measured, each_measured, mean_matrix
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stats import series
from fabsleuth.testdata.stats.screening import benjamini_hochberg
from fabsleuth.testdata.trends import SINCE, Trend, changes_at, periods
from fabsleuth.testdata.yields import RESCREEN_CAVEAT, yields

_BLOCKS = 20
_MOST_CONFIRMED = 100
_FEWEST_IN_BLOCK = 10
_ONE_LOT = (
    "There are too few lots to test on, so wafers were the unit, and a change of lot can pass for a trend."
)


@tool(needs=[TestData])
def yield_trend(
    lab: Lab,
    scope: Scope,
    by: Period | None = None,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    first_pass: bool = False,
) -> Finding:
    """Chart yield or a bin's rate over time: whether a drift or step is real, when, and which bins moved.

    Args:
        by: The points of the chart. By default lots, if there are enough.
        bin: Follow this bin's rate instead of yield.
        bin_kind: Hard bins unless "soft".
        first_pass: Use first insertions, before any retest.
    """
    alpha = analysis_settings(lab).significance

    def analyse(cohort: Cohort) -> Finding:
        cohort = cohort.judged()
        found, kind = (None, bin_kind or "hard") if bin is None else bins.find_bin(cohort, bin, bin_kind)
        shown, unit = periods(cohort, by)
        trends = {name: _rate_trend(cohort, name, found, kind, alpha) for name in {shown, unit}}
        chart, judged = trends[shown].following(trends[unit]), trends[unit]
        measure = f"the rate of {bin_label(found, kind)}" if found else f"{cohort.basis} yield"
        lead = judged.conclusion(f"{measure} of {cohort.subject}".replace(") of ", ") in "), percent)
        movers, moved = ([], "") if found else _movers(cohort, judged, kind)
        caveats = [_ONE_LOT] if unit == "wafer" and cohort.lots > 1 and judged.movement else []
        caveats += [RESCREEN_CAVEAT] if any(point.get("rescreened") for point in chart.points) else []
        return Finding(
            summary=paragraphs(
                f"{lead} {chart.out_of_control(percent)}", moved, changes_at(lab, cohort, judged)
            ),
            rows=[row | cohort.columns for row in chart.rows() + movers],
            figures=[
                chart.chart(
                    paragraphs(f"{measure}, {cohort.subject}"), "Rate (%)" if found else "Yield (%)", (0, 100)
                )
            ],
            verdicts=judged.verdicts(f"trend of {cohort.subject}"),
            caveats=caveats,
        )

    return each_cohort(select(lab, scope), analyse, first_pass)


def _in_time(points: list[Row], cohort: Cohort, by: str) -> list[Row]:
    if by not in groupings.CALENDAR:
        groupings.require_recorded(points, [by])
    points = [point for point in points if point[by] is not None]
    if len(points) < 2:
        raise CannotAnswer(
            f"A trend needs several lots, wafers or dates, and {cohort.subject} has "
            + (
                f"only one {groupings.noun(by)}."
                if by not in groupings.CALENDAR
                else "no more than one of each."
            )
        )
    return points


def _rate_trend(cohort: Cohort, by: str, found: Row | None, kind: BinKind, alpha: float) -> Trend:
    if found:
        column, sizes = "rate_pct", "tested"
        points = bins.one_bin_rates(cohort, kind, [by], found["bin"])
    else:
        column, sizes = (
            ("first_pass_yield_pct", "first_pass_dies") if cohort.first_pass else ("yield_pct", "dies")
        )
        points = [row for row in yields(cohort, [by]) if row[column] is not None]
    points = _in_time(points, cohort, by)
    # A small lot scatters by counting noise alone, however steady the large ones are.
    dies = np.array([point[sizes] for point in points], dtype=float)
    rate = np.clip(np.median([point[column] for point in points]) / 100, 1 / (dies + 1), dies / (dies + 1))
    return Trend.of(by, points, column, alpha, 100 * np.sqrt(rate * (1 - rate) / dies))


def _movers(cohort: Cohort, trend: Trend, kind: BinKind) -> tuple[list[Row], str]:
    """The bins whose rates differ most between the trend's two parts."""
    when = trend.points[trend.split]["tested_at"]
    if trend.movement is None or when is None or when == trend.points[0]["tested_at"]:
        return [], ""
    rows = [
        {
            "bin": row["bin"],
            "bin_name": row["bin_name"],
            "before_pct": row["rates"][0],
            "after_pct": row["rates"][1],
        }
        for row in bins.bin_gaps(cohort, kind, SINCE, when=when)[:5]
    ]
    told = [
        f"{bin_label(r, kind)}, from {percent(r['before_pct'])} to {percent(r['after_pct'])}"
        for r in rows[:3]
    ]
    since = f"From {trend.name(trend.split)} on, against the time before, the top bin movers are"
    return rows, f"{since} {'; '.join(told)}." if rows else ""


@tool(needs=[TestData])
def test_drift(
    lab: Lab, scope: Scope, test: str | None = None, by: Period | None = None, first_pass: bool = False
) -> Finding:
    """Say whether a parametric test's level drifts or steps over time, when, and what changed then.

    Args:
        test: The test's name or number. Without it, all tests are screened for drift.
        by: The points of the chart. By default lots, if there are enough.
        first_pass: Use first insertions, before any retest.
    """
    selection, alpha = select(lab, scope), analysis_settings(lab).significance
    if test is None:
        return each_cohort(selection, lambda cohort: _screen(cohort, by, alpha), first_pass)
    return each_measured(all_measured(selection, test, first_pass), lambda m: _drift(lab, m, by, alpha))


def _levels(measured: Measured, by: str) -> list[Row]:
    keys = Keys([by])
    points = measured.rows(f"""
        SELECT {keys.select}, min(tested_at) AS tested_at, count(*) AS results, median(value) AS median,
               avg(value) AS mean FROM readings GROUP BY {keys.group}
    """)
    return groupings.in_order(points, [by])


def _drift(lab: Lab, measured: Measured, by: Period | None, alpha: float) -> Finding:
    cohort = measured.cohort
    shown, unit = periods(cohort, by)
    caveats = measured.pooling
    if by is None and len(_levels(measured, unit)) < 2:
        chart = judged = Trend.of("block", _blocks(measured), "median", alpha)
        caveats.append(
            "With one run in scope, its parts were followed in test order, in blocks."
            + " Probing order follows position, so a pattern on the wafer looks like drift."
            * bool(cohort.wafers)
        )
    else:
        points = {name: _in_time(_levels(measured, name), cohort, name) for name in {shown, unit}}
        trends = {name: Trend.of(name, own, "median", alpha) for name, own in points.items()}
        chart, judged = trends[shown].following(trends[unit]), trends[unit]
        caveats += [_ONE_LOT] if unit == "wafer" and cohort.lots > 1 and judged.movement else []
    lead = judged.conclusion(f"The median of {measured.subject}", measured.quantity)
    size = ""
    spread = measured.rows(
        "SELECT quantile_cont(value, 0.75) - quantile_cont(value, 0.25) AS iqr FROM readings"
    )
    if judged.moving and spread[0]["iqr"]:
        size = (
            f"The move is {np.ptp(judged.fitted) * 1.349 / spread[0]['iqr']:.2g} "
            "robust sigmas of all its readings."
        )
    changed = "" if judged.by == "block" else changes_at(lab, cohort, judged)
    return Finding(
        summary=paragraphs(f"{lead} {chart.out_of_control(measured.quantity)}", f"{size} {changed}"),
        rows=[measured.columns | row | cohort.columns for row in chart.rows()],
        figures=[chart.chart(f"Median of {measured.subject}", measured.axis)],
        verdicts=judged.verdicts(f"drift of {measured.subject}"),
        caveats=caveats,
    )


def _blocks(measured: Measured) -> list[Row]:
    size = measured.rows("SELECT count(DISTINCT part_id) AS parts FROM readings")[0]["parts"]
    blocks = min(_BLOCKS, size // _FEWEST_IN_BLOCK)
    if blocks < series.FEWEST_POINTS:
        raise CannotAnswer(
            f"{measured.subject} was measured on {count(size, 'part')} of one run: too few for a drift."
        )
    return measured.rows(f"""
        SELECT min(place) AS block, NULL AS tested_at, count(*) AS results, median(value) AS median,
               avg(value) AS mean
        FROM (SELECT value, dense_rank() OVER (ORDER BY tested_at, file, sequence) AS place FROM readings)
        GROUP BY floor((place - 1) * {blocks} / {size}) ORDER BY block
    """)


def _screen(cohort: Cohort, by: Period | None, alpha: float) -> Finding:
    unit = periods(cohort, by)[1]
    points, tests, means = mean_matrix(cohort, [unit])
    if len(points) < series.FEWEST_POINTS or not tests:
        raise CannotAnswer(
            f"A screen for drift needs measured values from at least {series.FEWEST_POINTS} lots, wafers or "
            f"days, and {cohort.subject} has {len(points)}. Name a test to follow it in test order."
        )
    # A test that a lot lacks takes its median there, which argues for no movement.
    filled = np.where(np.isnan(means), np.nanmedian(means, axis=0), means)
    q = benjamini_hochberg(series.order_scores(filled))
    rows = []
    for index in np.argsort(q)[: min(_MOST_CONFIRMED, np.count_nonzero(q < alpha))]:
        values = filled[:, index]
        moved = series.movement(values)
        row = {"kind": moved.kind, "from": moved.start, "to": moved.end, "q": q[index]}
        row["sigmas"] = abs(moved.end - moved.start) / (series.short_term_sigma(values) or np.inf)
        row["at"] = groupings.name(points[moved.at], [unit]) if moved.kind == "step" else None
        row["date"] = points[moved.at]["tested_at"] if moved.kind == "step" else None
        rows += [tests[index] | row | cohort.columns] if moved.p < alpha else []
    rows.sort(key=lambda row: -row["sigmas"])
    told = [
        f"{test_label(row)} {'stepped' if row['at'] else 'drifted'} from "
        f"{quantity(row['from'], row['unit'])} "
        f"to {quantity(row['to'], row['unit'])}"
        + (f" at {row['at']}" if row["at"] else "")
        + (f" ({row['date']:%Y-%m-%d})" if row["date"] else "")
        for row in rows
    ]
    over = f"from {groupings.noun(unit)} to {groupings.noun(unit)} in {cohort.subject}"
    moving = f"{'At least ' * bool(np.count_nonzero(q < alpha) > _MOST_CONFIRMED)}{len(rows):,}"
    summary = (
        f"{moving} of {count(len(tests), 'test')} moved by more than noise {over}: {'; '.join(told[:5])}."
    )
    chart = plots.bars(
        "Size of each move", [(test_label(row), row["sigmas"]) for row in rows], f"Sigmas of a {unit}'s mean"
    )
    return Finding(
        summary=summary
        if rows
        else f"None of the {count(len(tests), 'test')} drifts or steps beyond noise {over}.",
        rows=rows,
        figures=[chart] if rows else [],
        verdicts=[significance(f"drift in {cohort.subject}", bool(rows))],
        caveats=[f"Means of passing results were screened at a false discovery rate of {100 * alpha:g} %."],
    )
