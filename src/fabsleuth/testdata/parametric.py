"""The readings of parametric tests, and their statistics."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.testdata.bins import TEST_COLUMNS, test_label
from fabsleuth.testdata.cohorts import Cohort, cohorts, each, with_tables
from fabsleuth.testdata.groupings import Keys, in_order
from fabsleuth.testdata.stats.capability import cp, cpk

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fabsleuth.testdata.selection import Selection

_MOST_MATCHES = 6
_ONE_PIN = "AND CAST(r.pin AS VARCHAR) = $pin"

# Limits that change between files are a new revision's, so the latest are the ones to judge by. Limits
# that change inside a file belong to each part, so each reading is judged by its distance to its own.
_MOMENTS = """
    count(value) AS results, count(*) FILTER (WHERE NOT ok) AS fails, avg(value) AS mean,
    CASE WHEN min(value) = max(value) AND count(value) > 1 THEN 0 ELSE stddev_samp(value) END AS std,
    min(value) AS "min", max(value) AS "max", min(low) AS low, min(high) AS high,
    coalesce(min(low) <> max(low), false) OR coalesce(min(high) <> max(high), false)
        OR count(low) NOT IN (0, count(*)) OR count(high) NOT IN (0, count(*)) AS limits_change
"""
VARIES = "(coalesce(min(low) <> max(low), false) OR coalesce(min(high) <> max(high), false))"


@dataclass(frozen=True)
class Measured:
    """One test in one cohort. SQL run through it also has `readings`: the test's valid values on counted
    insertions, with the part's columns, and `ok` for whether the result passed.
    """

    cohort: Cohort
    test: Row
    pins: int
    pin: str | None = None

    @property
    def columns(self) -> Row:
        return columns_of(self.test)

    @property
    def label(self) -> str:
        return test_label(self.columns | {"pin": self.pin})

    @property
    def subject(self) -> str:
        return f"{self.label} in {self.cohort.subject}"

    @property
    def axis(self) -> str:
        return "{test} ({unit})".format(**self.columns) if self.test["unit"] else str(self.columns["test"])

    @property
    def pooling(self) -> list[str]:
        return [f"The test's {self.pins} pins are taken together."] if self.pins > 1 and not self.pin else []

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """The readings, in ascending order."""
        return np.sort(self.arrays("SELECT value FROM readings")["value"])

    def quantity(self, value: float) -> str:
        return wording.quantity(value, self.test["unit"])

    def rows(self, sql: str, **params: Any) -> list[Row]:
        return self.cohort.rows(self._whole(sql), test=self.test["test_id"], pin=self.pin, **params)

    def arrays(self, sql: str, **params: Any) -> dict[str, NDArray[Any]]:
        return self.cohort.arrays(self._whole(sql), test=self.test["test_id"], pin=self.pin, **params)

    def _whole(self, sql: str) -> str:
        one_pin = "AND lower(CAST(r.pin AS VARCHAR)) = lower($pin)" if self.pin else ""
        return with_tables(_readings(self.cohort, [self.test["test_id"]], one_pin), sql)


def _readings(cohort: Cohort, tests: Collection[int], condition: str) -> str:
    condition += f" AND r.test_id IN ({id_list(tests)})" if tests else ""
    return f"""readings AS NOT MATERIALIZED (
        SELECT p.*, r.test_id, r.pin, r.occurrence, CAST(r.value AS DOUBLE) AS value,
               CAST(r.low AS DOUBLE) AS low, CAST(r.high AS DOUBLE) AS high, r.passed AS ok
        FROM {cohort.results(tests)} r JOIN counted p ON p.part_id = r.part_id
        WHERE r.value IS NOT NULL {condition})"""


def find_measured(
    cohort: Cohort, text: str, pin: str | None = None, most: int = _MOST_MATCHES
) -> list[Measured]:
    """The tests of this name or number that have readings in the cohort."""
    tests = {test["test_id"]: test for test in cohort.selection.find_tests(text)}
    found = cohort.rows(f"""
        SELECT test_id, array_agg(DISTINCT CAST(pin AS VARCHAR)) FILTER (WHERE pin IS NOT NULL) AS pins
        FROM {cohort.results(tests)} r JOIN counted p ON p.part_id = r.part_id
        WHERE test_id IN ({id_list(tests)}) AND value IS NOT NULL GROUP BY test_id ORDER BY test_id
    """)
    measured = [Measured(cohort, tests[row["test_id"]], len(row["pins"] or ())) for row in found]
    if not measured:
        functional = all(test["kind"] == "functional" for test in tests.values())
        why = "is functional: it passes or fails, with" if functional else "has"
        raise CannotAnswer(f"Test {text} {why} no measured values in {cohort.subject}.")
    if pin:
        pins = {name.casefold(): name for row in found for name in row["pins"] or ()}
        if pin.casefold() not in pins:
            raise CannotAnswer(wording.unknown("pin", pin, list(pins.values())))
        spelt = pins[pin.casefold()]
        measured = [
            Measured(cohort, item.test, item.pins, spelt)
            for item, row in zip(measured, found, strict=True)
            if spelt in (row["pins"] or ())
        ]
    if len(measured) > most:
        names = wording.listing(item.label for item in measured)
        raise CannotAnswer(f"{text} matches {len(measured):,} tests: {names}. Name one of them.")
    return measured


def all_measured(
    selection: Selection,
    text: str,
    first_pass: bool = False,
    pin: str | None = None,
    most: int = _MOST_MATCHES,
) -> list[Measured]:
    """The test in each cohort that has it."""
    selection.find_tests(text)
    found, refusals = [], []
    for cohort in cohorts(selection, first_pass):
        try:
            found += find_measured(cohort, text, pin, most)
        except CannotAnswer as error:
            refusals.append(error)
    if not found:
        raise max(refusals, key=lambda error: "no measured values" not in str(error))
    return found


def each_measured(found: Sequence[Measured], analyse: Callable[[Measured], Finding]) -> Finding:
    return each(found, analyse, lambda measured: measured.cohort)


def id_list(ids: Any) -> str:
    """Test ids as SQL. Written out, they let the engine skip the row groups that have none of them."""
    return ", ".join(str(int(value)) for value in ids)


def statistics(
    cohort: Cohort, tests: Sequence[int] | None = None, by: Sequence[str] = (), pin: str | None = None,
    per_pin: bool = True,
) -> list[Row]:  # fmt: skip
    """Count, mean, spread, limits and capability for each test, pin and group; quantiles for named tests.

    `limits` is "fixed", "latest" where they changed between files, or "per part".
    """
    keys = Keys(by)
    pins = "pin" if per_pin else "NULL"
    select, group = (f", {keys.select}", f", {keys.group}") if by else ("", "")
    quantiles = ", quantile_cont(value, [0.01, 0.25, 0.5, 0.75, 0.99]) AS quantiles" if tests else ""
    rows = cohort.rows(
        f"""WITH {_readings(cohort, tests or (), _ONE_PIN if pin else "")}
            SELECT {TEST_COLUMNS}, t.unit, s.* FROM (
                SELECT test_id, {pins} AS pin {select}, {_MOMENTS} {quantiles}
                       {", min(tested_at) AS tested_at" if by else ""}
                FROM readings GROUP BY 1, 2 {group}
            ) s JOIN tests t ON t.test_id = s.test_id ORDER BY t.number, t.name, s.pin""",
        pin=pin,
    )
    changing = {row["test_id"] for row in rows if row["limits_change"]}
    current = _current_limits(cohort, changing, keys, pins, pin) if changing else {}
    for row in rows:
        row |= dict(zip(("p1", "q1", "median", "q3", "p99"), row.pop("quantiles", ()), strict=False))
        row |= {"limits": "fixed", "cpk": None}
        if row.pop("limits_change"):
            row |= current[row["test_id"], row["pin"], *keys.of(row)]
        if row["limits"] != "per part":
            row["cpk"] = cpk(row["mean"], row["std"], row["low"], row["high"])
        row |= {
            "cp": cp(row["std"], row["low"], row["high"]),
            "fail_pct": 100 * row["fails"] / row["results"],
        }
    return in_order(rows, by)


def _current_limits(
    cohort: Cohort, tests: set[int], keys: Keys, pins: str, pin: str | None
) -> dict[tuple[Any, ...], Row]:
    select, group = (f", {keys.select}", f", {keys.group}") if keys.columns else ("", "")
    rows = cohort.rows(
        f"""WITH {_readings(cohort, tests, _ONE_PIN if pin else "")},
            per_file AS (
                SELECT test_id, {pins} AS pin, file, {VARIES} AS varies, min(low) AS file_low,
                       min(high) AS file_high,
                       row_number() OVER (ORDER BY max(tested_at) NULLS FIRST, file) AS age
                FROM readings GROUP BY 1, 2, 3)
            SELECT r.test_id, {pins.replace("pin", "r.pin")} AS pin {select}, bool_or(varies) AS varies,
                   arg_max_null(file_low, age) AS latest_low, arg_max_null(file_high, age) AS latest_high,
                   avg(value - low) AS above, stddev_samp(value - low) AS above_std,
                   avg(high - value) AS beneath, stddev_samp(high - value) AS beneath_std
            FROM readings r JOIN per_file f USING (test_id, file)
            WHERE f.pin IS NOT DISTINCT FROM {pins.replace("pin", "r.pin")} GROUP BY 1, 2 {group}""",
        pin=pin,
    )
    current = {}
    for row in rows:
        sides = [cpk(row[side], row[f"{side}_std"], 0, None) for side in ("above", "beneath")]
        own = min((side for side in sides if side is not None), default=None)
        current[row["test_id"], row["pin"], *keys.of(row)] = (
            {"limits": "per part", "low": None, "high": None, "cpk": own}
            if row["varies"]
            else {"limits": "latest", "low": row["latest_low"], "high": row["latest_high"]}
        )
    return current


def limit_sets(measured: Measured) -> list[Row]:
    """The test's statistics under each set of limits that it has had, oldest first."""
    rows = measured.rows("""
        SELECT low, high, count(*) AS results, avg(value) AS mean, stddev_samp(value) AS std,
               count(*) FILTER (WHERE NOT ok) AS fails, min(tested_at) AS since
        FROM readings GROUP BY low, high ORDER BY since, low, high
    """)
    return [
        measured.columns | row | {"cpk": cpk(row["mean"], row["std"], row["low"], row["high"])}
        for row in rows
    ]


