"""Reads the measure, grouping, ranking, thresholds and new limits, apart from what kind of question it is."""

import re

from fabsleuth.agent.link.text import COUNT, NUMBER, Reading, count_of, number_of
from fabsleuth.core.wording import PREFIXES

GROUPINGS = {
    "slot_parity": r"(?:odd|even)[ /-]?(?:and |vs\.? |versus |or )?(?:odd|even)?[ -]?(?:numbered )?(?:slot|wafer)|slot parity",
    "facility": r"test[ -]?house|facility|facilitie|osat|subcon(?:tractor)?",
    "probe_card": r"(?:probe[ _-]?)?card",
    "load_board": r"load[ _-]?board",
    "revision": r"(?:test )?(?:program(?:me)? )?(?:revision|rev|version)",
    "lot": r"lot|batch|batche",
    "wafer": r"wafer|slot",
    "site": r"(?:test )?site|socket",
    "tester": r"tester|ate",
    "handler": r"handler|prober",
    "operator": r"operator",
    "program": r"(?:test )?program(?:me)?",
    "product": r"product|device|part type",
    "stage": r"stage|insertion",
    "temperature": r"temperature|temp",
    "file": r"file",
    "day": r"day|date",
    "week": r"(?:work ?)?week",
    "month": r"month",
    "quarter": r"quarter",
    "year": r"year",
    "mechanism": r"(?:failure )?(?:mechanism|mode)",
    "root_cause": r"root cause",
    "package": r"package(?: type)?",
    "customer": r"customer",
    "machine": r"machine",
}
_LOW = r"lowest|worst|bottom|poorest|weakest|least|smallest|fewest"
_HIGH = r"highest|best|top|most|largest|biggest|strongest"
_BELOW = r"below|under|less than|lower than|worse than|sub|<=?|≤|at most|beneath|short of|miss(?:ed|ing)?|not reach(?:ing)?"
_ABOVE = r"above|over|more than|greater than|higher than|better than|at least|exceed(?:s|ed|ing)?|>=?|≥"
_NOT_GROUPINGS = r"the|a|an|how|what|far|now|chance|itself|cent|percent|hour|die|part|unit|test|bin|pin|zone|yield|cpk|their|its|fail\w*|loss|count|number|side|time|map|signature|pattern|tool|chamber|ring|radius|region|quadrant|parameter|first|final|hard|soft|retest\w*|aec\w*|\w+ing"


def read_conditions(reading: Reading) -> None:
    _read_measure(reading)
    _read_limits(reading)
    _read_thresholds(reading)
    _read_ranking(reading)
    _read_groupings(reading)


def _read_measure(reading: Reading) -> None:
    first = reading.first(
        r"(?:first|1st)[ -]?(?:pass|insertion|probe|touch|time)|fpy|fty|(?:before|without|excluding|pre)[ -](?:any )?(?:retest|reprobe)\w*|initial yield|prime yield"
    )
    if first:
        reading.take(first.span())
        if not reading.first(r"final(?! test)|after|last[ -]pass"):
            reading.put("first_pass", True)
    stages = {
        "sort": reading.first(
            r"(?:wafer|at|in|during|of|the) (?:sort|probe)(?! ?card)|(?:sort|probe)(?= (?:yield|data|bin|fail|test|result))|cp|ews"
        ),
        "final": reading.first(r"final[ -]test|ft|package(?:d)? test|at final"),
    }
    named = [stage for stage, found in stages.items() if found]
    if len(named) == 1 and not (named == ["final"] and reading.first("sort|probe")):
        reading.put("stage", named[0])
    if found := reading.first(r"(production|engineering) (?:runs?|mode|data|lots?|only)"):
        reading.put("modes", found[1].lower())
    degrees = r"[-−+]?\d+(?:\.\d+)?"
    for found in reading.find(
        rf"((?:{degrees}\s*(?:/|,|and|vs\.?)\s*)*{degrees})\s*(?:°\s*c?|deg(?:rees)?\s*c?|c)"
    ):
        for value in re.findall(degrees, found[1]):
            reading.put("temperatures", float(value.replace("−", "-")))
        reading.take(found.span())
    if found := reading.first(
        rf"(?:last|latest|newest|most recent|past|recent|previous)\s+(?:({COUNT})\s+)?(?:\0+\s+)?(?:sort\s+)?(lot|batch)(e?s)?'?"
    ):
        if found[1] or not found[3]:
            reading.put("last_lots", max(1, count_of(found[1] or "1")))
        reading.take(found.span())
    if found := reading.first(rf"({NUMBER})[ -]?(?:sigma|σ)"):
        reading.put("sigma", number_of(found[1]))
        reading.take(found.span())
    if found := reading.first(r"(\d\d?)\s*(?:x|×|by)\s*(\d\d?)"):
        reading.slots |= {"shot_columns": int(found[1]), "shot_rows": int(found[2])}
        reading.take(found.span())


