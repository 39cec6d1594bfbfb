"""What makes up a gap in yield: its bins, its failing tests, and the readings that shifted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.core.wording import listing, percent, quantity
from fabsleuth.testdata import bins
from fabsleuth.testdata.bins import BinKind, bin_label, test_label
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.compare.contrasts import Contrast
from fabsleuth.testdata.groupings import Keys
from fabsleuth.testdata.parametric import mean_matrix
from fabsleuth.testdata.stats.differences import screen_columns
from fabsleuth.testdata.stats.screening import Floats, benjamini_hochberg

_MOST_ROWS = 8
# Bin rates have long tails, so a bin is called out by itself only at this share of the false-alarm rate.
_BIN_SHARE = 0.05
# It must also cost the group in focus this many dies, and this share of them, beyond the others' rate.
_FEWEST_EXTRA, _LEAST_EXTRA = 10, 0.01


@dataclass(frozen=True)
class MakeUp:
    """Rows of `kind` "bin", "test" and "shift", their wording, and the bin that differs by itself, if any."""

    rows: list[Row]
    text: str
    clear_bin: str = ""


def make_up(cohort: Cohort, side: str, params: Row, kind: BinKind, found: Contrast, alpha: float) -> MakeUp:
    """`side` is SQL that gives 0 for the group in focus and 1 for the rest."""
    by_bin = _rates("bin", bins.bin_gaps(cohort, kind, side, **params))
    by_test = _rates("test", bins.test_gaps(cohort, side, **params))
    replicated = found.unit != "die" and found.sound and cohort.lots > 0
    shifted = _shifts(cohort, side, params, found, alpha) if replicated else []
    clear = _clear_bins(cohort, side, params, kind, found, alpha * _BIN_SHARE) if replicated else set()

    def told(rows: list[Row], label: Callable[[Row], str]) -> list[str]:
        return [f"{label(r)} at {percent(r['rate_pct'])} against {percent(r['rest_rate_pct'])}" for r in rows]

    def of_bin(row: Row) -> str:
        return bin_label(row, kind)

    means = [
        f"{test_label(r)} at {quantity(r['mean'], r['unit'])} against {quantity(r['rest_mean'], r['unit'])}"
        for r in shifted
    ]
    lists = {
        "The bins that differ most": told(by_bin[:3], of_bin),
        "The tests whose fail rates differ most": told(by_test[:3], test_label),
        "Mean readings that differ beyond noise": means,
    }
    return MakeUp(
        by_bin + by_test + shifted[:_MOST_ROWS],
        " ".join(f"{title}: {listing(items, 4)}." for title, items in lists.items() if items),
        "".join(told([row for row in by_bin if row["bin"] in clear][:1], of_bin)),
    )


def _rates(kind: str, gaps: list[Row]) -> list[Row]:
    for row in gaps:
        own, rest = row.pop("rates")
        row |= {"rate_pct": own, "rest_rate_pct": rest, "gap_points": own - rest}
    return [{"kind": kind} | row for row in gaps[:_MOST_ROWS]]


def _screen(units: list[Row], values: Floats, paired: bool) -> tuple[Floats, Floats]:
    """Test each column of `values`, whose rows are `units` with a `side`, a `lot` and perhaps a `wafer`."""
    first, second = (
        {(unit["lot"], unit.get("wafer")): index for index, unit in enumerate(units) if unit["side"] == side}
        for side in (0, 1)
    )
    shared = [key for key in first if key in second]
    a, b = ([own[key] for key in (shared if paired else own)] for own in (first, second))
    return screen_columns(values[a], values[b], paired)


def _shifts(cohort: Cohort, side: str, params: Row, found: Contrast, alpha: float) -> list[Row]:
    units, tests, means = mean_matrix(cohort, [found.unit], side, **params)
    p, (own, rest) = _screen(units, means, found.paired)
    q = benjamini_hochberg(p)
    return [
        {"kind": "shift", **tests[index], "mean": own[index], "rest_mean": rest[index], "q": q[index]}
        for index in np.argsort(p)[: np.count_nonzero(q < alpha)]
    ]


def _clear_bins(
    cohort: Cohort, side: str, params: Row, kind: BinKind, found: Contrast, alpha: float
) -> set[int]:
    keys = Keys([found.unit])
    units = cohort.rows(
        f"""SELECT side, {keys.select}, count(*) AS dies,
                   histogram({kind}_bin) FILTER (WHERE NOT passed) AS bins
            FROM (SELECT *, {side} AS side FROM counted) WHERE side IS NOT NULL GROUP BY side,
                   {keys.group}""",
        **params,
    )
    numbers = sorted({number for unit in units for number in unit["bins"] or ()})
    hits = np.array([[(unit["bins"] or {}).get(number, 0) for number in numbers] for unit in units])
    dies, own = np.array([unit["dies"] for unit in units]), np.array([unit["side"] == 0 for unit in units])
    # The square root evens out the spread of counts.
    p = _screen(units, np.sqrt(hits / dies[:, None]), found.paired)[0]
    usual = hits[~own].sum(axis=0) / dies[~own].sum()
    extra = hits[own].sum(axis=0) - usual * dies[own].sum()
    clear = (p * len(numbers) < alpha) & (extra >= max(_FEWEST_EXTRA, _LEAST_EXTRA * dies[own].sum()))
    return {number for number, stands_out in zip(numbers, clear, strict=True) if stands_out}
