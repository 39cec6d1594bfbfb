"""The embedded database: SQLite in write-ahead mode, so that many processes can read while one writes."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.store import disk
from fabsleuth.store.backend import BOND, LOCK_WAIT_SECONDS, to_json

FILE_NAME = "fabsleuth.db"

_TROUBLES = {
    sqlite3.SQLITE_BUSY: f"stayed locked by another process for {LOCK_WAIT_SECONDS} s. Try again.",
    sqlite3.SQLITE_READONLY: "cannot be written by this user. Check its permissions.",
}


class SQLite:
    clock: sa.ColumnElement[float] = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Float())

    def __init__(self, folder: Path) -> None:
        self.name = str(folder / FILE_NAME)
        self._bond = folder / BOND
        self._refuse_if_moved()
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=self.name),
            connect_args={"timeout": LOCK_WAIT_SECONDS},
            json_serializer=to_json,
            max_overflow=-1,
        )
        sa.event.listen(self.engine, "connect", _configure)

    @contextmanager
    def transaction(self, *, writing: bool) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
            # A server that outlives a move must not go on with the old file.
            self._refuse_if_moved()
            yield connection

    def explain(self, error: sa.exc.DBAPIError) -> str | None:
        if clear := disk.explained(error.orig or error, self._bond.parent):
            return str(clear)
        trouble = _TROUBLES.get(getattr(error.orig, "sqlite_errorcode", 0) & 0xFF)
        return trouble and f"The database {self.name} {trouble}"

    def check(self) -> str:
        with self.transaction(writing=False) as connection:
            state = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
        if state != "ok":
            raise Unavailable(f"The database {self.name} is damaged: {state}. Restore it from a backup.")
        return f"SQLite {sqlite3.sqlite_version} in {self.name} is sound."

    def _refuse_if_moved(self) -> None:
        if self._bond.exists():
            raise UsageError(
                f"{self._bond.parent} keeps its state in PostgreSQL, and this process started without the "
                "URL. Give `url` under [database] in fabsleuth.toml, or FABSLEUTH_DATABASE__URL."
            )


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
