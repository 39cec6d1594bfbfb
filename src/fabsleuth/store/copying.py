"""Copies a workspace's tables between databases of either kind, for a move, a backup or a restore."""

import sqlalchemy as sa

from fabsleuth.core.errors import Unavailable
from fabsleuth.store.database import all_tables, workspace_format
from fabsleuth.store.tables.claims import claims

_ROWS, _ROWS_OF_BYTES = 1000, 20
_sequences = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def copied_tables() -> list[sa.Table]:
    """A claim is left behind, since its holder goes on with the source."""
    return [table for table in all_tables() if table is not workspace_format and table is not claims]


def copy_tables(source: sa.Connection, target: sa.Connection) -> dict[str, int]:
    """Fill the target's empty tables, and return the number of rows in each. No id counter goes down."""
    counts, theirs, ours = {}, _counters(source), _counters(target)
    for table in copied_tables():
        size = _ROWS_OF_BYTES if any(isinstance(column.type, sa.LargeBinary) for column in table.c) else _ROWS
        query = sa.select(table).order_by(*table.primary_key).execution_options(yield_per=size)
        with source.execute(query) as rows:
            for batch in rows.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in batch])
        wanted, found = (
            side.scalar(sa.select(sa.func.count()).select_from(table)) for side in (source, target)
        )
        if found != wanted:
            raise Unavailable(f"The copy of {table.name} has {found:,} rows instead of {wanted:,}.")
        counts[table.name] = found or 0
        if (column := table.autoincrement_column) is not None:
            copied = target.scalar(sa.select(sa.func.max(column))) or 0
            if highest := max(copied, theirs.get(table.name, 0), ours.get(table.name, 0)):
                _set_counter(target, column, highest)
    return counts


def _counters(connection: sa.Connection) -> dict[str, int]:
    """The highest id that each table has given out. Ids name files, so none may be given twice."""
    if connection.dialect.name == "sqlite":
        return {name: value for name, value in connection.execute(sa.select(_sequences))}  # noqa: C416
    numbered = [column for table in all_tables() if (column := table.autoincrement_column) is not None]
    last = connection.execute(sa.select(*(sa.func.pg_sequence_last_value(_sequence(c)) for c in numbered)))
    return {column.table.name: value or 0 for column, value in zip(numbered, last.one(), strict=True)}


def _set_counter(connection: sa.Connection, column: sa.Column[int], value: int) -> None:
    if connection.dialect.name != "sqlite":
        connection.execute(sa.select(sa.func.setval(_sequence(column), value)))
    elif column.table.kwargs.get("sqlite_autoincrement"):
        connection.execute(_sequences.delete().where(_sequences.c.name == column.table.name))
        connection.execute(_sequences.insert().values(name=column.table.name, seq=value))


def _sequence(column: sa.Column[int]) -> sa.ColumnElement[str]:
    return sa.func.pg_get_serial_sequence(column.table.name, column.name)
