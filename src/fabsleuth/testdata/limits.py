"""Test limits: the effect of moving one, and their history."""

import math
from itertools import pairwise

from fabsleuth.core.finding import Row
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.parametric import VARIES, Measured, columns_of, id_list

# Testers log single-precision numbers, so a reading on a typed limit can differ from it by this share.
_SINGLE_PRECISION = 1.2e-7


def what_if(measured: Measured, low: float | None, high: float | None) -> Row:
    """Counts of dies under new limits, where a side that is None keeps each reading's own.

    `gained` dies were rejected for this test alone and would pass it; `lost` ones were good and would not.
    `cut_short` counts the gained dies that ran fewer tests than a good die does.
    """
    new = {
        "low": None if low is None else low - abs(low) * _SINGLE_PRECISION,
        "high": None if high is None else high + abs(high) * _SINGLE_PRECISION,
    }
    under, over = (
        f"coalesce(value {sign} CAST(${side} AS DOUBLE), false)"
        for sign, side in (("<", "low"), (">", "high"))
    )
    excused = " OR ".join(
        f"coalesce(value {sign} r.{side}, false)"
        for sign, side in (("<=", "low"), (">=", "high"))
        if new[side] is not None
    )
    changed = "true" if measured.pin is None else "r.pin = $pin"
    return measured.rows(
        f"""WITH own AS (
                SELECT part_id, bool_or(NOT r.passed) AS failed,
                       bool_or({changed} AND r.passed IS NOT FALSE AND ({under} OR {over})) AS newly_fails,
                       bool_or(r.passed IS FALSE AND (NOT ({changed} AND ({excused})) OR {under} OR
                       {over})) AS still_fails
                FROM results r WHERE test_id = $test GROUP BY part_id),
            judged AS (
                SELECT p.part_id, p.passed, p.file, own.part_id IS NULL AS unmeasured, failed, newly_fails,
                       NOT p.passed AND failed AND NOT (still_fails OR newly_fails) AS cleared,
                       p.part_id IN (SELECT part_id FROM failures WHERE test_id <> $test) AS fails_others
                FROM counted p LEFT JOIN own USING (part_id)),
            references_ AS (
                SELECT min(part_id) AS part_id FROM judged WHERE passed AND NOT unmeasured
                GROUP BY file LIMIT 5),
            lengths AS (
                SELECT part_id, count(DISTINCT test_id) AS tests_run FROM results WHERE part_id IN (
                    SELECT part_id FROM judged WHERE cleared AND NOT fails_others UNION ALL FROM references_)
                GROUP BY part_id)
            SELECT count(*) AS dies, count(*) FILTER (WHERE passed) AS good,
                   count(*) FILTER (WHERE failed AND NOT passed) AS failing,
                   count(*) FILTER (WHERE cleared) AS cleared,
                   count(*) FILTER (WHERE cleared AND NOT fails_others) AS gained,
                   count(*) FILTER (WHERE passed AND newly_fails) AS lost,
                   count(*) FILTER (WHERE passed AND unmeasured) AS unmeasured,
                   count(*) FILTER (WHERE cleared AND NOT fails_others AND tests_run < coalesce(
                       (SELECT max(tests_run) FROM lengths JOIN references_ USING (part_id)),
                              1e9)) AS cut_short
            FROM judged LEFT JOIN lengths USING (part_id)""",
        **new,
    )[0]


def changes(cohort: Cohort, tests: list[int]) -> tuple[list[Row], int, int]:
    """Changes of limits and of the test list, how many tests have limits by part, and how many do not."""
    only = f"WHERE test_id IN ({id_list(tests)})" if tests else ""
    sets = cohort.rows(f"""
        SELECT test_id, pin, revision, low, high, bool_or(varies) AS varies, min(began) AS date,
               min_by(lot, coalesce(began, TIMESTAMP '1970-01-01')) AS lot
        FROM (
            SELECT test_id, pin, revision, lot, {VARIES} AS varies, min(low) AS low, min(high) AS high,
                   min(tested_at) AS began
            FROM results JOIN cohort USING (part_id) {only} GROUP BY test_id, pin, revision, lot, file
        ) GROUP BY test_id, pin, revision, low, high ORDER BY date, revision, low, high
    """)
    known = {test["test_id"]: columns_of(test) for test in cohort.selection.tests}
    per_part = {row["test_id"] for row in sets if row["varies"]}
    latest: dict[tuple[int, str | None], Row] = {}
    found = []
    for row in (row for row in sets if row["test_id"] not in per_part):
        old = latest.get((row["test_id"], row["pin"]))
        latest[row["test_id"], row["pin"]] = row
        if old and (old["low"], old["high"]) != (row["low"], row["high"]):
            before = {f"old_{column}": old[column] for column in ("revision", "low", "high")}
            now = {column: row[column] for column in ("pin", "revision", "low", "high", "lot", "date")}
            found.append(known[row["test_id"]] | {"change": _direction(old, row)} | before | now)
    logged: dict[str, set[int]] = {}
    for row in (row for row in sets if row["revision"]):
        logged.setdefault(row["revision"], set()).add(row["test_id"])
    for (earlier, had), (revision, has) in pairwise(logged.items()):
        for change, ids in (("added", has - had), ("removed", had - has)):
            found += [
                known[i] | {"change": change, "old_revision": earlier, "revision": revision}
                for i in sorted(ids)
            ]
    return found, len(per_part), len({test_id for test_id, _ in latest})


def _direction(old: Row, new: Row) -> str:
    (old_low, old_high), (low, high) = (
        (-math.inf if row["low"] is None else row["low"], math.inf if row["high"] is None else row["high"])
        for row in (old, new)
    )
    if low >= old_low and high <= old_high:
        return "tightened"
    return "loosened" if low <= old_low and high >= old_high else "shifted"
