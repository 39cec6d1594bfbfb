"""The test data in a scope, as SQL tables. Every analysis reads through here."""

from __future__ import annotations

import re
import threading
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer, UnknownName
from fabsleuth.core.finding import Row, Source
from fabsleuth.core.wording import count, unknown
from fabsleuth.lab import Lab
from fabsleuth.store.tables.warehouse import datalogs, setups
from fabsleuth.store.warehouse import Folder
from fabsleuth.testdata import warehouse
from fabsleuth.testdata.datalog.registry import Registry
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.resolve import Resolved, describe, resolve
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.settings import analysis_settings

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

    from fabsleuth.testdata.on_trino import OnTrino

T = TypeVar("T")

TABLES = ("parts", "failures", "tests", "results", "datalog_text")
# The parts that failed a test, with the list `failed_tests`. It saves joining `failures` to all parts.
FAILING_PARTS = "failing_parts"
_OF_PARTS = ("parts", "failures", FAILING_PARTS)
HIDDEN_COLUMNS = ("failed_tests", "lot_key", "datalog_id")
MOST_SOURCES = 25
_MOST_TESTS_KEPT = 6


def select(lab: Lab, scope: Scope, near: Selection | None = None) -> Selection:
    """The data in scope, as it is now. Raises CannotAnswer for an unknown name or an empty scope.

    Args:
        near: What is to be compared with this data. Of many other lots, only the nearest in time are kept.
    """
    with lab.database.read() as connection:
        if connection.scalar(sa.select(setups.c.id).limit(1)) is None:
            raise CannotAnswer(TestData.missing)
        resolved = resolve(connection, scope)
        if near:
            _keep_nearest(lab, connection, resolved, near.lot_keys)
        selection = Selection(lab, connection, resolved)
    # The manifest knows neither the site nor the time of each part.
    finer = scope.sites or scope.since or scope.until
    if not selection.files or (finer and not selection.rows("SELECT 1 FROM parts LIMIT 1")):
        raise CannotAnswer(f"No test data matches {selection.describe()}.")
    return selection


def _keep_nearest(lab: Lab, connection: sa.Connection, resolved: Resolved, own: set[str]) -> None:
    most = analysis_settings(lab).comparison_lots
    in_order = sa.select(setups.c.lot_key).where(resolved.where).group_by(setups.c.lot_key)
    first_tested = sa.func.min(setups.c.first_tested).nulls_first()
    lots = connection.scalars(in_order.order_by(first_tested, setups.c.lot_key)).all()
    places = [place for place, lot in enumerate(lots) if lot in own]
    if not places or len(lots) - len(places) <= most:
        return

    def distance(place: int) -> int:
        after = bisect(places, place)
        return min(abs(place - other) for other in places[max(after - 1, 0) : after + 1])

    kept = sorted(range(len(lots)), key=distance)[: len(places) + most]
    resolved.manifest.append(setups.c.lot_key.in_([lots[place] for place in kept]))
    lab.notice(
        f"The comparison is with the {most:,} lots tested nearest in time, of {len(lots) - len(places):,} "
        "others, so a change that has lasted longer looks normal. [testdata] comparison_lots widens it."
    )


def select_lots(lab: Lab, scope: Scope, keys: Collection[str]) -> Selection:
    """What the lots with these keys have in scope, even if nothing. "" is the data that names no lot."""
    with lab.database.read() as connection:
        resolved, named = resolve(connection, scope), setups.c.lot_key.in_(sorted(keys))
        resolved.manifest.append(named | setups.c.lot.is_(None) if "" in keys else named)
        return Selection(lab, connection, resolved)


def everything(lab: Lab) -> Selection:
    """All the test data, even if there is none."""
    with lab.database.read() as connection:
        return Selection(lab, connection, Resolved(Scope()))


