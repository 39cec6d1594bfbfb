"""The workspace's tests. A test has one id in all files, whatever its limits."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.store.restores import last_restore
from fabsleuth.store.tables.warehouse import tests


class TestIdentity(NamedTuple):
    number: int | None
    name: str | None
    kind: str
    unit: str | None


class Registry:
    """Tests are the same if number, name and kind are, unless both state a unit and the units differ."""

    def __init__(self, lab: Lab) -> None:
        self._database = lab.database
        self._root, self._restore = lab.root, last_restore(lab.root)
        self._lock = threading.Lock()
        self._version = 0
        self._tests: dict[int, TestIdentity] = {}
        self._ids: dict[tuple[int | None, str | None, str], list[int]] = {}
        self._exact: dict[TestIdentity, int] = {}

    def ids(self, wanted: Sequence[TestIdentity]) -> list[int]:
        """The id of each test. New tests are added."""
        with self._lock:
            if not all(test in self._exact for test in wanted):
                try:
                    with self._database.write() as connection:
                        self.check_current()
                        self._catch_up(connection)
                        self._add(connection, wanted)
                except BaseException:
                    self._version, self._tests, self._ids, self._exact = 0, {}, {}, {}
                    raise
            return [self._exact[test] for test in wanted]

    def check_current(self) -> None:
        """Under the write lock: after a restore, these ids may stand for other tests."""
        if last_restore(self._root) != self._restore:
            raise Unavailable("A backup was restored while this file was being loaded. Load it again.")

    def rows(self, ids: Iterable[int]) -> list[Row]:
        with self._lock, self._database.read() as connection:
            self._catch_up(connection)
            found = ((test_id, *self._tests[test_id]) for test_id in ids)
            return [{"test_id": i, "number": n, "name": t, "kind": k, "unit": u} for i, n, t, k, u in found]

    def _catch_up(self, connection: sa.Connection) -> None:
        query = sa.select(tests).where(tests.c.version > self._version)
        for test_id, number, name, kind, unit, version in connection.execute(query).all():
            self._keep(test_id, TestIdentity(number, name, kind, unit))
            self._version = max(self._version, version)

    def _keep(self, test_id: int, test: TestIdentity) -> None:
        if test_id not in self._tests:
            self._ids.setdefault(test[:3], []).append(test_id)
        self._tests[test_id] = test
        self._exact[test] = test_id

    def _add(self, connection: sa.Connection, wanted: Sequence[TestIdentity]) -> None:
        known = len(self._tests)
        changed = set()
        for test in wanted:
            if test not in self._exact:
                fitting = (i for i in self._ids.get(test[:3], ()) if _fits(test.unit, self._tests[i].unit))
                test_id = min(fitting, default=len(self._tests) + 1)
                if test_id not in self._tests or (test.unit and not self._tests[test_id].unit):
                    self._keep(test_id, test)
                    changed.add(test_id)
                self._exact[test] = test_id
        if not changed:
            return
        self._version += 1
        rows = {i: {"test_id": i, **self._tests[i]._asdict(), "version": self._version} for i in changed}
        if learned := [{"id": i} for i in changed if i <= known]:
            connection.execute(tests.delete().where(tests.c.test_id == sa.bindparam("id")), learned)
        connection.execute(tests.insert(), list(rows.values()))


def _fits(unit: str | None, other: str | None) -> bool:
    """ "v" is "V" and "MA" is "mA", since some testers write only one case."""
    return not unit or not other or unit.casefold() == other.casefold()
