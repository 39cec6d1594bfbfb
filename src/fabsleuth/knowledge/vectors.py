"""The entries' embeddings: stored as bytes in the database, and searched in memory.

A large lab's are also packed into files, which a process maps instead of reading. An entry is numbered by its
content, so a packed vector is never wrong, only perhaps unused.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from fabsleuth.knowledge.entries import Numbers, is_among, without
from fabsleuth.models.embedder import Vectors
from fabsleuth.store import disk
from fabsleuth.store.artifacts import partial_beside
from fabsleuth.store.tables.documents import vector_blocks

# Past this many entries, the signs of the vectors pick a shortlist, and only that is compared in full.
SHORTLIST = 2_000
MOST_LOOSE = 20_000
# So many entries' signs fit in a core's cache.
_STRIDE = 1 << 15

# For the packed entries and then the loose ones, where some of them stand.
Places = list[Numbers]


def store_vectors(connection: sa.Connection, embedder: str, entries: Sequence[int], vectors: Vectors) -> None:
    small = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True))).astype(np.int8)
    values = {"entries": np.array(entries, dtype="<i8").tobytes(), "vectors": small.tobytes()}
    connection.execute(vector_blocks.insert(), values | {"embedder": embedder})


def embedded(connection: sa.Connection, embedder: str, after: int = 0) -> Numbers:
    """The entries of the blocks after that one, as they are stored."""
    listed = connection.scalars(_blocks(vector_blocks.c.entries, embedder, after))
    return np.frombuffer(b"".join(listed), dtype="<i8")


def _blocks(column: sa.Column[bytes], embedder: str, after: int) -> sa.Select[bytes]:
    later = sa.select(column).where(vector_blocks.c.embedder == embedder, vector_blocks.c.id > after)
    return later.order_by(vector_blocks.c.id)


def drop_vectors(connection: sa.Connection, entries: Numbers, *, but: bool = False) -> None:
    """Delete the vectors of these sorted entries or, with `but`, of all others."""
    blocks = connection.execute(sa.select(vector_blocks.c.id, vector_blocks.c.entries)).all()
    for block_id, listed in blocks:
        held = np.frombuffer(listed, dtype="<i8")
        alive, block = is_among(held, entries) == but, vector_blocks.c.id == block_id
        if not alive.any():
            connection.execute(vector_blocks.delete().where(block))
        elif not alive.all():
            content = connection.execute(sa.select(vector_blocks.c.vectors).where(block)).scalar_one()
            vectors = np.frombuffer(content, np.int8).reshape(len(held), -1)
            kept = {"entries": held[alive].tobytes(), "vectors": vectors[alive].tobytes()}
            connection.execute(vector_blocks.update().where(block), kept)


class _Part(NamedTuple):
    """`entries` is sorted. `rows` are their rows of `vectors`, and `signs` has a column for each."""

    entries: Numbers
    rows: Numbers
    vectors: NDArray[np.int8]
    centre: Vectors
    signs: NDArray[np.uint64]

    @classmethod
    def read(cls, connection: sa.Connection, embedder: str, after: int) -> Self:
        stored, content = embedded(connection, embedder, after), bytearray()
        for block in connection.scalars(_blocks(vector_blocks.c.vectors, embedder, after)):
            content += block
        vectors = np.frombuffer(content, np.int8).reshape(len(stored), -1 if len(stored) else 0)
        rows = np.argsort(stored)
        if len(stored) <= SHORTLIST:
            return cls(stored[rows], rows, vectors, np.zeros(0, np.float32), np.zeros(0, np.uint64))
        # One lab's texts are all alike, so signs tell them apart only around their own centre.
        sample = vectors[:: len(stored) // SHORTLIST]
        cut = np.floor(sample.mean(axis=0)).astype(np.int8)
        signs = np.concatenate(
            [_pack(vectors[at : at + _STRIDE] > cut) for at in range(0, len(rows), _STRIDE)]
        )
        return cls(
            stored[rows], rows, vectors, _unit(sample).mean(axis=0), np.ascontiguousarray(signs[rows].T)
        )

    @classmethod
    def mapped(cls, folder: Path) -> Self:
        return cls(*(np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in cls._fields))

    def save(self, folder: Path) -> None:
        partial = partial_beside(folder)
        try:
            partial.mkdir()
            for name, array in self._asdict().items():
                np.save(partial / f"{name}.npy", array)
                disk.flush(partial / f"{name}.npy")
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def shortlist(self, query: Vectors, places: Numbers) -> Numbers:
        if len(places) <= SHORTLIST:
            return places
        asked = _pack((query > self.centre)[np.newaxis]).T
        distances = []
        for start in range(0, len(places), _STRIDE):
            some = places[start : start + _STRIDE]
            first, span = some[0], some[-1] + 1 - some[0]
            # Comparing a whole stretch is quicker than picking out most of it.
            whole = span < 3 * len(some)
            signs = self.signs[:, first : first + span] if whole else self.signs.take(some, axis=1)
            differing = np.bitwise_count(signs ^ asked).sum(axis=0, dtype=np.uint16)
            distances.append(differing[some - first] if whole else differing)
        distance = np.concatenate(distances)
        furthest = np.searchsorted(np.bincount(distance).cumsum(), SHORTLIST)
        nearer = places[distance < furthest]
        return np.concatenate([nearer, places[distance == furthest][: SHORTLIST - len(nearer)]])

    def unit_vectors(self, places: Numbers) -> Vectors:
        return _unit(self.vectors[self.rows[places]])


class VectorIndex:
    """The stored vectors of one embedder. `folder` holds their pack, named for `packed`, its last block."""

    def __init__(self, connection: sa.Connection, embedder: str, folder: Path) -> None:
        self.packed, self._parts = 0, []
        # Another process may be replacing the pack, and without one the database serves.
        with suppress(OSError, ValueError, EOFError):
            last = max(int(path.name) for path in folder.glob("[0-9]*"))
            self.packed, self._parts = last, [_Part.mapped(folder / str(last))]
        most = max([MOST_LOOSE, *(len(part.entries) // 10 for part in self._parts)])
        if len(embedded(connection, embedder, self.packed)) <= most:
            self._parts.append(_Part.read(connection, embedder, self.packed))
            return
        self._parts = [_Part.read(connection, embedder, 0)]
        newest = folder / str(connection.scalar(sa.select(sa.func.max(vector_blocks.c.id))))
        for older in folder.glob("*"):
            shutil.rmtree(older, ignore_errors=True)
        with suppress(OSError):
            self._parts[0].save(newest)
            self._parts = [_Part.mapped(newest)]

    def lacking(self, entries: Numbers) -> Numbers:
        """Those of the entries that have no vector."""
        for part in self._parts:
            entries = without(entries, part.entries)
        return entries

    def places(self, entries: Numbers) -> Places:
        """Where those of the sorted `entries` that have a vector stand."""
        return [_find(part, entries)[1] for part in self._parts]

    def nearest(self, query: Vectors, places: Places, limit: int) -> Numbers:
        """The entries at `places` whose vectors are most like the query's."""
        entries, likeness = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)]
        for part, among in zip(self._parts, places, strict=True):
            if len(shortlist := part.shortlist(query, among)):
                entries.append(part.entries[shortlist])
                likeness.append(part.unit_vectors(shortlist) @ query)
        return np.concatenate(entries)[np.argsort(-np.concatenate(likeness), kind="stable")[:limit]]

    def of(self, entries: Numbers, dimensions: int) -> Vectors:
        """The unit vector of each entry, and zeros for one that has none yet."""
        vectors = np.zeros((len(entries), dimensions), np.float32)
        for part in self._parts:
            known, places = _find(part, entries)
            if len(places):
                vectors[known] = part.unit_vectors(places)
        return vectors


def _find(part: _Part, entries: Numbers) -> tuple[NDArray[np.bool_], Numbers]:
    """Which of the entries the part has, and where."""
    if not len(part.entries):
        return np.zeros(len(entries), bool), entries[:0]
    places = np.searchsorted(part.entries, entries)
    known = part.entries.take(places, mode="clip") == entries
    return known, places[known]


def _unit(small: NDArray[np.int8]) -> Vectors:
    vectors = small.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, np.newaxis]
    return vectors


def _pack(signs: NDArray[np.bool_]) -> NDArray[np.uint64]:
    packed = np.packbits(signs, axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
