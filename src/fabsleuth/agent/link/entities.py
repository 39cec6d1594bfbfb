"""Finds the lots, wafers, tests, bins, equipment, jobs and images that a question names."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fabsleuth.agent.link.text import Reading
from fabsleuth.agent.names import LabNames, name_key
from fabsleuth.core.wording import listing, unknown
from fabsleuth.lab import Lab
from fabsleuth.testdata.names import wafer_key

# For each slot: the words that announce such a name, and its mask.
KINDS = {
    "lots": (r"lots?|batch(?:es)?", "lot"),
    "wafers": (r"wafers?", "wafer"),
    "products": (r"products?|devices?|part types?", "product"),
    "testers": (r"testers?", "tester"),
    "probe_cards": (r"(?:probe ?)?cards?", "card"),
    "load_boards": (r"load ?boards?", "board"),
    "facilities": (r"test ?houses?|facility|facilities|osats?", "facility"),
    "revisions": (r"(?:program(?:me)? )?(?:rev|revs|revisions?|versions?)\.?", "revision"),
    "files": (r"files?|datalogs?", "file"),
    "image": (r"images?", "image"),
    "test": (r"tests?", "test"),
    "parameter": (r"parameters?", "parameter"),
    "tool": (r"tools?", "tool"),
    "step": (r"steps?", "step"),
    "bin": (r"bins?", "bin"),
    "job": (r"jobs?|cases?", "job"),
}
_LABEL = r"(?:\s*(?:id|no\.?|number|#|:|=))?\s*[\"']?"
_AND = r"\s*(?:,\s*(?:and\s+)?|and|&|/|or|vs\.?|versus|against|with|to|than)\s*"
_CODE = r"[^\W_]+(?:[-_./][^\W_]+)*"
_LONGEST_NAME = 10
_EXCLUDING = r"(?:excluding|exclude|except(?: for)?|without|ignoring|ignore|leaving out|leave out|other than|apart from|not counting|not on|not in|minus)"
# Tokens with digits that are not names: units, ordinals, grids and standards.
_NOT_A_NAME = re.compile(
    r"(?i)[\d.,-]+(?:[a-zµ%]{1,3}|-?sigma|-[a-z]+)?|\d+x\d+|[qh][1-4]|p\d\d?|aec-?q\d+|mil-std.*|ipc-.*|jep\d+|[a-z]+-\d\d?"
)


def read_files(reading: Reading, lab: Lab) -> tuple[Path, ...]:
    """Images named by path. The caller's own right to read them is what the run gets."""
    paths = []
    pattern = r"""(["'])([^"']+\.(?:{0}))\1|([^\s"'(]+\.(?:{0}))\b""".format("jpe?g|png|tiff?|bmp")
    for found in re.finditer(pattern, reading.rest, re.IGNORECASE):
        name = found[2] or found[3]
        if lab.readable is None:
            paths.append(Path(name).expanduser().resolve())
        reading.put("image", name)
        reading.take(found.span(), "image")
    return tuple(paths)


def read_jobs(reading: Reading, lab: Lab) -> None:
    from fabsleuth.knowledge.jobs import known_ids

    candidates = [
        found
        for found in reading.find(rf"(?P<word>(?:job|case|fa|rma|return){_LABEL}\s)?(?P<id>{_CODE})")
        if re.search(r"\d", found["id"])
        and (found["word"] or not re.fullmatch(r"\d{1,4}([.,]\d+)?", found["id"]))
    ]
    known = known_ids(lab, [found["id"] for found in candidates]) if candidates else {}
    for found in candidates:
        if found["id"] in known and not re.search(
            r"(?i)\b(lot|wafer|tester|test) $", reading.rest[: found.start()]
        ):
            reading.put("job", known[found["id"]])
            is_label = (found["word"] or "").lower().startswith(("job", "case"))
            reading.take(found.span() if is_label else found.span("id"), "job")


