"""Keeps the search index in line with the database, for any number of processes.

Entries are numbered by their content, so an update is the difference of two sets of numbers. It can stop
anywhere and be run again, and deleting the `index` folder rebuilds it.
"""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from filelock import FileLock, Timeout

from fabsleuth.core.errors import Unavailable
from fabsleuth.knowledge import job_listing, terms, words
from fabsleuth.knowledge.entries import Numbers, all_entries, batches, entry_number, is_among, read_entries
from fabsleuth.knowledge.glossary import Glossary, load_glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.vectors import VectorIndex, drop_vectors, embedded, store_vectors
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import Embedder, load_embedder
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.tables.documents import vector_blocks
from fabsleuth.store.tables.jobs import job_records
from fabsleuth.store.tables.sources import sources

# Raise this when a change to the code gives a text other terms.
TERMS_VERSION = 1
READ_BATCH, COMMIT_BATCH, EMBED_BATCH = 2_000, 50_000, 256
# A search waits this long for another process's update, and then uses what is there.
SEARCH_WAIT_SECONDS = 2
# While another process embeds, vectors are kept for this many times as long as they took to read.
RELOAD_RATIO = 50


@dataclass
class Selection:
    """The entries, sorted, that a set of filters leaves, and the filters in words."""

    entries: Numbers
    scope: str
    _places: tuple[VectorIndex, Numbers] | None = None

    def places(self, vectors: VectorIndex) -> Numbers:
        known = self._places
        if known is None or known[0] is not vectors:
            known = self._places = vectors, vectors.places(self.entries)
        return known[1]


@dataclass
class Snapshot:
    """The index at one time. `selections` caches the entries that each set of filters leaves."""

    state: str
    glossary: Glossary
    keywords: KeywordIndex
    entries: Numbers
    selections: dict[str, Selection] = field(default_factory=dict)


@dataclass
class Meanings:
    """The embedder and its vectors at one time."""

    state: tuple[object, ...]
    embedder: Embedder
    vectors: VectorIndex
    missing: int
    fresh_until: float


class _Open:
    def __init__(self, lab: Lab) -> None:
        self.lock = threading.Lock()
        self.snapshot: Snapshot | None = None
        self.meanings: Meanings | None = None

    def close(self) -> None:
        self.snapshot = self.meanings = None


def refresh(lab: Lab) -> None:
    """Return when all is searchable. Keywords come first, so that others can search meanwhile."""
    _update_keywords(lab, load_glossary(lab.root), wait=-1)
    with lab.database.read() as connection:
        entries = all_entries(connection)
    if len(entries) and (embedder := _embedder(lab)):
        _embed(lab, embedder, entries, wait=-1)
        lab.shared(_Open).meanings = None


def catch_up(lab: Lab) -> None:
    """Make a small change searchable, without waiting for a long load in another process."""
    meanings(lab, snapshot(lab))


def snapshot(lab: Lab) -> Snapshot:
    """The keyword index, brought up to date unless another process is at that."""
    opened, glossary = lab.shared(_Open), load_glossary(lab.root)
    with opened.lock:
        state = _state(lab)
        if opened.snapshot and (opened.snapshot.state, opened.snapshot.glossary) == (state, glossary):
            return opened.snapshot
        try:
            _update_keywords(lab, glossary, wait=SEARCH_WAIT_SECONDS)
        except Timeout:
            lab.notice("Another process is still indexing, so the newest jobs and documents may be missed.")
            state = ""
        with lab.database.read() as connection:
            entries = all_entries(connection)
        opened.snapshot = Snapshot(state, glossary, KeywordIndex(_folder(lab, glossary)), entries)
        return opened.snapshot


def meanings(lab: Lab, current: Snapshot) -> Meanings | None:
    """The embedder with the vectors that exist so far, or None with a notice."""
    embedder, opened = _embedder(lab), lab.shared(_Open)
    if embedder is None:
        return None
    with opened.lock:
        loaded = _load_meanings(lab, current, embedder, opened.meanings)
        if 0 < loaded.missing <= EMBED_BATCH:
            with suppress(Timeout):
                _embed(lab, embedder, current.entries, wait=0)
                loaded = _load_meanings(lab, current, embedder, loaded)
        opened.meanings = loaded
    if loaded.missing:
        lab.notice(
            f"Embedding is not finished, so only keywords find {loaded.missing:,} of the jobs and passages. "
            "If no load is running, `fabsleuth ingest` of any loaded export or document resumes it."
        )
    return loaded


