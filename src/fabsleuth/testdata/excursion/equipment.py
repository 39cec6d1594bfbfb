"""Whether the loss follows a tool, chamber, part of the test cell, slot or dated change."""

from datetime import UTC

from fabsleuth.core import wording
from fabsleuth.lab import Lab
from fabsleuth.testdata import context
from fabsleuth.testdata.commonality import evidence, factors
from fabsleuth.testdata.commonality.matching import Match, match, rivals
from fabsleuth.testdata.excursion.causes import Cause, Grade, Inquiry, Rank
from fabsleuth.testdata.excursion.loss import MOST, Loss
from fabsleuth.testdata.settings import analysis_settings

_MOST_MATCHES = 2
_LEAD_P, _LONE_LEAD_CHANCE, _WEAK_CHANCE = 0.15, 0.35, 0.6
# The p-value of three odd wafers in six.
_SLOT_P = 0.051
# How long before its test a lot may have met a change in the fab.
_CYCLE_SECONDS = 90 * 86400
_CHECKS = {
    "tool": "Pull {}'s process logs and maintenance records for these lots, and hold the lots that followed.",
    "chamber": "Pull the sensor traces and maintenance records of {}, and run a monitor wafer through it.",
    "tester": "Retest one affected wafer or sample on another tester, and check the calibration of {}.",
    "probe_card": "Retest one affected wafer with another card, and inspect {} for wear and leakage.",
    "load_board": "Retest a sample on another board, and inspect {}.",
    "revision": "Compare revision {} with the one before it, and retest a sample with that one.",
    "change": "Review the change's qualification, and run a split with and without it.",
    "period": "List what changed in the fab and at test just before the first of these lots.",
}


def check_equipment(lab: Lab, loss: Loss, inquiry: Inquiry) -> None:
    population = loss.population
    levels = factors.all_levels(lab, population)
    in_fab = any(level.kind in factors.IN_FAB and level.known[loss.hit].any() for level in levels)
    if not in_fab:
        inquiry.caveats.append(factors.NO_HISTORY)
    matches = match(levels, loss.affected, population.codes, ~loss.unlike)
    alpha = analysis_settings(lab).significance
    fitting = [found for found in matches if _fits(loss, found, alpha) and found.level.kind != "slot"]
    ranked = sorted(fitting, key=lambda found: _rank(loss, inquiry, found, alpha)[0])

    told: list[Match] = []
    for found in ranked:
        if len(told) < _MOST_MATCHES and not any(_repeats(found, other, fitting) for other in told):
            told.append(found)
    for found in told:
        rank, grade = _rank(loss, inquiry, found, alpha)
        # A second match is usually the first one's shadow.
        if found is not told[0]:
            rank, grade = Rank.WEAK_LEAD, "possible"
        elif found.level.kind == "period":
            rank = max(rank, Rank.PERIOD)
        inquiry.causes.append(_cause(lab, loss, found, rank, grade, rivals(found, fitting)))
    if told and _rank(loss, inquiry, told[0], alpha)[0] <= Rank.SHARED_LEAD:
        inquiry.figures.append(evidence.chart(population, told[0].level, told[0].members, loss.norm.counts))
    if not told:
        parted = {level.kind for level in levels if (level.known & ~level.members).any()}
        nouns = {"tester": "tester", "probe_card": "probe card", "revision": "program revision"}
        nouns |= {"tool": "process tool", "chamber": "chamber", "change": "dated change"}
        if screened := [noun for kind, noun in nouns.items() if kind in parted]:
            inquiry.cleared.append(f"it follows no {wording.listing(screened, joiner='or')}")
    _check_wafers(loss, inquiry)


def _fits(loss: Loss, found: Match, alpha: float) -> bool:
    """Lots with one signature most likely share a cause, so for several a looser lead is worth naming."""
    if found.members[loss.hit].mean() < MOST or not (found.level.known & ~found.members).any():
        return False
    several = len(loss.population.lots_of(found.members & loss.affected)) > 1
    return found.proven(alpha) or (
        found.close and (found.p < _LEAD_P if several else found.chance < _WEAK_CHANCE)
    )


