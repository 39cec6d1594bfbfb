"""Wafer sort against final test."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, groupings, plots
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import bin_label, test_label
from fabsleuth.testdata.cohorts import Cohort, chance, cohorts, each, paragraphs
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stages import FEWEST_UNITS, Paired, Stages, match_stages, paired
from fabsleuth.testdata.stats.screening import screen_numbers
from fabsleuth.testdata.yields import yields

if TYPE_CHECKING:
    import pyarrow as pa

_UNMATCHED = (
    "units cannot be matched to dies: that takes a chip id at final test, with the same id at sort or in a "
    "table of chip ids"
)


@tool(needs=[TestData])
def sort_vs_final(lab: Lab, scope: Scope, test: str | None = None, top: Top = 5) -> Finding:
    """Compare wafer sort with final test on the same units or lots: yields, escapes, and test correlation.

    Args:
        test: Compare this test's readings at the two stages. Without it, all shared tests are compared.
        top: How many bins, wafers and tests to name.
    """
    wanted = select(lab, scope)
    stages, alpha = match_stages(lab, wanted), analysis_settings(lab).significance
    if not stages.sort_lots:
        raise CannotAnswer(
            f"No final test data can be linked to {wanted.describe()}: no final lot has its id, and no "
            "genealogy or chip id leads to one."
        )
    named = [] if None in stages.sort_lots else list(stages.sort_lots)
    final = select(lab, Scope(lots=named, stage="final"))
    at_sort: dict[str, list[Row]] = {}
    for row in yields(stages.sort, ["lot", "stage"]):
        at_sort.setdefault(row["lot"], []).append(row)
    # A die must pass every sort stage, so the last one that it reaches has the good dies.
    sorted_dies = {
        lot: (min(r["good"] for r in rows), max(r["dies"] for r in rows)) for lot, rows in at_sort.items()
    }
    finding = each(
        cohorts(final), lambda cohort: _compare(stages, cohort, sorted_dies, test, top, alpha), lambda c: c
    )
    finding.scope = f"{wanted.describe()} and its related lots, final insertions"
    parents = [lot for lots in stages.sort_lots.values() for lot in lots]
    finding.sources += select(lab, Scope(lots=parents, stage="sort")).sources() if parents else []
    finding.sources += context.sources(lab, "genealogy", "chip_ids")
    return finding


def _compare(
    stages: Stages,
    cohort: Cohort,
    sorted_dies: dict[str, tuple[int, int]],
    test: str | None,
    top: int,
    alpha: float,
) -> Finding:
    units = stages.of(cohort)
    matched = Counter(units["lot"].to_pylist())
    lots, unlinked = [], []
    for row in yields(cohort, ["lot"]):
        parents = stages.sort_lots.get(row["lot"], [])
        good, dies = (sum(sorted_dies[parent][at] for parent in parents) for at in (0, 1))
        if parents:
            at_sort = {"sort_lots": parents, "sort_yield_pct": 100 * good / dies, "sort_dies": dies}
            lots.append(
                {
                    "lot": row["lot"],
                    **at_sort,
                    "final_yield_pct": row["yield_pct"],
                    "units": row["dies"],
                    "matched": matched[row["lot"]],
                }
            )
        else:
            unlinked.append(row["lot"] or "a lot with no id")
    if not lots and not len(units):
        raise CannotAnswer(
            f"No sort data can be linked to {cohort.subject}. Load the lot genealogy, or a table of chip ids."
        )
    if test and len(units) < FEWEST_UNITS:
        raise CannotAnswer(f"Test {test} cannot be compared in {cohort.subject}, as {_UNMATCHED}.")
    finding = _by_lot(cohort, lots, alpha) if lots else Finding(summary="")
    finding.caveats += [f"No sort lot is linked to {listing(unlinked)}."] * bool(unlinked)
    if not len(units):
        finding.summary += f" Its {_UNMATCHED}."
        return finding

    readings, total = paired(stages, units, test), sum(row["units"] for row in lots)
    escapes, tests = _escapes(units, top), _tests(readings, test, top)
    warnings = _warnings(readings, top, alpha)
    order = [tests, finding, escapes, warnings] if test else [finding, escapes, warnings, tests]
    lead, _, rest = escapes.summary.partition("\n\n")
    texts = (
        [part.summary for part in order]
        if test
        else [f"{finding.summary} {lead}", rest, warnings.summary, tests.summary]
    )
    if len(units) < total:
        finding.caveats.append(
            f"{len(units):,} of the {count(total, 'unit')} at final test were matched to a die in scope."
        )
    return Finding(
        summary=paragraphs(*texts),
        rows=[row | cohort.columns for part in order for row in part.rows],
        figures=[figure for part in order for figure in part.figures],
        verdicts=[verdict for part in order for verdict in part.verdicts],
        caveats=finding.caveats
        + ["Only dies that pass sort are packaged, which narrows the range and understates a correlation."]
        * bool(tests.rows)
        + [f"Readings are those of a sample of {len(readings.failed):,} units."] * readings.sampled,
    )


def _by_lot(cohort: Cohort, lots: list[Row], alpha: float) -> Finding:
    at_sort, at_final = ([row[column] for row in lots] for column in ("sort_yield_pct", "final_yield_pct"))
    told = [
        f"lot {row['lot']} yields {percent(row['final_yield_pct'])} at "
        f"{groupings.stage_name(cohort.stage or '')}, after "
        f"{percent(row['sort_yield_pct'])} at sort"
        + f" as lot {listing(row['sort_lots'], 3)}"
        * (row["sort_lots"] != [row["lot"]])
        for row in sorted(lots, key=lambda row: row["final_yield_pct"])
    ]
    found = screen_numbers(at_final, {"sort": at_sort}, [row["sort_lots"][0] for row in lots])
    if not found:
        return Finding(
            summary=f"{'; '.join(told[:5])}.",
            rows=lots,
            caveats=["Correlating the yields takes at least 5 lots that differ."] * (len(lots) > 1),
        )
    real = found[0].p < alpha
    summary = (
        f"Over {cohort.subject}, final yield (median {percent(float(np.median(at_final)))}) "
        f"{'goes' if real else 'does not clearly go'} with sort yield "
        f"(median {percent(float(np.median(at_sort)))}): "
        f"rank correlation {found[0].rho:.2f}, {chance(found[0].p)}. At the lowest, {told[0]}."
    )
    chart = plots.scatter(
        f"Final against sort yield, {cohort.subject}",
        at_sort,
        at_final,
        ("Sort yield (%)", "Final yield (%)"),
    )
    verdict = Verdict(
        subject=f"final against sort yield of {cohort.subject}",
        value="significant" if real else "not significant",
    )
    return Finding(summary=summary, rows=lots, figures=[chart], verdicts=[verdict])


def _escapes(units: pa.Table, top: int) -> Finding:
    rows = units.select(
        ["sort_lot", "wafer", "sort_passed", "passed", "hard_bin", "hard_bin_name"]
    ).to_pylist()
    good = [row for row in rows if row["sort_passed"]]
    escaped = [row for row in good if row["passed"] is False]
    rejects = [row for row in rows if row["sort_passed"] is False]
    bins = [
        {"bin": number, "bin_name": name, "escapes": size, "escapes_pct": 100 * size / len(good)}
        for (number, name), size in Counter(
            (row["hard_bin"], row["hard_bin_name"]) for row in escaped
        ).most_common()
    ]
    built, lost = (Counter((row["sort_lot"], row["wafer"]) for row in part) for part in (good, escaped))
    wafers: list[Row] = [
        {
            "lot": lot,
            "wafer": wafer,
            "units": size,
            "escapes": lost[lot, wafer],
            "escapes_pct": 100 * lost[lot, wafer] / size,
        }
        for (lot, wafer), size in built.items()
    ]
    wafers.sort(key=lambda row: -row["escapes_pct"])
    lead = f"Of {count(len(good), 'matched unit')} that passed sort, {len(escaped):,} failed final test"
    lead += f" ({percent(100 * len(escaped) / len(good))}), most in {bin_label(bins[0])}." if escaped else "."
    if rejects:
        passing = sum(bool(row["passed"]) for row in rejects)
        lead += (
            f" {count(len(rejects), 'unit')} had failed sort and should not have been built "
            f"({passing:,} passed final test): check the pick map's offset and orientation."
        )
    by_bin = listing((f"{row['escapes']:,} in {bin_label(row)}" for row in bins), top)
    by_wafer = [
        f"{percent(row['escapes_pct'])} on {groupings.name(row, ['wafer'])}"
        for row in (wafers[:1] + wafers[-1:])
    ]
    detail = f"The escapes are {by_bin}." + (
        f" By wafer they run from {by_wafer[1]} to {by_wafer[0]}." if len(wafers) > 1 else ""
    )
    chart = plots.bars(
        "Passed sort, failed final test", [(bin_label(row), row["escapes"]) for row in bins], "Units"
    )
    return Finding(
        summary=paragraphs(lead, detail * bool(escaped)),
        rows=bins + wafers[:top],
        figures=[chart] * bool(bins),
    )


def _tests(readings: Paired, asked: str | None, top: int) -> Finding:
    pairs = [(pair, row) for pair in readings.common() if (row := readings.agreement(*pair))]
    if not pairs:
        if asked:
            raise CannotAnswer(f"Test {asked} has no readings that vary on the same units at both stages.")
        return Finding(summary="No measured test has the same name at both stages.")
    pairs.sort(key=lambda item: item[1]["rho"])

    def told(row: Row) -> str:
        shift = "+" * (row["median_shift"] > 0) + quantity(row["median_shift"], row["unit"])
        return (
            f"{test_label(row)} has a rank correlation of {row['rho']:.2f} between sort and final test "
            f"over {count(row['units'], 'unit')}, with a median shift of {shift}"
        )

    (columns, least), most = pairs[0], pairs[-1][1]
    summary = (
        f"{told(least)}."
        if len(pairs) == 1
        else f"Of {len(pairs):,} tests measured at both stages, {told(most)}; at the least, {told(least)}."
    )
    return Finding(
        summary=summary,
        rows=[row for _, row in pairs[: max(top, 50)]],
        figures=[_scatter(readings, *columns, least)],
    )


def _scatter(readings: Paired, sort_column: int, final_column: int, test: Row) -> Figure:
    x, y = readings.at_sort[:, sort_column], readings.at_final[:, final_column]
    known, unit = np.isfinite(x + y), f" ({test['unit']})" * bool(test["unit"])
    return plots.scatter(
        f"{test_label(test)}, unit by unit",
        x[known].tolist(),
        y[known].tolist(),
        (f"Sort{unit}", f"Final test{unit}"),
    )


def _warnings(readings: Paired, top: int, alpha: float) -> Finding:
    screened = readings.warnings()
    real = [row for row in screened if row["q"] < alpha][:top]
    if not screened:
        return Finding(summary="")
    told = [
        f"{test_label(row)} ({quantity(row['escapes_median'], row['unit'])} against "
        f"{quantity(row['others_median'], row['unit'])})"
        for row in real
    ]
    summary = (
        f"At sort, the escapes already differed from the rest of their wafers in {listing(told)}."
        if real
        else f"At sort, the escapes differed from the rest in none of  {count(len(screened), 'test')}."
    )
    return Finding(
        summary=summary,
        rows=real,
        verdicts=[
            Verdict(
                subject="sort readings of the escapes", value="significant" if real else "not significant"
            )
        ],
    )
