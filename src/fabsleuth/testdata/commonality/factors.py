"""The things that wafers can share: process tools and chambers, the test cell, slots, changes and dates."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.core.wording import quoted
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, groupings
from fabsleuth.testdata.commonality.population import TEST_CELL, Indices, Labels, Population
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.stats.screening import Flags, Floats

if TYPE_CHECKING:
    import pyarrow as pa

NO_HISTORY = "No fab history is loaded for these lots, so process tools and chambers were not screened."
IN_FAB = ("tool", "chamber")
# Hardware can go bad for a while; a program or a test house is what it is.
_WEARING = ("tester", "probe_card", "load_board", "handler")


@dataclass(frozen=True)
class Level:
    """One value of a factor.

    Attributes:
        kind: "tool", "chamber", one of `TEST_CELL`, "slot", "change" or "period".
        value: Such as "ETCH02 chamber B".
        name: As a sentence names it, such as "ETCH02 chamber B at POLY_ETCH".
        members: The rows that have it.
        known: The rows that have any value of its factor.
        times: When each row passed, in seconds.
        tool: The tool or tester that it belongs to.
        since: When a change was made.
        at_test: Whether it is part of testing, so that it cannot have harmed the silicon.
        fab_lots: For a process step, each row's fab lot, which several final-test lots may share.
    """

    kind: str
    value: str
    name: str
    members: Flags
    known: Flags
    times: Floats | None = None
    step: str | None = None
    tool: str | None = None
    since: float | None = None
    at_test: bool = False
    fab_lots: Indices | None = None

    @property
    def factor(self) -> str:
        return f"{self.step} {self.kind}" if self.step else self.kind


def all_levels(lab: Lab, population: Population) -> list[Level]:
    """Every level in the datalogs, the lot history and the list of changes."""
    history = context.history(lab, population.lot_names)
    places = [*of_test_cell(population), *of_history(population, history)]
    unused = {tool.casefold() for tool in context.names(lab, "history").tools}
    unused -= {level.tool.casefold() for level in places if level.tool}
    relevant = [
        change
        for change in context.changes(lab).to_pylist()
        if change["time"] and (change["tool"] or "").casefold() not in unused
    ]
    # Of changes that fit equally well, the latest is the nearest to the loss.
    changes = of_changes(population, relevant[::-1], places)
    return [*changes, *places, *of_slots(population), of_period(population)]


def of_test_cell(population: Population) -> Iterator[Level]:
    for kind in TEST_CELL:
        labels = population.cell[kind]
        known = np.array([bool(label) for label in labels])
        for value in dict.fromkeys(labels[known]):
            name = f"{groupings.noun(kind)} {value}"
            times = population.times if kind in _WEARING else None
            yield Level(kind, value, name, labels == value, known, times, tool=value, at_test=True)


def of_slots(population: Population) -> Iterator[Level]:
    """Odd and even wafer numbers, which twin chambers and two-armed robots take turns at."""
    slots = np.array(
        [int(key) if key and key.isdecimal() and len(key) < 4 else -1 for key in population.wafers]
    )
    for value, rest in (("odd", 1), ("even", 0)):
        if (members := (slots >= 0) & (slots % 2 == rest)).any():
            yield Level("slot", value, f"the {value} slots", members, slots >= 0)


def of_period(population: Population) -> Level:
    """All rows, so that a window of it is a run of consecutive lots."""
    known = ~np.isnan(population.times)
    return Level("period", "period", "the period", known, known, population.times)


def of_history(population: Population, history: pa.Table) -> Iterator[Level]:
    """A wafer that passed a step twice belongs to both tools."""
    import pyarrow as pa

    records, rows = attach(population, history)
    if not len(rows):
        return
    seconds = history["time"].cast(pa.timestamp("us")).cast(pa.int64()).to_numpy() / 1e6
    code, first = codes(history["step"], history["tool"], history["chamber"])
    places = history.select(["step", "tool", "chamber"]).take(first).to_pylist()
    order = np.argsort(code[records], kind="stable")
    parts = np.split(order, np.bincount(code[records], minlength=len(places)).cumsum()[:-1])

    size = len(population.lots)
    fab_lots = population.codes.copy()
    fab_lots[rows] = size + codes(history["recorded_lot"])[0][records]
    times: dict[str | None, Floats] = defaultdict(lambda: np.full(size, np.nan))
    seen: dict[str | None, Flags] = defaultdict(lambda: np.zeros(size, dtype=bool))
    members: dict[tuple[str | None, str, str | None], Flags] = defaultdict(lambda: np.zeros(size, dtype=bool))
    for place, part in zip(places, parts, strict=True):
        if place["tool"] and len(part):
            times[place["step"]][rows[part]] = seconds[records[part]]
            seen[place["step"]][rows[part]] = True
            for chamber in dict.fromkeys([None, place["chamber"] or None]):
                members[place["step"], place["tool"], chamber][rows[part]] = True
    for (step, tool, chamber), inside in members.items():
        if chamber and (inside == members[step, tool, None]).all():
            continue
        value = f"{tool} chamber {chamber}" if chamber else tool
        name = f"{value} at {step}" if step else value
        when = population.times if np.isnan(times[step]).all() else times[step]
        kind = "chamber" if chamber else "tool"
        yield Level(kind, value, name, inside, seen[step], when, step, tool, fab_lots=fab_lots)


def of_changes(population: Population, changes: list[Row], levels: Sequence[Level]) -> Iterator[Level]:
    """The rows that came after each change: on its tool, else at its step, else at test."""
    for change in changes:
        since = change["time"].replace(tzinfo=UTC).timestamp()
        for place in _places(change, levels) or [of_period(population)]:
            assert place.times is not None
            after = place.members & (place.times >= since)
            if after.any() and (after != place.members).any():
                name = describe_change(change)
                yield replace(place, kind="change", value=name, name=name, members=after, since=since)


def describe_change(change: Row) -> str:
    where = f" on {change['tool']}" if change["tool"] else f" in {change['area']}" if change["area"] else ""
    what = f" ({quoted(change['description'])})" if change["description"] else ""
    return f"the change of {change['time']:%Y-%m-%d}{where}{what}"


def day(seconds: float) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(seconds=seconds):%Y-%m-%d}"


def labels_of(levels: Sequence[Level]) -> dict[str, Labels]:
    """Each factor's label for each row. A row on a tool with no chambers counts as another chamber."""
    factors: dict[str, Labels] = {}
    for level in levels:
        if level.factor not in factors:
            factors[level.factor] = np.where(level.known, "", None)  # type: ignore[call-overload]
        factors[level.factor][level.members] = level.value
    return factors


