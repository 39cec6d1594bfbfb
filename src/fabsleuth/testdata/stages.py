"""Matching units at final test to their dies at sort."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.store.warehouse import connect
from fabsleuth.testdata import context
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.names import lot_key
from fabsleuth.testdata.parametric import columns_of
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import Selection, select_lots
from fabsleuth.testdata.stage_links import SERIAL, StageLinks
from fabsleuth.testdata.stats.ranks import rank_of
from fabsleuth.testdata.stats.screening import Floats, benjamini_hochberg

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

FEWEST_UNITS = 10
FEWEST_ESCAPES = 5
_MOST_READINGS = 4_000_000

_COLUMNS = f"""part_id, unit_id, product, stage, lot, upper(lot) AS lot_key, wafer, wafer_key, x, y,
    upper(chip_id) AS chip_id, {SERIAL} AS serial, passed, hard_bin, hard_bin_name"""

# A die that was sorted at several stages is good only if it passed them all.
_MATCH = """
    WITH dies AS (
        SELECT row_number() OVER () AS die, lot_key, wafer_key, x, y, min(lot) AS lot, min(wafer) AS wafer,
               max(chip_id) AS chip_id, bool_and(passed) AS passed, list(part_id) AS parts,
               bool_or(unit_id IN (SELECT unit_id FROM wanted)) AS wanted
        FROM sorted WHERE x IS NOT NULL OR chip_id IS NOT NULL
        GROUP BY lot_key, wafer_key, x, y, CASE WHEN x IS NULL THEN chip_id END
    ),
    candidates AS (
        SELECT u.part_id, d.die, 1 AS way FROM units u JOIN dies d USING (chip_id)
        UNION ALL
        SELECT u.part_id, d.die, 2 FROM units u
        JOIN chips c ON upper(c.chip_id) = coalesce(u.chip_id, u.serial)
        JOIN family f ON f.earlier = upper(c.lot)
        JOIN dies d ON d.lot_key = f.later AND d.wafer_key = c.wafer_key AND d.x = c.x AND d.y = c.y
        UNION ALL
        SELECT u.part_id, d.die, 3 FROM units u JOIN family f ON f.later = u.lot_key
        JOIN dies d ON d.lot_key = f.earlier AND d.wafer_key = u.wafer_key AND d.x = u.x AND d.y = u.y
    ),
    -- An id that two dies share, such as that of a blank fuse, identifies neither.
    matches AS (
        SELECT part_id, arg_min(die, way) AS die FROM (
            SELECT part_id, way, min(die) AS die FROM candidates
            GROUP BY part_id, way HAVING count(DISTINCT die) = 1
        ) GROUP BY part_id
    )
    SELECT u.part_id, u.product, u.stage, u.lot, u.passed, u.hard_bin, u.hard_bin_name,
           d.lot AS sort_lot, d.wafer, d.x, d.y, d.passed AS sort_passed, d.parts AS sort_parts,
           d.wanted OR u.unit_id IN (SELECT unit_id FROM wanted) AS wanted
    FROM units u JOIN matches USING (part_id) JOIN dies d USING (die) ORDER BY u.part_id
