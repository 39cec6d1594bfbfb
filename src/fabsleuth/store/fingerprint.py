"""Tells whether one datalog's content is the start of another's, without keeping either."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa
import xxhash

from fabsleuth.store.tables.warehouse import datalogs, fingerprints

HEAD_BYTES = 1024
BLOCK_BYTES = 1 << 16


class Fingerprint:
    """The first bytes of some content, its size, its digest, and the digest up to each block's end."""

    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        self.head = b""
        self.size = 0
        self.blocks = bytearray()
        self._hash = xxhash.xxh3_128()
        for piece in pieces:
            self.update(piece)

    def update(self, piece: bytes) -> None:
        self.head += piece[: HEAD_BYTES - len(self.head)]
        rest = memoryview(piece)
        while rest:
            room = BLOCK_BYTES - self.size % BLOCK_BYTES
            block, rest = rest[:room], rest[room:]
            self._hash.update(block)
            self.size += len(block)
            if len(block) == room:
                self.blocks += self._hash.digest()[:8]

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()


@dataclass(frozen=True)
class Relative:
    """A loaded datalog that starts as some content does."""

    datalog_id: int
    source_id: int
    name: str
    size: int
    digest: str
    blocks: bytes

    def agrees_with(self, content: Fingerprint) -> bool:
        """Whether all the whole blocks that both have are equal."""
        shared = min(len(self.blocks), len(content.blocks))
        return self.blocks[:shared] == content.blocks[:shared]


_COLUMNS = sa.select(
    fingerprints.c.head,
    datalogs.c.id,
    datalogs.c.source_id,
    datalogs.c.name,
    fingerprints.c.size,
    fingerprints.c.digest,
    fingerprints.c.blocks,
).join_from(fingerprints, datalogs)
_FROM_HERE = _COLUMNS.where(fingerprints.c.head.between(sa.bindparam("head"), sa.bindparam("last")))
_BEFORE = (
    _COLUMNS.where(fingerprints.c.head < sa.bindparam("head")).order_by(fingerprints.c.head.desc()).limit(1)
)


def relatives(connection: sa.Connection, head: bytes) -> list[Relative]:
    """The datalogs whose first bytes agree with `head`, as far as both go."""
    longer = connection.execute(_FROM_HERE, {"head": head, "last": head.ljust(HEAD_BYTES, b"\xff")})
    # No loaded file is the start of another, so only the one just before in byte order can be a shorter one.
    shorter = [row for row in connection.execute(_BEFORE, {"head": head}) if head.startswith(row.head)]
    return [Relative(*row[1:]) for row in (*longer, *shorter)]


def record(connection: sa.Connection, datalog_id: int, content: Fingerprint) -> None:
    values = {"head": content.head, "size": content.size, "digest": content.digest}
    connection.execute(
        fingerprints.insert(), values | {"datalog_id": datalog_id, "blocks": bytes(content.blocks)}
    )
