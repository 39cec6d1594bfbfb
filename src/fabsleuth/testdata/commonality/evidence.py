"""Matches in words and as a chart."""

from fabsleuth.core import wording
from fabsleuth.core.finding import Figure
from fabsleuth.testdata import plots
from fabsleuth.testdata.commonality.factors import Level, day
from fabsleuth.testdata.commonality.matching import Match
from fabsleuth.testdata.commonality.population import Population
from fabsleuth.testdata.stats.screening import Flags, Floats


def title(found: Match) -> str:
    """ "ETCH02 chamber B at POLY_ETCH", with the dates if it fits only for a while."""
    if not found.window or found.level.kind == "change":
        return found.level.name
    name = "something shared by the lots tested" if found.level.kind == "period" else found.level.name
    return f"{name} {dates(found)}"


def dates(found: Match) -> str:
    return "from {} to {}".format(*map(day, found.window)) if found.window else ""


def tally(population: Population, found: Match, affected: Flags, usable: Flags, state: str) -> str:
    """ "9 of the 9 wafers that ran on it are low, against 0 of the 87 others"; in lots where they fit."""
    known = found.level.known & usable
    inside, outside = found.members & known, known & ~found.members
    whole = all((population.whole_lots(rows) & known == rows).all() for rows in (inside, affected & known))
    noun = population.noun if whole or not population.has_wafers else "wafer"

    def count(rows: Flags) -> int:
        return len(population.lots_of(rows)) if whole else int(rows.sum())

    verbs = {"change": "came after it", "period": "were tested then", "slot": "are in them"}
    verb = verbs.get(found.level.kind, "ran on it")
    others = f"{count(outside & affected)} of the {wording.count(count(outside), 'other')}"
    if count(inside) == 1:
        return f"only {population.name(inside)} {verb}, and {others} {state}"
    members = wording.count(count(inside), noun)
    return f"{count(inside & affected)} of the {members} that {verb} {state}, against {others}"


def luck(found: Match) -> str:
    """How often so good a fit turns up among the factors screened when none of them matters."""
    if found.chance < 0.001:
        return "luck gives such a fit less than once in 1,000 screens"
    if found.chance > 0.4:
        return "luck often gives such a fit"
    return f"luck gives such a fit about once in {1 / found.chance:,.0f} screens"


def chart(population: Population, level: Level, members: Flags, counts: Floats) -> Figure:
    rates = 100 * counts / population.dies
    name = {"change": "After the change", "period": "In the period"}.get(level.kind, level.value)
    groups = {name: rates[members].tolist(), "Others": rates[level.known & ~members].tolist()}
    return plots.strips(f"Loss: {name} against the rest", groups, "Loss (%)", [name])