def attach(population: Population, table: pa.Table) -> tuple[Indices, Indices]:
    """Pairs of a table's row and a population's row. A record with no wafer holds for the whole lot."""
    if not len(table):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    of_lot: dict[str, dict[str | None, int]] = defaultdict(dict)
    for row, (lot, wafer) in enumerate(zip(population.lots, population.wafers, strict=True)):
        of_lot[lot][wafer] = row
    code, first = codes(table["lot"], table["wafer_key"])
    targets = []
    for place in table.select(["lot", "wafer_key"]).take(first).to_pylist():
        wafers, wafer = of_lot[place["lot"]], place["wafer_key"]
        own = [wafers[key] for key in (wafer, None) if key in wafers]
        targets.append(list(wafers.values()) if wafer is None else own)
    sizes = np.array([len(rows) for rows in targets])
    records = np.repeat(np.arange(len(table)), sizes[code])
    turn = np.arange(len(records)) - np.repeat(sizes[code].cumsum() - sizes[code], sizes[code])
    flat = np.array([row for rows in targets for row in rows], dtype=np.intp)
    return records, flat[(sizes.cumsum() - sizes)[code[records]] + turn]


def _places(change: Row, levels: Sequence[Level]) -> list[Level]:
    tool, area = words(change["tool"]), words(change["area"])
    timed = [level for level in levels if level.times is not None]
    if named := [level for level in timed if tool and words(level.value) == tool]:
        return named
    steps = {level.step: level for level in timed if level.kind == "tool" and level.step}
    shared = {step: len(area & words(step)) for step in steps}
    closest = [steps[step] for step, count in shared.items() if 0 < count == max(shared.values())]
    return [replace(level, members=level.known, tool=None) for level in closest]


def words(text: str | None) -> set[str]:
    return set(re.findall(r"[^\W_]+", (text or "").casefold())) - {"chamber"}
