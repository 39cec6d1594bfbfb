"""How lots were tested, and how fast."""

from collections.abc import Sequence

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, signed
from fabsleuth.testdata.groupings import Grouping, Keys, stage_name
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.yields import RESCREEN_CAVEAT, yields

_SETUP = ("tester", "probe_card", "load_board", "handler", "program", "revision")
_CONDITIONS = ("facility", "operator", "temperature", "mode")
_MOST_TOLD = 4


@tool(needs=[TestData])
def lot_details(lab: Lab, scope: Scope) -> Finding:
    """Say how a lot was tested: product, tester, card, board, program revision, dates, wafers and counts."""
    selection, by = select(lab, scope), ["lot", "product", "stage"]
    lists = (*_SETUP, *_CONDITIONS, "sublot", "site", "file")
    gathered = ", ".join(
        f'array_agg(DISTINCT {name} ORDER BY {name}) FILTER (WHERE {name} IS NOT NULL) AS "{name}"'
        for name in lists
    )
    details = selection.rows(f"""
        SELECT lot, product, stage, {gathered}, count(*) AS insertions,
               max(greatest(tested_at, finished_at)) AS last_tested_at
        FROM parts GROUP BY lot, product, stage
    """)
    wafers: dict[tuple[object, ...], list[str]] = {}
    keys = Keys(by)
    for row in groupings.in_order(
        selection.rows("""SELECT lot, product, stage, min(wafer) AS wafer, wafer_key FROM parts
                          WHERE wafer_key IS NOT NULL GROUP BY lot, product, stage, wafer_key"""),
        ["wafer_key"],
    ):
        wafers.setdefault(keys.of(row), []).append(row["wafer"])
    known = {keys.of(row): row for row in details}
    lots = [
        row | known[keys.of(row)] | {"wafers": wafers.get(keys.of(row), [])} for row in yields(selection, by)
    ]

    texts = [text for lot in lots for text in _describe(lot)] if len(lots) <= _MOST_TOLD else []
    names = list(dict.fromkeys(lot["lot"] for lot in lots if lot["lot"]))
    if len(names) > 1 or not texts:
        used = {name: sorted({v for lot in lots for v in lot[name] or ()}) for name in (*_SETUP, "facility")}
        products = listing(dict.fromkeys(lot["product"] for lot in lots if lot["product"]))
        setup = _named(used, list(used))
        overview = f"{count(len(names), 'lot')}{f' of {products}' if products else ''} "
        overview += f"ran on {setup}." if setup else "ran."
        texts.insert(0, f"{overview} In test order: {listing(names, 30)}.")
    rows = [
        lot
        | {name: ", ".join(map(str, lot[name] or ())) or None for name in lists}
        | {"wafers": len(lot["wafers"]), "wafer_ids": ", ".join(lot["wafers"]) or None}
        for lot in lots
    ]
    caveats = [RESCREEN_CAVEAT] if any(lot["rescreened"] for lot in lots) else []
    return signed(selection, Finding(summary=paragraphs(*texts), rows=rows, caveats=caveats))


def _named(lot: Row, names: Sequence[str]) -> str:
    phrases = [
        groupings.phrase(name, values[0])
        if len(values) == 1
        else f"{groupings.noun(name)}s {listing(values, 6)}"
        for name in names
        if (values := lot[name])
    ]
    return "; ".join(phrases) if any(" and " in phrase for phrase in phrases) else listing(phrases)


def _describe(lot: Row) -> tuple[str, str]:
    name = f"Lot {lot['lot']}" if lot["lot"] else "The lot with no id"
    name += f" (product {lot['product']})" if lot["product"] else ""
    setup = _named(lot, _SETUP)
    first, last = (f"{at:%Y-%m-%d %H:%M}" if at else "" for at in (lot["tested_at"], lot["last_tested_at"]))
    when = "" if not first else f" on {first}" if first == last else f" from {first} to {last}"
    wafers = (
        f" on {count(len(lot['wafers']), 'wafer')} ({listing(lot['wafers'], 25)})" if lot["wafers"] else ""
    )
    lead = (
        f"{name} ran at "
        f"{stage_name(lot['stage'])}{f' with {setup}' if setup else ''}{',' * bool(setup and when)}{when}. "
        f"It has {count(lot['dies'], 'die' if lot['wafers'] else 'unit')}{wafers}, "
        f"of which {lot['good']:,} passed ({percent(lot['yield_pct'])} final yield)."
    )
    sites = f" on {count(len(lot['site']), 'site')} ({listing(lot['site'])})" if lot["site"] else ""
    detail = f"The data holds {count(lot['insertions'], 'insertion')}{sites}, from {listing(lot['file'], 4)}."
    if conditions := _named(lot, (*_CONDITIONS, "sublot")):
        detail += f" Also recorded: {conditions}."
    card = ["probe_card"] if lot["wafers"] else []
    if absent := [
        groupings.noun(n) for n in ("tester", *card, "load_board", "program", "revision") if not lot[n]
    ]:
        detail += f" The files do not name the {listing(absent, joiner='or')}."
    return lead, detail