def describe_limits(row: Row) -> str:
    """ "limits of 1 V to 2 V", or whatever the row has instead."""
    if row.get("limits") == "per part":
        return "limits that differ from part to part or pin to pin"
    low, high = (
        None if row[side] is None else wording.quantity(row[side], row["unit"]) for side in ("low", "high")
    )
    a = "the latest" if row.get("limits") == "latest" else "a"
    if low and high:
        return f"{a} limits of {low} to {high}".removeprefix("a ")
    return f"{a} low limit of {low}" if low else f"{a} high limit of {high}" if high else "no limits"


def limit_lines(row: Row) -> dict[str, float | None]:
    return {"Low limit": row["low"], "High limit": row["high"]}


def mean_matrix(
    cohort: Cohort, by: Sequence[str], side: str = "0", **params: Any
) -> tuple[list[Row], list[Row], NDArray[np.float64]]:
    """Groups in order, tests, and the mean of the passing readings for each pair (NaN if there are none).

    `side` is SQL that splits the groups further, and leaves out the parts for which it is NULL.
    """
    keys = Keys(by)
    numbered = f"""numbered AS (
        SELECT *, dense_rank() OVER (ORDER BY {keys.group}, side) AS point
        FROM (SELECT *, {side} AS side FROM counted) WHERE side IS NOT NULL)"""
    points = cohort.rows(
        f"""WITH {numbered} SELECT point, side, {keys.select}, min(tested_at) AS tested_at
            FROM numbered GROUP BY point, side, {keys.group}""",
        **params,
    )
    cells = cohort.arrays(
        # Given a WHERE on the results, DuckDB takes them for the smaller side and holds them all in memory.
        f"""WITH {numbered} SELECT * FROM (
                SELECT point, test_id, avg(CASE WHEN results.passed IS NOT FALSE THEN value END) AS mean
                FROM results JOIN numbered USING (part_id) GROUP BY point, test_id
            ) WHERE mean IS NOT NULL""",
        **params,
    )
    ids, columns = np.unique(cells["test_id"], return_inverse=True)
    means = np.full((len(points), len(ids)), np.nan)
    means[cells["point"] - 1, columns] = cells["mean"]
    known = {test["test_id"]: test for test in cohort.selection.tests}
    points = in_order(points, by)
    return points, [columns_of(known[test_id]) for test_id in ids], means[[p["point"] - 1 for p in points]]


def columns_of(test: Row) -> Row:
    """How rows name a test."""
    return {"test": test["name"] or str(test["number"]), "number": test["number"], "unit": test["unit"]}
