"""Paretos of failing bins and tests."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import bins, groupings, plots
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import BinKind, bin_label, test_label
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.cohorts import Cohort, cohorts, each, each_cohort, paragraphs
from fabsleuth.testdata.groupings import Grouping
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import id_list
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select


@tool(needs=[TestData])
def bin_pareto(
    lab: Lab,
    scope: Scope,
    bin_kind: BinKind | None = None,
    bin: int | None = None,
    by: Grouping | None = None,
    top: Top = 10,
    first_pass: bool = False,
) -> Finding:
    """Rank the failing bins by the dies lost to each, or give one bin's count and rate.

    Args:
        bin_kind: Hard bins unless "soft".
        bin: One bin to count.
        by: Give the bin's rate, or the top bins, for each group.
        top: How many bins to list.
        first_pass: Count first insertions, before any retest.
    """

    found_in = cohorts(select(lab, scope), first_pass)
    several = len(found_in) > 1

    def analyse(cohort: Cohort) -> Finding:
        cohort = cohort.judged()
        if bin is not None:
            try:
                found, kind = bins.find_bin(cohort, bin, bin_kind)
            except CannotAnswer:
                # Where other lots have the bin, this one's count of it is an answer: none.
                if several or all(known.number != bin for known in catalogue(lab).bins):
                    raise
                found, kind = {"bin": bin, "bin_name": None, "good": False}, bin_kind or "hard"
            return _bin_by_group(cohort, found, kind, by) if by else _one_bin(cohort, found, kind)
        if by:
            return _bins_by_group(cohort, bin_kind or "hard", by, top)
        return _pareto(cohort, bin_kind, top)

    def highest_rate(finding: Finding) -> float:
        return float(-finding.rows[0]["rate_pct"])

    return each(
        found_in, analyse, lambda cohort: cohort, rank=highest_rate if by and bin is not None else None
    )


def _losses(cohort: Cohort, kind: BinKind) -> tuple[list[Row], int, int]:
    counts = bins.bin_counts(cohort, kind)
    total, failed = (sum(row[column] for row in counts) for column in ("dies", "failed"))
    losses, running = [], 0
    for row in (row for row in counts if row["failed"]):
        running += row["failed"]
        losses.append(
            {"bin": row["bin"], "bin_name": row["bin_name"], "bin_kind": kind, "dies": row["failed"]}
            | {"rate_pct": 100 * row["failed"] / total, "share_of_fails_pct": 100 * row["failed"] / failed}
            | {"cumulative_pct": 100 * running / failed, **cohort.columns}
        )
    return losses, total, failed


def _nothing_failed(cohort: Cohort, total: int) -> Finding:
    return Finding(summary=f"Nothing failed in {cohort.subject}: {total:,} of {cohort.count(total)} passed.")


def _pareto(cohort: Cohort, asked: BinKind | None, top: int) -> Finding:
    kind = asked or "hard"
    losses, total, failed = _losses(cohort, kind)
    if not losses:
        return _nothing_failed(cohort, total)
    extent = (
        f"{failed:,} of {cohort.count(total)} failed "
        f"({percent(100 * failed / total)}, {cohort.basis} insertions)"
    )
    soft = _losses(cohort, "soft")[0] if asked is None else []
    if all(row["bin"] is None for row in losses):
        if any(row["bin"] is not None for row in soft):
            return _pareto(cohort, "soft", top)
        raise CannotAnswer(f"In {cohort.subject}, {extent}, but the data has no {kind} bins.")

    def told(rows: list[Row], most: int) -> str:
        return listing(
            [f"{bin_label(r, r['bin_kind'])} with {r['dies']:,} ({percent(r['rate_pct'])})" for r in rows],
            most,
        )

    first, shown = losses[0], losses[:top]
    tied = [bin_label(row, kind) for row in losses if row["dies"] == first["dies"]]
    lead = (
        f"The top failing {'bin' if len(tied) == 1 else 'bins'} of {cohort.subject} "
        f"{'is' if len(tied) == 1 else 'are'} {listing(tied)}, with {cohort.count(first['dies'])}"
        f"{'' if len(tied) == 1 else ' each'}: {percent(first['rate_pct'])} of those tested and "
        f"{percent(first['share_of_fails_pct'])} of the fails."
    )
    rest = f"Next: {told(shown[len(tied) :], 9)}." if shown[len(tied) :] else ""
    finer = f"By soft bin: {told(soft, 5)}." if len(soft) > len(losses) else ""
    chart = plots.bars(
        f"Failing {kind} bins of {cohort.subject}",
        [(bin_label(row), row["dies"]) for row in shown],
        f"{cohort.noun.capitalize()}s lost",
    )
    detail = f"In all, {extent}, in {count(len(losses), f'{kind} bin')}. {finer}"
    return Finding(summary=paragraphs(f"{lead} {rest}", detail), rows=shown, figures=[chart])


def _one_bin(cohort: Cohort, found: Row, kind: BinKind) -> Finding:
    counts = bins.bin_counts(cohort, kind)
    total, failed = (sum(row[column] for row in counts) for column in ("dies", "failed"))
    own = next((row for row in counts if row["bin"] == found["bin"]), {"dies": 0, "failed": 0})
    row = {"bin": found["bin"], "bin_name": found["bin_name"], "bin_kind": kind, "dies": own["dies"]}
    row |= {"tested": total, "rate_pct": 100 * own["dies"] / total, **cohort.columns}
    standing = "It is a passing bin." if found["good"] else ""
    if own["failed"]:
        rank = 1 + sum(other["failed"] > own["failed"] for other in counts)
        failing = sum(other["failed"] > 0 for other in counts)
        standing = (
            f"That is {percent(100 * own['failed'] / failed)} of the fails, and ranks {rank} of {failing}."
        )
    summary = (
        f"{bin_label(found, kind)} holds {own['dies']:,} of {cohort.count(total)} "
        f"({percent(row['rate_pct'])}) in {cohort.subject}, on {cohort.basis} insertions. {standing}"
    )
    return Finding(summary=paragraphs(summary), rows=[row])


def _bin_by_group(cohort: Cohort, found: Row, kind: BinKind, by: Grouping) -> Finding:
    rows = [row | cohort.columns for row in bins.one_bin_rates(cohort, kind, [by], found["bin"])]
    groupings.require_recorded(rows, [by])
    first, *rest = ranked = sorted(rows, key=lambda row: -row["rate_pct"])
    label, hits, total = bin_label(found, kind), *(sum(row[c] for row in rows) for c in ("dies", "tested"))
    lead = (
        f"In {cohort.subject}, {label} is highest for {groupings.name(first, [by])}: "
        f"{percent(first['rate_pct'])} ({first['dies']:,} of "
        f"{cohort.count(first['tested'])}), against {percent(100 * hits / total)} overall."
    )
    others = listing([f"{groupings.name(row, [by])} ({percent(row['rate_pct'])})" for row in rest], 12)
    chart = plots.run_chart(
        f"{label.capitalize()} by {groupings.noun(by)}",
        [groupings.tick(row, [by]) for row in rows], [row["rate_pct"] for row in rows], "Rate (%)",
        {groupings.tick(first, [by])}, joined=False,
    )  # fmt: skip
    return Finding(summary=paragraphs(lead, f"Next: {others}." if rest else ""), rows=ranked, figures=[chart])


def _bins_by_group(cohort: Cohort, kind: BinKind, by: Grouping, top: int) -> Finding:
    overall = _pareto(cohort, kind, top)
    names = {row["bin"]: row["bin_name"] for row in bins.bin_counts(cohort, kind)}
    groups = bins.bin_rates(cohort, kind, [by])
    groupings.require_recorded(groups, [by])
    rows, told = [], []
    for group in groups:
        own = [
            {column: group[column] for column in groupings.Keys([by]).columns}
            | {"bin": number, "bin_name": names[number], "dies": dies, "rate_pct": 100 * dies / group["dies"]}
            | cohort.columns
            for number, dies in sorted(group["bins"].items(), key=lambda item: (-item[1], item[0]))[:top]
        ]
        rows += own
        worst = listing(f"{bin_label(row, kind)} at {percent(row['rate_pct'])}" for row in own[:3])
        told.append(f"{groupings.name(group, [by])}: {worst or 'no fails'}")
    more = f" The other {len(told) - 12:,} are in the rows." if len(told) > 12 else ""
    lead = (
        f"The top failing bins of {cohort.subject}, by "
        f"{groupings.noun(by)}, are {'; '.join(told[:12])}.{more}"
    )
    return Finding(summary=paragraphs(lead, overall.summary), rows=rows, figures=overall.figures)


@tool(needs=[TestData])
def test_pareto(
    lab: Lab,
    scope: Scope,
    top: Top = 10,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    test: str | None = None,
    by: Grouping | None = None,
    first_pass: bool = False,
) -> Finding:
    """Rank the tests by the dies that fail each, overall or within one bin.

    Args:
        top: How many tests to list.
        bin: Only dies in this bin, to see which tests make it up.
        bin_kind: Hard bins unless "soft".
        test: Count the fails of this one test, by name or number.
        by: Give the test's fail rate, or the top tests, for each group.
        first_pass: Count first insertions, before any retest.
    """
    selection = select(lab, scope)
    wanted = {row["test_id"] for row in selection.find_tests(test)} if test else set()

    def analyse(cohort: Cohort) -> Finding:
        cohort = cohort.judged()
        found, kind = ({}, bin_kind or "hard") if bin is None else bins.find_bin(cohort, bin, bin_kind)
        counts = bins.bin_counts(cohort, kind)
        total = sum(row["dies"] for row in counts)
        failed = sum(row["failed"] for row in counts if bin in (None, row["bin"]))
        where = f"{bin_label(found, kind)} of {cohort.subject}" if found else cohort.subject
        ranked = [
            row | {"rate_pct": 100 * row["dies"] / total, "rank": rank} | cohort.columns
            for rank, row in enumerate(bins.failing_tests(cohort, kind, bin), 1)
        ]
        if by and (listed := [row for row in ranked if not wanted or row["test_id"] in wanted]):
            groups = bins.failing_tests_by(cohort, kind, bin, by)
            return _tests_by_group(cohort, where, listed, groups, by, top, is_named=bool(wanted))
        if wanted:
            return _one_test(cohort, where, ranked, wanted, total)
        if not ranked and not failed:
            return Finding(summary=f"No test failed in {where}, on {cohort.count(total)}.")
        if not ranked:
            raise CannotAnswer(
                f"{cohort.count(failed)} failed in {where}, but the datalog holds no failing test result. "
                "Load the limits or a full datalog, or ask for the bins."
            )
        return _ranked_tests(cohort, where, ranked, top, failed)

    return each_cohort(selection, analyse, first_pass)


def _ranked_tests(cohort: Cohort, where: str, ranked: list[Row], top: int, failed: int) -> Finding:
    unexplained = failed - ranked[0]["explained"]
    first, *rest = shown = [_public(row) for row in ranked[:top]]
    others = listing(
        [f"{test_label(row)} with {row['dies']:,} ({percent(row['rate_pct'])})" for row in rest], 9
    )
    ties = sum(row["dies"] == first["dies"] for row in ranked) - 1
    tied = f", level with {count(ties, 'other test')}" if ties else ""
    lead = (
        f"The top failing test in {where} is {test_label(first)}, which {cohort.count(first['dies'])} "
        f"failed: {percent(first['rate_pct'])} of those tested{tied}."
    )
    if first["binned_good"]:
        lead += f" Of these, {first['binned_good']:,} still went to a passing bin."
    detail = (
        f"On {cohort.basis} insertions, {count(len(ranked), 'test')} failed at least once, with "
        f"{count(failed, 'reject')} in all."
    )
    caveats = []
    if unexplained > failed / 5:
        lead += (
            f" The datalog shows no failing test for {unexplained:,} of the "
            f"{failed:,} rejects, so the true counts may be higher."
        )
    elif unexplained > 0:
        detail += f" The datalog shows no failing test for {unexplained:,} of them."
    if harmless := [test_label(row) for row in rest if row["binned_good"]]:
        caveats.append(f"Some {cohort.noun}s that failed {listing(harmless, 3)} were still binned good.")
    if sum(row["only_fail"] for row in ranked) < sum(row["dies"] for row in ranked):
        caveats.append(
            f"A {cohort.noun} can fail several tests, so the counts add up to more than the fails."
        )
    else:
        caveats.append("If testing stops at the first fail, tests late in the flow are undercounted.")
    chart = plots.bars(
        f"Failing tests in {where}",
        [(test_label(row), row["dies"]) for row in shown],
        f"Failing {cohort.noun}s",
    )
    summary = paragraphs(f"{lead} {f'Next: {others}.' if rest else ''}", detail)
    return Finding(summary=summary, rows=shown, figures=[chart], caveats=caveats)


def _tests_by_group(
    cohort: Cohort, where: str, tests: list[Row], groups: list[Row], by: Grouping, top: int, is_named: bool
) -> Finding:
    """Each group's rate of the named tests, the highest first, or else its own top tests."""
    groupings.require_recorded(groups, [by])
    named = {row["test_id"]: {"test": row["test"], "number": row["number"]} for row in tests}
    rows: list[Row] = []
    told = []
    for group in groups:
        counts = {i: group["tests"].get(i, 0) for i in named} if is_named else group["tests"]
        own = [
            {column: group[column] for column in groupings.Keys([by]).columns}
            | named[test_id]
            | {"dies": dies, "tested": group["tested"], "rate_pct": 100 * dies / group["tested"]}
            | cohort.columns
            for test_id, dies in list(counts.items())[: None if is_named else top]
        ]
        rows += own
        worst = listing(f"{test_label(r)} with {r['dies']:,} ({percent(r['rate_pct'])})" for r in own[:3])
        told.append(f"{groupings.name(group, [by])}: {worst or 'no fails'}")
    if not is_named:
        more = f" The other {len(told) - 12:,} are in the rows." if len(told) > 12 else ""
        lead = f"The top failing tests in {where}, by {groupings.noun(by)}, are {'; '.join(told[:12])}."
        return Finding(summary=lead + more, rows=rows)
    first, *rest = rows = sorted(rows, key=lambda row: -row["rate_pct"])
    others = [
        f"{test_label(row)} for " * (len(named) > 1)
        + f"{groupings.name(row, [by])} with {row['dies']:,} ({percent(row['rate_pct'])})"
        for row in rest
    ]
    lead = (
        f"In {where}, {test_label(first)} fails most often for {groupings.name(first, [by])}: "
        f"{first['dies']:,} of {cohort.count(first['tested'])} ({percent(first['rate_pct'])})."
    )
    return Finding(summary=f"{lead} Next: {listing(others, 12)}." if rest else lead, rows=rows)


