"""Which tests go together, and which go with failing. Both are judged on ranks, so outliers do not rule."""

import math
from dataclasses import dataclass

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.parametric import Measured, columns_of
from fabsleuth.testdata.stats.screening import Floats, benjamini_hochberg
from fabsleuth.testdata.stats.series import midranks

FEWEST_DIES = 10
# A screen of all tests samples dies down to about this many results.
_MOST_RESULTS = 4_000_000
_PRIME, _GOLDEN_STEP = 2_147_483_647, 1_327_217_884


@dataclass(frozen=True)
class Pair:
    """Two tests on the same dies. `within` is Spearman's rho with each wafer's level taken out."""

    xs: Floats
    ys: Floats
    pearson: float | None
    spearman: float | None
    within: float | None


def _pearson(x: Floats, y: Floats) -> float | None:
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 2 and np.ptp(x) and np.ptp(y) else None


def pair(first: Measured, second: Measured) -> Pair:
    """A die's value is the mean over the test's pins and repeats."""
    both = first.arrays(
        """WITH own AS (SELECT part_id, lot, wafer_key, avg(value) AS x FROM readings GROUP BY 1, 2, 3),
           other AS (SELECT part_id, avg(value) AS y FROM results
           WHERE test_id = $other AND value IS NOT NULL GROUP BY 1),
           pairs AS (SELECT * FROM own JOIN other USING (part_id)),
           runs AS (SELECT lot, wafer_key, median(x) AS mid_x, median(y) AS mid_y FROM pairs GROUP BY 1, 2)
           SELECT x, y, x - mid_x AS dx, y - mid_y AS dy
           FROM pairs p JOIN runs r ON (p.lot, p.wafer_key) IS NOT DISTINCT FROM (r.lot, r.wafer_key)
           ORDER BY part_id""",
        other=second.test["test_id"],
    )
    spearman, within = (_pearson(midranks(both[x]), midranks(both[y])) for x, y in (("x", "y"), ("dx", "dy")))
    return Pair(both["x"], both["y"], _pearson(both["x"], both["y"]), spearman, within)


def _sample(cohort: Cohort, table: str, where: str = "true") -> tuple[str, bool]:
    """SQL for the table's rows of a fixed sample of dies, and whether that left any out."""
    most = max(100, _MOST_RESULTS // max(1, len(cohort.selection.tests)) // (1 if where == "true" else 2))
    dies = cohort.rows(f"SELECT count(*) AS dies FROM counted WHERE {where}")[0]["dies"]
    # Steps of the golden ratio fall evenly on every site and row, and are the same on any engine.
    spread = f"part_id % {_PRIME} * {_GOLDEN_STEP} % {_PRIME}"
    bound = _PRIME // (math.ceil(dies / most) or 1)
    return f"SELECT * FROM {table} WHERE {where} AND {spread} < {bound}", dies > most


def partners(measured: Measured) -> tuple[list[Row], bool]:
    """Every other test's correlation with this one, strongest first, and whether dies were sampled."""
    sample, sampled = _sample(measured.cohort, "readings")
    rows = measured.rows(f"""
        WITH own AS (SELECT part_id, avg(value) AS x FROM ({sample}) GROUP BY 1),
        pairs AS (SELECT test_id, x, avg(value) AS y FROM results JOIN own USING (part_id)
                  WHERE test_id <> $test AND value IS NOT NULL GROUP BY test_id, part_id, x)
        SELECT test_id, count(*) AS dies, corr(x, y) AS pearson, corr(rank_x, rank_y) AS spearman
        FROM (SELECT *, {_midrank("x", "test_id")} AS rank_x, {_midrank("y", "test_id")} AS rank_y FROM pairs)
        GROUP BY test_id HAVING count(*) >= {FEWEST_DIES} AND min(x) < max(x) AND min(y) < max(y)
        ORDER BY abs(spearman) DESC, test_id
    """)
    return _named(measured.cohort, rows), sampled


def with_failing(cohort: Cohort) -> tuple[list[Row], bool]:
    """For each test, how its readings differ on failing dies, by van Elteren's test within wafers or lots.

    `auc` is the chance that a failing die reads higher than a passing one of the same wafer.
    """
    (fails, some), (passes, others) = (
        _sample(cohort, "counted", where) for where in ("NOT passed", "passed")
    )
    rows = cohort.rows(f"""
        WITH chosen AS (SELECT part_id, NOT passed AS bad, dense_rank() OVER (ORDER BY lot, wafer_key) AS run
                        FROM ({fails} UNION ALL {passes})),
        per_die AS (SELECT test_id, run, bad, avg(value) AS value FROM results JOIN chosen USING (part_id)
                    WHERE value IS NOT NULL GROUP BY test_id, part_id, run, bad),
        runs AS (
            SELECT test_id, count(*) AS n, count(*) FILTER (WHERE bad) AS fails,
                   sum(place) FILTER (WHERE bad) AS ranks, var_samp(place) AS spread
            FROM (SELECT *, {_midrank("value", "test_id, run")} AS place FROM per_die)
            GROUP BY test_id, run HAVING fails > 0 AND fails < n),
        scores AS (
            SELECT test_id, sum(fails) AS failing_dies, sum(n - fails) AS passing_dies,
                   sum((ranks - fails * (n + 1) / 2) / (n + 1)) AS excess,
                   sum(spread * fails * (n - fails) / n / (n + 1) / (n + 1)) AS variance,
                   sum(fails * (n - fails) / (n + 1)) AS pairs
            FROM runs GROUP BY test_id HAVING variance > 0 AND failing_dies >= 3 AND passing_dies >= 3)
        SELECT test_id, failing_dies, passing_dies, 0.5 + excess / pairs AS auc, excess / sqrt(variance) AS z,
               failing_median, passing_median
        FROM scores JOIN (SELECT test_id, median(value) FILTER (WHERE bad) AS failing_median,
                                 median(value) FILTER (WHERE NOT bad) AS passing_median
                          FROM per_die GROUP BY test_id) USING (test_id)
        ORDER BY abs(z) DESC, test_id
    """)
    p = [math.erfc(abs(row.pop("z")) / math.sqrt(2)) for row in rows]
    rows = [row | {"p": own, "q": q} for row, own, q in zip(rows, p, benjamini_hochberg(p), strict=True)]
    return _named(cohort, rows), some or others


def _midrank(column: str, within: str) -> str:
    return (
        f"rank() OVER (PARTITION BY {within} ORDER BY {column}) + (count(*) OVER (PARTITION BY "
        f"{within} ORDER BY {column} RANGE BETWEEN CURRENT ROW AND CURRENT ROW) - 1) / 2"
    )


def _named(cohort: Cohort, rows: list[Row]) -> list[Row]:
    known = {test["test_id"]: test for test in cohort.selection.tests}
    return [columns_of(known[row["test_id"]]) | row for row in rows]
