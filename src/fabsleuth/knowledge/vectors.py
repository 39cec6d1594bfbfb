"""The entries' embeddings: stored as bytes in the database, and searched in memory."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from fabsleuth.knowledge.entries import Numbers, is_among
from fabsleuth.models.embedder import Vectors
from fabsleuth.store.tables.documents import vector_blocks

# Past this many entries, the signs of the vectors pick a shortlist, and only that is compared in full.
SHORTLIST = 2_000


def store_vectors(connection: sa.Connection, embedder: str, entries: Sequence[int], vectors: Vectors) -> None:
    small = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True))).astype(np.int8)
    _insert(connection, embedder, np.array(entries, dtype="<i8"), small)


def _insert(connection: sa.Connection, embedder: str, entries: Numbers, vectors: NDArray[np.int8]) -> None:
    values = {"embedder": embedder, "entries": entries.tobytes(), "vectors": vectors.tobytes()}
    connection.execute(vector_blocks.insert(), values)


def embedded(connection: sa.Connection, embedder: str) -> Numbers:
    query = sa.select(vector_blocks.c.entries).where(vector_blocks.c.embedder == embedder)
    return np.frombuffer(b"".join(connection.scalars(query.order_by(vector_blocks.c.id))), dtype="<i8")


def drop_vectors(connection: sa.Connection, keep: Numbers) -> None:
    """Delete the vectors of entries that no longer exist."""
    blocks = connection.execute(sa.select(vector_blocks.c.id, vector_blocks.c.entries)).all()
    for block_id, listed in blocks:
        held = np.frombuffer(listed, dtype="<i8")
        if (alive := is_among(held, keep)).all():
            continue
        delete = vector_blocks.delete().where(vector_blocks.c.id == block_id)
        embedder, content = connection.execute(
            delete.returning(vector_blocks.c.embedder, vector_blocks.c.vectors)
        ).one()
        if alive.any():
            _insert(
                connection,
                embedder,
                held[alive],
                np.frombuffer(content, np.int8).reshape(len(held), -1)[alive],
            )


class VectorIndex:
    """The stored vectors of one embedder. `entries` is sorted."""

    def __init__(self, connection: sa.Connection, embedder: str) -> None:
        stored = embedded(connection, embedder)
        query = sa.select(vector_blocks.c.vectors).where(vector_blocks.c.embedder == embedder)
        content = b"".join(connection.scalars(query.order_by(vector_blocks.c.id)))
        self._vectors = np.frombuffer(content, np.int8).reshape(len(stored), -1 if len(stored) else 0)
        self._rows = np.argsort(stored)
        self.entries = stored[self._rows]
        if len(stored) > SHORTLIST:
            # One lab's texts are all alike, so signs tell them apart only around their own centre.
            self._centre = _unit(self._vectors[:: len(stored) // SHORTLIST]).mean(axis=0)
            cut = np.floor(self._vectors[:: len(stored) // SHORTLIST].mean(axis=0)).astype(np.int8)
            self._signs = np.ascontiguousarray(_pack(self._vectors > cut)[self._rows].T)

    def places(self, entries: Numbers) -> Numbers:
        """Where those of `entries` that have a vector stand in `self.entries`."""
        return np.flatnonzero(is_among(self.entries, entries))

    def nearest(self, query: Vectors, places: Numbers, limit: int) -> Numbers:
        """The entries at `places` whose vectors are most like the query's."""
        if len(places) > SHORTLIST:
            distance = np.zeros(len(self.entries), np.uint16)
            for column, signs in zip(self._signs, _pack((query > self._centre)[np.newaxis])[0], strict=True):
                distance += np.bitwise_count(column ^ signs)
            distance = distance[places]
            furthest = np.searchsorted(np.bincount(distance).cumsum(), SHORTLIST)
            nearer = places[distance < furthest]
            places = np.concatenate([nearer, places[distance == furthest][: SHORTLIST - len(nearer)]])
        if not len(places):
            return self.entries[:0]
        likeness = _unit(self._vectors[self._rows[places]]) @ query
        return self.entries[places[np.argsort(-likeness, kind="stable")[:limit]]]

    def of(self, entries: Numbers, dimensions: int) -> Vectors:
        """The unit vector of each entry, and zeros for one that has none yet."""
        vectors = np.zeros((len(entries), dimensions), np.float32)
        if (known := is_among(entries, self.entries)).any():
            vectors[known] = _unit(self._vectors[self._rows[np.searchsorted(self.entries, entries[known])]])
        return vectors


def _unit(small: NDArray[np.int8]) -> Vectors:
    vectors = small.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, np.newaxis]
    return vectors


def _pack(signs: NDArray[np.bool_]) -> NDArray[np.uint64]:
    packed = np.packbits(signs, axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
