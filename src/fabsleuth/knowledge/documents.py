"""Loading reports, slides and notes as passages that can be cited."""

import re
import textwrap
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.wording import count, listing
from fabsleuth.knowledge import words
from fabsleuth.knowledge.document_formats import READERS, Section, Unreadable, check_length
from fabsleuth.knowledge.entries import entry_number
from fabsleuth.knowledge.ids import id_key, is_identifier
from fabsleuth.lab import Lab
from fabsleuth.store import sources as source_list
from fabsleuth.store.tables.documents import mentions, passages
from fabsleuth.store.tables.sources import sources

KIND = "document"
SUFFIXES = frozenset(READERS)
MOST_BYTES = 300_000_000
PASSAGE_CHARACTERS = 900
# A job id this near a document's start is in its title or its header.
START_CHARACTERS = 300
_JOB_WORDS = {
    "job",
    "case",
    "fa",
    "rma",
    "report",
    "ticket",
    "request",
    "id",
    "no",
    "nr",
    "number",
    "auftrag",
}


def load(lab: Lab, path: Path) -> Loaded:
    """Store a document's passages, in place of those of its earlier self. `index.refresh` indexes them."""

    def loaded(status: LoadStatus, message: str) -> Loaded:
        return Loaded(path=str(path), kind=KIND, status=status, message=message)

    digest = source_list.file_digest(path)
    earlier_self = source_list.loaded_from(path, KIND).where(sources.c.digest != digest)
    with lab.database.read() as connection:
        name, earlier = source_list.loaded_as(connection, digest, KIND), connection.scalar(earlier_self)
    if name and earlier is None:
        return loaded("unchanged", f"Already loaded as {name}.")
    try:
        sections = _read(path)
    except Unreadable as reason:
        return loaded(
            "skipped", str(reason) + ("" if earlier is None else " Its earlier version stays loaded.")
        )

    found = [Section(location, text) for location, whole in sections for text in cut_passages(whole)]
    message = f"{count(len(found), 'passage')}."
    if blank := [location for location, text in sections if not text.strip() and location.startswith("page")]:
        message += f" No text on {listing(blank)}: blank, or scanned and in need of OCR."
    with lab.database.write() as connection:
        if (earlier := connection.scalar(earlier_self)) is not None:
            source_list.remove_source(connection, earlier)
        if name := source_list.loaded_as(connection, digest, KIND):
            return loaded("unchanged" if earlier is None else "replaced", f"Already loaded as {name}.")
        _store(connection, source_list.add_source(connection, path, KIND, digest, message), path, found)
    return loaded("added" if earlier is None else "replaced", message)


def _read(path: Path) -> list[Section]:
    if path.stat().st_size > MOST_BYTES:
        raise Unreadable(f"It is over the limit of {MOST_BYTES // 10**6} MB for a document. Split it.")
    sections, size = [], 0
    try:
        for section in READERS.get(path.suffix.lower(), READERS[".txt"])(path):
            sections.append(section)
            check_length(size := size + len(section.text))
    except (Unreadable, PermissionError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own, with no common base
        raise Unreadable(
            f"It is damaged, or is not a {path.suffix} file: {str(error).rstrip('.')}."
        ) from error
    if not any(words.tokens(section.text) for section in sections):
        raise Unreadable("It has no text. If it is a scan, run it through OCR and load it again.")
    return sections


def cut_passages(text: str) -> Iterator[str]:
    """Pieces of about equal length, cut between sentences."""
    text = re.sub(r"\s*\n\s*", "\n", re.sub(r"[\0-\x08\x0b-\x1f\ud800-\udfff]", " ", text)).strip()
    length = len(text) / (len(text) // PASSAGE_CHARACTERS + 1)
    passage = ""
    for sentence in re.split(r"(?<=\n)|(?<=[.!?] )|(?<=[。！？])", text):
        long = len(sentence) > PASSAGE_CHARACTERS
        for piece in (
            textwrap.wrap(sentence, PASSAGE_CHARACTERS // 4, drop_whitespace=False) if long else [sentence]
        ):
            passage += piece
            if len(passage) >= length and words.tokens(passage):
                yield passage.strip()
                passage = ""
    if words.tokens(passage):
        yield passage.strip()


def _store(connection: sa.Connection, source_id: int, path: Path, found: list[Section]) -> None:
    distinct = list(dict.fromkeys(found))
    rows = [
        {
            "source_id": source_id,
            "entry": entry_number(str(path), location, text),
            "location": location,
            "text": text,
        }
        for location, text in distinct
    ]
    ids = connection.scalars(
        passages.insert().returning(passages.c.id, sort_by_parameter_order=True), rows
    ).all()
    places = [
        (ids[0], 0, _ids_in_name(path.stem)),
        (ids[0], 1, _ids_in_text(distinct[0].text, START_CHARACTERS)),
        *(
            (passage, 2, _ids_in_text(text, len(text)))
            for passage, (_, text) in zip(ids, distinct, strict=True)
        ),
    ]
    if named := [
        {"passage_id": passage, "job": key, "place": place} for passage, place, keys in places for key in keys
    ]:
        connection.execute(mentions.insert(), named)


def _ids_in_name(name: str) -> set[str]:
    """Every run of a file name's parts that could be an id: "FA-2024-017" in "8D_FA-2024-017_final"."""
    pieces = re.findall(r"[^\W_]+", " ".join(words.tokens(name)))[:20]
    keys = {id_key(" ".join(pieces[start:end])) for start, end in combinations(range(len(pieces) + 1), 2)}
    plausible = {
        key for key in keys if re.search(r"\d", key) and not re.fullmatch(r"\d{1,3}|(?:19|20)\d\d", key)
    }
    return plausible | _ids_in_text(" ".join(pieces), len(name))


def _ids_in_text(text: str, within: int) -> set[str]:
    """The ids that start in a text's first characters. A bare number is one only after a word like "job"."""
    tokens = words.tokens(text[:within] + re.split(r"\s", text[within:], maxsplit=1)[0])
    keys = set()
    for before, token in zip(["", *tokens], tokens, strict=False):
        if not re.search(r"\d", token):
            continue
        heads = [token[: gap.start()] for gap in re.finditer(r"[-_./]", token)]
        keys |= {id_key(name) for name in [token, *heads] if is_identifier(name) and not name.isdigit()}
        if before in _JOB_WORDS:
            keys |= {id_key(token), id_key(f"{before} {token}")}
    return keys