class Selection:
    """Runs SQL in which `TABLES` hold only what is in scope, and opens only the files that it needs."""

    def __init__(self, lab: Lab, connection: sa.Connection, resolved: Resolved) -> None:
        self.scope = resolved.scope
        self._lab = lab
        self._folder = Folder(lab.root)
        self._lock = threading.Lock()
        self._defined: set[str] = set()
        self.filters = " AND ".join(resolved.parts) or "true"
        self._file_ids = sa.select(setups.c.datalog_id).where(resolved.where).correlate(None)
        in_scope = datalogs.c.id.in_(self._file_ids)
        query = sa.select(datalogs.c.id, datalogs.c.name, datalogs.c.has_text).where(in_scope)
        self.files = connection.execute(query.order_by(datalogs.c.id)).all()
        self._in_scope = in_scope
        self.whole_files = not resolved.manifest and not resolved.parts
        self.stored = warehouse.LotParts({}, "")
        self.lot_keys: set[str] = set()
        self._lots: list[warehouse.StoredLot] = []
        self._narrowed: dict[tuple[str | None, str | None, frozenset[int]], str] = {}
        if not self.files:
            return
        keys = sa.select(setups.c.lot_key).where(resolved.where)
        lots = warehouse.stored_lots(
            connection, setups.c.lot_key.in_(keys) if resolved.manifest else sa.true()
        )
        self.lot_keys, self._lots = {lot.key for lot in lots}, lots
        if resolved.as_if_alone:
            loose = warehouse.merged_lots(connection, self._folder, lots, resolved.as_if_alone)
            self.stored = warehouse.LotParts({}, loose)
        else:
            self.stored = warehouse.lot_parts(connection, self._folder, lots)

    def describe(self) -> str:
        return describe(self.scope)

    def sources(self) -> list[Source]:
        """The files in scope. Past `MOST_SOURCES`, the last entry counts the rest."""
        names = list(dict.fromkeys(name for _, name, _ in self.files))
        if len(names) > MOST_SOURCES:
            names[MOST_SOURCES - 1 :] = [count(len(names) - MOST_SOURCES + 1, "more file")]
        return [Source(kind="file", ref=name) for name in names]

    def rows(self, sql: str, **params: Any) -> list[Row]:
        if self.trino:
            with self._lock:
                return self.trino.rows(sql, _used(sql, params))
        return self.embedded_rows(sql, **params)

    def embedded_rows(self, sql: str, **params: Any) -> list[Row]:
        """The rows as DuckDB finds them, even if Trino is set."""

        def fetch(result: Any) -> list[Row]:
            names = result.columns
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

        return self._run(sql, params, fetch)

    def table(self, sql: str, **params: Any) -> pa.Table:
        if self.trino:
            with self._lock:
                return self.trino.table(sql, _used(sql, params))
        return self._run(sql, params, lambda result: result.to_arrow_table())

    def arrays(self, sql: str, **params: Any) -> dict[str, NDArray[Any]]:
        """Columns as plain arrays. NULL is NaN among numbers (integers become floats), else None."""
        table = self.table(sql, **params)
        return {name: table[name].to_numpy() for name in table.column_names}

    @cached_property
    def tests(self) -> list[Row]:
        """The tests of the files in scope."""
        with self._lab.database.read() as connection:
            ids = set(warehouse.stored_list(connection, "tests", self._in_scope))
        return self._lab.shared(Registry).rows(sorted(ids))

    def find_tests(self, text: str | int) -> list[Row]:
        """The tests with this name, else this number (or both, as "100 VDD"), else these words in a name."""
        wanted = _words(str(text))
        number, _, rest = wanted.removeprefix("test ").lstrip("#t").partition(" ")
        named = [(test, _words(test["name"] or "")) for test in self.tests]
        within = re.compile(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])")
        rules: list[Callable[[Row, str], object]] = [
            lambda _, name: name == wanted,
            lambda test, name: str(test["number"]) == number.rstrip(":") and rest in ("", name),
            # Teradyne testers append the pins: "IDD_Static <> curr".
            lambda _, name: name.partition(" <> ")[0] == wanted,
            lambda _, name: not wanted.isdigit() and within.search(name),
        ]
        for rule in rules if wanted else []:
            if found := [test for test, name in named if rule(test, name)]:
                return found
        labels = (test["number"] if wanted.isdigit() else test["name"] for test in self.tests)
        known = [str(label) for label in dict.fromkeys(labels) if label is not None]
        raise UnknownName(unknown("test", str(text), known))

    def definition(self, table: str, merged: str = "") -> str | pa.Table:
        """A table as SQL, or as data. `merged` names a table that holds the unpacked lots' parts."""
        import pyarrow as pa

        from fabsleuth.testdata.datalog import schema

        if table == "tests":
            return pa.Table.from_pylist(self.tests, schema.TESTS)
        if table in _OF_PARTS:
            loose = f"SELECT * FROM {merged}" if merged else self.stored.loose
            queries = [*self.stored.packed(self._folder), *([loose] if self.stored.loose else [])] or [
                warehouse.merged(schema.no_parts())
            ]
            rows = f"({' UNION ALL '.join(f'({query})' for query in queries)}) WHERE {self.filters}"
            if table == "parts":
                return f"SELECT * EXCLUDE ({', '.join(HIDDEN_COLUMNS)}) FROM {rows}"
            positions = "unnest(failed_tests) AS test_id, generate_subscripts(failed_tests, 1) AS position"
            columns = "*" if table == FAILING_PARTS else f"part_id, {positions}"
            return f"SELECT {columns} FROM {rows} AND len(failed_tests) > 0"
        if table == "datalog_text":
            keys = [key for key, _, has_text in self.files if has_text]
            return f"SELECT * FROM {self._folder.scan('text', keys)}" if keys else schema.TEXT.empty_table()
        return (
            self._results([key for key, _, _ in self.files]) if self.files else schema.RESULTS.empty_table()
        )

    def results_at(self, product: str | None, stage: str | None, tests: Collection[int] = ()) -> str:
        """The name of a table with at least the results of a product at a stage, of some tests or of all.

        It leaves other products' files unopened. A few tests are read once and kept, since finding them
        means decoding every result.
        """
        if self.trino or not self.files:
            return "results"
        kept = frozenset(map(int, tests if len(tests) <= _MOST_TESTS_KEPT else ()))
        with self._lock:
            for (*place, held), name in self._narrowed.items():
                if place == [product, stage] and (kept <= held if kept else not held):
                    return name
            if not self.whole_files:
                self._define("parts")
            name, results = f"results_{len(self._narrowed)}", self._results(self._files_at(product, stage))
            if kept:
                results = f"FROM ({results}) WHERE {warehouse.among('test_id', kept)}"
            self._cursor.execute(f"CREATE TEMP {'TABLE' if kept else 'VIEW'} {name} AS {results}")
            self._narrowed[product, stage, kept] = name
            return name

    def _files_at(self, product: str | None, stage: str | None) -> list[int]:
        here = sa.and_(
            setups.c.product.is_not_distinct_from(product), setups.c.stage == stage if stage else sa.true()
        )
        files = sa.select(setups.c.datalog_id).where(setups.c.datalog_id.in_(self._file_ids))
        elsewhere = files.group_by(setups.c.datalog_id).having(sa.func.count(sa.case((here, 1))) == 0)
        # Asked this way round, a file that has just left the manifest still counts, as its parts do.
        with self._lab.database.read() as connection:
            others = set(connection.scalars(elsewhere))
        return [key for key, _, _ in self.files if key not in others] or [self.files[0][0]]

    def in_batches(self, parts: int) -> Iterator[Selection]:
        """The selection in pieces of whole lots and about so many parts, which bounds a query's memory."""
        batches: list[list[str]] = []
        size = 0
        for lot in sorted(self._lots):
            if not batches or size + lot.parts > parts:
                batches.append([])
                size = 0
            batches[-1].append(lot.key)
            size += lot.parts
        if len(batches) < 2:
            yield self
            return
        for done, keys in enumerate(batches):
            self._lab.progress("Reading lots", done, len(batches))
            yield select_lots(self._lab, self.scope, keys)

    def _results(self, keys: Iterable[int]) -> str:
        results = f"SELECT * FROM {self._folder.scan('results', keys)}"
        return results if self.whole_files else f"{results} WHERE part_id IN (SELECT part_id FROM parts)"

    @cached_property
    def trino(self) -> OnTrino | None:
        if not self._lab.settings.trino:
            return None
        from fabsleuth.testdata.on_trino import OnTrino

        return OnTrino(self._lab, self)

    @cached_property
    def _cursor(self) -> Any:
        cursor = self._lab.shared(warehouse.engine).cursor()
        cursor.execute("SET enable_progress_bar = false")
        return cursor

    def _run(self, sql: str, params: dict[str, Any], fetch: Callable[[Any], T]) -> T:
        with self._lock:
            words = set(re.findall(r"\w+", sql.lower()))
            if "results" in words and not self.whole_files:
                words.add("parts")
            for table in (*TABLES, FAILING_PARTS):
                if table in words:
                    self._define(table)
            return fetch(self._cursor.sql(sql, params=_used(sql, params)))

    def _define(self, table: str) -> None:
        if table in self._defined:
            return
        if table in _OF_PARTS and self.stored.loose:
            self._cursor.execute(f"CREATE TEMP TABLE IF NOT EXISTS merged_parts AS {self.stored.loose}")
        definition = self.definition(table, "merged_parts")
        if isinstance(definition, str):
            self._cursor.execute(f"CREATE TEMP VIEW {table} AS {definition}")
        else:
            self._cursor.register(table, definition)
        self._defined.add(table)


def _used(sql: str, params: dict[str, Any]) -> dict[str, Any]:
    named = set(re.findall(r"\$(\w+)", sql))
    return {name: value for name, value in params.items() if name in named}


def _words(text: str) -> str:
    return " ".join(text.casefold().split())
