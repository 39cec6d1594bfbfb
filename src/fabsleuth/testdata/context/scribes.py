"""Joins wafers that a table knows by number to those that the tester knows by scribe id, or the reverse."""

from collections import defaultdict

import pyarrow as pa
import sqlalchemy as sa

from fabsleuth.lab import Lab
from fabsleuth.store.tables.warehouse import setups
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.names import lot_key, same_wafers

_MOST_NAMED = 500
_WAFERS = sa.select(setups.c.lot_key, setups.c.wafer_key).where(setups.c.wafer_key.is_not(None)).distinct()


def as_tested(lab: Lab, table: pa.Table) -> pa.Table:
    """The table, with each `wafer_key` as its lot's datalogs have it."""
    if table["wafer_key"].null_count == len(table):
        return table
    wafer, first = codes(table["lot"], table["wafer_key"])
    places = [
        (lot_key(row["lot"] or ""), row["wafer_key"])
        for row in table.select(["lot", "wafer_key"]).take(first).to_pylist()
    ]
    listed: dict[str, list[str]] = defaultdict(list)
    tested: dict[str, list[str]] = defaultdict(list)
    for lot, key in places:
        listed[lot] += [key] if key else []
    with lab.database.read() as connection:
        query = _WAFERS.where(setups.c.lot_key.in_(listed)) if len(listed) <= _MOST_NAMED else _WAFERS
        for lot, key in connection.execute(query).all():
            tested[lot].append(key)
    same = {
        lot: same_wafers(keys, tested[lot]) for lot, keys in listed.items() if set(keys) - set(tested[lot])
    }
    keys = pa.array([same.get(lot, {}).get(key, key) for lot, key in places], pa.string())
    return table.set_column(table.column_names.index("wafer_key"), "wafer_key", keys.take(wafer))
