"""Checks a scope's names against the manifest, and turns it into filters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from typing import Any

import sqlalchemy as sa

from fabsleuth.core.errors import UnknownName
from fabsleuth.core.wording import listing, unknown
from fabsleuth.store.tables.warehouse import datalogs, setups
from fabsleuth.store.warehouse import literal
from fabsleuth.testdata.names import lot_key, wafer_key, wafer_number
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.warehouse import among, stored_list

_COLUMNS = {
    "products": "product",
    "testers": "tester",
    "probe_cards": "probe_card",
    "load_boards": "load_board",
    "facilities": "facility",
    "revisions": "revision",
    "modes": "mode",
    "temperatures": "temperature",
}
_STAGE_WORDS = {"ft": "final", "final test": "final", "package": "final"} | dict.fromkeys(
    ["cp", "ws", "ews", "probe", "wafer sort", "wafer probe"], "sort"
)


@dataclass
class Resolved:
    """A scope in the data's own spelling, as filters on the manifest and as SQL on the parts.

    `as_if_alone` filters apply before retests are merged, so that a die's production result is not
    hidden by a later engineering run that is out of scope.
    """

    scope: Scope
    manifest: list[sa.ColumnElement[bool]] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    as_if_alone: list[str] = field(default_factory=list)

    @property
    def where(self) -> sa.ColumnElement[bool]:
        return sa.and_(sa.true(), *self.manifest)

    def respell(self, name: str, value: Any) -> None:
        self.scope = self.scope.model_copy(update={name: value})

    def keep(self, column: str, values: Sequence[Any]) -> None:
        self.manifest.append(setups.c[column].in_(values))
        (self.as_if_alone if column in ("mode", "datalog_id") else self.parts).append(among(column, values))


def resolve(connection: sa.Connection, scope: Scope) -> Resolved:
    resolved = Resolved(scope)
    if scope.lots:
        found = dict(_lot(connection, name) for name in scope.lots)
        resolved.respell("lots", list(found.values()))
        resolved.manifest.append(setups.c.lot_key.in_(found))
    if scope.wafers:
        _wafers(connection, resolved)
    for name, column in _COLUMNS.items():
        if wanted := getattr(scope, name):
            real = _matching(column.replace("_", " "), wanted, _distinct(connection, column))
            resolved.respell(name, real)
            resolved.keep(column, real)
    if scope.stage:
        _stage(connection, resolved, scope.stage)
    if scope.files:
        _files(connection, resolved)
    if scope.sites:
        known = sorted(set(stored_list(connection, "sites", datalogs.c.source_id.is_not(None))))
        resolved.parts.append(among("site", _matching("site", scope.sites, known)))
    if scope.since:
        resolved.manifest.append(setups.c.last_tested >= datetime.combine(scope.since, time.min))
        resolved.parts.append(f"CAST(tested_at AS DATE) >= DATE '{scope.since}'")
    if scope.until:
        resolved.manifest.append(setups.c.first_tested <= datetime.combine(scope.until, time.max))
        resolved.parts.append(f"CAST(tested_at AS DATE) <= DATE '{scope.until}'")
    if scope.last_lots:
        latest = sa.func.min(setups.c.first_tested).desc().nulls_last()
        lots = sa.select(setups.c.lot_key).where(resolved.where).group_by(setups.c.lot_key)
        newest = lots.order_by(latest, setups.c.lot_key.desc()).limit(min(scope.last_lots, 1 << 30))
        resolved.manifest.append(setups.c.lot_key.in_(connection.scalars(newest).all()))
    return resolved


def _distinct(connection: sa.Connection, column: str) -> list[Any]:
    values = connection.scalars(sa.select(setups.c[column]).distinct().order_by(setups.c[column]))
    return [value for value in values if value is not None]


def _matching(noun: str, wanted: Sequence[Any], known: Sequence[Any]) -> list[Any]:
    def text(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value).strip()

    real = []
    for name in wanted:
        same = [value for value in known if text(value).casefold() == text(name).casefold()]
        if not same:
            raise UnknownName(unknown(noun, text(name), [text(value) for value in known]))
        real += same
    return list(dict.fromkeys(real))


def _find_lot(connection: sa.Connection, name: str) -> str | None:
    spelling = sa.select(sa.func.min(setups.c.lot)).where(setups.c.lot_key == lot_key(name))
    real: str | None = connection.scalar(spelling)
    return real


def _lot(connection: sa.Connection, name: str) -> tuple[str, str]:
    real = _find_lot(connection, name)
    if real is None:
        raise UnknownName(unknown("lot", name, _distinct(connection, "lot")))
    return lot_key(real), real


def _wafers(connection: sa.Connection, resolved: Resolved) -> None:
    query = sa.select(setups.c.lot_key, setups.c.lot, setups.c.wafer_key, setups.c.wafer).distinct()
    query = query.where(resolved.where, setups.c.wafer.is_not(None))
    chosen: dict[str, set[str]] = {}
    spelled = []
    for text in resolved.scope.wafers:
        lot_name, _, name = text.rpartition("/")
        lot = _find_lot(connection, lot_name) if lot_name else None
        name = name if lot else text
        known = connection.execute(query.where(setups.c.lot_key == lot_key(lot)) if lot else query).all()
        keys = {of_lot: wafer_key(name, of_lot) for of_lot in {row.lot for row in known}}
        found = [row for row in known if row.wafer_key == keys[row.lot]]
        others = {row.lot_key for row in known} - {row.lot_key for row in found}
        found += [r for r in known if r.lot_key in others and wafer_number(r.wafer_key) == keys[r.lot]]
        if not found:
            if lot_name and not lot:
                _lot(connection, lot_name)
            of_lots = [lot] if lot else resolved.scope.lots
            where = f" in lot {listing(of_lots, joiner='or')}" if of_lots else ""
            message = unknown("wafer", name, sorted({row.wafer for row in known}))
            raise UnknownName(message.replace(f"wafer {name}.", f"wafer {name}{where}.", 1))
        for row in found:
            chosen.setdefault(row.wafer_key, set()).add(row.lot_key)
        real = found[0].wafer if len({row.wafer for row in found}) == 1 else name
        spelled.append(f"{lot}/{real}" if lot else real)
    resolved.respell("wafers", list(dict.fromkeys(spelled)))
    pairs = [(lot, wafer) for wafer, lots in chosen.items() for lot in lots]
    resolved.manifest.append(setups.c.lot_key.in_({lot for lot, _ in pairs}))
    resolved.manifest.append(sa.tuple_(setups.c.lot_key, setups.c.wafer_key).in_(pairs))
    terms = (f"wafer_key = {literal(wafer)} AND {among('lot_key', lots)}" for wafer, lots in chosen.items())
    resolved.parts.append(f"({' OR '.join(terms)})")


def _stage(connection: sa.Connection, resolved: Resolved, text: str) -> None:
    known = _distinct(connection, "stage")
    name = " ".join(text.casefold().split())

    def having(words: str) -> list[str]:
        return [stage for stage in known if set(words.split()) <= set(stage.casefold().split())]

    exact = [stage for stage in known if stage.casefold() == name and name not in ("sort", "final")]
    real = exact or having(name) or having(_STAGE_WORDS.get(name, name))
    if not real:
        raise UnknownName(unknown("stage", text, known))
    resolved.respell("stage", real[0] if len(real) == 1 else name if having(name) else _STAGE_WORDS[name])
    resolved.keep("stage", real)


def _files(connection: sa.Connection, resolved: Resolved) -> None:
    loaded = sa.select(datalogs.c.id, datalogs.c.name).where(datalogs.c.source_id.is_not(None))
    known = connection.execute(loaded.order_by(datalogs.c.id)).all()
    found: dict[int, str] = {}
    for text in resolved.scope.files:
        wanted = text.strip().casefold()
        last = re.split(r"[/\\]", wanted)[-1]
        same = {i: name for i, name in known if name.casefold() == wanted} or {
            i: name for i, name in known if last in name.casefold().split("/")
        }
        if not same:
            raise UnknownName(unknown("file", text, [name for _, name in known]))
        found |= same
    resolved.respell("files", list(dict.fromkeys(found.values())))
    resolved.keep("datalog_id", list(found))


def describe(scope: Scope) -> str:
    """ "lot A123, wafers 1 and 2, at sort", or "all loaded test data"."""

    def named(noun: str, values: Sequence[Any], plural: str = "") -> str:
        return f"{noun if len(values) == 1 else plural or noun + 's'} {listing(values)}" if values else ""

    phrases = [
        ""
        if not scope.last_lots
        else "the last lot"
        if scope.last_lots == 1
        else f"the last {scope.last_lots} lots",
        named("product", scope.products),
        named("lot", scope.lots),
        named("wafer", scope.wafers),
        f"at {scope.stage}" if scope.stage else "",
        named("tester", scope.testers),
        named("probe card", scope.probe_cards),
        named("load board", scope.load_boards),
        named("facility", scope.facilities, "facilities"),
        named("site", scope.sites),
        f"at {listing(f'{degrees:g}' for degrees in scope.temperatures)} °C" if scope.temperatures else "",
        named("mode", scope.modes),
        named("program revision", scope.revisions),
        named("file", scope.files),
        f"from {scope.since}" if scope.since else "",
        f"until {scope.until}" if scope.until else "",
    ]
    text = ""
    for phrase in filter(None, phrases):
        if phrase.startswith(("at ", "from ", "until ")):
            text = f"{text or 'all lots'} {phrase}"
        else:
            text = f"{text}, {phrase}" if text else phrase
    return text or "all loaded test data"
