"""Link: finds what a question names in the workspace, and carries it over from earlier turns."""

import re
from collections.abc import Collection
from datetime import date
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA

from fabsleuth.agent.link import entities
from fabsleuth.agent.link.conditions import read_conditions
from fabsleuth.agent.link.dates import read_dates
from fabsleuth.agent.link.follow_up import carry_over
from fabsleuth.agent.link.text import Reading
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.names import LabNames, lab_names, name_key
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.finding import plain
from fabsleuth.core.run import Run
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab
from fabsleuth.testdata.names import wafer_key


def link(lab: Lab, question: str, previous: tuple[Run, Linked] | None = None) -> Linked:
    """Read a question. `previous` is the turn before it in the conversation."""
    names, common = lab_names(lab), library(lab).vocabulary
    text = _respelt(" ".join(question.replace("\0", " ").replace("’", "'").split()), names, common)
    reading = Reading(text, text)
    paths = entities.read_files(reading, lab)
    entities.read_jobs(reading, lab)
    entities.read_known_names(reading, names, common)
    entities.read_numbered(reading)
    read_dates(reading, date.today(), names.last_tested)
    read_conditions(reading)
    entities.read_tests_by_word(reading, names, common)
    entities.read_unknown_names(reading, names, common)
    entities.apply_exclusions(reading, names)
    linked = Linked(
        slots=plain(reading.slots),
        unknown=reading.unknown,
        unread=reading.unread,
        notes=reading.notes,
        masked=reading.masked(),
        paths=paths,
    )
    if previous:
        carry_over(linked, *previous)
    _settle_references(linked, names)
    return linked


def _respelt(question: str, names: LabNames, common: Collection[str]) -> str:
    """Mend words that are one slip away from a word of the field. Names are never mended."""

    def mend(found: re.Match[str]) -> str:
        word = found[0].casefold()
        if word in common or word in names.test_words or name_key(word) in names.index or found[0].isupper():
            return found[0]
        close = process.extract(word, common, scorer=OSA.distance, score_cutoff=1 + (len(word) > 8), limit=5)
        # A swap of two letters is likelier than any other slip.
        options = sorted(
            (distance, sorted(other) != sorted(word), other)
            for other, distance, *_ in close
            if other[0] == word[0]
            and (len(word) > 4 or sorted(other) == sorted(word) or len(other) > len(word))
        )
        return str(options[0][2]) if options else found[0]

    return re.sub(r"(?<![\w./\\-])[A-Za-z]{3,20}(?![\w/\\-]|\.\w)", mend, question)


def _settle_references(linked: Linked, names: LabNames) -> None:
    """ "This lot" is the only lot, and "wafer 7" needs a lot where several have one."""
    slots: dict[str, Any] = linked.slots
    lots = names.choices["lots"]
    located = {"lots", "wafers", "files", "last_lots", "job", "chip_id"} & (
        slots.keys() | linked.unknown.keys()
    )
    if (
        not located
        and len(lots) > 1
        and re.search(r"(?i)\b(this|that|my) (lot|batch|wafer)\b(?! -)", linked.masked)
    ):
        linked.unknown["lots"] = f"Which lot do you mean? The latest are {listing(lots[::-1], 5)}."
    if "wafers" in slots and located == {"wafers"} and not any("/" in wafer for wafer in slots["wafers"]):
        wanted = {wafer_key(wafer) for wafer in slots["wafers"]}
        having = [
            lot for lot in lots if wanted & {wafer_key(wafer, lot) for wafer in names.wafers.get(lot, [])}
        ]
        if len(having) > 1 and not re.search(
            r"(?i)\b(all|every|each|across|by)( the)? lots?\b", linked.masked
        ):
            which = listing(slots["wafers"])
            linked.unknown["wafers"] = (
                f"Wafer {which} of which lot? The latest are {listing(having[::-1], 5)}."
            )
