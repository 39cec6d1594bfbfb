"""The list of loaded files. A file's row and its data enter in one transaction."""

from pathlib import Path

import sqlalchemy as sa
import xxhash

from fabsleuth.store.database import now
from fabsleuth.store.tables.sources import sources


def _is_of(kind: str) -> sa.ColumnElement[bool]:
    """As an expression, or SQLite may look through every file of the kind and ignore a better index."""
    return sources.c.kind + "" == kind


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def loaded_as(connection: sa.Connection, digest: str, kind: str) -> str | None:
    """The name under which this content is already loaded, if it is."""
    query = sa.select(sources.c.name).where(sources.c.digest == digest, _is_of(kind))
    name: str | None = connection.scalar(query)
    return name


def loaded_from(path: Path, kind: str) -> sa.Select[int]:
    """The query for the ids of what was loaded from this path."""
    return sa.select(sources.c.id).where(sources.c.path == str(path), _is_of(kind))


def add_source(connection: sa.Connection, path: Path, kind: str, digest: str, message: str) -> int:
    values = {"path": str(path), "name": path.name, "kind": kind, "digest": digest, "message": message}
    source_id: int = connection.execute(
        sources.insert().returning(sources.c.id), values | {"loaded_at": now()}
    ).scalar_one()
    return source_id


def remove_source(connection: sa.Connection, source_id: int) -> None:
    connection.execute(sources.delete().where(sources.c.id == source_id))
