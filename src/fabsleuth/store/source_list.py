"""Finding and removing loaded files by what a person calls them."""

from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.wording import listing, unknown
from fabsleuth.store.database import Database
from fabsleuth.store.sources import remove_source
from fabsleuth.store.tables.sources import sources

_NEWEST_FIRST = sa.select(*(column for column in sources.c if column.name != "digest")).order_by(
    sources.c.id.desc()
)


def list_sources(database: Database, kind: str | None = None) -> list[Row]:
    return database.rows(_NEWEST_FIRST.where(sources.c.kind == kind.lower()) if kind else _NEWEST_FIRST)


def remove_named(database: Database, names: Sequence[str]) -> list[Row]:
    """Remove all of these files, each given by its name, path or id, or none if one is in doubt."""
    with database.write() as connection:
        loaded = [dict(row) for row in connection.execute(_NEWEST_FIRST).mappings()]
        chosen = {row["id"]: row for name in names for row in _named(loaded, name)}
        for source_id in chosen:
            remove_source(connection, source_id)
    return list(chosen.values())


def _named(loaded: list[Row], name: str) -> list[Row]:
    path = str(Path(name).expanduser().resolve())
    found = [row for row in loaded if name.casefold() in (str(row["id"]), row["name"].casefold())]
    found = found or [row for row in loaded if row["path"] == path]
    if not found:
        raise UsageError(unknown("loaded file", name, [row["name"] for row in loaded]))
    if len({row["path"] for row in found}) > 1:
        choices = listing((f"{row['id']} ({row['path']})" for row in found), joiner="or")
        raise UsageError(f"{name} could be {choices}. Give the whole path, or the id.")
    return found