"""


@dataclass(frozen=True)
class Stages:
    """The sort and final data that may bear on a scope, and what joins them.

    Attributes:
        units: A row for each unit in scope whose die at sort is known.
        sort_lots: For each final lot in scope, the sorted lots that it came from, by any evidence.
    """

    sort: Selection
    final: Selection
    units: pa.Table
    sort_lots: dict[str | None, list[str]]

    def of(self, cohort: Cohort) -> pa.Table:
        import pyarrow.compute as pc

        same_product = pc.equal(self.units["product"].fill_null(""), cohort.product or "")
        return self.units.filter(pc.and_(same_product, pc.equal(self.units["stage"], cohort.stage)))


def missing_stage(lab: Lab) -> str | None:
    """ "wafer sort" or "final test", if none of it is loaded."""
    loaded = {stage.split()[0] for stage in catalogue(lab).stages}
    return "wafer sort" if "sort" not in loaded else "final test" if "final" not in loaded else None


def match_stages(lab: Lab, wanted: Selection) -> Stages:
    """A unit or lot is in scope if it is at either stage."""
    import pyarrow as pa

    from fabsleuth.testdata.context.lineage import Family

    if name := missing_stage(lab):
        raise CannotAnswer(f"No {name} data is loaded, so sort and final test cannot be compared.")
    in_scope = wanted.rows("SELECT DISTINCT lot, stage LIKE 'sort%' AS at_sort FROM parts")
    links = StageLinks(lab)
    final = select_lots(
        lab, Scope(stage="final"), links.around(lot_key(row["lot"] or "") for row in in_scope)
    )
    final_lots = [row["lot"] for row in final.rows("SELECT DISTINCT lot FROM parts ORDER BY lot")]
    sort = select_lots(lab, Scope(stage="sort"), links.around(lot_key(lot or "") for lot in final_lots))
    family, chips = Family(lab), context.chip_ids(lab)
    sorted_lots = {
        lot_key(row["lot"]): row["lot"] for row in sort.rows("SELECT DISTINCT lot FROM parts") if row["lot"]
    }
    lineage = {
        lot_key(lot): [lot_key(lot), *(lot_key(relative.lot) for relative in family.ancestors(lot))]
        for lot in filter(None, [*final_lots, *sorted_lots.values()])
    }
    pairs = [(later, earlier) for later, line in lineage.items() for earlier in line]
    with closing(connect()) as duck:
        tables = {
            "sorted": sort.table(f"SELECT {_COLUMNS} FROM parts WHERE is_final"),
            "units": final.table(f"SELECT {_COLUMNS} FROM parts WHERE is_final"),
            "wanted": wanted.table("SELECT DISTINCT unit_id FROM parts"),
            "family": pa.table(
                {
                    name: pa.array([p[at] for p in pairs], pa.string())
                    for at, name in enumerate(["later", "earlier"])
                }
            ),
            "chips": chips,
        }
        for name, table in tables.items():
            duck.register(name, table)
        units = duck.sql(_MATCH).to_arrow_table()

    seen = units.group_by(["lot", "sort_lot"], use_threads=False).aggregate([]).to_pylist()
    listed = chips.group_by(["later_lot", "lot"], use_threads=False).aggregate([]).to_pylist()
    sort_lots = {}
    for lot in final_lots:
        line = lineage.get(lot_key(lot or ""), [])
        keys = [lot_key(row["sort_lot"] or "") for row in seen if row["lot"] == lot]
        keys += [lot_key(row["lot"]) for row in listed if lot_key(row["later_lot"] or "") in line] + line
        parents = [sorted_lots[key] for key in dict.fromkeys(keys) if key in sorted_lots]
        if any(row["lot"] in parents if row["at_sort"] else row["lot"] == lot for row in in_scope):
            sort_lots[lot] = parents
    return Stages(sort, final, units.filter(units["wanted"]), sort_lots)


@dataclass(frozen=True)
class Paired:
    """The readings of matched units: a row for each unit, a column for each test, and NaN for none."""

    sort_tests: list[Row]
    final_tests: list[Row]
    at_sort: Floats
    at_final: Floats
    failed: NDArray[np.bool_]
    wafer: NDArray[np.int64]
    sampled: bool

    def common(self) -> list[tuple[int, int]]:
        """The columns of tests with one name and unit at both stages, and one number if names repeat."""
        at_sort: dict[tuple[str, str], list[int]] = {}
        for column, test in enumerate(self.sort_tests):
            at_sort.setdefault(_identity(test), []).append(column)
        pairs = []
        for column, test in enumerate(self.final_tests):
            named = at_sort.get(_identity(test), [])
            fitting = (
                named
                if len(named) == 1
                else [c for c in named if self.sort_tests[c]["number"] == test["number"]]
            )
            pairs += [(found, column) for found in fitting[:1]]
        return pairs

    def agreement(self, sort_column: int, final_column: int) -> Row | None:
        both = np.column_stack([self.at_sort[:, sort_column], self.at_final[:, final_column]])
        both = both[np.isfinite(both).all(axis=1)]
        if len(both) < FEWEST_UNITS or not np.ptp(both, axis=0).all():
            return None
        return self.final_tests[final_column] | {
            "units": len(both),
            "rho": float(np.corrcoef(rank_of(both[:, 0]), rank_of(both[:, 1]))[0, 1]),
            "sort_median": float(np.median(both[:, 0])),
            "final_median": float(np.median(both[:, 1])),
            "median_shift": float(np.median(both[:, 1] - both[:, 0])),
        }

    def warnings(self) -> list[Row]:
        """How each sort test differs in the units that later failed, within their wafers; best first."""
        from scipy.special import stdtr

        from fabsleuth.testdata.etest.medians import column_medians

        if min(self.failed.sum(), (~self.failed).sum()) < FEWEST_ESCAPES or not self.sort_tests:
            return []
        # A missing reading takes the test's median, which argues for no difference.
        filled = np.nan_to_num(np.where(np.isnan(self.at_sort), column_medians(self.at_sort), self.at_sort))
        columns = np.column_stack([self.failed, rank_of(filled)])
        sums = np.zeros((self.wafer.max() + 1, columns.shape[1]))
        np.add.at(sums, self.wafer, columns)
        columns -= (sums / np.bincount(self.wafer)[:, None])[self.wafer]
        norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-9)
        r, freedom = (
            columns[:, 0] @ columns[:, 1:] / norms[0] / norms[1:],
            max(len(filled) - len(sums) - 1, 1),
        )
        p = 2 * stdtr(freedom, -np.abs(r) * np.sqrt(freedom / np.maximum(1 - r**2, 1e-12)))
        q = benjamini_hochberg(p)
        escapes, others = (column_medians(self.at_sort[rows]) for rows in (self.failed, ~self.failed))
        return [
            self.sort_tests[at]
            | {"escapes_median": float(escapes[at]), "others_median": float(others[at]), "q": float(q[at])}
            for at in np.argsort(p)
        ]


def paired(stages: Stages, units: pa.Table, test: str | None) -> Paired:
    """Past a few million readings, a fixed sample is read, in which the failures have first place."""
    import pyarrow.compute as pc

    from fabsleuth.testdata.context.groups import codes

    tests = [
        selection.find_tests(test) if test else selection.tests for selection in (stages.sort, stages.final)
    ]
    most = max(_MOST_READINGS // max(sum(map(len, tests)), 1), 100)
    sampled = len(units) > most
    if sampled:
        order = np.random.default_rng(0).permutation(len(units))
        passed = units["passed"].to_numpy()[order].astype(bool)
        first = ~passed & ((~passed).cumsum() <= most // 2)
        units = units.take(np.sort(np.concatenate([order[first], order[~first]])[:most]))
    lists = units["sort_parts"].combine_chunks()
    sort_tests, at_sort = _matrix(
        stages.sort, tests[0], lists.flatten().to_numpy(), pc.list_parent_indices(lists).to_numpy()
    )
    final_tests, at_final = _matrix(
        stages.final, tests[1], units["part_id"].to_numpy(), np.arange(len(units))
    )
    failed = ~units["passed"].to_numpy().astype(bool)
    return Paired(
        sort_tests,
        final_tests,
        at_sort,
        at_final,
        failed,
        codes(units["sort_lot"], units["wafer"])[0],
        sampled,
    )


def _matrix(
    selection: Selection, tests: list[Row], parts: NDArray[Any], unit: NDArray[Any]
) -> tuple[list[Row], Floats]:
    known = {test["test_id"]: test for test in tests}
    cells = selection.arrays(
        """SELECT part_id, test_id, avg(value) AS value FROM results
           WHERE value IS NOT NULL AND part_id IN (SELECT unnest($parts))
             AND test_id IN (SELECT unnest($tests))
           GROUP BY part_id, test_id ORDER BY part_id""",
        parts=parts.tolist(),
        tests=list(known),
    )
    ids, column = np.unique(cells["test_id"], return_inverse=True)
    order = np.argsort(parts)
    values = np.full((int(unit.max()) + 1, len(ids)), np.nan)
    values[unit[order[np.searchsorted(parts[order], cells["part_id"])]], column] = cells["value"]
    return [columns_of(known[test_id]) for test_id in ids], values


def _identity(test: Row) -> tuple[str, str]:
    return test["test"].casefold(), (test["unit"] or "").casefold()