def _read_limits(reading: Reading) -> None:
    """ "the low limit from 2.40 to 2.35 V", with the new value in base units."""
    if not reading.first(r"limits?|lsl|usl|specs?"):
        return
    unit = r"\s*(?-i:([GMkKmµunp])?(?:[VvAas]|[Hh]z|HZ|[Oo]hms?|Ω|F|W)\b)?"
    value = rf"({NUMBER})(?!\s*%){unit}"
    if found := reading.first(
        rf"(?:limits?|specs?)[^.?]*?(?<!from )(?:(?:between|of|to|were|at) ){value}\s*(?:and|to|\.\.)\s*{value}"
    ):
        low, high = _in_base_units(found[1], found[2] or found[4]), _in_base_units(found[3], found[4])
        reading.slots |= {"low": low, "high": high}
        reading.take((found.start(1), found.end()))
        return
    for found in reading.find(rf"(?:to|at|of|were|was|is|be|=|became|lsl|usl)\s*{value}"):
        sides = {
            "low": r"low|lower(?! the)|lsl|min|minimum|bottom|lo",
            "high": r"high|upper|usl|max|maximum|top|hi",
        }
        text = (
            reading.question[: found.end()]
            if "low" in reading.slots or "high" in reading.slots
            else reading.question
        )
        said = [
            (m.start(), side)
            for side, words in sides.items()
            for m in re.finditer(rf"(?i)\b(?:{words})\b", text)
        ]
        before = [entry for entry in said if entry[0] < found.end()]
        side = max(before)[1] if before else min(said)[1] if said else "limit"
        reading.slots[side] = _in_base_units(found[1], found[2])
        reading.take(found.span())
    for found in reading.find(rf"from\s*{value}"):
        reading.take(found.span())


def _in_base_units(number: str, prefix: str | None) -> float:
    exponent = PREFIXES[(prefix or "").replace("u", "µ").replace("K", "k")]
    return float(f"{number_of(number) * 10.0**exponent:.12g}")


def _read_thresholds(reading: Reading) -> None:
    share = rf"({NUMBER})\s*(?:%|percent|pct)?"
    if found := reading.first(rf"between {share} and {share}"):
        reading.slots |= {"above": number_of(found[1]), "below": number_of(found[2])}
        reading.take(found.span())
    for slot, words in (("below", _BELOW), ("above", _ABOVE)):
        pattern = rf"(?i)(?<![a-z])(?:{words})[\s-]*(?:the |a |an |our )?{share}(?![\w.]*\w| (?:lots|wafers|dies|parts))"
        for found in re.finditer(pattern, reading.rest):
            reading.slots[slot] = abs(number_of(found[1]))
            reading.take(found.span())


def _read_ranking(reading: Reading) -> None:
    rank = rf"{_LOW}|{_HIGH}"
    if found := reading.first(
        rf"(?:{rank})[ -]({COUNT})(?!\s*%)|({COUNT})\s+(?:[a-z]+\s+)?(?:(?:with|had|have) the\s+)?(?:{rank})"
    ):
        reading.put("top", max(1, count_of(found[1] or found[2])))
        reading.take(found.span(1 if found[1] else 2))
    if found := reading.first(rank):
        low = bool(re.fullmatch(_LOW, found[0], re.IGNORECASE))
        of_losses = found[0].lower() not in ("worst", "best") and reading.first(
            r"fail\w*|los[ste]\w*|fallout|rejects"
        )
        if not (reading.first(_LOW) and reading.first(r"highest|best")):
            reading.put("order", "lowest" if low != bool(of_losses) else "highest")


def _read_groupings(reading: Reading) -> None:
    ranked = rf"(?:{_LOW}|{_HIGH})[\s\0]+(?:[a-z-]+ing\s+|yield\s+)?"
    lead = r"(?:by|per|each|every|across|between|among|which|what|any|rank|compare|list|split by|over|the two|both|different|all)\s+(?:of\s+)?(?:the\s+|our\s+)?(?:\0+\s+)?"
    for name, words in GROUPINGS.items():
        noun = rf"(?:{words})s?"
        forms = [
            rf"{lead}{noun}",
            rf"{ranked}{noun}",
            rf"{noun}[ -]?(?:wise|to[ -]{noun}|by[ -]{noun}|level|breakdown|split|comparison|dependen\w+|ranking|differences?)",
            rf"(?:{words})s?(?= (?:with|has|have|had) the)",
            *(
                [rf"(?:,|and|then)\s+{noun}(?=\s*(?:$|[,?.]|and|for|in|on|of))"]
                if "by" in reading.slots
                else []
            ),
            *([noun] if name == "slot_parity" else []),
        ]
        threshold = "below" in reading.slots or "above" in reading.slots
        found = reading.first("|".join(forms)) or (reading.first(rf"(?:{words})s") if threshold else None)
        found = found or (
            reading.first(f"{name.replace('day', 'dai')}ly") if name in ("day", "week", "month") else None
        )
        if found and not re.match(r"(?i)all (the |our )?(lots|wafers|products|sites|files)", found[0]):
            reading.put("by", name)
            if "order" in reading.slots and "top" not in reading.slots and not found[0].lower().endswith("s"):
                if not re.match(r"(?i)by|per|each|every", found[0]):
                    reading.put("top", 1)
            reading.take(found.span())
    for found in reading.find(rf"(?:by|per) (?!(?:{_NOT_GROUPINGS})s?\b)[a-z]+"):
        reading.unread.append(found[0])
    for found in reading.find(
        r"(?:night|day|morning|evening|weekend)[ -]shifts?|weekends?|on (?:mon|tues|wednes|thurs|fri|satur|sun)days"
    ):
        reading.unread.append(found[0])
