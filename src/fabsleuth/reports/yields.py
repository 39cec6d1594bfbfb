"""The yield report. For one lot, it is that lot's note: whether to hold it, and why."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.core.run import Evidence
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.reports.document import Text
from fabsleuth.reports.draft import Draft, lead_of
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_MOST_EXPLAINED = 6
_EXTENT = """
    SELECT list(DISTINCT lot ORDER BY lot) FILTER (WHERE lot IS NOT NULL) AS lots,
           list(DISTINCT product ORDER BY product) FILTER (WHERE product IS NOT NULL) AS products,
           list(DISTINCT stage ORDER BY stage DESC) AS stages,
           list(DISTINCT tester ORDER BY tester) FILTER (WHERE tester IS NOT NULL) AS testers,
           CAST(min(tested_at) AS DATE) AS since, CAST(max(tested_at) AS DATE) AS until
    FROM parts
"""


def yield_report(lab: Lab, scope: Scope) -> Draft:
    selection = select(lab, scope)
    extent = selection.rows(_EXTENT)[0]
    lots, given = extent["lots"] or [], selection.scope.model_dump(exclude_defaults=True)
    one_lot = len(lots) == 1
    draft = Draft(lab, "Yield report", selection.describe())
    totals, limits = draft.analyse("yield_summary", **given), draft.analyse("yield_limits", **given)
    if isinstance(totals, str):
        raise CannotAnswer(totals)
    held = _held(limits)
    if one_lot:
        draft.document.title = f"{'Hold note' if held else 'Lot report'}: lot {lots[0]}"
    draft.document.facts = _facts(extent)
    # One lot has no trend of its own, so it is shown among the lots of its product.
    around = {"products": extent["products"], "stage": extent["stages"][0]} if extent["products"] else given
    trend = draft.analyse("yield_trend", **(around if one_lot else given))
    explained = [
        draft.analyse("explain_excursion", **(given if one_lot else {"lots": [lot], "stage": scope.stage}))
        for lot in (lots if one_lot else held[:_MOST_EXPLAINED])
    ]

    draft.section("Summary")
    draft.lead(totals)
    if isinstance(limits, str):
        draft.note([f"Whether to hold is not judged. {limits}"])
    elif held and not one_lot:
        text = f"Past statistical yield or bin limits, and so to be held: {count(len(held), 'lot')}"
        draft.add(Text(f"{text}, {listing(held, 20)}.", cites=draft.cite_evidence(limits)))
    else:
        draft.lead(limits)
    if one_lot:
        draft.lead(explained[0], "hypothesis" if _blames(explained[0]) else "body")
    else:
        draft.lead(trend)

    draft.section("Yield")
    draft.finding(
        totals, ["product", "stage", "dies", "good", "yield_pct", "first_pass_yield_pct"], figures=one_lot
    )
    draft.section("The product's trend" if one_lot else "Trend and bin movers")
    draft.finding(trend, (), part=slice(1 if one_lot else None))
    draft.section("Yield and bin limits" if one_lot else "Lots on hold")
    columns = ["lot", "measure", "bin", "bin_name", "value_pct", "limit_1_pct", "limit_2_pct", "standing"]
    past = (
        [] if isinstance(limits, str) else [r for r in limits.finding.rows if r["lot"] in held and _past(r)]
    )
    draft.finding(limits, columns, past, figures=2 * one_lot)
    _causes(draft, explained, one_lot)
    if len(held) > _MOST_EXPLAINED:
        draft.note(
            [f"Causes were not sought for {listing(held[_MOST_EXPLAINED:], 20)}: report on each alone."]
        )
    draft.section("Failing bins")
    draft.finding(draft.analyse("bin_pareto", **given), ())
    _weak_tests(draft, draft.analyse("test_stats", **given))
    if others := [item for item in lab.evidence if item not in draft.used and item.tool != "draft_report"]:
        draft.section("Further evidence")
        for item in others:
            draft.finding(item)
    draft.section("Disposition and actions" if held else "Actions")
    if held:
        which = f"lot {held[0]}" if len(held) == 1 else "each lot to be held"
        draft.gap(
            f"Record whether {which} is on hold, and its disposition: release, retest, screen or scrap."
        )
    draft.gap("State the actions, their owners and dates, and who approved this report.")
    return draft


def _facts(extent: Row) -> dict[str, str | None]:
    dates = dict.fromkeys(filter(None, [extent["since"], extent["until"]]))
    facts = {
        "Products": listing(extent["products"] or []),
        "Lots": listing(lots) if len(lots := extent["lots"] or []) <= 8 else f"{len(lots):,}",
        "Stages": listing(extent["stages"]),
        "Testers": listing(extent["testers"] or []),
        "Tested": " to ".join(map(str, dates)),
    }
    return {label: value for label, value in facts.items() if value}


def _held(limits: Evidence | str) -> list[str]:
    """The lots past a limit, the furthest first."""
    if isinstance(limits, str):
        return []
    failing = {verdict.subject for verdict in limits.finding.verdicts if verdict.value == "fail"}
    rows = [row for row in limits.finding.rows if f"lot {row['lot']}" in failing and _past(row)]
    rows.sort(key=lambda row: -abs(row["value_pct"] - row["mean_pct"]))
    return list(dict.fromkeys(row["lot"] for row in rows))


def _past(row: Row) -> bool:
    return str(row.get("standing")).startswith("past")


def _blames(found: Evidence | str) -> bool:
    return isinstance(found, Evidence) and bool(found.finding.causes)


def _causes(draft: Draft, explained: list[Evidence | str], in_full: bool) -> None:
    if explained:
        draft.section("Bin movers and likely causes" if in_full else "Likely causes")
    for found in explained:
        if in_full and isinstance(found, Evidence):
            draft.finding(found, (), role="hypothesis" if _blames(found) else "body")
        elif isinstance(found, Evidence):
            role = "hypothesis" if _blames(found) else "body"
            draft.add(Text(lead_of(found.finding), role, draft.cite_evidence(found)))
        else:
            draft.finding(found)


def _weak_tests(draft: Draft, stats: Evidence | str) -> None:
    target = analysis_settings(draft.lab).cpk_target
    draft.section(f"Tests with a Cpk below {target:g}")
    rows = [] if isinstance(stats, str) else stats.finding.rows
    weak = sorted(
        (row for row in rows if row.get("cpk") is not None and row["cpk"] < target), key=lambda r: r["cpk"]
    )
    several = [name for name in ("product", "stage") if len({row.get(name) for row in weak}) > 1]
    columns = [*several, "test", "cpk", "mean", "std", "low", "high", "fail_pct"]
    draft.finding(stats, columns, weak, figures=0)
