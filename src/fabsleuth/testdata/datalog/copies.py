"""Finds the loaded datalogs that are copies of a new one, though damage makes their bytes differ."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.finding import Row
from fabsleuth.store.tables.sources import sources
from fabsleuth.store.tables.warehouse import datalogs, setups
from fabsleuth.store.warehouse import Folder, connect, literal

# How a source's message says that bytes were skipped.
DAMAGED = "Damaged:"
# The lot key of parts whose MIR is lost is this and their file's digest. They may be of any lot.
HEADLESS = "file headless "
# How the name starts that a wafer without an id is given.
UNNAMED = "unnamed"

_IS_DAMAGED = sources.c.message.contains(f". {DAMAGED} ")
_IS_HEADLESS = setups.c.lot_key.between(f"{HEADLESS}0", f"{HEADLESS}g")
_ALL = sa.select(
    *(datalogs.c.id, datalogs.c.source_id, datalogs.c.name, _IS_DAMAGED, _IS_HEADLESS),
    *(setups.c.lot_key, setups.c.wafer_key, setups.c.wafer),
).select_from(setups.join(datalogs).join(sources))
_OF_LOT = _ALL.where(
    sa.or_(
        sa.and_(setups.c.lot_key == sa.bindparam("lot"), sa.or_(sa.bindparam("damaged"), _IS_DAMAGED)),
        _IS_HEADLESS,
    )
)
_SAME_IN_ANY_COPY = "serial, x, y, site, hard_bin, test_time, read"
_FROM_HEADERS = "stage, retest, tested_at, wafer_key"


@dataclass(frozen=True)
class Suspect:
    datalog_id: int
    source_id: int
    name: str
    damaged: bool
    headless: bool


def is_headless(rows: Sequence[Row]) -> bool:
    return any(row["lot_key"].startswith(HEADLESS) for row in rows)


def suspects(connection: sa.Connection, rows: Sequence[Row], damaged: bool) -> list[Suspect]:
    """The datalogs that may be of these manifest rows' lot and wafer, if either side is damaged."""
    if is_headless(rows):
        others = list(connection.execute(_ALL.where(sources.c.kind != "datalog")))
    else:
        lots = {row["lot_key"] for row in rows}
        others = [o for lot in lots for o in connection.execute(_OF_LOT, {"lot": lot, "damaged": damaged})]

    def fits(row: Row, other: sa.Row[*tuple[object, ...]]) -> bool:
        for lot, wafer in ((row["lot_key"], row["wafer"]), (other.lot_key, other.wafer)):
            # The WIR may be lost too, and a wafer's key depends on its lot.
            if lot.startswith(HEADLESS) and (
                not wafer or wafer.startswith(UNNAMED) or row["wafer"] == other.wafer
            ):
                return True
        return bool((row["lot_key"], row["wafer_key"]) == (other.lot_key, other.wafer_key))

    found = (Suspect(*other[:5]) for other in others if any(fits(row, other) for row in rows))
    return list({other.datalog_id: other for other in sorted(found, key=lambda o: o.headless)}.values())


def surpluses(
    folder: Folder, ours: Mapping[str, Path], headless: bool, others: Sequence[Suspect]
) -> dict[int, int | None]:
    """For each, how many more parts we have than it does, or None if the two are no copies of one datalog.

    They are if most parts of the smaller are in the larger, with the same times, bins and values. Without a
    MIR there is no lot or time to go by, so only parts whose readings tell them apart are evidence, and the
    copy that lacks it counts half its parts.
    """

    def parts(parts_file: str, results_file: str) -> str:
        return f"""
            SELECT {_SAME_IN_ANY_COPY}, {_FROM_HEADERS} FROM {parts_file} LEFT JOIN (
                SELECT part_id, sum(hash(value)) AS read FROM {results_file} GROUP BY 1
            ) USING (part_id)"""

    found: dict[int, int | None] = {}
    with closing(connect()) as duck:
        drafts = (literal(f"{folder.pattern}/{table}/{ours[table].name}") for table in ("parts", "results"))
        ours_read = parts(*(f"read_parquet({draft}, hive_partitioning = false)" for draft in drafts))
        duck.execute(f"CREATE TABLE ours AS {ours_read}")
        for other in others:
            blind = headless or other.headless
            columns = _SAME_IN_ANY_COPY if blind else "*"
            theirs = parts(*(folder.scan(table, [other.datalog_id]) for table in ("parts", "results")))
            [(we, they, shared)] = duck.execute(f"""
                WITH theirs AS ({theirs})
                SELECT (SELECT count(*) FROM ours), (SELECT count(*) FROM theirs),
                    count({"DISTINCT (read, test_time)" if blind else "*"})
                FROM (SELECT {columns} FROM ours INTERSECT ALL SELECT {columns} FROM theirs)
            """).fetchall()
            are_copies = shared * 2 > min(we, they) and (shared > 2 or not blind)
            found[other.datalog_id] = (
                we * (1 + other.headless) - they * (1 + headless) if are_copies else None
            )
    return found
