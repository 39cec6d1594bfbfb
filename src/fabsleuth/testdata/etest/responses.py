"""The measures of wafers that e-test is screened against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.core.table_columns import header_key
from fabsleuth.testdata import bins
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, points
from fabsleuth.testdata.names import wafer_key
from fabsleuth.testdata.parametric import Measured
from fabsleuth.testdata.yields import yields

# Shares of the radius.
_ZONES = {"edge": (0.8, np.inf), "centre": (0.0, 0.35), "center": (0.0, 0.35)}
_CLASSES = ["Donut", "Edge-Loc", "Edge-Ring", "Loc", "Random", "Scratch", "Near-full"]


@dataclass(frozen=True)
class Response:
    """`rows` have `lot`, `wafer`, `tested_at` and the `value`; at final test, one stands for a lot."""

    cohort: Cohort
    name: str
    rows: list[Row]
    say: Callable[[float], str]
    unit: str | None = "%"

    @property
    def lots(self) -> list[str]:
        return [row["lot"] or "" for row in self.rows]

    @property
    def wafer_keys(self) -> list[str | None]:
        return [row["wafer"] and wafer_key(row["wafer"], row["lot"]) for row in self.rows]


def of_yield(cohort: Cohort) -> Response:
    column = "first_pass_yield_pct" if cohort.first_pass else "yield_pct"
    rows = [row | {"value": row[column]} for row in yields(cohort, ["wafer"])]
    return Response(cohort, f"{cohort.basis} yield", rows, wording.percent)


def of_bin(cohort: Cohort, number: int, kind: BinKind | None) -> Response:
    found, kind = bins.find_bin(cohort, number, kind)
    rows = [row | {"value": row["rate_pct"]} for row in bins.one_bin_rates(cohort, kind, ["wafer"], number)]
    return Response(cohort, f"the rate of {bins.bin_label(found, kind)}", rows, wording.percent)


def of_test(measured: Measured) -> Response:
    rows = measured.rows("""
        SELECT lot, min(wafer) AS wafer, min(tested_at) AS tested_at, median(value) AS value
        FROM readings GROUP BY lot, wafer_key ORDER BY tested_at, lot, wafer
    """)
    return Response(
        measured.cohort, f"the median of {measured.label}", rows, measured.quantity, measured.test["unit"]
    )


def of_pattern(cohort: Cohort, pattern: str) -> Response:
    """For a zone, its loss over the rest of the wafer's; for a class of map, whether a wafer has it."""
    from fabsleuth.testdata.spatial.maps import wafer_maps
    from fabsleuth.testdata.spatial.patterns import wafer_patterns

    key, classes = header_key(pattern), {header_key(name): name for name in _CLASSES}
    if key not in _ZONES and key not in classes:
        raise CannotAnswer(wording.unknown("pattern", pattern, ["edge", "centre", *_CLASSES]))
    maps = [
        found
        for found in wafer_maps(cohort.selection, first_pass=cohort.first_pass)
        if (found.product, found.stage) == (cohort.product, cohort.stage) and not found.limitation
    ]
    if not maps:
        raise CannotAnswer(f"There is no whole wafer map in {cohort.subject}, so it has no pattern.")
    rows: list[Row] = [{"lot": found.lot, "wafer": found.wafer, "tested_at": None} for found in maps]
    if key in _ZONES:
        for row, found in zip(rows, maps, strict=True):
            inside = (found.radius >= _ZONES[key][0]) & (found.radius < _ZONES[key][1])
            if inside.any() and not inside.all():
                row["value"] = 100 * float(found.failed[inside].mean() - found.failed[~inside].mean())
        return Response(
            cohort,
            f"the excess loss at the {'edge' if key == 'edge' else 'centre'}",
            [row for row in rows if "value" in row],
            lambda gap: "−" * (gap < 0) + points(gap),
            "points",
        )
    for row, seen in zip(rows, wafer_patterns(maps), strict=True):
        row["value"] = 100.0 * (seen.name == classes[key])
    if len({row["value"] for row in rows}) == 1:
        which = "Every" if rows[0]["value"] else "No"
        raise CannotAnswer(
            f"{which} wafer of {cohort.subject} shows {classes[key]}, so there is nothing to compare."
        )
    return Response(cohort, f"the share of wafers with the {classes[key]} pattern", rows, wording.percent)
