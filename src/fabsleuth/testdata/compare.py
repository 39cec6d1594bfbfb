"""Comparing groups of parts, with the lot or the wafer as the unit of replication."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.parametric import Measured, id_list, mean_matrix
from fabsleuth.testdata.stats import differences
from fabsleuth.testdata.stats.differences import Difference
from fabsleuth.testdata.stats.screening import benjamini_hochberg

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
    variance: float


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
    """For a test, its median on each wafer; otherwise the percentage of parts `among` some that are a `hit`."""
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


def grouped(some: Sequence[Cell], key: Callable[[Cell], Hashable]) -> dict[Any, list[Cell]]:
    groups: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in some:
        groups[key(cell)].append(cell)
    return groups


def unit_values(some: Sequence[Cell], unit: str) -> dict[Any, float]:
    keyed = grouped(some, lambda cell: cell.run if unit == "lot" else (cell.run, cell.wafer))
    return {key: pooled(members) for key, members in keyed.items()}


def contrast(own: Sequence[Cell], rest: Sequence[Cell], by: str) -> Contrast:
    """Test at the level at which the groups were replicated, pairing where they share wafers or lots."""
    lots, wafers = ([unit_values(side, unit) for side in (own, rest)] for unit in ("lot", "wafer"))
    has_wafers = any(cell.wafer for cell in own)
    for unit, (first, second) in [("wafer", wafers)] * has_wafers + [("lot", lots)]:
        shared = [key for key in first if key in second]
        if len(shared) >= max(_FEWEST_PAIRS.get(by, 3), min(len(first), len(second)) / 2):
            gaps = np.array([first[key] - second[key] for key in shared])
            return Contrast(differences.paired(gaps), unit, True, (len(shared), len(shared)))
    same_lots = len(lots[0].keys() & lots[1].keys()) == min(map(len, lots))
    same_wafers = wafers[0].keys() & wafers[1].keys()
    sound = same_lots or by in ("lot", "wafer", "file")
    options = (
        [] if by in ("site", "wafer") or len(lots[0].keys() | lots[1].keys()) < 4 else [("lot", lots, True)]
    )
    options += [("wafer", wafers, sound)] if has_wafers and not same_wafers else []
    for unit, (first, second), valid in options:
        if len(first) + len(second) >= 4:
            tested = differences.unpaired(np.array(list(first.values())), np.array(list(second.values())))
            return Contrast(tested, unit, False, (len(first), len(second)), valid)
    sizes = sum(cell.size for cell in own), sum(cell.size for cell in rest)
    # Dies stand for their group only if the groups are mixed on the same wafers, or are those very wafers.
    sound = by in ("lot", "wafer", "file") or bool(same_wafers)
    return Contrast(_by_die(own, rest, sizes), "die", False, sizes, sound)


def _by_die(own: Sequence[Cell], rest: Sequence[Cell], sizes: tuple[int, int]) -> Difference:
    if own[0].variance is None:
        hits = round(pooled(own) * sizes[0] / 100), round(pooled(rest) * sizes[1] / 100)
        return differences.of_counts(hits, sizes)
    return differences.of_means(_moments(own), _moments(rest))


def _moments(some: Sequence[Cell]) -> tuple[float, float, int]:
    size = sum(cell.size for cell in some)
    mean = sum(cell.mean * cell.size for cell in some) / size
    squares = sum(cell.variance * (cell.size - 1) + cell.size * (cell.mean - mean) ** 2 for cell in some)
    return mean, squares / max(1, size - 1), size


def corrected(found: Contrast, looks: float) -> Contrast:
    """Bonferroni's correction for having looked at this many groups or lots."""
    return replace(found, difference=replace(found.difference, p=min(1.0, found.difference.p * looks)))


def local_gaps(
    own: Sequence[Cell], rest: Sequence[Cell], by: str
) -> list[tuple[str, float, float, Contrast]]:
    """The lots in which the sides differ most, each tested alone, since a fault in one lot is lost in many."""
    first, second = (grouped(side, lambda cell: cell.run) for side in (own, rest))
    shared = [(run, pooled(first[run]), pooled(second[run])) for run in first if run in second]
    if len(shared) < 2:
        return []
    widest = sorted(shared, key=lambda lot: -abs(lot[1] - lot[2]))[:_LOTS_LOOKED_INTO]
    return [(*lot, corrected(contrast(first[lot[0]], second[lot[0]], by), len(shared))) for lot in widest]


def reached(cohort: Cohort, kind: BinKind, number: int) -> str | None:
    """SQL for the parts that could have landed in this bin: all but those that failed before its tests.

    None if the datalog does not show which tests lead to the bin.
    """
    tests = cohort.rows(
        f"""SELECT test_id FROM failures JOIN counted USING (part_id) WHERE position = 1
            GROUP BY test_id HAVING mode({kind}_bin) = $bin""",
        bin=number,
    )
    if not tests:
        return None
    ran = f"SELECT part_id FROM results WHERE test_id IN ({id_list(row['test_id'] for row in tests)})"
    return f"(passed OR {kind}_bin = {number} OR part_id IN ({ran}))"


def shifts(cohort: Cohort, side: str, params: Row, found: Contrast, alpha: float) -> list[Row]:
    """The tests whose means differ between the sides on the contrast's unit, clearest first."""
    if found.unit == "die" or not found.sound or not cohort.lots:
        return []
    points, tests, means = mean_matrix(cohort, [found.unit], side, **params)
    first, second = (
        {
            (point["lot"], point.get("wafer")): means[index]
            for index, point in enumerate(points)
            if point["side"] == n
        }
        for n in (0, 1)
    )
    if found.paired:
        first, second = ({key: own[key] for key in first if key in second} for own in (first, second))
    if not tests or not first or not second:
        return []
    a, b = np.array(list(first.values())), np.array(list(second.values()))
    p, levels = differences.screen_columns(a, b, found.paired)
    q = benjamini_hochberg(p)
    return [
        tests[index] | {"mean": levels[0][index], "rest_mean": levels[1][index], "q": q[index]}
        for index in np.argsort(p)[: np.count_nonzero(q < alpha)]
    ]
