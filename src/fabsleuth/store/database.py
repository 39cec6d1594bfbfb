"""The workspace's database: its connections, transactions and format version."""

import json
import pkgutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.store import tables

FORMAT_VERSION = 1
LOCK_WAIT_SECONDS = 60

workspace_format = sa.Table("workspace_format", tables.metadata, sa.Column("version", sa.Integer))


def now() -> datetime:
    """The time as the database keeps it: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    """SQLite in write-ahead mode, so that many processes can read while one writes."""

    def __init__(self, path: Path) -> None:
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_WAIT_SECONDS},
            json_serializer=partial(json.dumps, ensure_ascii=False),
            max_overflow=-1,
        )
        sa.event.listen(self.engine, "connect", _configure)
        with self.read() as connection:
            version = _version(connection)
        if version is None:
            self._create()
        elif version > FORMAT_VERSION:
            raise UsageError(
                f"{path.parent} has workspace format {version}, and this fabsleuth reads up to "
                f"{FORMAT_VERSION}. Upgrade fabsleuth."
            )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection that sees one state of the database."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that holds the write lock from its start, so check-then-write is safe."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def rows(self, query: sa.Executable) -> list[Row]:
        with self.read() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def close(self) -> None:
        self.engine.dispose()

    def _create(self) -> None:
        for module in pkgutil.iter_modules(tables.__path__):
            import_module(f"{tables.__name__}.{module.name}")
        with self.write() as connection:
            if _version(connection) is None:
                tables.metadata.create_all(connection, checkfirst=False)
                connection.execute(workspace_format.insert().values(version=FORMAT_VERSION))


def _version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(workspace_format.name):
        return None
    version: int | None = connection.scalar(sa.select(workspace_format.c.version))
    return version


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    # SQLite does not wait for the lock when two processes switch a new file's journal at once.
    Retrying(
        retry=retry_if_exception_type(sqlite3.OperationalError),
        stop=stop_after_delay(5),
        wait=wait_random(0, 0.05),
        reraise=True,
    )(connection.execute, "PRAGMA journal_mode = WAL")
