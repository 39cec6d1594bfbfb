"""Finds the loaded datalogs that are copies of a new one, though damage makes their bytes differ."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import sqlalchemy as sa

from fabsleuth.core.finding import Row
from fabsleuth.store.tables.sources import sources
from fabsleuth.store.tables.warehouse import datalogs, setups
from fabsleuth.store.warehouse import Folder, connect

# How a source's message says that bytes were skipped.
DAMAGED = "Damaged:"

_IS_DAMAGED = sources.c.message.contains(f". {DAMAGED} ")
_OF_LOT = (
    sa.select(datalogs.c.id, datalogs.c.source_id, datalogs.c.name, _IS_DAMAGED, setups.c.wafer_key)
    .select_from(setups.join(datalogs).join(sources))
    .where(setups.c.lot_key == sa.bindparam("lot"), sa.or_(sa.bindparam("damaged"), _IS_DAMAGED))
)


@dataclass(frozen=True)
class Suspect:
    datalog_id: int
    source_id: int
    name: str
    damaged: bool


def suspects(connection: sa.Connection, rows: Sequence[Row], damaged: bool) -> list[Suspect]:
    """The datalogs that share a lot and wafer with these manifest rows, if they or the rows are damaged."""
    found = (
        Suspect(*other[:4])
        for lot in {row["lot_key"] for row in rows}
        for other in connection.execute(_OF_LOT, {"lot": lot, "damaged": damaged}).all()
        if any(row["wafer_key"] == other.wafer_key for row in rows)
    )
    return list(dict.fromkeys(found))


def surplus(folder: Folder, ours: int, theirs: int) -> int | None:
    """How many more parts we have than they do, or None if the two are no copies of one datalog.

    They are if most parts of the smaller are in the larger, with the same times, bins and values.
    """

    def parts(datalog: int) -> str:
        return f"""(
            SELECT stage, retest, tested_at, serial, x, y, site, hard_bin, test_time, wafer_key, read
            FROM {folder.scan("parts", [datalog])} LEFT JOIN (
                SELECT part_id, sum(hash(value)) AS read FROM {folder.scan("results", [datalog])} GROUP BY 1
            ) USING (part_id))"""

    with closing(connect()) as duck:
        [(we, they, shared)] = duck.execute(f"""
            WITH ours AS {parts(ours)}, theirs AS {parts(theirs)}
            SELECT (SELECT count(*) FROM ours), (SELECT count(*) FROM theirs), count(*)
            FROM (FROM ours INTERSECT ALL FROM theirs)
        """).fetchall()
    return we - they if shared * 2 > min(we, they) else None
