"""Wafer maps: each die's place and outcome."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.testdata import groupings
from fabsleuth.testdata.bins import BinKind

if TYPE_CHECKING:
    from fabsleuth.testdata.cohorts import Cohort
    from fabsleuth.testdata.selection import Selection

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

FEWEST_DIES = 100
# Of WM-811K's 444 products, 99 % share more than this with their ellipse; a wafer cut at 70 % shares less.
_ROUND_ENOUGH = 0.84
_WIDEST = 4000
_PER_DIE = ("x", "y", "passed", "hard_bin", "soft_bin", "part_id", "site", "order")

# Only failing dies are retested, so a retest's site and turn would look like the cause of their failing.
_MAPS = """
    SELECT product, stage, lot, wafer_key, min(wafer) AS wafer, array_agg(x) AS x, array_agg(y) AS y,
           array_agg(passed) AS passed, array_agg(hard_bin) AS hard_bin, array_agg(soft_bin) AS soft_bin,
           array_agg(part_id) AS part_id, array_agg(site) AS site, array_agg(turn) AS "order"
    FROM (
        SELECT product, stage, lot, wafer_key, wafer, file, x, y, part_id, tested_at,
               coalesce(passed, false) AS passed, coalesce(hard_bin, -1) AS hard_bin,
               coalesce(soft_bin, -1) AS soft_bin, unit_id
        FROM {table} WHERE {counted} AND has_identity AND x IS NOT NULL AND y IS NOT NULL
    ) JOIN (
        SELECT unit_id, min_by(coalesce(site, -1), insertion) AS site,
               min_by(CAST(coalesce(epoch(tested_at), 0) AS BIGINT) * 10000000 + sequence, insertion) AS turn
        FROM {table} WHERE x IS NOT NULL GROUP BY unit_id
    ) USING (unit_id)
    GROUP BY product, stage, lot, wafer_key, CASE WHEN wafer_key IS NULL THEN file END
    ORDER BY min(min(tested_at)) OVER (PARTITION BY lot), lot, length(wafer_key), wafer_key, stage
