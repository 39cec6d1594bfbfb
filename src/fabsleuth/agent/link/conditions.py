"""Reads the measure, run conditions, options, thresholds and ranking, whatever the kind of question."""

import re

from fabsleuth.agent.link.text import COUNT, NUMBER, READ, Reading, count_of, number_of
from fabsleuth.agent.link.words import stands_in

_SHARE = rf"({NUMBER})\s*(?:%|percent|pct)?"
_DEGREES = r"[-−+]?\d+(?:\.\d+)?"
# Choices that only a step which asks for them is given.
_HINTS = ("zone", "likeness", "form", "pairing", "vague_scope")
# Counts that belong to one tool, each as the patterns of its number.
_OPTIONS = {
    "neighbours": rf"({COUNT})(?: or more| of (?:8|eight|its|their))*(?: \w+)? neighbou?rs",
    "page": r"page (\d{1,4})",
}
_NOT_ALL_OF_THEM = "(?<!the )(?<!these )(?<!those )(?<!all )(?<!our )(?<!of )"
_ROOM = (15, 35)


def read_choices(reading: Reading) -> None:
    """Arguments with a few values. The words stay in the text, and so in what the router sees."""
    for slot, values in reading.words.choices.items():
        said = [value for value, phrases in values.items() if _says(reading, slot, phrases)]
        if not said or slot == "side":
            continue
        if slot in _HINTS:
            reading.hints[slot] = said[0]
        elif slot == "factor":
            reading.slots |= _factor(said)
        elif slot != "pattern" or len(said) == 1:
            reading.slots.setdefault(slot, said[0])
    said_hints = {hint: reading.first(phrases) for hint, phrases in reading.words.hints.items()}
    reading.hints |= {hint: found[0] for hint, found in said_hints.items() if found}
    if reading.first(reading.words["skewed"]):
        reading.put("skewed", True)
    for phrases in (*reading.words.choices["form"].values(), reading.words["courtesies"]):
        for found in reading.find(phrases):
            reading.take(found.span(), "")


def _says(reading: Reading, slot: str, phrases: str) -> bool:
    # "Soft bin 12" has been read as a bin by now.
    text = re.sub(r"(?<=[a-zA-Z])(?=\d)", " ", reading.question) if slot == "bin_kind" else reading.rest
    return stands_in(phrases, text)


def _factor(said: list[str]) -> dict[str, str]:
    """Several kinds of equipment are screened together."""
    if len(said) == 1:
        return {"factor": said[0]}
    if set(said) == {"tool", "chamber"}:
        return {"factor": "tool"}
    return {} if {"tool", "chamber", "change", "slot"} & set(said) else {"factor": "test_cell"}


def read_measure(reading: Reading) -> None:
    words = reading.words
    for rejected in reading.find(r"(?:rather than|instead of) (?:per|by) [a-z]+"):
        reading.take(rejected.span())
    if first := reading.first(words["first_pass"]):
        if not (reading.first(words["last_pass"]) or reading.first("afterwards?")):
            reading.put("first_pass", True)
        reading.take(first.span())
    named = [stage for stage in ("sort", "final") if reading.first(words[stage])]
    if named == ["sort"] or (named == ["final"] and not reading.first("sort|probe(?! ?card)|cp")):
        reading.slots.setdefault("stage", named[0])
    if found := reading.first(r"(production|engineering) (?:runs?|mode|data|lots?|only)"):
        reading.put("modes", found[1].lower())
    between = rf"(?:[\s{READ}]|sort|final[ -]test|ft|production)+"
    if found := reading.first(rf"({COUNT}) {words['latest']}{between}(?:lots|batches)"):
        reading.put("last_lots", max(1, count_of(found[1])))
        reading.take(found.span())
    if found := reading.first(rf"{words['latest']}(?:\s+({COUNT}))?{between}(?:lot|batch)(e?s)?"):
        if found[1] or not found[2]:
            reading.put("last_lots", max(1, count_of(found[1] or "1")))
        reading.take(found.span())
    if (found := reading.first("most recently")) and reading.first("lot|batch"):
        reading.put("last_lots", 1)
        reading.take(found.span())
    _read_temperatures(reading)
    _read_options(reading)
    unsupported = rf"{words['not_recorded']}|(?:first|oldest|earliest) (?:(?:{COUNT}) )?(?:lot|wafer)s?"
    unsupported += (
        rf"|{words['latest']} (?:(?:{COUNT}) )?wafers?|(?:first|last) (?:{COUNT}) (?:dies|parts|units)"
    )
    occasion = rf" {words['occasions']}"
    reading.unread += [
        found[0] for found in reading.find(unsupported) if not reading.after(found.end(), occasion)
    ]


def _read_temperatures(reading: Reading) -> None:
    unit = r"(?:°\s*c?|deg(?:rees)?\s*c?|celsius|c)"
    for found in reading.find(rf"((?:{_DEGREES}\s*(?:/|,|and|vs\.?)\s*){{0,8}}{_DEGREES})\s*{unit}"):
        for value in re.findall(_DEGREES, found[1]):
            reading.put("temperatures", float(value.replace("−", "-")))
        reading.take(found.span())
    known = reading.names.choices["temperatures"]
    kinds = {
        "cold": [degrees for degrees in known if degrees < _ROOM[0]],
        "room": [degrees for degrees in known if _ROOM[0] <= degrees <= _ROOM[1]],
        "hot": [degrees for degrees in known if degrees > _ROOM[1]],
    }
    for found in reading.find(
        r"(?:at|and|vs\.?|versus|from|to|than) (cold|room|hot)|(cold|hot)(?= yield| vs)"
    ):
        kind = (found[1] or found[2]).lower()
        for degrees in kinds[kind]:
            reading.put("temperatures", degrees)
        if not kinds[kind]:
            reading.unknown["temperatures"] = f"No test data is recorded as {kind} by its temperature."


