"""Claims with leases: a piece of work is done by one process, and by another if that one dies.

A heartbeat renews the lease, by the database's clock. Every write that the holder makes first checks, under
the write lock, that the claim is still its own, so one that stalls and wakes can overwrite nothing.
"""

from __future__ import annotations

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote, unquote_to_bytes

import sqlalchemy as sa
import xxhash

from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.finding import Row
from fabsleuth.store.database import Database
from fabsleuth.store.tables.claims import claims

Kind = Literal["run", "load", "inspection", "arrival"]
T = TypeVar("T")

BEATS_A_LEASE = 5
# Work that kills its process must not kill every process in turn.
MOST_TRIES = 3
POLL_SECONDS = 0.2

_ONE = sa.and_(claims.c.kind == sa.bindparam("of_kind"), claims.c.key == sa.bindparam("of_key"))
_OWN = sa.and_(_ONE, claims.c.token == sa.bindparam("of_token"))
_HOLDS = sa.select(claims.c.tries).where(_OWN)
_RELEASE = claims.delete().where(_OWN)


class Interrupted(BaseException):
    """Work that cannot go on. It is no Exception, so that nothing takes it for a failure to recover from."""


class Lost(Interrupted):
    """The claim was withdrawn, or another process has it."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim


class Claim:
    """Held until its `with` block ends.

    Attributes:
        database: The view through which the work must write.
        details: What another process needs to do the work.
        tries: How many processes have had it, this one included.
    """

    def __init__(self, database: Database, row: Row) -> None:
        self.kind: Kind = row["kind"]
        self.key: str = row["key"]
        self.details: dict[str, Any] = row["details"]
        self.tries: int = row["tries"]
        self.database = database.guarded(self._guard)
        self._own = {"of_kind": self.kind, "of_key": self.key, "of_token": row["token"]}
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heart.join()
        # A claim that cannot be released runs out.
        with suppress(FabsleuthError), self.database.unguarded.write() as connection:
            connection.execute(_RELEASE, self._own)

    def _guard(self, connection: sa.Connection) -> None:
        if connection.scalar(_HOLDS, self._own) is None:
            raise Lost(self)

    def _beat(self) -> None:
        database = self.database.unguarded
        while not self._ended.wait(database.settings.lease_seconds / BEATS_A_LEASE):
            with suppress(FabsleuthError), database.write() as connection:
                connection.execute(claims.update().where(_OWN).values(expires=_expiry(database)), self._own)


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, kind: Kind, key: str, details: dict[str, Any]) -> Claim | None:
        """The claim, unless a living process has it."""
        with self._database.write() as connection:
            held = self._held(connection, kind, key)
            if held and not _is_abandoned(held):
                return None
            return self.seize(connection, kind, key, details)

    def take_over(self, kind: Kind, key: str) -> Claim | None:
        """The claim of a process that died or stalled, unless another was first."""
        with self._database.write() as connection:
            held = self._held(connection, kind, key)
            if not held or not _is_abandoned(held):
                return None
            return self.seize(connection, kind, key, _details(connection, kind, key), held["tries"])

    def seize(
        self, connection: sa.Connection, kind: Kind, key: str, details: dict[str, Any], tried: int = 0
    ) -> Claim:
        """The claim, whoever has it, as part of a transaction that writes."""
        withdraw(connection, kind, key)
        row = {"kind": kind, "key": key, "details": details, "tries": tried + 1}
        row |= {"token": secrets.token_hex(8), "machine": _machine(), "pid": os.getpid()}
        connection.execute(claims.insert().values(expires=_expiry(self._database)), row)
        return Claim(self._database, row)

    def once(
        self, kind: Kind, details: dict[str, Any], work: Callable[[Database], T], waiting: Callable[[], None]
    ) -> T:
        """Do work that skips whatever is done already. While another process does the same, wait for it."""
        key = key_of(details)
        while True:
            if claim := self.take(kind, key, details):
                try:
                    with claim:
                        return work(claim.database)
                except Lost as lost:
                    if lost.claim is not claim:
                        raise
            while (held := self.held(kind, key)) and not held["abandoned"]:
                waiting()
                time.sleep(POLL_SECONDS)

    def held(self, kind: Kind, key: str) -> Row | None:
        with self._database.read() as connection:
            held = self._held(connection, kind, key)
        return held and held | {"abandoned": _is_abandoned(held)}

    def details(self, kind: Kind, key: str) -> dict[str, Any]:
        with self._database.read() as connection:
            return _details(connection, kind, key)

    def listed(self) -> list[Row]:
        """Every claim, with the seconds `left` of its lease and whether it is `abandoned`."""
        rows = self._database.rows(self._select().order_by(claims.c.expires))
        return [row | {"abandoned": _is_abandoned(row)} for row in rows]

    def hand_over(self, kind: Kind, key: str) -> None:
        """Give up a claim of this process, so that another need not wait for its lease to end."""
        own = sa.and_(_ONE, claims.c.machine == _machine(), claims.c.pid == os.getpid())
        ended = {"token": "", "expires": self._database.backend.clock - 1, "tries": claims.c.tries - 1}
        with self._database.write() as connection:
            connection.execute(claims.update().where(own).values(ended), {"of_kind": kind, "of_key": key})

    def _select(self) -> sa.Select[*tuple[Any, ...]]:
        named = claims.c["kind", "key", "machine", "pid", "tries"]
        return sa.select(*named, (claims.c.expires - self._database.backend.clock).label("left"))

    def _held(self, connection: sa.Connection, kind: Kind, key: str) -> Row | None:
        row = connection.execute(self._select().where(_ONE), {"of_kind": kind, "of_key": key}).first()
        return row._asdict() if row else None


def withdraw(connection: sa.Connection, kind: Kind, key: str) -> None:
    """End a claim. Its holder's next write raises `Lost`."""
    connection.execute(claims.delete().where(_ONE), {"of_kind": kind, "of_key": key})


def key_of(work: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(work).encode())


def path_text(path: Path) -> str:
    """A path as a claim's details hold it, since JSON cannot hold a name that is not valid Unicode."""
    return quote(os.fsencode(path))


def text_path(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))


def _details(connection: sa.Connection, kind: Kind, key: str) -> dict[str, Any]:
    return connection.scalar(sa.select(claims.c.details).where(_ONE), {"of_kind": kind, "of_key": key}) or {}


def _expiry(database: Database) -> sa.ColumnElement[float]:
    return database.backend.clock + database.settings.lease_seconds


def _is_abandoned(held: Row) -> bool:
    """On its own machine a process is seen to be gone, so a rerun after a kill does not wait."""
    if held["left"] < 0:
        return True
    if held["machine"] != _machine() or held["pid"] == os.getpid():
        return False
    import psutil

    try:
        return psutil.Process(held["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@cache
def _machine() -> str:
    """Processes with the same one can see each other. Containers and clones can share a host name."""
    places = [socket.gethostname()]
    with suppress(OSError):
        places += [
            Path("/proc/sys/kernel/random/boot_id").read_text()[:8],
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return " ".join(places)
