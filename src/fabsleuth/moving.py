"""Moves an embedded workspace to PostgreSQL and Trino. The settings change last, and a rerun mends a kill."""

import shutil
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
import tomlkit
from pydantic import BaseModel

from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import FILE_NAME, Settings
from fabsleuth.core.wording import count
from fabsleuth.lab import Lab
from fabsleuth.store import bond, sqlite
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.backend import BOND
from fabsleuth.store.claims import Claims
from fabsleuth.store.copying import copied_tables, copy_tables
from fabsleuth.store.database import Database, DatabaseSettings, holds_data

# The bond, until the copy is whole. It tells a rerun that what the target holds is its own.
PENDING = "postgresql.moving"


class Moved(BaseModel):
    """`rows` are those copied, by table."""

    rows: dict[str, int] = {}
    messages: list[str] = []


def move(settings: Settings, database: str | None = None, trino: str | None = None) -> Moved:
    """Move the state to the PostgreSQL at `database`, or at the settings' URL, and the queries to Trino."""
    root, moved, changes = settings.workspace, Moved(), {}
    settings = settings.override(
        database={"url": database} if database else None, trino={"url": trino} if trino else None
    )
    target = settings.section("database", DatabaseSettings)
    if target.url is None and trino is None:
        raise UsageError("Say where to: give --database URL, --trino URL or both.")
    embedded = not (root / BOND).exists()
    if embedded and not (root / sqlite.FILE_NAME).exists():
        raise UsageError(f"There is no workspace in {root}. A new one needs no move, only the settings.")
    with closing(Lab(settings, Database(root, None if embedded else target))) as lab:
        if trino:
            from fabsleuth.testdata import on_trino

            moved.messages.append(on_trino.prepare(lab))
            changes["trino"] = trino
        if target.url and embedded:
            with closing(Database(root, target, bound=False)) as server:
                moved.rows = _copy(root, lab.database, server)
            moved.messages.append(
                f"Copied and counted {count(sum(moved.rows.values()), 'row')} into {server.backend.name}. "
                f"{sqlite.FILE_NAME} is as it was, and no longer used."
            )
        elif target.url:
            moved.messages.append(f"The state is in {lab.database.backend.name} already.")
    if target.url and (database or "url" not in _stored(root / FILE_NAME).get("database", {})):
        url = sa.make_url(target.url.get_secret_value().strip())
        changes["database"] = url._replace(password=None).render_as_string()
        if url.password and database:
            moved.messages.append(
                "The password is not stored: set FABSLEUTH_DATABASE__PASSWORD on every host."
            )
    _switch(root / FILE_NAME, changes)
    moved.messages.append(f"{root / FILE_NAME} is updated. Restart any server or watcher of this workspace.")
    return moved


def _copy(root: Path, embedded: Database, server: Database) -> dict[str, int]:
    # The lock keeps out every writer until the bond is there, which then refuses them.
    with embedded.write() as source:
        if busy := [held for held in Claims(embedded).listed() if not held["abandoned"]]:
            raise UsageError(f"Process {busy[0]['pid']} is in the middle of a {busy[0]['kind']}. Let it end.")
        with server.write() as target:
            pending = bond.in_file(root / PENDING)
            if pending and pending == bond.of_database(target):
                for table in reversed(copied_tables()):
                    target.execute(table.delete())
            elif holds_data(target):
                raise UsageError(f"The database {server.backend.name} is not empty. Give an empty one.")
            else:
                bond.renew(target, root / PENDING)
            rows = copy_tables(source, target)
        (root / PENDING).replace(root / BOND)
    return rows


def _stored(file: Path) -> tomlkit.TOMLDocument:
    return tomlkit.parse(file.read_text("utf-8-sig") if file.exists() else "")


def _switch(file: Path, urls: dict[str, str]) -> None:
    """Set each table's `url`, and keep the rest of the file, with its comments."""
    document = _stored(file)
    for table, url in urls.items():
        document.setdefault(table, {})["url"] = url
    with whole_file(file) as partial:
        partial.write_text(tomlkit.dumps(document), "utf-8")
        if file.exists():
            shutil.copymode(file, partial)