def _one_test(cohort: Cohort, where: str, ranked: list[Row], wanted: set[int], total: int) -> Finding:
    ran = cohort.rows(f"""
        SELECT t.test_id, {bins.TEST_COLUMNS}, count(DISTINCT p.part_id) AS tested
        FROM results r JOIN counted p ON p.part_id = r.part_id JOIN tests t ON t.test_id = r.test_id
        WHERE r.test_id IN ({id_list(wanted)}) GROUP BY t.test_id, t.name, t.number
    """)
    if not ran:
        raise CannotAnswer(f"That test has no results in {cohort.subject}.")
    fails = {row["test_id"]: row for row in ranked}
    rows: list[Row] = [
        {"dies": 0, "rate_pct": 0.0} | row | fails.get(row["test_id"], {}) | cohort.columns for row in ran
    ]
    rows.sort(key=lambda row: -row["dies"])
    told = listing(
        f"{test_label(row)} failed on {cohort.count(row['dies'])}, which is {percent(row['rate_pct'])} "
        f"of all {total:,}" + (f" ({row['tested']:,} have a result for it)" if row["tested"] < total else "")
        for row in rows
    )
    return Finding(summary=f"In {where}, {told}.", rows=[_public(row) for row in rows])


def _public(row: Row) -> Row:
    return {column: value for column, value in row.items() if column not in ("explained", "test_id")}