"""


@dataclass(frozen=True, eq=False)
class WaferMap:
    """One wafer at one stage. The arrays have a value a die, with -1 for a bin or site that is not known.

    Attributes:
        failed: The dies under study: those that failed, or those in one bin.
        site: The site of the die's first insertion.
        order: When its first insertion came, from 0 (first) to 1 (last).
    """

    product: str | None
    stage: str | None
    lot: str | None
    wafer: str | None
    wafer_key: str | None
    x: Integers
    y: Integers
    passed: Mask
    failed: Mask
    hard_bin: Integers
    soft_bin: Integers
    part_id: Integers
    site: Integers
    order: Floats

    @property
    def label(self) -> str:
        return wafer_label(self.lot, self.wafer_key)

    @property
    def name(self) -> str:
        """ "wafer 3 of lot A123"."""
        if self.wafer is None:
            return f"the unnamed wafer of lot {self.lot}" if self.lot else "the unnamed wafer"
        return groupings.name(self.columns, ["wafer"])

    @property
    def columns(self) -> Row:
        return {"lot": self.lot, "wafer": self.wafer}

    @property
    def yield_pct(self) -> float:
        return 100 * float(self.passed.mean())

    @cached_property
    def place(self) -> tuple[Floats, Floats]:
        """x and y from the centre, in wafer radii. Dies need not be square."""
        x, y = ((2 * axis - axis.min() - axis.max()) / (np.ptp(axis) + 1) for axis in (self.x, self.y))
        return x, y

    @cached_property
    def radius(self) -> Floats:
        return np.asarray(np.hypot(*self.place))

    @cached_property
    def limitation(self) -> str | None:
        """Why the map cannot be read as a whole wafer, if it cannot."""
        if len(self.x) < FEWEST_DIES:
            return f"too small a sample ({wording.count(len(self.x), 'die')})"
        inside = np.count_nonzero(self.radius <= 1)
        ellipse = np.pi / 4 * (np.ptp(self.x) + 1) * (np.ptp(self.y) + 1)
        if inside / (ellipse + len(self.x) - inside) < _ROUND_ENOUGH:
            return f"a partial map (its {len(self.x):,} dies do not fill a round wafer)"
        return None

    def bins(self, kind: BinKind) -> Integers:
        return self.hard_bin if kind == "hard" else self.soft_bin

    def for_bin(self, number: int | None, kind: BinKind) -> WaferMap:
        return self if number is None else replace(self, failed=self.bins(kind) == number)

    def grid(self) -> NDArray[np.uint8]:
        """Rows by y and columns by x: 0 off wafer, 1 pass, 2 fail."""
        shape = int(np.ptp(self.y)) + 1, int(np.ptp(self.x)) + 1
        if max(shape) > _WIDEST:
            raise CannotAnswer(
                f"The coordinates of {self.name} span {shape[1]:,} by {shape[0]:,}, so they are not die "
                f"indices: a map is at most {_WIDEST:,} dies across."
            )
        grid = np.zeros(shape, np.uint8)
        grid[self.y - self.y.min(), self.x - self.x.min()] = 1 + self.failed
        return grid

    def neighbours(self) -> tuple[Integers, Integers]:
        """For each die, how many of the eight around it were tested, and how many failed."""
        grid = np.pad(self.grid(), 1)
        row, column = self.y - self.y.min() + 1, self.x - self.x.min() + 1
        steps = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
        around = np.array([grid[row + down, column + across] for down, across in steps])
        return (around > 0).sum(axis=0), (around == 2).sum(axis=0)


def wafer_label(lot: str | None, wafer_key: str | None) -> str:
    """ "A123/3", as a scope takes it."""
    return "/".join(filter(None, [lot, wafer_key])) or "unnamed"


def wafer_maps(
    selection: Selection, first_pass: bool = False, bin: int | None = None, bin_kind: BinKind = "hard"
) -> list[WaferMap]:
    """The selection's wafers, lot by lot in test order. Dies with no x and y are left out."""
    sql = _MAPS.format(table="parts", counted="is_first" if first_pass else "is_final")
    return [wafer.for_bin(bin, bin_kind) for wafer in _built(selection.arrays(sql))]


def cohort_maps(cohort: Cohort) -> list[WaferMap]:
    """The cohort's wafers. Raises CannotAnswer if it has none that can be mapped."""
    sql = _MAPS.format(table="cohort", counted="is_first" if cohort.first_pass else "is_final")
    if maps := _built(cohort.arrays(sql)):
        return maps
    raise CannotAnswer(
        f"There is no wafer map of {cohort.subject}: its {cohort.noun}s have no x/y coordinates. "
        "Load wafer sort data with die coordinates."
    )


def _built(columns: dict[str, NDArray[Any]]) -> list[WaferMap]:
    maps = []
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        row |= {name: row[name].astype(bool if name == "passed" else np.int64) for name in _PER_DIE}
        dies = len(row["x"])
        # Units known by chip id may come from many wafers that the file does not name.
        if len(np.unique(row["x"] * 2**32 + row["y"])) < 0.95 * dies:
            continue
        row["order"] = (row["order"].argsort().argsort() + 0.5) / dies
        maps.append(WaferMap(**row, failed=~row["passed"]))
    return maps


def stack(x: Integers, y: Integers, values: NDArray[Any]) -> tuple[Integers, Integers, Floats, Integers]:
    """Each distinct place: its x, y, sum of values and number of dies."""
    _, first, place = np.unique(x * 2**32 + y, return_index=True, return_inverse=True)
    return x[first], y[first], np.bincount(place, values).astype(float), np.bincount(place)


def joined(maps: list[WaferMap], name: str) -> NDArray[Any]:
    """One per-die attribute of all the maps, end to end."""
    return np.concatenate([getattr(wafer, name) for wafer in maps])


def limitations(maps: list[WaferMap], consequence: str) -> list[str]:
    """A caveat that names the partial and tiny maps, if there are any."""
    limited = [f"{wafer.name} is {wafer.limitation}" for wafer in maps if wafer.limitation]
    return [f"{consequence}: {wording.listing(limited, 3)}."] if limited else []
