"""Loaded tables in the database. Of two files that give the same thing, the one loaded later counts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa
from numpy.typing import NDArray

from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.store.tables.context import context_tables
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.names import lot_key

_TYPES = {
    **dict.fromkeys(["value", "low", "high"], pa.float64()),
    **dict.fromkeys(["x", "y", "number"], pa.int64()),
    "time": pa.timestamp("us"),
}
_COLUMNS = {
    "etest": "lot wafer_key site parameter value low high unit time product",
    "limits": "parameter number product revision low high unit",
    "history": "lot wafer_key step tool chamber time",
    "changes": "time area tool description",
    "genealogy": "parent child kind wafer_key time",
    "chip_ids": "chip_id lot wafer_key x y later_lot",
}
SCHEMAS = {
    kind: pa.schema({name: _TYPES.get(name, pa.string()) for name in columns.split()})
    for kind, columns in _COLUMNS.items()
}
# What a row is about.
KEYS = {
    "etest": ["lot", "wafer_key", "site", "parameter"],
    "limits": ["parameter", "number", "product", "revision"],
    "history": ["lot", "wafer_key", "step"],
    "changes": ["time", "area", "tool", "description"],
    "genealogy": ["parent", "child", "wafer_key"],
    "chip_ids": ["chip_id"],
}
# A new version of a file replaces the old one if it still covers all of these.
_SUBJECTS = {
    "etest": ["lot", "wafer_key"],
    "history": ["lot", "step"],
    "changes": ["time"],
    "genealogy": ["child"],
}
_NAMES = {
    "lots": ["lot", "parent", "child", "later_lot"],
    "parameters": ["parameter"],
    "tools": ["tool"],
    "steps": ["step"],
}
_LISTED = {column: field for field, columns in _NAMES.items() for column in columns}


def stored_row(kind: str, table: pa.Table, names: Row | None = None) -> Row:
    """A table as a row of `context_tables`, but for its source."""
    if names is None:
        names = {}
        for column in set(table.column_names) & _LISTED.keys():
            names.setdefault(_LISTED[column], []).extend(table[column].unique().drop_null().to_pylist())
    file = pa.BufferOutputStream()
    repeating = [field.name for field in table.schema if field.name != "value"]
    pq.write_table(table, file, compression="zstd", use_dictionary=repeating, write_statistics=False)
    return {"kind": kind, "names": names, "content": file.getvalue().to_pybytes()}


def stored_tables(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[pa.Table]:
    """Oldest first."""
    query = sa.select(context_tables.c.content).where(*where).order_by(context_tables.c.id)
    return [pq.ParquetFile(pa.BufferReader(content)).read() for content in connection.scalars(query)]


def covers(kind: str, new: pa.Table, old: pa.Table) -> bool:
    columns = _SUBJECTS.get(kind, KEYS[kind])
    code = _codes(pa.concat_tables([new, old]), columns)
    return bool(code.max(initial=-1) == code[: len(new)].max(initial=-1))


class _Latest:
    def __init__(self, lab: Lab) -> None:
        self.tables: dict[str, tuple[Sequence[int], pa.Table]] = {}
        self.lots: dict[str, tuple[pa.Table, dict[str, NDArray[np.intp]]]] = {}


def current(lab: Lab, kind: str) -> pa.Table:
    """All that counts of one kind. It is read again only when a file is added or removed."""
    latest, of_kind = lab.shared(_Latest).tables, context_tables.c.kind == kind
    with lab.database.read() as connection:
        ids = connection.scalars(sa.select(context_tables.c.id).where(of_kind)).all()
        if (entry := latest.get(kind)) and entry[0] == ids:
            return entry[1]
        tables = stored_tables(connection, of_kind)
    table = pa.concat_tables(tables or [SCHEMAS[kind].empty_table()])
    for column in set(table.column_names) & {"lot", "parameter", "step", "tool", "chamber"}:
        table = table.set_column(table.column_names.index(column), column, _one_spelling(table[column]))
    if len(tables) > 1:
        age = np.repeat(np.arange(len(tables))[::-1], [len(part) for part in tables])
        table = lowest(table, KEYS[kind], age)
    # Taking a few rows of a table in chunks copies all of it.
    latest[kind] = ids, (table := table.combine_chunks())
    return table


def by_lot(lab: Lab, kind: str) -> tuple[pa.Table, dict[str, NDArray[np.intp]]]:
    """The current table, and the rows of each lot by its key."""
    known, table = lab.shared(_Latest).lots, current(lab, kind)
    if (entry := known.get(kind)) is None or entry[0] is not table:
        recorded = table["lot"].combine_chunks().dictionary_encode()
        order = np.argsort(recorded.indices.to_numpy(), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(recorded.indices.to_numpy())))
        keys = map(lot_key, recorded.dictionary.to_pylist())
        entry = known[kind] = table, dict(zip(keys, groups, strict=False))
    return entry


def lowest(table: pa.Table, columns: Sequence[str], rank: Any) -> pa.Table:
    """Of the rows that agree in these columns, those with the lowest rank."""
    code = _codes(table, columns)
    best = np.full(len(table), np.iinfo(np.int64).max)
    np.minimum.at(best, code, rank)
    return table.filter(rank == best[code])


def matching(table: pa.Table, column: str, names: Iterable[str]) -> pa.Table:
    """The rows that have one of these names, in any letter case."""
    wanted = pa.array([name.strip() for name in names], pa.string())
    return table.filter(pc.is_in(pc.utf8_upper(table[column]), pc.utf8_upper(wanted)))


def _codes(table: pa.Table, columns: Sequence[str]) -> NDArray[np.int64]:
    cells = (table[column] for column in columns)
    return codes(*(_one_spelling(names) if names.type == pa.string() else names for names in cells))[0]


def _one_spelling(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Names that differ only in letter case, all as the first is spelt."""
    spellings = names.unique()
    upper = pc.utf8_upper(spellings)
    if len(upper.unique()) == len(spellings):
        return names
    return spellings.take(pc.index_in(upper, upper)).take(pc.index_in(names, spellings))
