"""The search index as one process has it open: keywords, and the vectors that exist so far."""

from __future__ import annotations

import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from filelock import Timeout

from fabsleuth.core.errors import Unavailable
from fabsleuth.knowledge import indexing, terms
from fabsleuth.knowledge.entries import Numbers, batches, entry_number, read_entries, together, without
from fabsleuth.knowledge.glossary import Glossary, load_glossary
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.vectors import Places, VectorIndex, embedded, store_vectors
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import Embedder, load_embedder
from fabsleuth.store.restores import last_restore
from fabsleuth.store.tables.documents import vector_blocks

EMBED_BATCH = 256
# A search waits this long for another process's update, and then uses what is there.
SEARCH_WAIT_SECONDS = 2
# While another process embeds, vectors are kept for this many times as long as they took to read.
RELOAD_RATIO = 50


@dataclass
class Selection:
    """The entries, sorted, that a set of filters leaves, and the filters in words."""

    entries: Numbers
    scope: str
    _places: tuple[VectorIndex, Places] | None = None

    def places(self, vectors: VectorIndex) -> Places:
        known = self._places
        if known is None or known[0] is not vectors:
            known = self._places = vectors, vectors.places(self.entries)
        return known[1]


@dataclass
class Snapshot:
    """The index at one time.

    Attributes:
        selections: The entries that each set of filters leaves, as far as they were asked for.
        tallies: Likewise, how many jobs have each value of a field.
    """

    indexed: indexing.Indexed
    glossary: Glossary
    keywords: KeywordIndex
    selections: dict[str, Selection] = field(default_factory=dict)
    tallies: dict[str, dict[Any, int]] = field(default_factory=dict)

    @cached_property
    def entries(self) -> Numbers:
        return together(self.indexed.jobs, self.indexed.passages)


@dataclass
class Meanings:
    """The embedder and its vectors at one time. `missing` are the entries that have none."""

    state: tuple[object, ...]
    embedder: Embedder
    vectors: VectorIndex
    missing: Numbers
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
    indexed = indexing.update_keywords(lab, load_glossary(lab.root), wait=-1)
    entries = together(indexed.jobs, indexed.passages)
    if len(entries) and (embedder := _embedder(lab)):
        _embed(lab, embedder, entries, wait=-1, after=0)
        lab.shared(_Open).meanings = None
        folder = _vectors_folder(lab, embedder)
        for unused in set(folder.parent.glob("vectors-*")) - {folder}:
            shutil.rmtree(unused, ignore_errors=True)
        with lab.database.read() as connection:
            # Opening many vectors packs them, which spares the first search.
            VectorIndex(connection, embedder.name, folder)


def catch_up(lab: Lab) -> None:
    """Make a small change searchable, without waiting for a long load in another process."""
    meanings(lab, snapshot(lab))


def snapshot(lab: Lab) -> Snapshot:
    """The keyword index, brought up to date unless another process is at that."""
    opened, glossary = lab.shared(_Open), load_glossary(lab.root)
    with opened.lock:
        state = indexing.state_of(lab)
        if opened.snapshot and (opened.snapshot.indexed.state, opened.snapshot.glossary) == (state, glossary):
            return opened.snapshot
        try:
            indexed = indexing.update_keywords(lab, glossary, wait=SEARCH_WAIT_SECONDS)
        except Timeout:
            lab.notice("Another process is still indexing, so the newest jobs and documents may be missed.")
            indexed = indexing.listed_now(lab, None)
        except (Unavailable, OSError) as error:
            lab.notice(f"The newest jobs and documents may be missed. {error}")
            indexed = indexing.listed_now(lab, None)
        opened.snapshot = Snapshot(indexed, glossary, KeywordIndex(indexing.keywords_folder(lab, glossary)))
        return opened.snapshot


def meanings(lab: Lab, current: Snapshot) -> Meanings | None:
    """The embedder with the vectors that exist so far, or None with a notice."""
    embedder, opened = _embedder(lab), lab.shared(_Open)
    if embedder is None:
        return None
    with opened.lock:
        loaded = _load_meanings(lab, current, embedder, opened.meanings)
        if 0 < len(loaded.missing) <= EMBED_BATCH:
            with suppress(Timeout, Unavailable, OSError):
                _embed(lab, embedder, loaded.missing, wait=0, after=loaded.vectors.packed)
                loaded = _load_meanings(lab, current, embedder, loaded)
        opened.meanings = loaded
    if missing := len(loaded.missing):
        lab.notice(
            f"Embedding is not finished, so only keywords find {missing:,} of the jobs and passages. "
            "If no load is running, `fabsleuth ingest` of any loaded export or document resumes it."
        )
    return loaded


def _embedder(lab: Lab) -> Embedder | None:
    try:
        return load_embedder(lab.settings)
    except Unavailable as error:
        lab.notice(f"Search matches keywords only. {error}")
        return None


def _vectors_folder(lab: Lab, embedder: Embedder) -> Path:
    name = entry_number(embedder.name, last_restore(lab.root).decode())
    return indexing.index_folder(lab) / f"vectors-{name:016x}"


def _embed(lab: Lab, embedder: Embedder, entries: Numbers, wait: float, after: int) -> None:
    """Embed those of the entries that no block after that one holds."""
    glossary = load_glossary(lab.root)
    # The vectors are in the database, so all hosts share this lock wherever their index is.
    with indexing.locked(lab.root / "index" / "vectors.lock", wait):
        with lab.database.read() as connection:
            new = without(entries, np.sort(embedded(connection, embedder.name, after)))
        for done, batch in enumerate(batches(new, EMBED_BATCH)):
            lab.progress("Embedding", done * EMBED_BATCH, len(new))
            with lab.database.read() as connection:
                texts = {e.number: e.text or e.names for e in read_entries(connection, batch)}
            if texts:
                vectors = embedder.embed([terms.meaning(text, glossary) for text in texts.values()])
                with lab.database.write() as connection:
                    store_vectors(connection, embedder.name, list(texts), vectors)


def _load_meanings(lab: Lab, current: Snapshot, embedder: Embedder, known: Meanings | None) -> Meanings:
    started, indexed = time.monotonic(), current.indexed.state
    if (
        known
        and known.state[0] == indexed
        and len(known.missing) > EMBED_BATCH
        and started < known.fresh_until
    ):
        return known
    last_block = sa.select(sa.func.max(vector_blocks.c.id)).where(vector_blocks.c.embedder == embedder.name)
    with lab.database.read() as connection:
        state = (indexed, embedder.name, connection.scalar(last_block))
        if known and known.state == state and indexed:
            return known
        vectors = VectorIndex(connection, embedder.name, _vectors_folder(lab, embedder))
    missing = vectors.lacking(current.entries)
    return Meanings(state, embedder, vectors, missing, started + RELOAD_RATIO * (time.monotonic() - started))
