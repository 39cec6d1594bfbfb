"""Comparing groups of parts, with the lot or the wafer as the unit of replication."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.groupings import CALENDAR
from fabsleuth.testdata.parametric import Measured
from fabsleuth.testdata.stats import differences
from fabsleuth.testdata.stats.differences import Difference

_FEWEST_PAIRS = {"site": 5}
_LOTS_LOOKED_INTO = 3


@dataclass(frozen=True)
class Split:
    """How parts fall into groups: `sql` gives each part's group as text, or NULL to leave it out."""

    by: str
    sql: str
    params: Row = field(default_factory=dict)

    def sides(self, focus: str) -> tuple[str, Row]:
        """SQL that is 0 for the group in focus and 1 for the others, and its parameters."""
        return f"CASE ({self.sql}) = $focus WHEN true THEN 0 WHEN false THEN 1 END", self.params | {
            "focus": focus
        }


class Cell(NamedTuple):
    """A group's parts on one wafer. `run` is the lot, or the day where there is no lot."""

    group: str
    run: str
    wafer: str | None
    size: int
    value: float
    mean: float
    variance: float | None


@dataclass(frozen=True)
class Contrast:
    """One group against the others.

    Attributes:
        unit: What was counted as independent: "lot", "wafer" or "die".
        sizes: How many units each side has, or the number of pairs twice.
        sound: False if the sides are different lots, too few to tell the groups from the lots.
    """

    difference: Difference
    unit: str
    paired: bool
    sizes: tuple[int, int]
    sound: bool = True


def cells(data: Cohort | Measured, split: Split, hit: str = "passed", among: str = "true") -> list[Cell]:
    """A test's median on each wafer, or the percentage of the parts `among` some that are a `hit`."""
    if isinstance(data, Measured):
        table, figures = "readings", "median(value), avg(value), coalesce(var_samp(value), 0)"
    else:
        rate = f"avg(CASE WHEN {hit} THEN 100.0 ELSE 0 END)"
        table, figures = "counted", f"{rate} AS value, {rate} AS mean, NULL AS variance"
    rows = data.rows(
        f"""SELECT {split.sql} AS name, coalesce(lot, CAST(CAST(tested_at AS DATE) AS VARCHAR), '') AS run,
                   wafer_key, count(*) AS size, {figures}
            FROM {table} WHERE {among} GROUP BY 1, 2, 3 HAVING name IS NOT NULL ORDER BY 1, 2, 3""",
        **split.params,
    )
    return [Cell(*row.values()) for row in rows]


def pooled(some: Sequence[Cell]) -> float:
    return sum(cell.value * cell.size for cell in some) / sum(cell.size for cell in some)


def by_group(some: Sequence[Cell]) -> dict[str, list[Cell]]:
    return _grouped(some, lambda cell: cell.group)


def _grouped(some: Sequence[Cell], key: Callable[[Cell], Hashable]) -> dict[Any, list[Cell]]:
    groups: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in some:
        groups[key(cell)].append(cell)
    return groups


def unit_values(some: Sequence[Cell], unit: str) -> dict[Any, float]:
    keyed = _grouped(some, lambda cell: cell.run if unit == "lot" else (cell.run, cell.wafer))
    return {key: pooled(members) for key, members in keyed.items()}


def contrast(own: Sequence[Cell], rest: Sequence[Cell], by: str) -> Contrast:
    """Test at the level at which the groups were replicated, pairing where they share wafers or lots."""
    found = _replicated(own, rest, by)
    if own[0].variance is None and found.unit != "die" and not (found.paired and found.difference.margin):
        # Units that agree by luck cannot make a few dies say more than their count does.
        p = max(found.difference.p, _by_die(own, rest, sound=True).difference.p)
        return replace(found, difference=replace(found.difference, p=p))
    return found