def read_known_names(reading: Reading, names: LabNames, common: Collection[str]) -> None:
    """The longest run of words that is a name in the workspace, from left to right."""
    words = list(re.finditer(r"[^\W_]+", reading.rest))
    position, last = 0, (0, "")
    while position < len(words):
        start = words[position].start()
        for length in range(min(_LONGEST_NAME, len(words) - position), 0, -1):
            end = words[position + length - 1].end()
            text = reading.rest[start:end]
            entries = names.index.get(name_key(text), [])
            # "A123" is not the name in "A123.1" or "XA-A123", though it is in "A123-W03" and "A123/A124".
            inside = re.match(r"[._-](?!w\d|\d\d?(?![\w.]))\w|\.\d", reading.rest[end:], re.I) or re.search(
                r"\w[._-]$", reading.rest[:start]
            )
            if not entries or "\0" in text or inside:
                continue
            follows = last[1] if re.fullmatch(_AND, reading.rest[last[0] : start], re.I) else ""
            if chosen := _choose(reading, entries, (start, end), follows, common):
                position, last = position + length - 1, (end, chosen)
                break
        position += 1


def _choose(
    reading: Reading,
    entries: list[tuple[str, Any]],
    span: tuple[int, int],
    follows: str,
    common: Collection[str],
) -> str | None:
    start, end = span
    before, text = reading.rest[:start], reading.rest[start:end]
    for slot, value in entries:
        label = re.search(rf"(?i)\b(?:{KINDS[slot][0]}){_LABEL}$", before)
        if label and (slot in ("lots", "revisions") or text.casefold() not in common or text.isupper()):
            return _link(reading, slot, value, (label.start(), end))
    slot, value = next((entry for entry in entries if entry[0] == follows), entries[0])
    is_plain = all(word in common for word in text.casefold().split()) and not (
        text.isupper() and len(text) > 1
    )
    is_slight = len(text) < 2 or re.fullmatch(r"[\d.,]{1,4}", text)
    if slot != follows and (is_slight or (is_plain and (slot != "test" or text.casefold() in _NEVER_TESTS))):
        return None
    if slot == "bin" and not re.match(r"(?i)\s*(bin|fail|loss|fallout)", reading.rest[end:]):
        return None
    reading.slots |= {
        kind: [other] if kind == "tools" else other for kind, other in entries[1:] if kind == "parameter"
    }
    return _link(reading, slot, value, span)


_NEVER_TESTS = {
    *[
        "yield",
        "time",
        "test",
        "site",
        "pass",
        "fail",
        "bin",
        "lot",
        "wafer",
        "die",
        "limit",
        "mean",
        "map",
        "result",
        "low",
        "high",
        "open",
    ]
}


def _link(reading: Reading, slot: str, value: Any, span: tuple[int, int]) -> str:
    excluded = re.search(rf"(?i)\b{_EXCLUDING}\s+(?:the\s+)?$", reading.rest[: span[0]])
    also = f"not_{slot}" in reading.slots and re.search(rf"(?i)\0{_AND}$", reading.rest[: span[0]])
    if excluded or also:
        reading.slots.setdefault(f"not_{slot}", []).append(value)
        reading.take((excluded.start() if excluded else span[0], span[1]), "")
    else:
        reading.put(slot, value)
        reading.take(span, KINDS[slot][1] if slot in KINDS else slot.removesuffix("s"))
    return slot


