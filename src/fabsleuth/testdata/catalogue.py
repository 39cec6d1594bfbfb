"""The names in the loaded test data, from the manifest alone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from fabsleuth.lab import Lab
from fabsleuth.store.tables.warehouse import datalogs, setups
from fabsleuth.testdata.datalog.registry import Registry
from fabsleuth.testdata.warehouse import stored_list


class KnownTest(NamedTuple):
    number: int | None
    name: str | None
    unit: str | None


class KnownBin(NamedTuple):
    number: int
    name: str | None


@dataclass(frozen=True)
class Catalogue:
    """Lots, wafers and stages are in the order of their first test; `wafers` is by lot."""

    lots: list[str]
    wafers: dict[str | None, list[str]]
    products: list[str]
    stages: list[str]
    testers: list[str]
    probe_cards: list[str]
    load_boards: list[str]
    facilities: list[str]
    revisions: list[str]
    modes: list[str]
    temperatures: list[float]
    sites: list[int]
    files: list[str]
    tests: list[KnownTest]
    bins: list[KnownBin]
    first_tested: datetime | None
    last_tested: datetime | None


class _Latest:
    def __init__(self, lab: Lab) -> None:
        self.entry: tuple[Any, Catalogue] | None = None


_LOADED = datalogs.c.source_id.is_not(None)
_FILES = sa.select(datalogs.c.name).where(_LOADED).order_by(datalogs.c.id)
_VERSION = sa.select(sa.func.count(datalogs.c.source_id), sa.func.max(datalogs.c.source_id))
_TEST_ORDER = (setups.c.first_tested.nulls_first(), setups.c.lot_key, setups.c.wafer.nulls_first())


def catalogue(lab: Lab) -> Catalogue:
    """What is loaded. It is built again only when a datalog is added or removed."""
    latest = lab.shared(_Latest)
    with lab.database.read() as connection:
        version = tuple(connection.execute(_VERSION).one())
        entry = latest.entry
        if entry is None or entry[0] != version:
            entry = latest.entry = (version, _build(lab, connection))
    return entry[1]


def _build(lab: Lab, connection: sa.Connection) -> Catalogue:
    def distinct(column: str) -> list[Any]:
        query = sa.select(setups.c[column]).where(setups.c[column].is_not(None)).group_by(setups.c[column])
        first = sa.func.min(setups.c.first_tested).nulls_first()
        return list(connection.scalars(query.order_by(first, setups.c[column])))

    spelling: dict[str, str | None] = {}
    wafers: dict[str | None, dict[str, str]] = {}
    places = sa.select(setups.c.lot_key, setups.c.lot, setups.c.wafer_key, setups.c.wafer)
    for key, lot, wafer_key, wafer in connection.execute(places.order_by(*_TEST_ORDER)).all():
        of_lot = wafers.setdefault(spelling.setdefault(key, lot), {})
        if wafer:
            of_lot.setdefault(wafer_key, wafer)
    span = sa.select(sa.func.min(setups.c.first_tested), sa.func.max(setups.c.last_tested))
    first_tested, last_tested = connection.execute(span).one()
    tests = lab.shared(Registry).rows(sorted(set(stored_list(connection, "tests", _LOADED))))
    bins = {(number, name) for _, number, name in stored_list(connection, "bins", _LOADED)}
    named = {number for number, name in bins if name}
    return Catalogue(
        lots=[lot for lot in wafers if lot],
        wafers={lot: list(of_lot.values()) for lot, of_lot in wafers.items() if lot or of_lot},
        products=distinct("product"),
        stages=distinct("stage"),
        testers=distinct("tester"),
        probe_cards=distinct("probe_card"),
        load_boards=distinct("load_board"),
        facilities=distinct("facility"),
        revisions=distinct("revision"),
        modes=distinct("mode"),
        temperatures=sorted(distinct("temperature")),
        sites=sorted(set(stored_list(connection, "sites", _LOADED))),
        files=list(dict.fromkeys(connection.scalars(_FILES))),
        tests=[KnownTest(test["number"], test["name"], test["unit"]) for test in tests],
        bins=[KnownBin(number, name or None) for number, name in sorted(bins) if name or number not in named],
        first_tested=first_tested,
        last_tested=last_tested,
    )
