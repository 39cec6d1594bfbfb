"""Every wafer of one product at one stage, with its losses and the test cell that it ran on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import BinKind, bin_label, find_bin
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.stats.screening import Flags, Floats

Indices = NDArray[np.intp]
Labels = NDArray[np.object_]

TEST_CELL = ("tester", "probe_card", "load_board", "handler", "revision", "program", "facility", "operator")
_NO_BIN = -1
_NO_YIELD = "The yield of {} is unknown: no first test has a pass or fail."
_MOST_NAMED_WAFERS = 40
_WEEK = "CAST(CAST(date_trunc('week', tested_at) AS DATE) AS VARCHAR)"


@dataclass(frozen=True)
class Population:
    """One row a wafer, or a lot where there are no wafers, in test order.

    Attributes:
        cohort: The whole product, counted by first insertions.
        noun: What stands for a lot: "lot", or "week" where the data names no lots.
        lots: Each row's lot; "" if there is none.
        times: When each row was first tested, in seconds; NaN if unknown.
        fails: First-pass fails, rows × `bins`.
        rejects: The dies still failing after any retest.
        cell: For each of `TEST_CELL`, what each row first ran on.
    """

    cohort: Cohort
    noun: str
    lots: Labels
    wafers: Labels
    times: Floats
    dies: Floats
    retests: Floats
    rejects: Floats
    fails: Floats
    bins: list[int]
    bin_names: dict[int, str | None]
    bin_kind: BinKind
    cell: dict[str, Labels]

    @cached_property
    def lot_names(self) -> list[str]:
        return list(dict.fromkeys(self.lots))

    @cached_property
    def codes(self) -> Indices:
        """Each row's place in `lot_names`."""
        places = {lot: index for index, lot in enumerate(self.lot_names)}
        return np.array([places[lot] for lot in self.lots], dtype=np.intp)

    @cached_property
    def keys(self) -> Labels:
        """Each row's value of `key_sql`."""
        return np.array(
            [f"{lot}/{wafer or ''}" for lot, wafer in zip(self.lots, self.wafers, strict=True)], object
        )

    @property
    def key_sql(self) -> str:
        return f"({_lot_sql(self.noun)} || '/' || coalesce(wafer_key, ''))"

    @property
    def has_wafers(self) -> bool:
        return any(self.wafers)

    def rows_in(self, cohort: Cohort) -> Flags:
        found = cohort.rows(f"SELECT DISTINCT {self.key_sql} AS key FROM cohort")
        wanted = {row["key"] for row in found}
        rows = np.array([key in wanted for key in self.keys], dtype=bool)
        if not rows.any():
            raise CannotAnswer(_NO_YIELD.format(cohort.subject))
        return rows

    def lots_of(self, rows: Flags) -> list[str]:
        return list(dict.fromkeys(self.lots[rows]))

    def whole_lots(self, rows: Flags) -> Flags:
        return np.isin(self.codes, self.codes[rows])

    def rate(self, counts: Floats, rows: Flags) -> float:
        """`counts` as a percentage of these rows' dies."""
        return float(100 * counts[rows].sum() / self.dies[rows].sum())

    def bin_label(self, column: int) -> str:
        number = self.bins[column]
        row = {"bin": None if number == _NO_BIN else number, "bin_name": self.bin_names[number]}
        return bin_label(row, self.bin_kind)

    def column_of(self, number: int) -> int:
        if number not in self.bins:
            raise CannotAnswer(f"Bin {number} holds no first-pass failures, so it has no loss to explain.")
        return self.bins.index(number)

    def name(self, rows: Flags, most: int = 6) -> str:
        """ "lots A1 and A2", or "wafers 1 and 3 of lot A1" for part of one lot."""
        lots, noun = self.lots_of(rows), "the week of" if self.noun == "week" else "lot"
        if len(lots) > 1:
            return f"{'the weeks of' if self.noun == 'week' else 'lots'} {wording.listing(lots, most)}"
        lot = f"{noun} {lots[0]}" if lots[0] else "the lot"
        return lot if rows.sum() == self.whole_lots(rows).sum() else f"{self.name_wafers(rows)} of {lot}"

    def name_wafers(self, rows: Flags) -> str:
        wafers = sorted(
            (wafer or "(unnamed)" for wafer in self.wafers[rows]), key=lambda key: (len(key), key)
        )
        return f"{'wafer' if len(wafers) == 1 else 'wafers'} {wording.listing(wafers, 13)}"

    def narrowed(self, lab: Lab, rows: Flags) -> Cohort:
        """The cohort, with little more than these rows in it."""
        lots = self.lots_of(rows)
        if self.noun != "lot" or not all(lots):
            return self.cohort
        few = int(rows.sum()) <= _MOST_NAMED_WAFERS and all(
            key and key.isdecimal() for key in self.wafers[rows]
        )
        scope = self.cohort.selection.scope.model_copy(
            update={"lots": lots, "wafers": list(self.keys[rows]) * few}
        )
        return replace(self.cohort, selection=select(lab, scope))