def read_numbered(reading: Reading) -> None:
    """Wafers, sites, bins and tests by their numbers, and a die by its place."""
    place = r"x\s*[=:]?\s*(-?\d+)\s*[,/;]?\s*(?:and\s+)?y\s*[=:]?\s*(-?\d+)"
    pair = r"(?:(?:die|at|x[,/]\s?y)\s*=?\s*\(?|\()\s*(-?\d+)\s*[,/]\s*(-?\d+)\s*\)?"
    if found := re.search(rf"(?i)(?<!\w)(?:{place}|{pair})", reading.rest):
        x, y = (int(group) for group in found.groups() if group is not None)
        reading.slots |= {"x": x, "y": y}
        reading.take(found.span(), "die")
    if found := reading.first(rf"(?:chip[ _]?id|ecid){_LABEL}(?=[\w-]*\d)({_CODE})"):
        reading.put("chip_id", found[1])
        reading.take(found.span(), "die")
    if found := reading.first(r"(soft|hard|sw|hw)[ _-]?bins?\d*|(s|h)b(?:in)?s? ?\d*"):
        reading.put("bin_kind", "soft" if found[0][0].lower() == "s" else "hard")
    labels = {
        "wafers": r"wafers?|wfrs?|wf|w|slots?",
        "sites": r"sites?|sockets?",
        "bin": r"(?:soft|hard|s|h)?[ _]?bins?|[sh]b",
        "test": r"test",
    }
    for slot, label in labels.items():
        item = rf"(?:(?:{label}){_LABEL})?w?\d{{1,10}}(?![.,]\d|\s*%|\w)"
        for found in reading.find(
            rf"({label}){_LABEL}w?\d{{1,10}}(?![.,]\d|\s*%)(?:(?:\s*-\s*|{_AND}|\s+through\s+){item})*"
        ):
            is_plural = found[1].lower().endswith("s") or slot != "test"
            text = found[0] if is_plural else re.match(r"\D+\d+", found[0])[0]  # type: ignore[index]
            start = found.start() + len(text) - len(text.lstrip())
            _link_numbers(
                reading,
                slot,
                _numbers(text, found[1].lower().endswith("s")),
                (start, found.start() + len(text)),
            )
    if (
        found := re.search(r"(?<=\0)[-/ ](\d\d?)(?![\w.%]| ?[%a-z])", reading.rest)
        if "lots" in reading.slots
        else None
    ):
        if reading.rest[found.start()] != " ":
            _link_numbers(reading, "wafers", [int(found[1])], found.span())


def _numbers(text: str, may_range: bool) -> list[int]:
    numbers: list[int] = []
    for found in re.finditer(r"(?i)(-\s*w?|(?:to|through)\s+w?)?(\d+)", text):
        number = int(found[2])
        is_range = found[1] and numbers and (may_range or "-" in found[1]) and number - numbers[-1] < 100
        numbers += range(numbers[-1] + 1, number + 1) if is_range else [number]
    return numbers


def _link_numbers(reading: Reading, slot: str, numbers: list[int], span: tuple[int, int]) -> None:
    excluded = re.search(rf"(?i)\b{_EXCLUDING}\s+$", reading.rest[: span[0]])
    values = [number if slot in ("sites", "bin") else str(number) for number in numbers]
    if excluded:
        reading.slots.setdefault(f"not_{slot}", []).extend(values)
        reading.take((excluded.start(), span[1]), "")
        return
    for value in values:
        reading.put(slot, value)
    mask = slot.removesuffix("s")
    reading.take(span, mask if len(values) == 1 else f"{mask}> and <{mask}")


def read_tests_by_word(reading: Reading, names: LabNames, common: Collection[str]) -> None:
    """ "the Idd mean" names the test IDD_ACTIVE. Where several fit, the tool is left to sort them out."""
    words = list(reading.find(r"[^\W_]+(?:_[^\W_]+)*"))
    for length in (3, 2, 1):
        for first, last in zip(words, words[length - 1 :], strict=False):
            span = (first.start(), last.end())
            written = reading.rest[span[0] : span[1]]
            texts = re.findall(r"[^\W_]+", written.casefold())
            if len(written) < 2 or "\0" in written:
                continue
            tests = set.intersection(*(names.test_words.get(text, set()) for text in texts))
            as_test = re.match(r"(?i) tests?\b", reading.rest[span[1] :]) and texts[0] not in _NEVER_TESTS
            telling = as_test or any(text not in common and not text.isdigit() for text in texts)
            if tests and telling:
                reading.put("test", next(iter(tests)) if len(tests) == 1 else written)
                reading.take(span, "test")


