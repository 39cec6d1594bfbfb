"""Reads the new limits of a what-if, and bounds on readings, in base units."""

import re

from fabsleuth.agent.link.text import NUMBER, READ, Reading, number_of
from fabsleuth.core.wording import PREFIXES

_UNIT = r"(?:\s*(?-i:([GMkKmµμunp])?(?:[VvAas]|[Hh]z|HZ|[Oo]hms?|Ω|F|W)\b))?"
_VALUE = rf"({NUMBER})(?!\s*(?:%|percent)|\.?\d){_UNIT}"


def read_limits(reading: Reading) -> None:
    """ "the low limit from 2.40 to 2.35 V", "limits of 1 to 2 V" or "relax the upper limit by 10 %"."""
    words = reading.words
    is_about_a_test = "test" in reading.slots or "test" in reading.unknown
    triggers = f"{words['limit']}|{words['widen']}|{words['narrow']}|if|suppose|assume|would"
    if not is_about_a_test or reading.first("cpk|ppk"):
        return
    if not reading.first(triggers):
        _read_bounds(reading)
    elif not (_read_change(reading) or _read_range(reading)):
        _read_values(reading)


def _read_bounds(reading: Reading) -> None:
    """ "IDDQ over 30 uA" bounds the readings, and moves no limit."""
    if found := reading.first(rf"between {_VALUE} and {_VALUE}"):
        reading.put("above", _in_base_units(found[1], found[2] or found[4]))
        reading.put("below", _in_base_units(found[3], found[4]))
        reading.take(found.span())
    for slot in ("above", "below"):
        if found := reading.first(rf"{reading.words[slot]}\s*{_VALUE}(?!\s+(?:lots|wafers|weeks|months))"):
            reading.put(slot, _in_base_units(found[1], found[2]))
            reading.take(found.span())


def _read_change(reading: Reading) -> bool:
    found = reading.first(rf"by\s+(?:({NUMBER})\s*(?:%|percent)|{_VALUE})")
    if not found:
        return False
    side = _side(reading, len(reading.question))
    directions = {"widen": 1, "narrow": -1}
    if side:
        outward = 1 if side == "high" else -1
        directions |= {"raise": outward, "reduce": -outward}
        reading.put("side", side)
    sign = next((sign for name, sign in directions.items() if reading.first(reading.words[name])), None)
    if sign is None:
        reading.unknown["widen"] = f"Say which limit moves {found[0]}, and which way, or give its new value."
    elif found[1]:
        reading.put("widen_pct", sign * number_of(found[1]))
    else:
        reading.put("widen", sign * _in_base_units(found[2], found[3]))
    reading.take(found.span())
    return True


def _read_range(reading: Reading) -> bool:
    lead = rf"between|(?:limits|specs?|window|range)[\s{READ}]+(?:(?:of|to|were|at|for|on|are)[\s{READ}]+)*"
    if found := reading.first(rf"(?:{lead})\s*{_VALUE}\s*(?:and|to|\.\.|–|/)\s*{_VALUE}"):
        reading.put("low", _in_base_units(found[1], found[2] or found[4]))
        reading.put("high", _in_base_units(found[3], found[4]))
        reading.take((found.start(1), found.end()))
    return bool(found)


def _read_values(reading: Reading) -> None:
    for found in reading.find(rf"(?:from|instead of|rather than|currently|now)\s*{_VALUE}"):
        reading.take(found.span())
    bounds = {"high": f"{reading.words['below']}|up to", "low": f"{reading.words['above']}|down to"}
    for found in reading.find(rf"(?<![.\d]){_VALUE}(?!\s+(?:lots|wafers|dies|parts|units))"):
        bound = (side for side, words in bounds.items() if reading.before(found.start(), rf"(?:{words})\s*"))
        slot = _side(reading, found.start()) or next(bound, "to")
        reading.slots[slot] = _in_base_units(found[1], found[2])
        reading.take(found.span())


def _side(reading: Reading, position: int) -> str | None:
    """The side that is named last before a position, else first after it."""
    said = sorted(
        (found.start(), side)
        for side, phrases in reading.words.choices["side"].items()
        for found in reading.find(rf"{phrases}|lower(?= {READ})" if side == "low" else phrases)
    )
    before = [side for start, side in said if start < position]
    return before[-1] if before else said[0][1] if said else None


def _in_base_units(number: str, prefix: str | None) -> float:
    exponent = PREFIXES[re.sub("[uμ]", "µ", prefix or "").replace("K", "k")]
    return float(f"{number_of(number) * 10.0**exponent:.12g}")