def population(lab: Lab, cohort: Cohort, bin_kind: BinKind | None = None) -> Population:
    """All that compares with the cohort: its product and stage, on the same sites and in the same modes.

    Without `bin_kind`, hard bins are used unless they lump all failures together and soft bins do not.
    """
    asked = cohort.selection.scope
    products = [cohort.product] if cohort.product else []
    scope = Scope(products=products, stage=cohort.stage, sites=asked.sites, modes=asked.modes)
    whole = replace(cohort, selection=select(lab, scope, near=cohort.selection), first_pass=True)
    noun = "lot" if cohort.lots or cohort.wafers or not _spans_weeks(whole) else "week"
    lot = _lot_sql(noun)
    cell = ", ".join(f"any_value({column}) FILTER (WHERE is_first) AS {column}" for column in TEST_CELL)
    rows = whole.arrays(f"""
        SELECT {lot} AS lot_name, wafer_key, epoch(min(tested_at)) AS time, {cell},
               count(*) FILTER (WHERE is_first) AS dies, count(*) FILTER (WHERE NOT is_first) AS retests,
               count(*) FILTER (WHERE is_final AND passed) AS good
        FROM cohort WHERE passed IS NOT NULL GROUP BY 1, 2 HAVING dies > 0 ORDER BY time, 1, 2
    """)
    if not len(rows["dies"]):
        raise CannotAnswer(_NO_YIELD.format(cohort.subject))
    failed = whole.arrays(f"""
        SELECT {lot} AS lot_name, wafer_key, coalesce(hard_bin, {_NO_BIN}) AS hard,
               coalesce(soft_bin, {_NO_BIN}) AS soft, any_value(hard_bin_name) AS hard_name,
               any_value(soft_bin_name) AS soft_name, count(*) AS dies
        FROM counted WHERE NOT passed GROUP BY 1, 2, 3, 4
    """)
    lumped = len(np.unique(failed["hard"])) <= 1 < len(np.unique(failed["soft"]))
    kind: BinKind = bin_kind or ("soft" if lumped else "hard")
    numbers, columns = np.unique(failed[kind], return_inverse=True)
    places = {key: index for index, key in enumerate(_pairs(rows))}
    fails = np.zeros((len(places), len(numbers)))
    np.add.at(
        fails, (np.array([places[key] for key in _pairs(failed)], dtype=np.intp), columns), failed["dies"]
    )
    return Population(
        cohort=whole,
        noun=noun,
        lots=rows["lot_name"],
        wafers=rows["wafer_key"],
        times=rows["time"].astype(float),
        dies=rows["dies"].astype(float),
        retests=rows["retests"].astype(float),
        rejects=(rows["dies"] - rows["good"]).clip(min=0).astype(float),
        fails=fails,
        bins=numbers.tolist(),
        bin_names=dict(zip(failed[kind].tolist(), failed[f"{kind}_name"], strict=True)),
        bin_kind=kind,
        cell={column: rows[column] for column in TEST_CELL},
    )


def with_bin(
    lab: Lab, cohort: Cohort, number: int | None, kind: BinKind | None
) -> tuple[Population, int | None]:
    """The population in the kind of bins that `number` belongs to, and that bin's column."""
    if number is None:
        return population(lab, cohort, kind), None
    found = population(lab, cohort, kind or "hard")
    if number not in found.bins:
        found = population(lab, cohort, find_bin(found.cohort, number, kind)[1])
    return found, found.column_of(number)


def _lot_sql(noun: str) -> str:
    return f"coalesce({_WEEK if noun == 'week' else 'lot'}, '')"


def _spans_weeks(cohort: Cohort) -> bool:
    (row,) = cohort.rows(f"SELECT count(lot) AS named, count(DISTINCT {_WEEK}) AS weeks FROM cohort")
    return bool(not row["named"] and row["weeks"] > 2)


def _pairs(columns: dict[str, NDArray[Any]]) -> Iterable[tuple[str, str | None]]:
    return zip(columns["lot_name"], columns["wafer_key"], strict=True)
