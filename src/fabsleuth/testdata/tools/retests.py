"""What retesting wins back, and from where."""

from collections.abc import Callable

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import TEST_COLUMNS, BinKind, bin_label, test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, points
from fabsleuth.testdata.groupings import Grouping, Keys
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.yields import RESCREEN_CAVEAT, share, yields

# Each first insertion, with how its die ended.
_OUTCOMES = """WITH outcomes AS (
    SELECT f.*, l.part_id IS NOT NULL AS retested, NOT f.passed AND l.passed AS recovered,
           f.passed AND NOT l.passed AS lost, l.hard_bin AS last_hard_bin, l.soft_bin AS last_soft_bin
    FROM cohort f LEFT JOIN (SELECT * FROM cohort WHERE is_final AND NOT is_first) l ON l.unit_id = f.unit_id
    WHERE f.is_first)"""
_COUNTS = """count(*) AS dies, count(*) FILTER (WHERE retested AND NOT passed) AS retested,
             count(*) FILTER (WHERE recovered) AS recovered"""


@tool(needs=[TestData])
def retest_recovery(
    lab: Lab, scope: Scope, by: Grouping = "site", bin_kind: BinKind = "hard", top: Top = 10
) -> Finding:
    """Say how much yield retests recover, from which bins, tests and sites, and how dies move between bins.

    Args:
        by: The grouping of first insertions to split the recovery by, beside bins and tests.
        bin_kind: Hard or soft bins.
        top: How many bins, tests and transitions to list.
    """
    selection = select(lab, scope)
    if not selection.rows("SELECT 1 FROM parts WHERE NOT (is_first AND is_final) LIMIT 1"):
        return each_cohort(selection, lambda cohort: _no_retests(cohort.judged()), basis="all insertions")
    finding = each_cohort(
        selection, lambda c: _recovery(c.judged(), by, bin_kind, top), basis="all insertions"
    )
    if scope.sites or scope.testers or scope.probe_cards or scope.load_boards or scope.until:
        finding.caveats.append(
            "Retests made outside the scope, as on another site or tester, are not counted."
        )
    return finding


def _no_retests(cohort: Cohort) -> Finding:
    row = yields(cohort, ["stage"])[0]
    summary = (
        f"No {cohort.noun} of {cohort.subject} was retested, so nothing was recovered: first-pass and final "
        f"yield are both {percent(row['yield_pct'])}."
    )
    return Finding(summary=summary, rows=[row | {"retested": 0, "recovered": 0}])


def _recovery(cohort: Cohort, by: Grouping, kind: BinKind, top: int) -> Finding:
    total = cohort.rows(f"""{_OUTCOMES}
        SELECT {_COUNTS}, count(*) FILTER (WHERE passed) AS good, count(*) FILTER (WHERE lost) AS lost,
               count(*) FILTER (WHERE retested AND passed) AS good_retested,
               (SELECT count(*) FROM cohort WHERE is_rescreen AND is_final) AS rescreened,
               (SELECT count(*) FROM cohort WHERE is_rescreen AND is_final AND passed) AS rescreen_good
        FROM outcomes""")[0]
    if not total["dies"]:
        raise CannotAnswer(f"The first insertions of {cohort.subject} are outside the scope.")
    before = 100 * total["good"] / total["dies"]
    retested, recovered = total["retested"] + total["rescreened"], total["recovered"] + total["rescreen_good"]
    if not retested and not total["good_retested"]:
        raise CannotAnswer(f"No retest of {cohort.subject} is in the scope.")
    after = 100 * (total["good"] + recovered - total["lost"]) / total["dies"]
    lead = (
        f"Retest recovered {recovered:,} of the {retested:,} failing {cohort.noun}s retested in "
        f"{cohort.subject}{f' ({percent(100 * recovered / retested)})' if retested else ''}, which takes "
        f"yield from {percent(before)} first-pass to {percent(after)} final ({points(after - before)})."
    )
    lost = f"Of {total['good_retested']:,} good {cohort.noun}s tested again, {total['lost']:,} then failed."
    whole = {"retested": retested, "recovered": recovered, "lost": total["lost"], "dies": total["dies"]}
    rows = [_rated("all", whole) | {"first_pass_yield_pct": before, "yield_pct": after}]
    texts: list[str] = []
    figures = []
    if total["retested"] or total["good_retested"]:
        sources, texts, found = _sources(cohort, by, kind, top)
        lead, rows = f"{lead} {sources}", rows + found
        for what, label in (("test", test_label), ("bin", bin_label)):
            if bars := [
                (label(row), row["recovered"]) for row in found if row["kind"] == what and row["recovered"]
            ]:
                figures.append(
                    plots.bars(
                        f"Recovered on retest, by first failing {what}", bars, f"{cohort.noun.capitalize()}s"
                    )
                )
    caveats = []
    if total["rescreened"]:
        found, text = _net_of_rescreens(cohort, by, kind, top)
        rows, texts, caveats = rows + found, [*texts, text], [RESCREEN_CAVEAT]
    summary = paragraphs(lead, *texts, lost if total["good_retested"] else "")
    return Finding(
        summary=summary, rows=[row | cohort.columns for row in rows], figures=figures, caveats=caveats
    )


