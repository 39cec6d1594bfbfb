"""Reads what the results are to be split by, and what is being compared."""

import re

from fabsleuth.agent.link.text import COUNT, GROUPING_OF, READ, Reading

_GAP = rf"[\s{READ}-]+(?:(?:of|the|our|all|individual|{COUNT})\s+)*"
_EACH = rf"(?:by|per|each|every|between|among|both|different){_GAP}"
_CHOSEN = rf"(?:which|what|any|rank|compare|list|sort|(?:is|does|did) (?:a|one)){_GAP}"
_SPLIT = r"[ -]?(?:wise|level|breakdown|split|comparison|dependen\w+|ranking|differences?|yields)"
# Nouns that most questions hold without being about their differences.
_CONTAINERS = ("lot", "wafer", "file", "product", "program", "stage")
_OF_JOBS = ("mechanism", "failure_mode", "root_cause", "package", "customer", "status")


def read_groupings(reading: Reading) -> None:
    nouns = _nouns(reading)
    last_end, singles = -1, []
    for name, found in nouns:
        is_listed = last_end >= 0 and re.fullmatch(
            r"\s*(?:,|/|and|then)\s*", reading.rest[last_end : found.start()]
        )
        if is_listed or _is_split(reading, name, found):
            singles.append(False)
        elif _is_chosen(reading, name, found):
            singles.append(not found[0].lower().endswith("s"))
        else:
            continue
        reading.put("by", name)
        reading.take(found.span())
        last_end = found.end()
    if not singles and (implied := _implied(reading, nouns)):
        reading.put("by", implied)
    if singles and all(singles) and "order" in reading.slots:
        reading.slots.setdefault("top", 1)
    if "by" not in reading.slots and {"below", "above"} & reading.slots.keys():
        _split_by_what_is_named(reading)
    _read_compared(reading, [name for name, _ in nouns])
    for found in reading.find(rf"(?:by|per) (?!(?:{reading.words['not_groupings']}s?|\w+ing)\b)[a-z]+"):
        reading.unread += [] if "image" in reading.slots else [found[0]]


def _implied(reading: Reading, nouns: list[tuple[str, re.Match[str]]]) -> str | None:
    """The groups whose yields are ranked or summed up: "the poorest of these sites", "median lot yield"."""
    if {"test", "bin"} & reading.slots.keys() or reading.first(r"bins?|tests?|cpk|time|uph"):
        return None
    for name, found in nouns:
        is_plural = found[0].lower().endswith("s")
        is_ranked = (
            "order" in reading.slots and is_plural and (name not in _CONTAINERS or reading.first("yield"))
        )
        if is_ranked or (reading.first(reading.words["spread"]) and reading.after(found.end(), " yields?")):
            return name
    return None


def _split_by_what_is_named(reading: Reading) -> None:
    """ "Is A123 below 90 %?" is about the lot, not about its wafers."""
    kinds = {"sites": "site", "wafers": "wafer", "lots": "lot", "last_lots": "lot"}
    named = [kind for slot, kind in kinds.items() if slot in reading.slots]
    if named:
        reading.hints["each"] = named[0]


def _nouns(reading: Reading) -> list[tuple[str, re.Match[str]]]:
    """The groupings that are mentioned, in order. Of two that overlap, the longer counts."""
    found = [
        (name, match) for name, nouns in reading.words.groupings.items() for match in reading.find(nouns)
    ]
    kept: list[tuple[str, re.Match[str]]] = []
    for name, match in sorted(found, key=lambda pair: (pair[1].start(), -pair[1].end())):
        is_part_of_another = reading.after(match.end(), r" (?:maps?|sort|probe|ids?|history|report|lot)")
        if not (kept and match.start() < kept[-1][1].end()) and not is_part_of_another:
            kept.append((name, match))
    return kept


def _is_split(reading: Reading, name: str, found: re.Match[str]) -> bool:
    noun, occasion = reading.words.groupings[name], rf"(?: \w+)? {reading.words['occasions']}"
    return bool(
        name == "slot_parity"
        or (found[0].lower().endswith("ly") and not reading.after(found.end(), occasion))
        or reading.before(found.start(), _EACH)
        or reading.after(found.end(), rf"{_SPLIT}|[ -](?:to|by)[ -]{noun}")
        or (name not in _CONTAINERS and reading.before(found.start(), rf"(?:across|vs\.?|versus|with){_GAP}"))
    )


def _is_chosen(reading: Reading, name: str, found: re.Match[str]) -> bool:
    """As in "which lot", "the worst wafer" and "lots under 90 %"."""
    words = reading.words
    kind = r"(?:(?:[a-z-]+ing|yield|common|frequent)\s+)?"
    ranked = rf"(?:{words['lowest']}|{words['highest']}|top)[\s{READ}-]+{kind}"
    is_bounded = {"below", "above"} & reading.slots.keys() and found[0].lower().endswith("s")
    return bool(
        reading.before(found.start(), f"{_CHOSEN}|{ranked}")
        or reading.after(found.end(), r" (?:with|has|have|had) the")
        or (is_bounded and ("by" not in reading.slots or name not in _CONTAINERS))
    )


def _read_compared(reading: Reading, mentioned: list[str]) -> None:
    """`each` tells apart the names of a list. `compared` is the likeliest subject of a comparison."""
    slots = reading.slots
    several = [name for slot, name in GROUPING_OF.items() if len(slots.get(slot, [])) > 1]
    if several and not reading.first(reading.words["together"]):
        reading.hints["each"] = several[0]
    if counted := [name for name in mentioned if name in _OF_JOBS]:
        reading.hints["counted"] = counted[0]
    named = [name for slot, name in GROUPING_OF.items() if slot in slots and name not in _CONTAINERS]
    equipment = [name for name in mentioned if name not in (*_CONTAINERS, *_OF_JOBS, "day")]
    extremes = ["yield"] if reading.words.holds("good_and_bad", reading.question) else []
    plain = [] if "split_date" in slots or {"lots", "wafers"} & slots.keys() else mentioned
    likeliest = [*several, *extremes, *slots.get("by", []), *equipment, *named, *plain]
    if likeliest:
        reading.hints["compared"] = likeliest[0]