def _read_options(reading: Reading) -> None:
    for slot, pattern in _OPTIONS.items():
        if found := reading.first(pattern):
            reading.put(slot, count_of(found[1]))
            reading.take(found.span(1))
    if found := reading.first(rf"({NUMBER})[ -]?(?:sigma|σ)"):
        reading.put("sigma", number_of(found[1]))
        reading.take(found.span())
    if found := reading.first(r"(\d\d?)\s*(?:x|×|by)\s*(\d\d?)"):
        reading.slots |= {"shot_width": int(found[1]), "shot_height": int(found[2])}
        reading.take(found.span())
    if "image" in reading.slots and (found := reading.first(rf"({NUMBER})\s*(?:%|percent)")):
        reading.put("max_void_pct", number_of(found[1]))
        reading.take(found.span())


def read_thresholds(reading: Reading) -> None:
    if found := reading.first(rf"between {_SHARE} and {_SHARE}"):
        low, high = sorted([number_of(found[1]), number_of(found[2])])
        reading.slots |= {"above": low, "below": high}
        reading.take(found.span())
    for slot, trailing in (("below", "less|lower|worse|below"), ("above", "more|higher|better|above")):
        leading = (
            rf"(?<![a-z]){reading.words[slot]}[\s-]*(?:(?:the|a|an|our|cpk|yield|target|goal|of) )*{_SHARE}"
        )
        pattern = rf"{leading}(?![\w.]*\w| (?:lots|wafers|dies|parts))|(?<![\w.]){_SHARE} or (?:{trailing})"
        for found in re.finditer(pattern, reading.rest, re.IGNORECASE):
            reading.slots[slot] = abs(number_of(found[1] or found[2]))
            reading.take(found.span())
    _read_target(reading)
    # "Wafers with over 10 % fallout" is a bound on yield.
    bounds = {slot: reading.slots[slot] for slot in ("below", "above") if slot in reading.slots}
    of_losses = reading.first(
        r"fail(?:ure)? rates?|fallout|(?:yield )?loss|reject rates?|rejects|fails|failures"
    )
    if bounds and of_losses and not {"test", "bin"} & reading.slots.keys() and max(bounds.values()) < 50:
        reading.slots = {slot: value for slot, value in reading.slots.items() if slot not in bounds}
        reading.slots |= {"above" if slot == "below" else "below": 100 - pct for slot, pct in bounds.items()}


def _read_target(reading: Reading) -> None:
    """ "Our target is 90 %. Which lots miss it?" """
    sides = [slot for slot in ("below", "above") if reading.first(rf"{reading.words[slot]} (?:it|that|this)")]
    sides = sides or (["below"] if reading.first(r"(?:falls?|fell) short") else [])
    found = reading.first(rf"{reading.words['targets']} (?:is |of |at )+({NUMBER})\s*(?:%|percent)")
    if found and len(sides) == 1:
        reading.slots.setdefault(sides[0], number_of(found[1]))
        reading.take(found.span())


def read_ranking(reading: Reading) -> None:
    words = reading.words
    rank = f"{words['lowest']}|{words['highest']}|top"
    having = rf"(?:[a-z]+\s+){{0,2}}(?:{READ}+\s+)?(?:(?:with|had|have|has) the\s+)?"
    counted = reading.first(rf"(?:{rank})[ -]?({COUNT})(?!\s*%|\.\d)|(?!one)({COUNT})\s+{having}(?:{rank})")
    picked = reading.first(
        rf"(?:pick|select|choose|which|give me|list|show|last|latest) (?!one)({COUNT})(?= [a-z])"
    )
    is_ranked = reading.first(f"{words['lowest']}|{words['highest']}")
    some = is_ranked and reading.first(rf"{_NOT_ALL_OF_THEM}(?!one)({COUNT})[\s{READ}]+(?:lots|wafers)")
    if found := counted or picked or some:
        group = found.lastindex or 1
        reading.put("top", max(1, count_of(found[group])))
        reading.take(found.span(group))
    elif found := reading.first(rf"(second|2nd|third|3rd)[ -](?:{rank})"):
        reading.put("top", 2 if found[1].lower() in ("second", "2nd") else 3)

    low, high = reading.first(words["lowest"]), reading.first(words["highest"])
    if low and high and high.start() != low.start():
        return
    if found := low or high or reading.first("top"):
        is_judgement = found[0].lower() in ("worst", "best", "poorest", "weakest")
        of_losses = not is_judgement and reading.first(words["losses"]) and not reading.first("cpk")
        reading.put("order", "lowest" if bool(low) != bool(of_losses) else "highest")
        by_size = reading.after(
            found.end(), r" (?:number of )?(?:dies|wafers|parts|units)(?!.*(?:pass|good))"
        )
        if by_size and found[0].lower() in ("most", "fewest") and not of_losses:
            reading.hints["by_size"] = found[0] + by_size[0]
