"""Which lots a lot comes from, and so which of their records are its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.testdata.context import store
from fabsleuth.testdata.names import lot_key


@dataclass(frozen=True)
class Relative:
    """A lot above or below another.

    Attributes:
        distance: 1 for a parent or child, 2 for the next generation, and so on.
        kind: The link that leads to it, such as "split" or "assembly".
        wafers: The wafers that the two lots share, or None for any.
        parted: When they parted, if that is known.
    """

    lot: str
    distance: int = 0
    kind: str | None = None
    wafers: frozenset[str] | None = None
    parted: datetime | None = None


class Family:
    """The genealogy, in any letter case."""

    def __init__(self, lab: Lab) -> None:
        self._links: dict[str, dict[str, dict[str, list[Row]]]] = {
            end: defaultdict(lambda: defaultdict(list)) for end in ("parent", "child")
        }
        for link in store.current(lab, "genealogy").to_pylist():
            parent, child = lot_key(link["parent"]), lot_key(link["child"])
            self._links["parent"][child][parent].append(link)
            self._links["child"][parent][child].append(link)

    def ancestors(self, lot: str) -> list[Relative]:
        """Nearest first."""
        return self._walk(lot, "parent")

    def descendants(self, lot: str) -> list[Relative]:
        return self._walk(lot, "child")

    def _walk(self, lot: str, end: str) -> list[Relative]:
        start = lot_key(lot)
        found: dict[str, Relative] = {}
        queue = [Relative(lot)]
        for near in queue:
            for key, links in self._links[end].get(lot_key(near.lot), {}).items():
                relative = _joined(found.get(key), _beyond(near, links, end))
                # A split lot may be merged back, so the walk must stand a loop.
                if key != start and relative.wafers != frozenset() and relative != found.get(key):
                    found[key] = relative
                    queue.append(relative)
        return list(found.values())


def _beyond(near: Relative, links: list[Row], end: str) -> Relative:
    listed = frozenset(link["wafer_key"] for link in links)
    wafers = near.wafers if None in listed else listed if near.wafers is None else listed & near.wafers
    parted = max((link["time"] for link in links if link["time"]), default=near.parted)
    return Relative(links[0][end], near.distance + 1, links[0]["kind"], wafers, parted)


def _joined(known: Relative | None, new: Relative) -> Relative:
    """One relative that is reached by two paths."""
    if known is None:
        return new
    wafers = None if known.wafers is None or new.wafers is None else known.wafers | new.wafers
    return Relative(known.lot, known.distance, known.kind, wafers, known.parted)


def inherited(lab: Lab, kind: str, lots: Iterable[str] | None) -> pa.Table:
    """The e-test or history of these lots. A nearer lot's record of the same thing wins."""
    table, rows_of = store.by_lot(lab, kind)
    table = table.append_column("recorded_lot", table["lot"])
    if lots is None:
        return table

    def rows(lot: str) -> pa.Table:
        return table.take(rows_of.get(lot_key(lot), np.zeros(0, np.intp)))

    family, found = Family(lab), [table.slice(0, 0)]
    for lot in dict.fromkeys(filter(None, lots)):
        parts = [(0, rows(lot))]
        ancestors = [relative for relative in family.ancestors(lot) if lot_key(relative.lot) in rows_of]
        merged = len({relative.distance for relative in ancestors}) < len(ancestors)
        for relative in ancestors:
            theirs = _of_wafers(rows(relative.lot), relative.wafers, spell_out=merged)
            if kind == "history":
                # What a parent went through after the two parted did not happen to this lot.
                starts = [pc.min(part["time"]).as_py() for near, part in parts if near < relative.distance]
                theirs = _until(theirs, relative.parted or min(filter(None, starts), default=None))
            parts.append((relative.distance, theirs))
        own = pa.concat_tables(part for _, part in parts)
        if ancestors:
            distances = np.repeat([near for near, _ in parts], [len(part) for _, part in parts])
            own = store.lowest(own, store.KEYS[kind][1:], distances)
        found.append(own.set_column(0, "lot", pa.repeat(lot, len(own))))
    return pa.concat_tables(found)


def _of_wafers(table: pa.Table, wafers: frozenset[str] | None, spell_out: bool) -> pa.Table:
    """With `spell_out`, a row for a whole lot becomes one for each wafer, as only those came from it."""
    if wafers is None:
        return table
    whole = table["wafer_key"].is_null()
    listed = pc.is_in(table["wafer_key"], pa.array(sorted(wafers)))
    if not spell_out:
        return table.filter(pc.or_(whole, listed))
    common = table.filter(whole)
    each = [common.set_column(1, "wafer_key", pa.repeat(wafer, len(common))) for wafer in sorted(wafers)]
    return pa.concat_tables([table.filter(listed), *each])


def _until(table: pa.Table, end: datetime | None) -> pa.Table:
    if end is None:
        return table
    # A date with no time of day covers that whole day.
    last = end.replace(hour=23, minute=59, second=59) if end.time() == datetime.min.time() else end
    return table.filter(pc.less_equal(table["time"], last).fill_null(True))
