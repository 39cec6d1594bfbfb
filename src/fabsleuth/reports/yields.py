"""The yield report. For one lot, it is that lot's note: whether to hold it, and why."""

from typing import Literal

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.core.run import Evidence
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.reports.document import Text
from fabsleuth.reports.draft import Draft
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_MOST_EXPLAINED, _MOST_WEAK = 10, 20
_TOTALS = ["product", "stage", "dies", "good", "yield_pct", "first_pass_yield_pct"]
_LIMITS = ["lot", "measure", "bin", "bin_name", "value_pct", "limit_1_pct", "limit_2_pct", "standing"]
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
    draft = Draft(lab, "Yield report", selection.describe())
    draft.document.facts = _facts(extent)
    given = selection.scope.model_dump(exclude_defaults=True)
    totals, limits = draft.analyse("yield_summary", **given), draft.analyse("yield_limits", **given)
    if isinstance(totals, str):
        raise CannotAnswer(totals)
    draft.section("Summary")
    draft.lead(totals)
    if isinstance(limits, str):
        draft.note([f"Whether to hold is not judged. {limits}"])
    if len(extent["lots"] or []) == 1:
        _one_lot(draft, given, extent, totals, limits)
    else:
        _many_lots(draft, given, totals, limits)
    draft.section("Failing bins")
    draft.finding(draft.analyse("bin_pareto", **given), (), omit=lambda text: text.startswith("In all"))
    _weak_tests(draft, draft.analyse("test_stats", top=_MOST_WEAK, **given))
    if others := [item for item in lab.evidence if item not in draft.used and item.tool != "draft_report"]:
        draft.section("Further evidence")
        for item in others:
            draft.finding(item)
    return draft


def _one_lot(draft: Draft, given: Row, extent: Row, totals: Evidence, limits: Evidence | str) -> None:
    lot, past = extent["lots"][0], _past_limits(limits)
    draft.document.title = f"{'Hold note' if past else 'Lot report'}: lot {lot}"
    explained = draft.analyse("explain_excursion", **given)
    draft.lead(limits)
    draft.lead(explained, _role(explained))
    _decisions(draft, f"lot {lot}" if past else "")
    draft.section("Yield")
    draft.finding(totals, _TOTALS, omit=draft.has_said, figures=slice(1))
    if isinstance(limits, Evidence):
        draft.section("Against the product's other lots")
        if extent["products"]:
            draft.lead(draft.analyse("yield_trend", products=extent["products"], stage=extent["stages"][0]))
        draft.finding(limits, _LIMITS, past, omit=draft.has_said, figures=slice(2))
    draft.section("Bin movers and likely causes")
    # Its first chart is the yield by lot again.
    charts = slice(1 if isinstance(limits, Evidence) else 0, 4)
    draft.finding(explained, (), omit=draft.has_said, figures=charts, role=_role(explained))


def _many_lots(draft: Draft, given: Row, totals: Evidence, limits: Evidence | str) -> None:
    past, trend = _past_limits(limits), draft.analyse("yield_trend", **given)
    held = list(dict.fromkeys(row["lot"] for row in past))
    if isinstance(limits, Evidence):
        verdicts = limits.finding.verdicts
        judged = count(len({verdict.subject for verdict in verdicts}), "lot")
        text = (
            f"Of {judged} judged by statistical yield and bin limits, {len(held) or 'none'} must go on hold"
        )
        text += f": {listing(held, 20)}." if held else "."
        if review := [
            verdict.subject.removeprefix("lot ") for verdict in verdicts if verdict.value == "review"
        ]:
            text += f" Worth a review: {listing(review, 20)}."
        draft.add(Text(text, cites=draft.cite_evidence(limits)))
    draft.lead(trend)
    _decisions(draft, "each lot past its limits" if held else "")
    draft.section("Yield")
    pooled = "all" if len({row.get("product") for row in totals.finding.rows}) > 1 else None
    rows = [row | {"product": row.get("product") or pooled} for row in totals.finding.rows]
    draft.finding(totals, _TOTALS, rows, omit=lambda text: not text.startswith("Of the"), figures=slice(0))
    draft.section("Trend and bin movers")
    draft.finding(trend, ())
    if isinstance(limits, Evidence):
        draft.section("Lots to put on hold")
        tabled = tuple(f"{lot}: " for lot in held)
        draft.finding(limits, _LIMITS, past, omit=lambda text: text.startswith(tabled), figures=slice(0))
    if held:
        draft.heading("Likely causes")
    for lot in held[:_MOST_EXPLAINED]:
        explained = draft.analyse("explain_excursion", lots=[lot], stage=given.get("stage"))
        draft.lead(explained, _role(explained))
    if rest := held[_MOST_EXPLAINED:]:
        draft.note([f"Causes were not sought for {listing(rest, 20)}: report on each alone."])


def _decisions(draft: Draft, held: str) -> None:
    draft.section("Disposition and actions" if held else "Actions")
    if held:
        draft.gap(f"Record whether {held} is on hold, and its disposition: release, retest, screen or scrap.")
    draft.gap("State the actions, their owners and dates, and who approved this report.")


def _facts(extent: Row) -> dict[str, str | None]:

    facts = {
        "Products": listing(extent["products"] or []),
        "Lots": listing(lots) if len(lots := extent["lots"] or []) <= 8 else f"{len(lots):,}",
        "Stages": listing(extent["stages"]),
        "Testers": listing(extent["testers"] or []),
        "First tested": str(extent["since"] or ""),
        "Last tested": str(extent["until"] or ""),
    }
    return {label: value for label, value in facts.items() if value}


def _past_limits(limits: Evidence | str) -> list[Row]:
    """The yields and bin rates that put a lot on hold, the furthest out first."""
    rows = [] if isinstance(limits, str) else limits.finding.rows
    past = [row for row in rows if str(row["standing"]).startswith("past")]
    return sorted(past, key=lambda row: -abs(row["value_pct"] - row["mean_pct"]))


def _role(found: Evidence | str) -> Literal["body", "hypothesis"]:
    """A cause that is found by statistics alone is not confirmed."""
    return "hypothesis" if isinstance(found, Evidence) and found.finding.causes else "body"


def _weak_tests(draft: Draft, stats: Evidence | str) -> None:
    target = analysis_settings(draft.lab).cpk_target
    draft.section(f"Tests with a Cpk below {target:g}")
    rows = [] if isinstance(stats, str) else stats.finding.rows
    weak = sorted(
        (row for row in rows if row.get("cpk") is not None and row["cpk"] < target), key=lambda r: r["cpk"]
    )
    several = [name for name in ("product", "stage") if len({row.get(name) for row in weak}) > 1]
    several += ["pin"] * any(row.get("pin") for row in weak)
    columns = ["test", *several, "cpk", "mean", "std", "low", "high", "fail_pct"][:8]
    draft.finding(
        stats, columns, weak[:_MOST_WEAK], omit=lambda text: text.startswith("Next:"), figures=slice(0)
    )
    if len(weak) > _MOST_WEAK:
        draft.note([f"The table holds the {_MOST_WEAK} lowest."])
