"""Finds the lots, tests, equipment, jobs and images that a question names and the workspace has."""

import re
from pathlib import Path
from typing import Any

from fabsleuth.agent.link.text import AFTER_LABEL, AND, CODE, LOST_TO, READ, Reading, Span
from fabsleuth.agent.names import WORD, name_key
from fabsleuth.lab import Lab

_LONGEST_NAME = 14
_IMAGE = r"\.(?:jpe?g|png|tiff?|bmp)"
Entry = tuple[str, Any]


def read_images(reading: Reading, lab: Lab) -> tuple[Path, ...]:
    """Images named by path. The caller's own right to read them is what the run gets."""
    paths = []
    pattern = rf"""(["'])([^"']+{_IMAGE})\1|(?<![^\s"'(])([^\s"'(]+{_IMAGE})\b"""
    for found in re.finditer(pattern, reading.rest, re.IGNORECASE):
        name = found[2] or found[3]
        if lab.readable is None:
            paths.append(Path(name).expanduser().resolve())
        reading.link("image", [name], found.span())
    return tuple(paths)


def read_jobs(reading: Reading, lab: Lab) -> None:
    from fabsleuth.knowledge.jobs import known_ids

    labels = reading.words.labels
    candidates = [
        found
        for found in reading.find(rf"(?P<label>{labels['job']}{AFTER_LABEL}(?<=[\s#]))?(?P<id>{CODE})")
        if re.search(r"\d", found["id"]) and (found["label"] or not _is_a_figure(reading, found.span()))
    ]
    # "FA 2024-17" may be the job 2024-17 or the job FA-2024-17.
    spellings = [text for found in candidates for text in (found["id"], found[0].replace(" ", "-"))]
    known = known_ids(lab, spellings) if candidates else {}
    other_kind = rf"(?:{'|'.join(labels[slot] for slot in ('lots', 'wafers', 'testers', 'test'))}) "
    for found in candidates:
        job = known.get(found["id"]) or known.get(found[0].replace(" ", "-"))
        if job and not reading.before(found.start(), other_kind):
            reading.link("job", [job], found.span())


def _is_a_figure(reading: Reading, span: Span) -> bool:
    """A short number is a name only where one would stand, and never in a question about limits."""
    is_short = re.fullmatch(r"\d{1,4}([.,]\d+)?", reading.rest[slice(*span)])
    is_name = (
        is_short and reading.is_a_number_as_name(span) and not reading.words.holds("limit", reading.rest)
    )
    return bool(is_short) and not is_name


def read_known_names(reading: Reading) -> None:
    """The longest run of words that is a name in the workspace, from left to right."""
    words = list(WORD.finditer(reading.rest))
    position, last_end, last_slot = 0, 0, ""
    while position < len(words):
        start = words[position].start()
        for length in range(min(_LONGEST_NAME, len(words) - position), 0, -1):
            span = (start, words[position + length - 1].end())
            if entries := _entries(reading, span):
                listed = last_slot if re.fullmatch(AND, reading.rest[last_end:start], re.I) else ""
                if slot := _link_name(reading, entries, span, listed):
                    position, last_end, last_slot = position + length - 1, span[1], slot
                    break
        position += 1


def _entries(reading: Reading, span: Span) -> list[Entry]:
    start, end = span
    text = reading.rest[start:end]
    entries = reading.names.index.get(name_key(text), [])
    if not entries or READ in text:
        return []
    # "A123" is not the name in "A123.1" or "XA-A123", though it is in "A123-W03" and "A123/A124".
    goes_on = re.match(r"(?i)[._-](?!w\d|\d\d?(?!\w|[.-]\d))\w|\.\d", reading.rest[end:])
    if goes_on or re.search(r"\w[._-]$", reading.rest[max(0, start - 2) : start]):
        return []
    # "VDD-5V" and "VDD 5V" have one key.
    spelt = [entry for entry in entries if str(entry[1]).casefold() == text.casefold()]
    return [*spelt, *entries] if spelt and spelt[0][0] == entries[0][0] else entries


def _link_name(reading: Reading, entries: list[Entry], span: Span, listed: str) -> str | None:
    """Link the entry that the words around call for. `listed` is the slot of a list that this continues."""
    start, end = span
    text = reading.rest[start:end]
    is_word = all(map(reading.is_ordinary, text.split())) and not (text.isupper() and len(text) > 1)
    for slot, value in entries:
        label = reading.words.labels.get(slot)
        before = reading.before(start, label + AFTER_LABEL) if label else None
        if before and (not is_word or slot in ("lots", "revisions", "bin")):
            reading.link(slot, [value], (before.start(), end))
            return slot
        if slot == "bin" and (after := reading.after(end, rf"\s+{label}")) and not text.isdigit():
            reading.link(slot, [value], (start, after.end()))
            return slot

    slot, value = next((entry for entry in entries if entry[0] == listed), entries[0])
    is_slight = len(text) < 2 or _is_a_figure(reading, span)
    may_be_word = slot in ("test", "mechanisms") and not reading.words.has("not_tests", text)
    may_be_word |= slot == "bin" and bool(reading.before(start, LOST_TO))
    if text == "current" and reading.after(end, r" (?:yield|lot|wafer|status)s?"):
        # "The current yield" is not about a test named Current.
        reading.take(span)
        return None
    if slot != listed and (is_slight or (is_word and not may_be_word)):
        return None
    if slot == "bin" and not _is_meant_as_a_bin(reading, span):
        return None
    if slot == "test":
        reading.slots |= {kind: name for kind, name in entries if kind == "parameter"}
    reading.link(slot, [value], span)
    if slot == "parameter" and name_key(value) != name_key(text):
        for _, other in (entry for entry in entries if entry[0] == slot):
            reading.put(slot, other)
    return slot


def _is_meant_as_a_bin(reading: Reading, span: Span) -> bool:
    """Bins have names such as "leakage" and "pass", which questions use as plain words too."""
    return bool(
        "_" in reading.rest[slice(*span)]
        or reading.after(span[1], r"\s*(?:fail|loss|fallout|reject)\w*")
        or reading.before(span[0], LOST_TO)
    )
