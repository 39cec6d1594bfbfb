"""The workspace's database: its transactions and format version, on SQLite or PostgreSQL."""

from __future__ import annotations

import copy
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import sqlalchemy as sa
from pydantic import Field, SecretStr

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.settings import Section
from fabsleuth.core.wording import listing
from fabsleuth.store import bond, sqlite, tables
from fabsleuth.store.backend import BOND, LOCK_WAIT_SECONDS, Backend
from fabsleuth.store.tables.claims import claims

FORMAT_VERSION = 2

workspace_format = sa.Table("workspace_format", tables.metadata, sa.Column("version", sa.Integer))


class DatabaseSettings(Section):
    """`[database]`.

    Attributes:
        url: PostgreSQL, as postgresql://USER@HOST:PORT/DATABASE. Without it the state is in the folder.
        password: In place of one in the URL.
        lease_seconds: How long a silent process keeps its work before another takes it over.
    """

    url: SecretStr | None = None
    password: SecretStr | None = None
    lease_seconds: float = Field(30, ge=0.5)


def now() -> datetime:
    """The time as the database keeps it: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def all_tables() -> list[sa.Table]:
    """Every table, after those that it refers to."""
    for module in pkgutil.iter_modules(tables.__path__):
        import_module(f"{tables.__name__}.{module.name}")
    return tables.metadata.sorted_tables


def refuse_newer(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{name} has workspace format {version}, and this fabsleuth reads up to {FORMAT_VERSION}. "
            "Upgrade fabsleuth."
        )


def holds_data(connection: sa.Connection) -> bool:
    filled = (table for table in all_tables() if table is not workspace_format)
    return any(connection.scalar(sa.select(sa.exists().select_from(table))) for table in filled)


class Database:
    """Any number of processes read while one writes. A database that does not work raises `Unavailable`.

    Args:
        folder: The workspace.
        bound: Whether a PostgreSQL database must be this folder's. Only a move opens one that is not.
    """

    def __init__(self, folder: Path, settings: DatabaseSettings | None = None, *, bound: bool = True) -> None:
        self.settings = settings = settings or DatabaseSettings()
        self.shared = settings.url is not None
        self.backend = _backend(folder, settings)
        self.engine = self.backend.engine
        self.unguarded = self
        self._guards: tuple[Callable[[sa.Connection], None], ...] = ()
        # Threads wait for the write lock here, where they hold no connection and need not poll.
        self._writing = threading.Lock()
        try:
            self._prepare(folder)
            if self.shared and bound:
                self._bind(folder)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection that sees one state of the database."""
        with self._explained(), self.backend.transaction(writing=False) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that holds the write lock from its start, so check-then-write is safe."""
        if not self._writing.acquire(timeout=LOCK_WAIT_SECONDS):
            raise Unavailable(f"The database {self.backend.name} stayed busy for {LOCK_WAIT_SECONDS} s.")
        try:
            with self._explained(), self.backend.transaction(writing=True) as connection:
                started = time.monotonic()
                for guard in self._guards:
                    guard(connection)
                yield connection
                # No heartbeat gets past the lock, so a long write must not use up anybody's lease.
                if (seconds := time.monotonic() - started) > self.settings.lease_seconds / 10:
                    later = claims.c.expires + seconds
                    connection.execute(
                        claims.update().where(later > self.backend.clock).values(expires=later)
                    )
        finally:
            self._writing.release()

    def rows(self, query: sa.Executable) -> list[Row]:
        with self.read() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def guarded(self, guard: Callable[[sa.Connection], None]) -> Database:
        """A view whose writes first call `guard`, under the lock. It stops them by raising."""
        view = copy.copy(self)
        view._guards = (*self._guards, guard)
        return view

    def check(self) -> str:
        with self._explained():
            return self.backend.check()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            if message := self.backend.explain(error):
                raise Unavailable(message) from error.orig
            raise

    def _prepare(self, folder: Path) -> None:
        with self.read() as connection:
            if _version(connection, folder) == FORMAT_VERSION:
                return
        with self.write() as connection:
            version = _version(connection, folder)
            if version is None:
                self._create(connection)
            elif version < FORMAT_VERSION:
                from fabsleuth.store import migrations

                reached = migrations.upgrade(connection, version)
                connection.execute(workspace_format.update().values(version=reached))

    def _create(self, connection: sa.Connection) -> None:
        if others := sa.inspect(connection).get_table_names():
            raise UsageError(
                f"The database {self.backend.name} holds other tables: {listing(sorted(others), most=3)}. "
                "Give fabsleuth an empty one."
            )
        if (
            self.shared
            and (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8"
        ):
            raise UsageError(
                f"The database {self.backend.name} has the encoding {encoding}. "
                "Create one with `createdb -E UTF8 -T template0`."
            )
        tables.metadata.create_all(connection, all_tables(), checkfirst=False)
        connection.execute(workspace_format.insert().values(version=FORMAT_VERSION))

    def _bind(self, folder: Path) -> None:
        def is_bound(connection: sa.Connection) -> bool:
            return (found := bond.in_file(folder / BOND)) is not None and found == bond.of_database(
                connection
            )

        with self.read() as connection:
            if is_bound(connection):
                return
        name = self.backend.name
        with self.write() as connection:
            if is_bound(connection):
                return
            # A process that was killed while binding a new folder left the id and nothing else.
            if (folder / BOND).exists() and any(path.is_dir() for path in folder.iterdir()):
                raise UsageError(f"{folder} belongs to another database than {name}. Check the URL.")
            if not (folder / BOND).exists() and _has_embedded_data(folder):
                raise UsageError(
                    f"{folder} has data in its embedded database, which {name} lacks. "
                    "Copy it there with `fabsleuth move`."
                )
            if holds_data(connection):
                raise UsageError(
                    f"The database {name} belongs to another folder than {folder}. "
                    "Every host must mount the one workspace folder."
                )
            bond.renew(connection, folder / BOND)


def _backend(folder: Path, settings: DatabaseSettings) -> Backend:
    if settings.url is None:
        return sqlite.SQLite(folder)
    from fabsleuth.store.postgresql import PostgreSQL

    password = settings.password.get_secret_value() if settings.password else None
    return PostgreSQL(settings.url.get_secret_value(), password)


def _has_embedded_data(folder: Path) -> bool:
    if not (folder / sqlite.FILE_NAME).exists():
        return False
    with closing(Database(folder)) as embedded, embedded.read() as connection:
        return holds_data(connection)


def _version(connection: sa.Connection, folder: Path) -> int | None:
    if not sa.inspect(connection).has_table(workspace_format.name):
        return None
    version: int | None = connection.scalar(sa.select(workspace_format.c.version))
    if version is not None:
        refuse_newer(str(folder), version)
    return version
