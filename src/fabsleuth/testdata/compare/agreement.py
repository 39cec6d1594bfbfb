"""Die-by-die agreement when the same wafer was probed twice, as with a golden wafer on two testers."""

from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.wording import count, percent, quantity
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.bins import TEST_COLUMNS, test_label
from fabsleuth.testdata.cohorts import Cohort, chance, paragraphs, significance
from fabsleuth.testdata.compare.contrasts import Split
from fabsleuth.testdata.compare.splits import Labels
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


def agreement(cohort: Cohort, split: Split, labels: Labels, alpha: float) -> Finding | None:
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
                median(b.value - a.value) AS "offset",
                median(b.value - a.value) / stddev_samp(a.value) AS sigmas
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
    return _describe(cohort, found[0], tests, labels, alpha)


def _describe(cohort: Cohort, counts: Row, tests: list[Row], labels: Labels, alpha: float) -> Finding:
    first, second, dies = labels[counts["first"]], labels[counts["second"]], counts["dies"]
    unit = "wafer" if counts["wafer"] else "lot"
    where = groupings.name(counts, [unit]) if counts["runs"] == 1 else count(counts["runs"], unit)
    only = counts["pass_first_only"], counts["pass_second_only"]
    yields = [100 * (counts["pass_both"] + own) / dies for own in only]
    # McNemar's exact test: whether the dies that disagree lean one way.
    p = min(1.0, 2 * chance_of_at_least(max(only), sum(only), 0.5))
    row = {"kind": "agreement", **counts, "first": first, "second": second, "p": p}
    row |= {"agreement_pct": 100 * (1 - sum(only) / dies), "same_bin_pct": 100 * counts["same_bin"] / dies}
    row |= {"first_yield_pct": yields[0], "second_yield_pct": yields[1]}
    lead = (
        f"On {where}, which both tested, {first} and {second} agree on pass or fail for "
        f"{percent(row['agreement_pct'])} of {cohort.count(dies)}, and on the bin for "
        f"{percent(row['same_bin_pct'])}. They yield {percent(yields[0])} and {percent(yields[1])}: "
        f"{only[0]:,} pass only on {first} and {only[1]:,} only on {second}, which is "
        f"{'a real bias' if p < alpha else 'within noise'} (McNemar's test, {chance(p)})."
    )
    detail, figures = "", []
    if tests:
        worst, weakest = tests[0], min(tests, key=lambda test: test["r"])
        detail = (
            f"Over {count(len(tests), 'test')}, the weakest die-by-die correlation is "
            f"r = {weakest['r']:.2f}, on {test_label(weakest)}. The largest offset is on "
            f"{test_label(worst)}, where {second} reads {quantity(abs(worst['offset']), worst['unit'])} "
            f"{'higher' if worst['offset'] > 0 else 'lower'} ({abs(worst['sigmas']):.2g} sigmas)."
        )
        offsets = [(test_label(test), test["sigmas"]) for test in tests[:15]]
        figures.append(plots.bars(f"Offset of {second} from {first}", offsets, "Sigmas"))
    return Finding(
        summary=paragraphs(lead, detail),
        rows=[row, *({"kind": "test agreement"} | test for test in tests[:50])],
        figures=figures,
        verdicts=[significance(f"{first} against {second} on {where}", p < alpha)],
    )
