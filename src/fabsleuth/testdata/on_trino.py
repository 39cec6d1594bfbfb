"""A selection's tables on Trino, and the check that a workspace is ready for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.finding import Row
from fabsleuth.core.wording import count
from fabsleuth.lab import Lab
from fabsleuth.store.trino import server, tables
from fabsleuth.store.warehouse import Folder, connect, literal
from fabsleuth.testdata import warehouse
from fabsleuth.testdata.datalog import schema
from fabsleuth.testdata.selection import FAILING_PARTS, HIDDEN_COLUMNS, Selection, everything


@cache
def _empty() -> Any:
    """An engine whose tables have no rows. It gives a query's column names and types as DuckDB has them."""
    duck = connect()
    duck.execute(f"CREATE TABLE {FAILING_PARTS} AS {warehouse.merged(schema.no_parts())}")
    duck.execute(f"CREATE TABLE parts AS SELECT * EXCLUDE ({', '.join(HIDDEN_COLUMNS)}) FROM {FAILING_PARTS}")
    duck.execute("CREATE TABLE failures (part_id BIGINT, test_id INTEGER, position BIGINT)")
    for name, columns in {
        "results": schema.RESULTS,
        "tests": schema.TESTS,
        "datalog_text": schema.TEXT,
    }.items():
        duck.from_arrow(columns.empty_table()).create(name)
    return duck


@cache
def _columns() -> dict[str, tables.Columns]:
    with closing(_empty().cursor()) as duck:
        names = [name for (name,) in duck.execute("SHOW TABLES").fetchall()]
        return {name: tables.columns_of(duck.table(name)) for name in names}


def _shape(sql: str, params: Mapping[str, Any]) -> pa.Schema:
    with closing(_empty().cursor()) as duck:
        return duck.sql(sql, params=params).to_arrow_table().schema