def _replicated(own: Sequence[Cell], rest: Sequence[Cell], by: str) -> Contrast:
    lots, wafers = ([unit_values(side, unit) for side in (own, rest)] for unit in ("lot", "wafer"))
    has_wafers = any(cell.wafer for cell in own)
    for unit, (first, second) in [("wafer", wafers)] * has_wafers + [("lot", lots)]:
        shared = [key for key in first if key in second]
        if len(shared) >= max(_FEWEST_PAIRS.get(by, 3), min(len(first), len(second)) / 2):
            gaps = np.array([first[key] - second[key] for key in shared])
            return Contrast(differences.paired(gaps), unit, True, (len(shared), len(shared)))

    def unpaired(unit: str, sides: list[dict[Any, float]], sound: bool) -> Contrast:
        first, second = (np.array(list(side.values())) for side in sides)
        tested = differences.unpaired(first, second, percentages=own[0].variance is None)
        return Contrast(tested, unit, False, (len(first), len(second)), sound)

    fewest = min(map(len, lots))
    same_lots, same_wafers = (len(first.keys() & second.keys()) for first, second in (lots, wafers))
    # A tester that ran one lot cannot be told from that lot, but a lot or a date is what is asked about.
    itself = by in ("lot", "wafer", "file")
    if by not in ("site", "wafer") and same_lots < fewest and len(lots[0].keys() | lots[1].keys()) >= 4:
        return unpaired("lot", lots, itself or fewest > 1 or by in ("date", *CALENDAR))
    if by != "site" and same_lots == fewest:
        # A lot that was split between the groups holds the only fair comparison.
        wafers = [
            {key: value for key, value in side.items() if key[0] in lots[0] and key[0] in lots[1]}
            for side in wafers
        ]
    if has_wafers and not same_wafers and sum(map(len, wafers)) >= 4:
        return unpaired("wafer", wafers, itself or same_lots == fewest)
    # Dies stand for their group only if the groups are mixed on the same wafers, or are those very wafers.
    return _by_die(own, rest, itself or same_wafers > 0)


def _by_die(own: Sequence[Cell], rest: Sequence[Cell], sound: bool) -> Contrast:
    sizes = sum(cell.size for cell in own), sum(cell.size for cell in rest)
    if own[0].variance is None:
        hits = round(pooled(own) * sizes[0] / 100), round(pooled(rest) * sizes[1] / 100)
        return Contrast(differences.of_counts(hits, sizes), "die", False, sizes, sound)
    return Contrast(differences.of_means(_moments(own), _moments(rest)), "die", False, sizes, sound)


def _moments(some: Sequence[Cell]) -> tuple[float, float, int]:
    size = sum(cell.size for cell in some)
    mean = sum(cell.mean * cell.size for cell in some) / size
    squares = sum(
        (cell.variance or 0) * (cell.size - 1) + cell.size * (cell.mean - mean) ** 2 for cell in some
    )
    return mean, squares / max(1, size - 1), size


def corrected(found: Contrast, looks: float) -> Contrast:
    """Bonferroni's correction for having looked at this many groups or lots."""
    return replace(found, difference=replace(found.difference, p=min(1.0, found.difference.p * looks)))


@dataclass(frozen=True)
class LocalGap:
    """The two sides within one of the `lots` that they share. `far_out` is against the gaps in the others."""

    lot: str
    lots: int
    own: float
    rest: float
    contrast: Contrast
    far_out: bool

    @property
    def gap(self) -> float:
        return self.own - self.rest


def local_gaps(own: Sequence[Cell], rest: Sequence[Cell], by: str) -> list[LocalGap]:
    """The lots with the widest gaps, each tested alone, since a fault in one lot is lost in many."""
    first, second = (_grouped(side, lambda cell: cell.run) for side in (own, rest))
    gaps = {lot: abs(pooled(first[lot]) - pooled(second[lot])) for lot in first if lot in second}
    if len(gaps) < 2:
        return []
    far = differences.FAR_OUT * float(np.median(list(gaps.values())))
    found = []
    for lot in sorted(gaps, key=lambda lot: -gaps[lot])[:_LOTS_LOOKED_INTO]:
        sides = first[lot], second[lot]
        # Sites take turns across each wafer, so within a lot their dies are a fair sample of it.
        tested = _by_die(*sides, sound=True) if by == "site" else contrast(*sides, by)
        if tested.sound:
            found.append(
                LocalGap(lot, len(gaps), pooled(sides[0]), pooled(sides[1]), tested, gaps[lot] > far)
            )
    return found
