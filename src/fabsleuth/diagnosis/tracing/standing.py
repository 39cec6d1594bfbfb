"""Whether a die stood out from the good dies around it, allowing for how many readings it has.

Among hundreds of tests, most good dies have some reading far out. So each die gets one score, its furthest
reading, and the die is judged by how many good dies score as high. That holds for any shape of
distribution and any correlation between tests.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from fabsleuth.core.finding import Row
from fabsleuth.testdata.bins import TEST_COLUMNS, failing_tests
from fabsleuth.testdata.cohorts import Cohort, cohorts
from fabsleuth.testdata.outliers.part_average import FEWEST_PEERS
from fabsleuth.testdata.readings import DieReadings
from fabsleuth.testdata.settings import AnalysisSettings

Peers = Literal["wafer", "lot"]
Level = Literal["outlier", "unusual", "ordinary"]

RARE = 0.01
# Programs log their own run times as tests, and those say nothing of the die.
TIMERS = "test.?time|exec.?time|elapsed"

# `score` measures a reading by the tail on its own side where that is wider than the robust sigma,
# so that tests with long tails by nature do not drown the others.
_SCORES = f"""
    WITH readings AS NOT MATERIALIZED (
        SELECT part_id, test_id, coalesce(CAST(pin AS VARCHAR), '') AS pin, occurrence,
               CAST(value AS DOUBLE) AS value, low, high
        FROM results WHERE value IS NOT NULL AND test_id NOT IN (
            SELECT test_id FROM tests WHERE regexp_matches(lower(name), $timers)
        ) AND part_id IN (
            SELECT part_id FROM parts
            WHERE (is_final AND passed OR part_id = $part_id) AND stage = $stage
              AND product IS NOT DISTINCT FROM $product AND lot IS NOT DISTINCT FROM $lot {{wafer}})),
    spread AS (
        SELECT *, q[3] AS median, (q[4] - q[2]) / $iqr_per_sigma AS sigma
        FROM (SELECT test_id, pin, occurrence, count(*) AS peers,
                     quantile_cont(value, [0.025, 0.25, 0.5, 0.75, 0.975]) AS q
              FROM readings GROUP BY test_id, pin, occurrence)
        WHERE peers >= {FEWEST_PEERS} AND q[4] > q[2]),
    scored AS NOT MATERIALIZED (
        SELECT *, abs(value - median) / greatest(
            sigma, CASE WHEN value > median THEN q[5] - median ELSE median - q[1] END / 1.96) AS score
        FROM readings JOIN spread USING (test_id, pin, occurrence)),
    own AS (SELECT * FROM scored WHERE part_id = $part_id),
    others AS (
        SELECT count(*) AS others, count(*) FILTER (WHERE worst >= (SELECT max(score) FROM own)) AS as_far
        FROM (SELECT max(score) AS worst FROM scored WHERE part_id <> $part_id GROUP BY part_id))
    SELECT t.test_id, {TEST_COLUMNS}, nullif(pin, '') AS pin, occurrence, value, t.unit, low, high, median,
           (value - median) / sigma AS robust_sigmas, score, others, as_far
    FROM own JOIN tests t ON t.test_id = own.test_id CROSS JOIN others
    ORDER BY score DESC, t.number, pin, occurrence
"""


@dataclass(frozen=True)
class Standing:
    """A die against the good dies of its wafer or lot.

    Attributes:
        readings: Those that could be compared, the furthest out first.
        others: How many other good dies there are.
        as_far: How many of them have a reading, on any test, as far out as this die's furthest.
        beyond_limits: The readings beyond part average testing limits, long-tailed tests included.
    """

    peers: Peers
    readings: list[Row]
    others: int
    as_far: int
    beyond_limits: list[Row]
    level: Level

    @property
    def furthest(self) -> Row:
        return self.readings[0]


def standings(record: DieReadings, settings: AnalysisSettings) -> list[Standing]:
    """Against its wafer, if it has one, then its lot. Empty if nothing can be compared."""
    groups: list[Peers] = ["wafer", "lot"] if record.part["wafer_key"] else ["lot"]
    found = [standing for peers in groups if (standing := _standing(record, peers, settings))]
    # A lot of one wafer says the same again.
    return found[:1] if len({standing.others for standing in found}) == 1 else found


def telling_failures(record: DieReadings) -> list[Row]:
    """A die's failing results, one a test, without the tests that good parts fail as a matter of course."""
    failing = {(row["test"], row["number"]): row for row in record.readings[::-1] if row["passed"] is False}
    own = {column: record.part[column] for column in ("product", "stage")}
    for cohort in cohorts(record.selection) if failing else ():
        for test in routine_failures(cohort) if cohort.columns == own else ():
            failing.pop((test["test"], test["number"]), None)
    return list(failing.values())[::-1]


def routine_failures(cohort: Cohort) -> list[Row]:
    """The tests that most good parts fail too, such as the steps of a search or of a polling loop."""
    good = cohort.rows("SELECT count(*) AS good FROM counted WHERE passed")[0]["good"]
    return [test for test in failing_tests(cohort) if test["binned_good"] > max(1, good / 2)]


def strongest(found: list[Standing]) -> Standing | None:
    order: list[Level] = ["outlier", "unusual", "ordinary"]
    return min(found, key=lambda standing: order.index(standing.level), default=None)


def _standing(record: DieReadings, peers: Peers, settings: AnalysisSettings) -> Standing | None:
    query = _SCORES.format(wafer="AND wafer_key = $wafer_key" if peers == "wafer" else "")
    rows = record.selection.rows(
        query, iqr_per_sigma=settings.pat_iqr_per_sigma, timers=TIMERS, **record.part
    )
    if not rows:
        return None
    first = rows[0]
    share = first["as_far"] / first["others"]
    # With few dies, one of them is always the furthest: it must also be past Bonferroni's bound.
    rare = share <= RARE and first["score"] > NormalDist().inv_cdf(1 - RARE / 2 / len(rows))
    beyond_limits = [row for row in rows if abs(row["robust_sigmas"]) > settings.pat_sigmas]
    beyond = first in beyond_limits
    level: Level = "ordinary"
    if rare or (beyond and share <= settings.significance):
        level = "outlier" if rare and beyond else "unusual"
    return Standing(peers, rows, first["others"], first["as_far"], beyond_limits, level)
