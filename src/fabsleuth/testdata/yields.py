"""First-pass and final yield, by any grouping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fabsleuth.core.finding import Row
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.groupings import CALENDAR, Keys, expression, in_order

if TYPE_CHECKING:
    from fabsleuth.testdata.selection import Selection

RESCREEN_CAVEAT = (
    "Rescreened parts have no identity, so final yield is "
    "(first-pass good + rescreen good) / first-pass quantity."
)


def yields(data: Selection | Cohort, by: Sequence[str]) -> list[Row]:
    """Each group's dies, good dies and yields, in the groups' natural order.

    A die's final result in a group is its last insertion in that group. For lots and wafers that is
    its final insertion. A die that fails on one site and passes a retest on another counts once on
    each, so a retest elsewhere cannot hide a bad site, tester or card. In time, a die belongs to
    the period of its first test.
    """
    keys = Keys(by)
    source = "cohort" if isinstance(data, Cohort) else "parts"
    if set(CALENDAR) & set(by):
        source = f"""(SELECT * REPLACE (coalesce(began, tested_at) AS tested_at) FROM {source} LEFT JOIN (
            SELECT unit_id, tested_at AS began FROM {source} WHERE is_first AND NOT is_final)
            USING (unit_id))"""
    groups = [f"g{index}" for index in range(len(keys.columns))]
    inner = ", ".join(
        f"{expression(name)} AS {alias}" for name, alias in zip(keys.columns, groups, strict=True)
    )
    outer = ", ".join(
        f'{"min(wafer)" if name == "wafer" else alias} AS "{name}"'
        for name, alias in zip(keys.columns, groups, strict=True)
    )
    rows = data.rows(f"""
        SELECT {outer}, min(tested_at) AS tested_at, sum(rescreens) AS rescreened,
               sum(CASE WHEN retested IS NULL THEN firsts ELSE 1 END) AS dies,
               sum(CASE WHEN retested IS NULL THEN passes WHEN last_passed THEN 1 ELSE 0 END) AS good,
               sum(firsts) AS first_pass_dies, sum(first_passes) AS first_pass_good
        FROM (
            SELECT {inner}, CASE WHEN NOT (is_first AND is_final OR is_rescreen) THEN unit_id END AS retested,
                   min(wafer) AS wafer, min(tested_at) AS tested_at, max_by(passed, insertion) AS last_passed,
                   count_if(is_first) AS firsts, count_if(passed AND is_final) AS passes,
                   count_if(is_first AND passed) AS first_passes,
                   count_if(is_rescreen AND is_final) AS rescreens
            FROM {source} WHERE passed IS NOT NULL GROUP BY {keys.group}, retested
        ) GROUP BY {", ".join(groups)}
    """)
    for row in rows:
        # The formula needs the first pass that the rescreen followed, which this group does not hold.
        if not row["dies"] or row["good"] > row["dies"]:
            row["dies"] += row["rescreened"]
            row["rescreened"] = 0
        row["yield_pct"] = 100 * row["good"] / row["dies"]
        row["first_pass_yield_pct"] = share(row["first_pass_good"], row["first_pass_dies"])
    return in_order(rows, by)


def share(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
