"""Die-by-die agreement when the same wafer was probed twice, as with a golden wafer on two testers."""

from dataclasses import dataclass

from fabsleuth.core.finding import Row
from fabsleuth.testdata.bins import TEST_COLUMNS
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.compare import Split
from fabsleuth.testdata.stats.differences import chance_of_at_least

# A retest of the rejects alone says nothing of agreement, so most dies, good ones too, must have run twice.
_PAIRS = """WITH tested AS (
        SELECT * FROM (SELECT *, {group} AS name FROM cohort WHERE NOT (is_first AND is_final))
        WHERE name IS NOT NULL QUALIFY row_number() OVER (PARTITION BY unit_id, name ORDER BY insertion) = 1),
    sizes AS (SELECT lot, wafer_key, count(*) FILTER (WHERE is_first) AS size FROM cohort GROUP BY 1, 2),
    pairs AS (
        SELECT a.lot, a.wafer, a.name AS first, b.name AS second, a.part_id AS a_id, b.part_id AS b_id,
               a.passed AS a_good, b.passed AS b_good, a.hard_bin IS NOT DISTINCT FROM b.hard_bin AS same_bin
        FROM tested a JOIN tested b ON a.unit_id = b.unit_id AND a.name < b.name
        JOIN sizes s ON (s.lot, s.wafer_key) IS NOT DISTINCT FROM (a.lot, a.wafer_key)
        WINDOW run AS (PARTITION BY a.lot, a.wafer_key, a.name, b.name)
        QUALIFY count(*) OVER run > s.size / 2
            AND bool_or(CASE WHEN a.insertion < b.insertion THEN a.passed ELSE b.passed END) OVER run)"""


@dataclass(frozen=True)
class Agreement:
    """Two groups' results on the same dies.

    Attributes:
        counts: The groups `first` and `second`, one `lot` and `wafer` of those `runs`, and counts of dies.
        tests: For each test, the correlation `r` of the two readings and the second's median `offset`, also
            in `sigmas` of the first's spread, the largest first.
    """

    counts: Row
    tests: list[Row]

    @property
    def p(self) -> float:
        """McNemar's exact test: whether the dies that disagree lean one way."""
        leanings = self.counts["pass_first_only"], self.counts["pass_second_only"]
        return min(1.0, 2 * chance_of_at_least(max(leanings), sum(leanings), 0.5))


def agreement(cohort: Cohort, split: Split) -> Agreement | None:
    """For the two groups that share the most dies, if any share a wafer."""
    pairs = _PAIRS.replace("{group}", split.sql)
    found = cohort.rows(
        f"""{pairs} SELECT first, second, min(lot) AS lot, min(wafer) AS wafer, count(*) AS dies,
                count(DISTINCT (lot, wafer)) AS runs, count(*) FILTER (WHERE same_bin) AS same_bin,
                count(*) FILTER (WHERE a_good AND b_good) AS pass_both,
                count(*) FILTER (WHERE a_good AND NOT b_good) AS pass_first_only,
                count(*) FILTER (WHERE b_good AND NOT a_good) AS pass_second_only
            FROM pairs GROUP BY 1, 2 ORDER BY dies DESC, 1, 2 LIMIT 1""",
        **split.params,
    )
    if not found:
        return None
    tests = cohort.rows(
        f"""{pairs} SELECT {TEST_COLUMNS}, t.unit, a.pin, corr(a.value, b.value) AS r,
                median(b.value - a.value) AS "offset", median(b.value - a.value) / stddev_samp(a.value) AS sigmas
            FROM pairs JOIN results a ON a.part_id = a_id JOIN tests t ON t.test_id = a.test_id
            JOIN results b ON b.part_id = b_id AND b.test_id = a.test_id AND b.occurrence = a.occurrence
                AND b.pin IS NOT DISTINCT FROM a.pin
            WHERE first = $first AND second = $second AND a.value IS NOT NULL AND b.value IS NOT NULL
            GROUP BY t.test_id, t.name, t.number, t.unit, a.pin
            HAVING count(*) >= 10 AND min(a.value) < max(a.value) AND min(b.value) < max(b.value)
            ORDER BY abs(sigmas) DESC, t.number""",
        **split.params,
        first=found[0]["first"],
        second=found[0]["second"],
    )
    return Agreement(found[0], tests)