def _embedder(lab: Lab) -> Embedder | None:
    try:
        return load_embedder(lab.settings)
    except Unavailable as error:
        lab.notice(f"Search matches keywords only. {error}")
        return None


def _state(lab: Lab) -> str:
    """Changes whenever a job or a passage does."""
    last_record = sa.select(sa.func.max(job_records.c.id)).scalar_subquery()
    query = sa.select(
        sa.func.count(), sa.func.max(sources.c.loaded_at), sa.func.max(sources.c.id), last_record
    )
    with lab.database.read() as connection:
        return " ".join(
            map(str, connection.execute(query.where(sources.c.kind.in_(["jobs", "document"]))).one())
        )


def _folder(lab: Lab, glossary: Glossary) -> Path:
    rules = entry_number(str(TERMS_VERSION), str(words.word_lists()), *glossary.texts)
    return lab.root / "index" / f"keywords-{rules:016x}"


def _lock(lab: Lab, name: str, wait: float) -> FileLock:
    (lab.root / "index").mkdir(exist_ok=True)
    return FileLock(lab.root / "index" / f"{name}.lock", timeout=wait)


def _update_keywords(lab: Lab, glossary: Glossary, wait: float) -> None:
    folder = _folder(lab, glossary)
    stamp = folder / "state"

    def is_current(state: str) -> bool:
        return stamp.is_file() and stamp.read_text("utf-8") == state

    if is_current(_state(lab)):
        return
    with _lock(lab, "keywords", wait):
        if is_current(state := _state(lab)):
            return
        job_listing.relist(lab)
        with lab.database.read() as connection:
            wanted = all_entries(connection)
        present = KeywordIndex(folder).entries()
        new = wanted[~is_among(wanted, np.sort(present))]
        commits = (_terms(lab, glossary, new, start) for start in range(0, len(new), COMMIT_BATCH))
        KeywordIndex.update(folder, present[~is_among(present, wanted)], commits)
        with lab.database.write() as connection:
            drop_vectors(connection, keep=wanted)
        with whole_file(stamp) as partial:
            partial.write_text(state, "utf-8")
        for outdated in set(folder.parent.glob("keywords-*")) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)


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


def _embed(lab: Lab, embedder: Embedder, entries: Numbers, wait: float) -> None:
    glossary = load_glossary(lab.root)
    with _lock(lab, "vectors", wait):
        with lab.database.read() as connection:
            new = entries[~is_among(entries, np.sort(embedded(connection, embedder.name)))]
        for done, batch in enumerate(batches(new, EMBED_BATCH)):
            lab.progress("Embedding", done * EMBED_BATCH, len(new))
            with lab.database.read() as connection:
                texts = {e.number: e.text or e.names for e in read_entries(connection, batch)}
            if texts:
                vectors = embedder.embed([terms.meaning(text, glossary) for text in texts.values()])
                with lab.database.write() as connection:
                    store_vectors(connection, embedder.name, list(texts), vectors)


def _load_meanings(lab: Lab, current: Snapshot, embedder: Embedder, known: Meanings | None) -> Meanings:
    started = time.monotonic()
    if (
        known
        and known.state[0] == current.state
        and known.missing > EMBED_BATCH
        and started < known.fresh_until
    ):
        return known
    blocks = sa.select(sa.func.count(), sa.func.max(vector_blocks.c.id))
    with lab.database.read() as connection:
        stored = connection.execute(blocks.where(vector_blocks.c.embedder == embedder.name)).one()
        state = (current.state, embedder.name, *stored)
        if known and known.state == state and current.state:
            return known
        vectors = VectorIndex(connection, embedder.name)
    missing = len(current.entries) - len(vectors.places(current.entries))
    return Meanings(state, embedder, vectors, missing, started + RELOAD_RATIO * (time.monotonic() - started))
