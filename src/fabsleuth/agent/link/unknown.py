"""Finds names that the workspace does not have, and names that are left out. Neither widens to all data."""

import re

from fabsleuth.agent.link.numbered import ending_in
from fabsleuth.agent.link.text import AFTER_LABEL, AND, CODE, Reading, Span, mask_of
from fabsleuth.agent.names import job_lot
from fabsleuth.core.wording import listing, unknown
from fabsleuth.lab import Lab
from fabsleuth.testdata.names import wafer_key

# Quantities, ordinals, grids, percentiles and "top-5".
_NOT_A_NAME = re.compile(r"(?i)[\d.,/-]+(?:[a-zµ%]{1,3}|-?sigma|-[a-z]+)?|\d+x\d+|[qh][1-4]|p\d\d?|top-?\d+")
_PREPOSITION = r"(?:for|of|on|in|from|is|was|did|does|with|about)\s+"
# Their tools know more of these than the catalogue does: other systems' jobs, a wafer's other spellings.
_LEFT_TO_TOOLS = ("job", "image", "wafers")
_NEVER_UNKNOWN = ("step", "bin", "sites", "chip_id")
_LOTS_COMPARED = 200


def read_labelled_names(reading: Reading, lab: Lab) -> None:
    """What follows "lot" or "tester" and looks like a name."""
    for slot, label in reading.words.labels.items():
        if slot in _NEVER_UNKNOWN:
            continue
        for noun in reading.find(label):
            found = reading.after(noun.end(), rf"{AFTER_LABEL}({CODE})")
            if found and _is_name(reading, slot, noun.start(), found):
                _link_unknown(reading, lab, slot, found[1], (noun.start(), found.end()))


def _is_name(reading: Reading, slot: str, start: int, found: re.Match[str]) -> bool:
    name = found[1]
    if re.search(r"\d", name):
        is_quantity = _NOT_A_NAME.fullmatch(name) and not name.isdigit() and len(name) < 5
        return not (is_quantity or reading.after(found.end(), r"\s*(?:%|percent)"))
    if len(name) == 1:
        return name.isupper() and name != "I"
    if all(map(reading.is_ordinary, name.split("-"))) or slot in ("job", "image"):
        return False
    # "Probe card wear" names no card, but "of lot banana" names a lot.
    is_object = slot in ("lots", "products", "testers", "test") and reading.before(start, _PREPOSITION)
    return name[0].isupper() or "_" in name or bool(is_object)


def read_bare_names(reading: Reading, lab: Lab) -> None:
    """Codes, and strange words where a name would stand."""
    for found in reading.find(CODE):
        text, span = found[0], found.span()
        parts = re.split(r"[-/.]", text)
        is_figure = _NOT_A_NAME.fullmatch(text) and not reading.is_a_number_as_name(span)
        if is_figure or reading.words.has("not_names", text):
            continue
        if re.match(r"(?i)(fa|job|rma)\W?\d", text):
            _link_unknown(reading, lab, "job", text, span)
        elif re.search(r"(?i)\.(stdf?|atdf?|csv|xlsx?|txt|gz|bz2|zip)$", text):
            _link_unknown(reading, lab, "files", text, span)
        elif len(parts) > 3 and all(part.isdigit() for part in parts[-2:]) and "lots" not in reading.slots:
            reading.link("chip_id", [text], span)
        elif all(reading.is_ordinary(part) or part.isdigit() for part in parts) and _starts_as_a_word(text):
            continue
        elif _like_a_lot(reading, text) or (re.search(r"\d", text) and job_lot(lab, text)):
            _link_unknown(reading, lab, "lots", text, span)
        elif re.search(r"[\d_]", text) or _stands_for_a_name(reading, found):
            known = [
                name for slot in ("lots", "products", "testers", "test") for name in reading.names.of(slot)
            ]
            reading.unknown.setdefault("name", unknown("lot, test or other name", text, known))
            reading.masks |= {span[0]: (span[1], "<test>")} if "_" in text else {}
        elif text.isupper() and len(text) > 2 and not reading.is_ordinary(text):
            if "test" in reading.slots and not reading.before(span[0], AND.removeprefix(r"\s*")):
                continue
            reading.unknown.setdefault("test", unknown("test", text, reading.names.of("test")))


def _starts_as_a_word(text: str) -> bool:
    return text[:3].isalpha() and len(text) > 2


def _stands_for_a_name(reading: Reading, found: re.Match[str]) -> bool:
    """As in "yield of falcon", "how did Falcon do" and "the Falcon lots"."""
    if reading.is_ordinary(found[0]) or len(found[0]) < 3:
        return False
    if reading.before(found.start(), rf"{reading.words['measures']}\s+(?:of|for|on|at|in)\s+"):
        return True
    if all(map(reading.vocabulary.is_known, found[0].split("-"))) and not found[0].istitle():
        # "In the SEM" and "of X-rays".
        return False
    return found[0][0].isupper() and bool(
        reading.before(found.start(), rf"(?:{_PREPOSITION}|at\s+)(?:the\s+)?")
        or (found.start() and reading.after(found.end(), r"\s+(?:yield|lots?|product|fab|wafers?)"))
    )


def _like_a_lot(reading: Reading, text: str) -> bool:
    def shape(name: str) -> str:
        return re.sub(r"[a-z]+", "a", re.sub(r"\d+", "0", name.casefold()))

    lots = reading.names.choices["lots"][-_LOTS_COMPARED:]
    return bool(re.search(r"\d", text)) and shape(text) in map(shape, lots)


def _link_unknown(reading: Reading, lab: Lab, slot: str, name: str, span: Span) -> None:
    noun = mask_of(slot) or slot.removesuffix("s")
    if slot in _LEFT_TO_TOOLS:
        reading.link(slot, [name], span)
        reading.hints |= {"outside_job": name} if slot == "job" else {}
    elif slot == "lots" and (lot := job_lot(lab, name)):
        reading.link(slot, [lot], span)
    elif (name.isdigit() or len(name) == 1) and (meant := ending_in(reading, slot, name)):
        reading.notes.append(f'"{reading.rest[slice(*span)]}" is taken to be {meant}.')
        reading.link(slot, [meant], span)
    else:
        # A datalog's tests are called parameters too.
        slot = "test" if slot == "parameter" and not reading.names.of(slot) else slot
        reading.unknown.setdefault(slot, unknown(noun, name, reading.names.of(slot)))
        reading.take(span, mask_of(slot))


def apply_exclusions(reading: Reading) -> None:
    """ "without wafer 3" becomes all the other wafers."""
    names = reading.names
    for slot, left_out in reading.excluded.items():
        if slot == "wafers" and (lots := reading.slots.get("lots") or names.choices["lots"]):
            kept = [
                f"{lot}/{wafer}"
                for lot in lots
                for wafer in names.wafers.get(lot, [])
                if not any(_is_wafer(other, lot, wafer) for other in left_out)
            ]
        else:
            everything = reading.slots.get(slot) or names.choices[slot] if slot in names.choices else []
            kept = [value for value in everything if value not in left_out]
        if kept:
            reading.slots[slot] = kept
        else:
            reading.unread.append(f"leaving out {mask_of(slot) or slot} {listing(left_out)}")
    reading.unread += [found[0] for found in reading.find(rf"{reading.words['excluding']} (?:the )?\w+")]


def _is_wafer(written: str, lot: str, wafer: str) -> bool:
    of_lot, _, name = written.rpartition("/")
    return of_lot in ("", lot) and wafer_key(name, lot) == wafer_key(wafer, lot)