@tool(needs=[TestData])
def test_time(lab: Lab, scope: Scope, by: Grouping | None = None) -> Finding:
    """Give the mean test time and the units per hour (UPH), allowing for sites tested in parallel.

    Args:
        by: Give them for each group.
    """

    def slowest(finding: Finding) -> float:
        return float(-max(row["mean_s"] for row in finding.rows))

    return each_cohort(
        select(lab, scope),
        lambda cohort: _speed(cohort, by),
        basis="all insertions",
        rank=slowest if by else None,
    )


def _times(cohort: Cohort, by: list[str]) -> list[Row]:
    keys = Keys(["stage", *by])
    rows = cohort.rows(f"""
        WITH sites AS (SELECT file, count(DISTINCT coalesce(site, 0)) AS parallel FROM cohort GROUP BY file)
        SELECT {keys.select}, min(tested_at) AS tested_at, count(*) AS insertions, avg(test_time) AS mean_s,
               median(test_time) AS median_s, max(test_time) AS max_s,
               avg(test_time) FILTER (WHERE passed) AS passing_mean_s,
               avg(test_time) FILTER (WHERE NOT passed) AS failing_mean_s, max(parallel) AS sites,
               3600 * count(*) / sum(test_time / parallel) AS uph
        FROM cohort JOIN sites USING (file) WHERE test_time > 0 GROUP BY {keys.group}
    """)
    return groupings.in_order((row | cohort.columns for row in rows), by)


def _speed(cohort: Cohort, by: Grouping | None) -> Finding:
    rows = _times(cohort, [])
    if not rows:
        raise CannotAnswer(f"The files of {cohort.subject} record no test times.")
    whole = rows[0]

    def seconds(row: Row, column: str = "mean_s") -> str:
        return quantity(row[column], "s")

    sites = f"{whole['sites']} sites in parallel" if whole["sites"] > 1 else "one site"
    lead = (
        f"The mean test time of {cohort.subject} is {seconds(whole)} over "
        f"{count(whole['insertions'], 'insertion')}. "
        f"With {sites}, that allows up to {whole['uph']:,.0f} units per hour (UPH)."
    )
    detail = f"The median is {seconds(whole, 'median_s')} and the longest {seconds(whole, 'max_s')}."
    if whole["passing_mean_s"] and whole["failing_mean_s"]:
        detail += (
            f" Passing parts take {seconds(whole, 'passing_mean_s')} and failing ones "
            f"{seconds(whole, 'failing_mean_s')}."
        )
    detail += f" The parts' test times add up to {whole['mean_s'] * whole['insertions']:,.1f} s."
    figures = []
    if by:
        rows = _times(cohort, [by])
        groupings.require_recorded(rows, [by])
        slowest = sorted(rows, key=lambda row: -row["mean_s"])
        told = [f"{groupings.name(row, [by])} at {seconds(row)} ({row['uph']:,.0f} UPH)" for row in slowest]
        lead += f" By {groupings.noun(by)}, from the slowest: {listing(told)}."
        ticks = [groupings.tick(row, [by]) for row in rows]
        title = f"Mean test time by {groupings.noun(by)}"
        figures = [plots.run_chart(title, ticks, [row["mean_s"] for row in rows], "Seconds", joined=False)]
    caveat = "UPH is from test time alone, with every site in use: index time and stops are not in it."
    return Finding(summary=paragraphs(lead, detail), rows=rows, figures=figures, caveats=[caveat])
