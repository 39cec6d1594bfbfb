"""Brings the keyword index in line with the database, for any number of processes.

Entries are numbered by their content, so an update is the difference of two sets of numbers. It can stop
anywhere and be run again, and deleting the index's folder rebuilds it. A finished update leaves a stamp of
what it indexed, so that the next one reads only what was added since.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import sqlalchemy as sa
from filelock import FileLock

from fabsleuth.core.errors import Unavailable
from fabsleuth.knowledge import job_listing, terms, words
from fabsleuth.knowledge.entries import (
    Numbers,
    all_entries,
    batches,
    entry_number,
    numbers,
    read_entries,
    together,
    without,
)
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.vectors import drop_vectors
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import SearchSettings
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.restores import last_restore
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import job_records, jobs
from fabsleuth.store.tables.sources import sources

# Raise this when a change to the code gives a text other terms.
TERMS_VERSION = 1
READ_BATCH, COMMIT_BATCH = 2_000, 50_000
_STAMP = "indexed.npz"


class State(NamedTuple):
    """Changes whenever a job or a passage does. Records are only ever added, or removed with their export."""

    exports: str
    documents: str
    last_source: int
    last_record: int


class Indexed(NamedTuple):
    """The sorted entries of the index. `state` is None if the index may lack some of them."""

    state: State | None
    jobs: Numbers
    passages: Numbers


def state_of(lab: Lab) -> State:
    with lab.database.read() as connection:
        exports, last_export = _files(lab, connection, "jobs", sa.true())
        documents, last_document = _files(lab, connection, "document", sa.true())
        last_record = connection.scalar(sa.select(sa.func.max(job_records.c.id))) or 0
    return State(exports, documents, max(last_export, last_document), last_record)


def _files(lab: Lab, connection: sa.Connection, kind: str, which: sa.ColumnElement[bool]) -> tuple[str, int]:
    """A mark that tells this set of files from any other, even after a restore, and its last id."""
    query = sa.select(sa.func.count(), sa.func.max(sources.c.loaded_at), sa.func.max(sources.c.id))
    number, loaded_at, last = connection.execute(query.where(sources.c.kind == kind, which)).one()
    return f"{number} {loaded_at} {last} {last_restore(lab.root).decode()}", last or 0


def index_folder(lab: Lab) -> Path:
    return lab.root / lab.settings.section("search", SearchSettings).index_folder.expanduser()


def keywords_folder(lab: Lab, glossary: Glossary) -> Path:
    rules = entry_number(str(TERMS_VERSION), str(words.word_lists()), *glossary.texts)
    return index_folder(lab) / f"keywords-{rules:016x}"


def locked(path: Path, wait: float) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, timeout=wait)


def listed_now(lab: Lab, state: State | None) -> Indexed:
    with lab.database.read() as connection:
        return Indexed(state, *(numbers(connection, sa.select(table.c.entry)) for table in (jobs, passages)))


def update_keywords(lab: Lab, glossary: Glossary, wait: float) -> Indexed:
    """Raises filelock's Timeout if another process is at it for longer than `wait` seconds."""
    folder = keywords_folder(lab, glossary)
    state = state_of(lab)
    if (before := _stamped(folder)) and before.state == state:
        return before
    with locked(folder.parent / "keywords.lock", wait):
        state = state_of(lab)
        if (before := _stamped(folder)) and before.state == state:
            return before
        # Without its stamp, an update that stops halfway is followed by one that compares everything.
        (folder / _STAMP).unlink(missing_ok=True)
        after = _relisted(lab, before, state)
        wanted = together(after.jobs, after.passages)
        keywords = KeywordIndex(folder)
        stamp_holds = before and len(keywords) == len(before.jobs) + len(before.passages)
        present = (
            together(before.jobs, before.passages) if before and stamp_holds else np.sort(keywords.entries())
        )
        new, gone = without(wanted, present), without(present, wanted)
        commits = (_terms(lab, glossary, new, start) for start in range(0, len(new), COMMIT_BATCH))
        try:
            KeywordIndex.update(folder, gone, commits)
        except ValueError as error:  # tantivy's threads lose the cause
            raise Unavailable(
                f"The search index in {folder.parent} cannot be written. Is its disk full or read-only?"
            ) from error
        if not before:
            with lab.database.write() as connection:
                drop_vectors(connection, all_entries(connection), but=True)
        elif len(gone):
            with lab.database.write() as connection:
                drop_vectors(connection, gone)
        with whole_file(folder / _STAMP) as partial, partial.open("wb") as file:
            np.savez(file, state=list(map(str, state)), jobs=after.jobs, passages=after.passages)
        for outdated in set(folder.parent.glob("keywords-*")) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)
        return after


def _stamped(folder: Path) -> Indexed | None:
    try:
        with (folder / _STAMP).open("rb") as file, np.load(file) as stamp:
            exports, documents, last_source, last_record = stamp["state"].tolist()
            state = State(exports, documents, int(last_source), int(last_record))
            return Indexed(state, stamp["jobs"], stamp["passages"])
    except (OSError, ValueError, EOFError, BadZipFile):
        return None


def _relisted(lab: Lab, before: Indexed | None, state: State) -> Indexed:
    """List the jobs that changed, and give what the index should now hold."""
    if before and before.state and _only_added(lab, before.state):
        if change := job_listing.relist_since(lab, before.state.last_record):
            with lab.database.read() as connection:
                listed = numbers(connection, sa.select(passages.c.entry))
            return Indexed(state, together(without(before.jobs, change.old), change.new), listed)
    else:
        job_listing.relist(lab)
    return listed_now(lab, state)


def _only_added(lab: Lab, before: State) -> bool:
    with lab.database.read() as connection:
        still_there, _ = _files(lab, connection, "jobs", sources.c.id <= before.last_source)
    return still_there == before.exports


def _terms(lab: Lab, glossary: Glossary, new: Numbers, start: int) -> Iterator[tuple[int, list[str]]]:
    for done, batch in enumerate(batches(new[start : start + COMMIT_BATCH], READ_BATCH)):
        lab.progress("Indexing", start + done * READ_BATCH, len(new))
        with lab.database.read() as connection:
            entries = {entry.number: entry for entry in read_entries(connection, batch)}
        for number, text, names in entries.values():
            named = terms.plain_terms(names, glossary) + [
                terms.ID + id_key(name) for name in names.split("\n")
            ]
            yield number, terms.index_terms(text, glossary) + list(dict.fromkeys(named))
