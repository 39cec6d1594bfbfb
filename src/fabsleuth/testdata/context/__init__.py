"""What is known of lots beside their test data: e-test, history, changes, genealogy and chip ids.

Asked for by `lots`, e-test and history include what was recorded under a lot's ancestors. `lot` is then
spelt as it was asked for, and `recorded_lot` says where the row was found.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import sqlalchemy as sa

from fabsleuth.core.finding import Source
from fabsleuth.core.tool import Need
from fabsleuth.lab import Lab
from fabsleuth.store.tables.context import context_tables
from fabsleuth.store.tables.sources import sources as source_list

if TYPE_CHECKING:
    import pyarrow as pa

KINDS = ("etest", "history", "changes", "genealogy", "chip_ids")


@dataclass(frozen=True)
class Names:
    lots: list[str]
    parameters: list[str]
    tools: list[str]
    steps: list[str]


def names(lab: Lab, *kinds: str) -> Names:
    """The names in the loaded tables, of some kinds or of all, without reading the tables."""
    query = sa.select(context_tables.c.names).where(context_tables.c.kind.in_(kinds or KINDS))
    lists = [row["names"] for row in lab.database.rows(query.order_by(context_tables.c.id))]

    def distinct(field: str) -> list[str]:
        return list({name.upper(): name for entry in lists for name in entry.get(field, [])}.values())

    return Names(*map(distinct, ("lots", "parameters", "tools", "steps")))


def sources(lab: Lab, *kinds: str) -> list[Source]:
    query = sa.select(source_list.c.name).join(context_tables).where(context_tables.c.kind.in_(kinds))
    rows = lab.database.rows(query.distinct().order_by(source_list.c.name).limit(25))
    return [Source(kind="file", ref=row["name"]) for row in rows]


ETest = Need(
    met=lambda lab: bool(sources(lab, "etest")),
    missing="No e-test (PCM/WAT) data is loaded. Load a table of lot, wafer, site and parameters.",
)
LotRecords = Need(
    met=lambda lab: bool(sources(lab, "history", "genealogy", "changes")),
    missing="No lot history, genealogy or list of changes is loaded. Load one as a table.",
)


def etest(lab: Lab, lots: Iterable[str] | None = None) -> pa.Table:
    """lot, wafer_key, site, parameter, value, low, high, unit, time, product, recorded_lot; in base units."""
    from fabsleuth.testdata.context import limits, lineage, scribes

    return scribes.as_tested(lab, limits.applied_to_etest(lab, lineage.inherited(lab, "etest", lots)))


def history(lab: Lab, lots: Iterable[str] | None = None) -> pa.Table:
    """lot, wafer_key (NULL for the whole lot), step, tool, chamber, time, recorded_lot."""
    from fabsleuth.testdata.context import lineage, scribes

    return scribes.as_tested(lab, lineage.inherited(lab, "history", lots))


def changes(lab: Lab) -> pa.Table:
    """time, area, tool, description; oldest first."""
    from fabsleuth.testdata.context import store

    return store.current(lab, "changes").sort_by("time")


def genealogy(lab: Lab) -> pa.Table:
    """parent, child, kind, wafer_key (NULL for all wafers), time."""
    from fabsleuth.testdata.context import store

    return store.current(lab, "genealogy")


def chip_ids(lab: Lab, ids: Iterable[str] | None = None) -> pa.Table:
    """chip_id, lot, wafer_key, x, y, later_lot. `ids` may be in any letter case."""
    import pyarrow.compute as pc

    from fabsleuth.testdata.context import scribes, store

    table = store.current(lab, "chip_ids")
    if ids is None:
        return scribes.as_tested(lab, table)
    # A wafer's key is worked out from all the wafers of its lot.
    wanted = list(ids)
    lots = store.matching(table, "chip_id", wanted)["lot"].unique()
    return store.matching(
        scribes.as_tested(lab, table.filter(pc.is_in(table["lot"], lots))), "chip_id", wanted
    )
