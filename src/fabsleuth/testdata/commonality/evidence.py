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
    start, end = map(day, found.window)
    if found.level.kind == "period":
        return f"something shared by the lots tested from {start} to {end}"
    return f"{found.level.name} from {start} to {end}"


def tally(population: Population, found: Match, affected: Flags, usable: Flags, state: str) -> str:
    """ "9 of the 9 wafers that ran on it are low, against 0 of the 87 others"; in lots where they fit."""
    known = found.level.known & usable
    inside, outside = found.members & known, known & ~found.members
    whole = all((population.whole_lots(rows) & known == rows).all() for rows in (inside, affected & known))
    noun = population.noun if whole or not population.has_wafers else "wafer"

    def count(rows: Flags) -> int:
        return len(population.lots_of(rows)) if whole else int(rows.sum())

    verb = {"change": "that came after it", "period": "tested then", "slot": "in them"}
    return (
        f"{count(inside & affected)} of the {wording.count(count(inside), noun)} "
        f"{verb.get(found.level.kind, 'that ran on it')} {state}, against {count(outside & affected)} of the "
        f"{wording.count(count(outside), 'other')}"
    )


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