class OnTrino:
    """Runs a selection's queries on Trino."""

    def __init__(self, lab: Lab, selection: Selection) -> None:
        self._lab, self._selection = lab, selection
        self._folder = Folder(lab.root)
        self.tables = tables.Tables(server.required(lab.settings), lab.root)
        self.used: list[tables.Table] = []
        self.columns = dict(_columns())
        self._views: dict[str, str] = {}

    def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        names = _shape(sql, params).names
        return [dict(zip(names, row, strict=True)) for row in self.values(sql, params)]

    def table(self, sql: str, params: Mapping[str, Any]) -> pa.Table:
        shape, rows = _shape(sql, params), self.values(sql, params)
        columns = [pa.array([row[at] for row in rows], field.type) for at, field in enumerate(shape)]
        return pa.table(columns, schema=shape)

    def values(self, sql: str, params: Mapping[str, Any]) -> list[list[Any]]:
        from fabsleuth.store.trino import translation

        tree = translation.parse(sql)
        translation.bind(tree, params, lambda lists: self.add(f"list_{len(self._views)}", pa.table(lists)))
        query, read = translation.translate(tree, self.columns)
        whole = translation.with_views(self.views(read), query)
        return list(self.tables.stream(whole, self.used, self._lab.deadline - time.monotonic()))

    def add(self, name: str, data: pa.Table) -> str:
        """Make data that is in memory a table."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, data.schema) as content:
            content.write_table(data)
        with closing(_empty().cursor()) as duck:
            rows = duck.from_arrow(data)
            self.columns[name] = tables.columns_of(rows)
            self._views[name] = "SELECT * FROM " + self._table(
                "data", sink.getvalue().to_pybytes(), self.columns[name], partial(tables.write, rows)
            )
        return name

    def views(self, names: Iterable[str]) -> dict[str, str]:
        """These tables' definitions, in Trino's dialect, each after those that it needs."""
        wanted = set(names)
        if "results" in wanted and not self._selection.whole_files:
            wanted.add("parts")
        for name in wanted - set(self._views):
            self._views[name] = self._view(name)
        return {name: self._views[name] for name in sorted(wanted)}

    def _view(self, name: str) -> str:
        selection = self._selection
        if name == "tests":
            return self._views[self.add(name, selection.definition(name))]
        if name == "datalog_text":
            return self._files(name, "text", [key for key, _, has_text in selection.files if has_text])
        if name == "results":
            results = self._files(name, name, [key for key, _, _ in selection.files])
            in_scope = f" WHERE part_id IN (SELECT part_id FROM {tables.view_name('parts')})"
            return results if selection.whole_files else results + in_scope
        stored, where = self._parts()
        listed = ", ".join(map(tables.quoted, self.columns[name]))
        if name == "failures":
            stored += " CROSS JOIN UNNEST(failed_tests) WITH ORDINALITY AS failed(test_id, position)"
        failing = " AND cardinality(failed_tests) > 0" if name == FAILING_PARTS else ""
        return f"SELECT {listed} FROM {stored} WHERE ({where}) AND {selection.filters}{failing}"

    def _files(self, name: str, kind: str, keys: Sequence[int]) -> str:
        files = (self._folder.path(kind, key) for key in keys)
        table = self._table(kind, repr(keys).encode(), self.columns[name], partial(tables.link, files))
        return f"SELECT * FROM {table}"

    def _parts(self) -> tuple[str, str]:
        """The table of the lots' parts, and what keeps a pack's other lots and outdated rows out."""
        packs, loose = self._selection.stored

        def fill(folder: Path) -> None:
            tables.link((self._folder.path("packs", pack) for pack in packs), folder)
            # Retests are merged once, as for a pack. Trino would do it again wherever a query names `parts`.
            if loose:
                with closing(warehouse.engine(self._lab)) as duck:
                    tables.write(duck.sql(loose), folder)

        table = self._table("parts", repr((sorted(packs), loose)).encode(), self.columns[FAILING_PARTS], fill)
        partly = {
            f'"$path" LIKE {literal(f"%/{pack}.parquet")}': lots for pack, lots in packs.items() if lots
        }
        terms = [f"{in_pack} AND {warehouse.among('lot_key', lots)}" for in_pack, lots in partly.items()]
        if loose or len(partly) < len(packs):
            terms.append(f"NOT ({' OR '.join(partly) or 'false'})")
        return table, " OR ".join(terms) or "true"

    def _table(self, kind: str, content: bytes, columns: tables.Columns, fill: Callable[[Path], None]) -> str:
        table = self.tables.table(kind, content, columns, fill)
        if table not in self.used:
            self.used.append(table)
        return table.name


_ADVICE = "Check [trino] workspace, and the catalog's properties against the manual."
_TOTALS = (
    "SELECT count(*) AS parts, count_if(is_final AND passed) AS good, max(tested_at) AS last FROM parts",
    "SELECT count(*) AS results, count(value) AS read, min(value) AS least, max(value) AS most FROM results",
)


def check(lab: Lab) -> str:
    """That Trino answers, may declare tables, and reads a file in the workspace as it was written."""
    trino = OnTrino(lab, everything(lab))
    settings = trino.tables.settings
    moment = datetime(2026, 3, 29, 2, 30, 0, 123456)
    trino.add("probe", pa.table({"moment": [moment]}))
    if trino.values("SELECT * FROM probe", {}) != [[moment]]:
        raise Unavailable(f"Trino at {settings.url} does not read a test file as it was written. {_ADVICE}")
    return f"Trino at {settings.url} reads the workspace's files."


def prepare(lab: Lab) -> str:
    """Make all the test data readable by Trino, and check that it finds there what DuckDB finds."""
    check(lab)
    selection = everything(lab)
    trino = OnTrino(lab, selection)
    settings = trino.tables.settings
    totals: Row = {}
    for query in _TOTALS:
        [theirs], [ours] = trino.rows(query, {}), selection.embedded_rows(query)
        if theirs != ours:
            raise Unavailable(f"Trino at {settings.url} finds {theirs} where DuckDB finds {ours}. {_ADVICE}")
        totals |= ours
    return (
        f"Trino at {settings.url} reads the same {count(totals['parts'], 'part')} and "
        f"{count(totals['results'], 'result')} as DuckDB."
    )