def _rated(kind: str, row: Row) -> Row:
    return {"kind": kind} | row | {"recovery_pct": share(row["recovered"], row["retested"])}


def _sources(cohort: Cohort, by: Grouping, kind: BinKind, top: int) -> tuple[str, list[str], list[Row]]:
    """Where recovered dies first failed: a sentence, the detail, and rows."""
    keys, order = Keys([by]), f"ORDER BY recovered DESC, retested DESC, 1 LIMIT {top}"
    failed = "WHERE retested AND NOT passed"
    by_bin = cohort.rows(f"""{_OUTCOMES} SELECT {kind}_bin AS bin, max({kind}_bin_name) AS bin_name, {_COUNTS}
                             FROM outcomes {failed} GROUP BY 1 {order}""")
    by_test = cohort.rows(f"""{_OUTCOMES} SELECT {TEST_COLUMNS}, {_COUNTS}
        FROM outcomes JOIN (SELECT DISTINCT part_id, test_id FROM failures) USING (part_id) JOIN tests t
        USING (test_id)
        {failed} GROUP BY t.test_id, t.name, t.number {order}""")
    by_group = cohort.rows(f"""{_OUTCOMES} SELECT {keys.select}, {_COUNTS} FROM outcomes GROUP BY {keys.group}
                               ORDER BY avg(CASE WHEN recovered THEN 1 ELSE 0 END) DESC, 1""")
    moves = cohort.rows(f"""{_OUTCOMES} SELECT {kind}_bin AS bin, last_{kind}_bin AS to_bin, count(*) AS dies
        FROM outcomes WHERE retested AND {kind}_bin IS NOT NULL GROUP BY 1, 2 ORDER BY dies DESC, 1,
        2 LIMIT {top}""")
    by_group = by_group if len(by_group) > 1 else []

    def told(rows: list[Row], label: Callable[[Row], str]) -> str:
        return listing([f"{row['recovered']:,} of {row['retested']:,} for {label(row)}" for row in rows], 5)

    def group(row: Row) -> str:
        return groupings.name(row, [by])

    labelled = [(by_test, test_label), (by_bin, lambda row: bin_label(row, kind)), (by_group, group)]
    most = [
        f"{label(rows[0])} with {rows[0]['recovered']:,}"
        for rows, label in labelled
        if rows and rows[0]["recovered"]
    ]
    titles = ("first failing test", "first bin", groupings.noun(by))
    detail = " ".join(
        f"Recovered by {title}: {told(rows, label)}."
        for title, (rows, label) in zip(titles, labelled, strict=True)
        if rows
    )
    transitions = listing([f"bin {row['bin']} to bin {row['to_bin']} ({row['dies']:,})" for row in moves], 6)
    rows = [
        *(_rated("test", row) for row in by_test),
        *(_rated("bin", row) for row in by_bin),
        *(
            _rated(by, row) | {"recovered_of_tested_pct": 100 * row["recovered"] / row["dies"]}
            for row in by_group
        ),
        *({"kind": "transition"} | row for row in moves),
    ]
    lead = f"The largest sources are {listing(most)}." if most else ""
    return lead, [detail, f"Bin transitions: {transitions}." if moves else ""], rows


def _net_of_rescreens(cohort: Cohort, by: Grouping, kind: BinKind, top: int) -> tuple[list[Row], str]:
    """Parts with no identity cannot be followed, so only each bin's count before and after is known."""
    rescreened = "contains($rescreened, coalesce(lot, '')) AND NOT passed"
    counts = (
        "count(*) FILTER (WHERE is_first) AS first_pass_fails, "
        "count(*) FILTER (WHERE is_rescreen) AS rescreen_fails"
    )
    order = f"ORDER BY first_pass_fails - rescreen_fails DESC, 1 LIMIT {top}"
    by_bin = cohort.rows(f"""SELECT 'rescreened bin' AS kind, {kind}_bin AS bin, max({kind}_bin_name) AS
                        bin_name, {counts}
                             FROM cohort WHERE {rescreened} GROUP BY 2 {order}""")
    by_test = cohort.rows(f"""SELECT 'rescreened test' AS kind, {TEST_COLUMNS}, {counts}
        FROM cohort JOIN (SELECT DISTINCT part_id, test_id FROM failures) USING (part_id) JOIN tests t
        USING (test_id)
        WHERE {rescreened} GROUP BY t.test_id, t.name, t.number {order}""")
    keys = Keys([by])
    by_group = cohort.rows(f"""SELECT 'rescreened {by}' AS kind, {keys.select}, {counts}
                               FROM cohort WHERE {rescreened} GROUP BY {keys.group}
                        ORDER BY first_pass_fails DESC""")
    told = [
        *(
            f"{bin_label(r, kind)}, {r['first_pass_fails']:,} then {r['rescreen_fails']:,}"
            for r in by_bin[:3]
        ),
        *(f"{test_label(r)}, {r['first_pass_fails']:,} then {r['rescreen_fails']:,}" for r in by_test[:3]),
    ]
    groups = listing(f"{groupings.name(row, [by])} ({row['first_pass_fails']:,})" for row in by_group)
    text = (
        "The rescreened parts have no identity, so none can be followed from bin to bin. Fails at first pass "
        f"and at rescreen: {'; '.join(told)}. First-pass fails came from {groups}."
    )
    return by_bin + by_test + by_group, text