def _rank(loss: Loss, inquiry: Inquiry, found: Match, alpha: float) -> tuple[Rank, Grade]:
    grade: Grade = "strong" if found.chance < alpha / 5 else "likely" if found.chance < alpha else "possible"
    shared = len(loss.population.lots_of(found.members & loss.affected)) > 1
    at_test = found.level.at_test
    if inquiry.has("limit_change", "program", "site"):
        return Rank.WEAK_LEAD, "possible"
    if inquiry.has("contact"):
        return (
            (Rank.CELL_OF_CONTACT, grade) if at_test and grade != "possible" else (Rank.WEAK_LEAD, "possible")
        )
    # The test cell neither draws rings and scratches nor moves e-test.
    if at_test and inquiry.has("pattern", "reticle", "etest") and grade != "strong":
        return Rank.WEAK_LEAD, "possible"
    if grade != "possible" and found.level.kind != "period":
        return Rank.STRONG_MATCH if grade == "strong" else Rank.LIKELY_MATCH, grade
    if shared or (not at_test and found.chance < 2 * alpha):
        return Rank.SHARED_LEAD, "possible"
    return Rank.LONE_LEAD if found.chance < _LONE_LEAD_CHANCE else Rank.WEAK_LEAD, grade


def _repeats(found: Match, lead: Match, fitting: list[Match]) -> bool:
    same_tool = found.level.tool is not None and found.level.tool == lead.level.tool
    return same_tool or found.level.kind == "period" or any(found is other for other in rivals(lead, fitting))


def _cause(lab: Lab, loss: Loss, found: Match, rank: Rank, grade: Grade, alike: list[Match]) -> Cause:
    population, level = loss.population, found.level
    text = evidence.tally(population, found, loss.affected, ~loss.unlike, "show this loss")
    name = evidence.title(found)
    if level.kind == "period" and (change := _change_before(lab, found)):
        name = f"{change}, the last before the lots tested {evidence.dates(found)}"
    if alike:
        names = wording.listing([evidence.title(other) for other in alike], 3, "or")
        text += f", though the data cannot tell it from {names}"
    detail = f"It concerns {population.name(found.members & loss.affected)}; {evidence.luck(found)}."
    check = _CHECKS.get(level.kind, "Retest a sample without {}.").format(level.value)
    return Cause(rank, grade, level.kind, name, text, check, detail, shared=True)


def _change_before(lab: Lab, found: Match) -> str:
    start = found.window[0] if found.window else 0
    earlier = [
        change
        for change in context.changes(lab).to_pylist()
        if change["time"] and 0 <= start - change["time"].replace(tzinfo=UTC).timestamp() <= _CYCLE_SECONDS
    ]
    return factors.describe_change(earlier[-1]) if earlier else ""


def _check_wafers(loss: Loss, inquiry: Inquiry) -> None:
    """Whether the hit wafers are every other one of their lot, or just one."""
    population = loss.population
    lot = population.whole_lots(loss.hit)
    hit, rest = loss.affected & lot, lot & ~loss.affected
    if not rest.any():
        return
    for found in match(list(factors.of_slots(population)), hit, population.codes, lot):
        if hit.sum() > 1 and found.close and found.p < 4 * _SLOT_P:
            inside, outside = (
                wording.percent(population.rate(loss.norm.counts, lot & rows))
                for rows in (found.members, ~found.members)
            )
            cause = Cause(
                Rank.SLOTS if found.p < _SLOT_P else Rank.SINGLE_WAFER,
                "strong" if found.p < _SLOT_P / 10 else "likely" if found.p < _SLOT_P else "possible",
                "slot",
                f"something that treats {found.level.name} differently, such as one of twin chambers",
                f"they lose {inside} this way, against {outside} in the others",
                "Find the steps that alternate wafers between two chambers, chucks or robot arms.",
            )
            inquiry.causes.append(cause)
            return
    if hit.sum() == 1:
        inside, outside = (wording.percent(population.rate(loss.norm.counts, rows)) for rows in (hit, rest))
        cause = Cause(
            Rank.SINGLE_WAFER,
            "likely" if rest.sum() > 1 else "possible",
            "wafer",
            f"an event on {population.name_wafers(hit)} alone",
            f"that single wafer loses {inside} this way, against {outside} on the rest of its lot",
            "Look for an abort, alarm, rework or manual handling in that wafer's history.",
        )
        inquiry.causes.append(cause)