def read_unknown_names(reading: Reading, names: LabNames, common: Collection[str]) -> None:
    """Names that the workspace does not have. They never widen to all data."""
    for slot, (label, mask) in KINDS.items():
        for found in reading.find(
            rf"(?P<lead>(?:for|of|on|in|from|is|was) )?(?P<whole>(?:{label})\b{_LABEL}(?P<name>{_CODE}))"
        ):
            name = found["name"]
            is_code = re.search(r"\d", name) and (
                name.isdigit() or not _NOT_A_NAME.fullmatch(name) or len(name) > 4
            )
            is_code = is_code and not re.match(r"\s*(%|percent)", reading.rest[found.end() :])
            is_word = name.casefold() not in common and (name.isupper() or (found["lead"] and slot == "lots"))
            is_letter = len(name) == 1 and name.isupper() and name != "I"
            if (is_code or is_word or is_letter) and slot not in ("step", "bin"):
                _unknown(reading, slot, name, names)
                reading.take(found.span("whole"), mask)
    statistic = (
        r"cpk|ppk|distribution|histogram|mean|median|sigma|deviation|statistics|stats|spread|limits?|variance"
    )
    for found in reading.find(rf"(?:{statistic}) (?:of|for|on) (?:the )?({_CODE})"):
        if (
            found[1].casefold() not in common
            and "test" not in reading.slots
            and not _like_a_lot(found[1], names)
        ):
            _unknown(reading, "test", found[1], names)
            reading.take(found.span(1), "test")
    for found in reading.find(_CODE):
        text = found[0]
        if text.casefold() in common or _NOT_A_NAME.fullmatch(text):
            continue
        if re.search(r"\d", text) and "_" not in text:
            slot = "job" if re.match(r"(?i)(fa|job|rma)\W?\d", text) else "lots"
            _unknown(
                reading, slot, text, names, "lot" if _like_a_lot(text, names) else "lot, test or other name"
            )
            reading.take(
                found.span(), "job" if slot == "job" else "lot" if _like_a_lot(text, names) else None
            )
        elif "_" in text or (text.isupper() and len(text) > 2 and not reading.question.isupper()):
            _unknown(reading, "test", text, names)
            reading.take(found.span(), "test" if "_" in text else None)


def _like_a_lot(text: str, names: LabNames) -> bool:
    def shape(name: str) -> str:
        return re.sub(r"[a-z]+", "a", re.sub(r"\d+", "0", name.casefold()))

    return bool(re.search(r"\d", text)) and shape(text) in {shape(lot) for lot in names.choices["lots"][:200]}


def _unknown(reading: Reading, slot: str, name: str, names: LabNames, noun: str = "") -> None:
    if slot in ("job", "image", "wafers"):
        # The tool knows more of these than the catalogue does: other systems' jobs, or a wafer's other spellings.
        reading.put(slot, name)
        return
    known = [str(value) for value in names.of(slot)]
    if slot == "facilities" and (
        same := [value for value in known if name_key(value).endswith(name_key(name))]
    ):
        reading.put(slot, same[0])
        return
    noun = noun if noun and slot == "lots" else KINDS[slot][1]
    known += [str(value) for value in names.of("test")] if "," in noun else []
    reading.unknown.setdefault(slot, unknown(noun, name, known))


def apply_exclusions(reading: Reading, names: LabNames) -> None:
    """ "without wafer 3" becomes all the other wafers."""
    for key in [key for key in reading.slots if key.startswith("not_")]:
        slot, left_out = key.removeprefix("not_"), reading.slots.pop(key)
        everything = reading.slots.get(slot) or names.choices.get(slot, [])
        if slot == "wafers" and (lots := reading.slots.get("lots") or names.choices["lots"]):
            keys = {wafer_key(str(wafer).rpartition("/")[2], lot) for wafer in left_out for lot in lots}
            pairs = [(lot, wafer) for lot in lots for wafer in names.wafers.get(lot, [])]
            kept = [f"{lot}/{wafer}" for lot, wafer in pairs if wafer_key(wafer, lot) not in keys]
        else:
            kept = [value for value in everything if value not in left_out]
        if kept:
            reading.slots[slot] = kept
        else:
            reading.unread.append(f"leaving out {slot.removesuffix('s')} {listing(left_out)}")
    for found in reading.find(
        rf"{_EXCLUDING.replace('without|', '').replace('|not on|not in', '')} (?:the )?\w+(?: \w+)?"
    ):
        reading.unread.append(found[0])
