"""The SQL that reads lots from the warehouse, and its upkeep.

A lot's retests are merged by a view over its datalogs' files. Since that view slows with every file,
`sweep` stores its rows for many lots in one pack, which serves a lot until the lot's files change.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from importlib import resources
from string import Template
from typing import Any, NamedTuple

import sqlalchemy as sa

from fabsleuth.lab import Lab
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.tables.warehouse import datalog_lists, datalogs, setups
from fabsleuth.store.warehouse import Folder, connect, literal

MOST_LOOSE_FILES = 16
MOST_LOOSE_PARTS = 200_000
PACK_PARTS = 500_000
PACK_FILES = 2_000
_MOST_PARTS_IN_MEMORY = 120_000
_PACK_FORMAT = "FORMAT parquet, ROW_GROUP_SIZE 65536"
_PACKING = {"memory_limit": "200MB", "threads": "2"}


class StoredLot(NamedTuple):
    """A lot's share of the manifest. `pack` is None if no pack holds the lot as it now is."""

    key: str
    pack: str | None
    parts: int
    setups: int
    files: int


def stored_lots(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[StoredLot]:
    rows = sa.func.count()
    current = sa.and_(
        rows == sa.func.count(setups.c.pack),
        rows == sa.func.min(setups.c.packed_setups),
        sa.func.min(setups.c.pack) == sa.func.max(setups.c.pack),
    )
    files = sa.func.count(setups.c.datalog_id.distinct())
    pack = sa.case((current, sa.func.min(setups.c.pack)))
    query = sa.select(setups.c.lot_key, pack, sa.func.sum(setups.c.parts), rows, files).where(which)
    return [StoredLot(*row) for row in connection.execute(query.group_by(setups.c.lot_key)).all()]


def stored_list(connection: sa.Connection, name: str, which: sa.ColumnElement[bool]) -> Iterator[Any]:
    """The "tests", "bins" or "sites" of some datalogs, with repeats."""
    digests = sa.select(datalogs.c[name]).where(which)
    for items in connection.scalars(
        sa.select(datalog_lists.c["items"]).where(datalog_lists.c.digest.in_(digests))
    ):
        yield from json.loads(items)


def among(column: str, values: Iterable[str | int | float]) -> str:
    return f"{column} IN ({', '.join(literal(v) if isinstance(v, str) else repr(v) for v in values)})"


def merged(insertions: str, size: int = 0) -> str:
    """SQL for the parts of a relation of `size` insertions, with their retests merged."""
    # The merge reads its files three times, unless they are few enough to keep in memory.
    kept = "MATERIALIZED" if size <= _MOST_PARTS_IN_MEMORY else "NOT MATERIALIZED"
    return _merge().substitute(insertions=insertions, kept=kept)


@cache
def _merge() -> Template:
    return Template(resources.files(__package__).joinpath("merge.sql").read_text("utf-8"))


class LotParts(NamedTuple):
    """Where some lots' parts are.

    Attributes:
        packs: The lots wanted from each pack, or None if that is all its rows.
        loose: SQL for the lots in no pack, or "".
    """

    packs: dict[str, list[str] | None]
    loose: str

    def packed(self, folder: Folder) -> list[str]:
        """Queries that together give the packed lots."""
        whole = [pack for pack, lots in self.packs.items() if not lots]
        return ([f"SELECT * FROM {folder.scan('packs', whole)}"] if whole else []) + [
            f"SELECT * FROM {folder.scan('packs', [pack])} WHERE {among('lot_key', lots)}"
            for pack, lots in self.packs.items()
            if lots
        ]


def lot_parts(connection: sa.Connection, folder: Folder, lots: Collection[StoredLot]) -> LotParts:
    packs: dict[str, list[StoredLot]] = defaultdict(list)
    for lot in lots:
        if lot.pack:
            packs[lot.pack].append(lot)
    # A pack's name ends in its number of rows.
    wanted = {
        pack: None if pack.endswith(f"-{sum(lot.parts for lot in held)}") else [lot.key for lot in held]
        for pack, held in packs.items()
    }
    loose = [lot for lot in lots if not lot.pack]
    return LotParts(wanted, merged_lots(connection, folder, loose) if loose else "")


def merged_lots(
    connection: sa.Connection, folder: Folder, lots: Collection[StoredLot], filters: Sequence[str] = ()
) -> str:
    """SQL that merges these lots from their datalogs' own files, as if only `filters` had been loaded."""
    keys = [lot.key for lot in lots]
    files = folder.scan("parts", sorted({datalog for _, datalog in _setups_of(connection, keys)}))
    where = " AND ".join([among("lot_key", keys), *filters])
    return merged(f"(SELECT * FROM {files} WHERE {where})", sum(lot.parts for lot in lots))


def _setups_of(connection: sa.Connection, keys: Sequence[str]) -> Iterator[tuple[int, int]]:
    for start in range(0, len(keys), 500):
        query = sa.select(setups.c.id, setups.c.datalog_id).where(
            setups.c.lot_key.in_(keys[start : start + 500])
        )
        yield from connection.execute(query).all()


def sweep(lab: Lab) -> None:
    """Pack the lots that have piled up, and let go of the files that only Trino still held."""
    folder = Folder(lab.root)
    with lab.database.read() as connection:
        batches = list(_batches(stored_lots(connection, sa.true())))
    for done, keys in enumerate(batches):
        lab.progress("Merging retests", done, len(batches))
        _pack(lab, folder, keys)
    folder.sweep_links()


def _batches(lots: Sequence[StoredLot]) -> Iterator[list[str]]:
    """The lots of each new pack: the loose ones, and those of packs that are under half full."""
    parts: dict[str | None, int] = defaultdict(int)
    for lot in lots:
        parts[lot.pack] += lot.parts
    if sum(lot.files for lot in lots if not lot.pack) <= MOST_LOOSE_FILES and parts[None] <= MOST_LOOSE_PARTS:
        return
    batch: list[str] = []
    size = files = 0
    for lot in sorted(lots, key=lambda lot: lot.key):
        if not lot.pack or parts[lot.pack] * 2 < PACK_PARTS:
            batch.append(lot.key)
            size += lot.parts
            files += 0 if lot.pack else lot.files
            if size >= PACK_PARTS or files >= PACK_FILES:
                yield batch
                batch, size, files = [], 0, 0
    if batch:
        yield batch


def _pack(lab: Lab, folder: Folder, keys: Collection[str]) -> None:
    import duckdb

    wanted = set(keys)
    with lab.database.read() as connection:
        lots = [lot for lot in stored_lots(connection, sa.true()) if lot.key in wanted]
        stored = lot_parts(connection, folder, lots)
        marks = [
            {"setup": setup, "datalog": datalog, "packed_setups": lot.setups}
            for lot in lots
            for setup, datalog in _setups_of(connection, [lot.key])
        ]
    if not marks:
        return
    pack = f"{uuid.uuid4().hex}-{sum(lot.parts for lot in lots)}"
    rows = " UNION ALL ".join(f"({query})" for query in [*stored.packed(folder), stored.loose] if query)
    # In lot order, a query for one lot reads only its row groups.
    order = "ORDER BY lot_key" if len(lots) > 1 else ""
    try:
        with closing(engine(lab, **_PACKING)) as duck, whole_file(folder.path("packs", pack)) as path:
            duck.execute(f"COPY (FROM ({rows}) {order}) TO {literal(str(path))} ({_PACK_FORMAT})").fetchall()
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        lab.notice(f"The data is loaded, but queries may be slow, since it could not be packed: {error}")
        return
    # A file loaded or removed meanwhile leaves its lot with the wrong count of marks, and so loose.
    mark = setups.update().where(
        setups.c.id == sa.bindparam("setup"), setups.c.datalog_id == sa.bindparam("datalog")
    )
    with lab.database.write() as connection:
        connection.execute(mark.values(pack=pack), marks)


def engine(lab: Lab, **settings: str) -> Any:
    """A DuckDB connection that spills, if it must, into the workspace."""
    return connect(temp_directory=str(Folder(lab.root).root / f"spill-{uuid.uuid4().hex}"), **settings)
