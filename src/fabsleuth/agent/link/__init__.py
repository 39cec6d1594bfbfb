"""Link: finds what a question names in the workspace, and carries it over from earlier turns."""

import re
from datetime import date
from typing import Any

from fabsleuth.agent.link import conditions, entities, unknown
from fabsleuth.agent.link.dates import read_dates
from fabsleuth.agent.link.follow_up import carry_over
from fabsleuth.agent.link.groupings import read_groupings
from fabsleuth.agent.link.leftovers import leftovers
from fabsleuth.agent.link.limits import read_limits
from fabsleuth.agent.link.numbered import read_chip_id, read_numbered
from fabsleuth.agent.link.tests import read_tests_by_word
from fabsleuth.agent.link.text import CODE, READ, Reading
from fabsleuth.agent.link.words import load_words, stands_in
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.names import LabNames, lab_names, name_key
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.finding import plain
from fabsleuth.core.run import Run
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab
from fabsleuth.testdata.names import wafer_key

_LOCATING = {"lots", "wafers", "files", "last_lots", "job", "chip_id", "name"}
_LOTS_OFFERED = 5


def link(lab: Lab, question: str, previous: tuple[Run, Linked] | None = None) -> Linked:
    """Read a question. `previous` is the turn before it in the conversation."""
    reading = _start(lab, question)
    paths = entities.read_images(reading, lab)
    read_chip_id(reading)
    entities.read_jobs(reading, lab)
    entities.read_known_names(reading)
    read_numbered(reading)
    read_dates(reading, date.today())
    unknown.read_labelled_names(reading, lab)
    conditions.read_choices(reading)
    conditions.read_measure(reading)
    read_tests_by_word(reading)
    read_limits(reading)
    conditions.read_thresholds(reading)
    conditions.read_ranking(reading)
    read_groupings(reading)
    unknown.read_bare_names(reading, lab)
    unknown.apply_exclusions(reading)
    further = {slot: values[1:] for slot, values in reading.named.items() if values[1:]}
    linked = Linked(
        slots=plain(reading.slots) | {f"other_{slot}": values[0] for slot, values in further.items()},
        further=further,
        hints=_hints(reading, question),
        unknown=reading.unknown,
        unread=reading.unread,
        notes=reading.notes,
        masked=reading.masked(),
        prose=reading.masked(unmasked=("test", "parameter", "step")),
        paths=paths,
    )
    if previous:
        carry_over(linked, *previous, reading.words)
    _settle_references(linked, reading.names)
    return linked


def _start(lab: Lab, question: str) -> Reading:
    """The question in plain spacing, with words mended that are one slip from a familiar one."""
    names, vocabulary, words = lab_names(lab), library(lab).vocabulary, load_words(lab.root)
    text = " ".join(question.replace(READ, " ").replace("’", "'").split())
    # Capitals mark a name only where other words have none. A path must keep its own.
    if text.isupper() and len(text.split()) > 2 and not re.search(r"\w\.[A-Z]{3}", text):
        text = text.lower()

    def mend(found: re.Match[str]) -> str:
        word = found[0]
        is_name = word.isupper() or word.casefold() in names.test_words or name_key(word) in names.index
        return (
            word
            if is_name or word.casefold() in words.vocabulary
            else vocabulary.mended(word, words.vocabulary)
        )

    text = re.sub(r"(?<![\w./\\-])[A-Za-z]{3,20}(?![\w/\\-]|\.\w)", mend, text)
    return Reading(text, words, names, vocabulary)


def _hints(reading: Reading, question: str) -> dict[str, Any]:
    """The hints that are parts of the question, and one about the workspace. docs/workflows.md lists them."""
    tests = [reading.question[start:end] for start, end in reading.spans_of("test")]
    leading = r"(?i)(?:\b(?:at|from|for|in|since|before|after|during|of) )?"
    written = (re.escape(reading.question[start:end]) for start, end in reading.spans_of("date", "customer"))
    filters = [text for words in written for text in re.findall(leading + words, reading.question)]
    sql = re.search(r"(?is)(?:^|:\s*|\b(?:sql|query)\s+)((?:select|with)\s.*\bfrom\s.*)", question)
    hints = {
        "topic": " ".join([*tests, *_words_of_the_failure(reading)]),
        "filters": filters,
        "customers_limit": " ".join(f"{name} void limit" for name in reading.slots.get("customers", [])),
        "statement": re.split(r":\s|\sthat\s", question, maxsplit=1)[-1],
        "sql": sql and sql[1],
        "details": [
            text for text, asks in reading.words.details.items() if stands_in(asks, reading.question)
        ],
        "leftovers": leftovers(reading),
        "no_lots": not reading.names.wafers,
    }
    return reading.hints | {name: value for name, value in hints.items() if value}


def _words_of_the_failure(reading: Reading) -> list[str]:
    return [
        found[0]
        for found in reading.find(CODE)
        if len(found[0]) > 2
        and not all(part.isdigit() or reading.vocabulary.is_everyday(part) for part in found[0].split("-"))
        and not reading.words.has("job_words", found[0])
        and not (reading.is_aside(found.start()) and not reading.vocabulary.is_known(found[0]))
        and not (found[0].endswith("ed") and reading.after(found.end(), rf" (?:by|from) (?={READ})"))
    ]


def _settle_references(linked: Linked, names: LabNames) -> None:
    """ "This lot" is the only lot, and "wafer 7" needs a lot where several have one."""
    lots, wafers = names.choices["lots"], linked.slots.get("wafers", [])
    located = _LOCATING & (linked.slots.keys() | linked.unknown.keys())
    if not located and (this := re.search(r"(?i)\b(?:this|that|my) (lot|batch|wafer)\b", linked.masked)):
        if this[1].lower() == "wafer" and len(names.choices["wafers"]) > 1:
            linked.unknown["wafers"] = f"Which wafer do you mean? {_latest(lots)}".strip()
        elif this[1].lower() != "wafer" and len(lots) > 1:
            linked.unknown["lots"] = f"Which lot do you mean? {_latest(lots)}"
    if located == {"wafers"} and wafers and not any("/" in wafer for wafer in wafers):
        wanted = set(map(wafer_key, wafers))
        having = [lot for lot in lots if wanted & {wafer_key(name, lot) for name in names.wafers[lot]}]
        if len(having) > 1 and not stands_in(r"(?:all|every|each|across|by)(?: the)? lots?", linked.masked):
            linked.unknown["wafers"] = f"Wafer {listing(wafers)} of which lot? {_latest(having)}"


def _latest(lots: list[str]) -> str:
    return f"The latest lots are {listing(lots[::-1], _LOTS_OFFERED)}." if lots else ""
