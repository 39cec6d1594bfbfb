"""Lot history, genealogy and dated changes, looked up and put into words."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from fabsleuth.core.charts import chart
from fabsleuth.core.errors import CannotAnswer, UnknownName
from fabsleuth.core.finding import Figure, Finding, Row
from fabsleuth.core.table_columns import header_key
from fabsleuth.core.wording import as_name, count, listing, unknown
from fabsleuth.lab import Lab
from fabsleuth.testdata import context
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.cohorts import paragraphs
from fabsleuth.testdata.context.lineage import Family, Relative
from fabsleuth.testdata.names import lot_key

_RECENT = timedelta(days=14)
_MOST_LOTS_TOLD, _MOST_ITEMS_TOLD, _MOST_ROWS, _MOST_DRAWN = 6, 12, 5000, 600


@dataclass(frozen=True)
class Filter:
    step: str | None
    tool: str | None
    since: date | None
    until: date | None

    @property
    def window(self) -> str:
        return "".join(f" {word} {day}" for word, day in (("from", self.since), ("until", self.until)) if day)

    def __str__(self) -> str:
        return f" at {self.step}" * bool(self.step) + f" on {self.tool}" * bool(self.tool) + self.window

    def apply(self, table: pa.Table, step_column: str) -> pa.Table:
        for column, text in ((step_column, self.step), ("tool", self.tool)):
            if text:
                names = _like(text, table[column].unique().drop_null().to_pylist())
                table = table.filter(pc.is_in(table[column], pa.array(names, pa.string())))
        if self.since:
            table = table.filter(pc.greater_equal(table["time"], datetime.combine(self.since, time.min)))
        if self.until:
            table = table.filter(pc.less_equal(table["time"], datetime.combine(self.until, time.max)))
        return table


def look_up(lab: Lab, lots: Sequence[str], wanted: Filter) -> Finding:
    names, changes = context.names(lab), context.changes(lab)
    areas = changes["area"].unique().drop_null().to_pylist()
    for noun, text, known in (
        ("step", wanted.step, names.steps + areas),
        ("fab tool", wanted.tool, names.tools),
    ):
        if text and not _like(text, known):
            raise UnknownName(unknown(noun, text, known))
    if wanted.tool and len(tools := _like(wanted.tool, names.tools)) == 1:
        wanted = replace(wanted, tool=tools[0])
    spelling = {lot_key(lot): lot for lot in [*names.lots, *catalogue(lab).lots]} if lots else {}
    for lot in lots:
        if lot_key(lot) not in spelling:
            raise UnknownName(unknown("lot", lot, list(spelling.values())))
    real = list(dict.fromkeys(spelling[lot_key(lot)] for lot in lots))
    if real:
        finding = _of_lots(lab, real, wanted, changes.to_pylist())
    elif (wanted.step or wanted.tool) and names.steps:
        finding = _of_tools(lab, wanted, changes)
    elif len(changes):
        rows = wanted.apply(changes, "area").to_pylist()
        finding = Finding(summary=_changes(rows, wanted), rows=rows[-_MOST_ROWS:])
    else:
        raise CannotAnswer(
            "No list of dated changes is loaded. Load a table of dates and descriptions, or name a lot."
        )
    finding.scope = (f"lot {listing(real)}" if real else "all lots") + str(wanted)
    finding.sources = context.sources(
        lab, *(("history", "genealogy") if real or wanted.step or wanted.tool else ()), "changes"
    )
    return finding


def _like(text: str, known: Sequence[str]) -> list[str]:
    """The name itself; else those that hold it. A number must be a first word, as ETCH1 is not ETCH12."""
    key = header_key(text)
    exact = [name for name in known if header_key(name) == key]
    if key[-1:].isdigit():
        return exact or [name for name in known if header_key(name.partition(" ")[0]) == key]
    return exact or [name for name in known if key and key in header_key(name)]


def _visits(history: pa.Table) -> list[Row]:
    """A row for each lot, step, tool and chamber, in time order, with its `wafers` if it did not take all."""
    keys = ["lot", "recorded_lot", "step", "tool", "chamber"]
    grouped = history.group_by(keys, use_threads=False).aggregate(
        [("time", "min"), ("wafer_key", "distinct")]
    )
    rows = (
        grouped.rename_columns({"time_min": "time", "wafer_key_distinct": "wafers"})
        .sort_by("time")
        .to_pylist()
    )
    return [row | {"wafers": sorted(row["wafers"], key=lambda key: (len(key), key))} for row in rows]


def _of_lots(lab: Lab, lots: list[str], wanted: Filter, changes: list[Row]) -> Finding:
    family, history = Family(lab), context.history(lab, lots)
    visits: dict[str, list[Row]] = defaultdict(list)
    for visit in _visits(wanted.apply(history, "step")):
        visits[visit["lot"]].append(visit)
    recorded = set(history["lot"].unique().to_pylist())
    texts, rows, caveats = [], [], []
    for lot in lots:
        relatives = _relatives(family, lot)
        if lot not in recorded:
            caveats.append(f"No process history is loaded for lot {lot}, or for a lot that it came from.")
        if lot not in recorded and (wanted.step or wanted.tool or not relatives):
            continue
        route = _route(lot, visits[lot], wanted) if lot in recorded else []
        near = _changes_before(visits[lot], changes)
        kin = _kin(lot, relatives) or "The genealogy links it to no other lot." * bool(
            len(context.genealogy(lab))
        )
        texts.append(
            paragraphs(" ".join([*route[:1], kin * (not (wanted.step or wanted.tool))]), *route[1:], near)
        )
        rows += visits[lot] + relatives * (not (wanted.step or wanted.tool))
    if not texts:
        raise CannotAnswer(caveats[0])
    if len(texts) > _MOST_LOTS_TOLD:
        caveats.append(f"{len(texts) - _MOST_LOTS_TOLD} more lots are only in the rows.")
    if not len(context.genealogy(lab)):
        caveats.append("No genealogy is loaded, so parent and child lots are not known.")
    figures = _timeline(
        f"Route of lot {listing(lots, 3)}", [row for lot in lots for row in visits[lot]], "step", "lot"
    )
    return Finding(
        summary=paragraphs(*texts[:_MOST_LOTS_TOLD]), rows=rows[:_MOST_ROWS], figures=figures, caveats=caveats
    )


def _equipment(visit: Row) -> str:
    return (visit["tool"] or "an unrecorded tool") + f" chamber {visit['chamber']}" * bool(visit["chamber"])


def _route(lot: str, visits: list[Row], wanted: Filter) -> list[str]:
    """The conclusion, then the steps if they are too many for it."""
    if not visits:
        return [f"The history of lot {lot} has no step{wanted}."]
    steps: dict[str, list[Row]] = defaultdict(list)
    for visit in visits:
        steps[visit["step"]].append(visit)

    def place(visit: Row, shared: bool) -> str:
        wafers = visit["wafers"]
        return _equipment(visit) + f" (wafer{'s' * (len(wafers) > 1)} {listing(wafers, 25)})" * bool(
            shared and wafers
        )

    told = [
        f"{step} on {listing(place(visit, len(group) > 1) for visit in group)}"
        + (f", {group[0]['time']:%Y-%m-%d}" if group[0]["time"] else "")
        for step, group in steps.items()
    ]
    parents = sorted(
        {visit["recorded_lot"] for visit in visits if lot_key(visit["recorded_lot"]) != lot_key(lot)}
    )
    who = f"Lot {lot}" + f", as lot {listing(parents)}," * bool(parents)
    if len(told) <= 3:
        return [f"{who} ran {'; '.join(told)}."]
    times = [visit["time"] for visit in visits if visit["time"]]
    span = f" from {times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}" if times else ""
    split = [step for step, group in steps.items() if len(group) > 1]
    parted = f" It used more than one tool or chamber at {listing(split, 5)}." * bool(split)
    tools = count(len({visit["tool"] for visit in visits}), "tool")
    more = f"; {len(told) - 3 * _MOST_ITEMS_TOLD:,} more are in the rows" * (len(told) > 3 * _MOST_ITEMS_TOLD)
    return [
        f"{who} ran {count(len(steps), 'step')} on {tools}{span}.{parted}",
        f"Its steps: {'; '.join(told[: 3 * _MOST_ITEMS_TOLD])}{more}.",
    ]


def _relatives(family: Family, lot: str) -> list[Row]:
    ancestors = family.ancestors(lot)
    children = [
        child for parent in ancestors if parent.distance == 1 for child in family.descendants(parent.lot)
    ]
    siblings = [child for child in children if child.distance == 1 and lot_key(child.lot) != lot_key(lot)]

    def row(relative: Relative, relation: str) -> Row:
        wafers = sorted(relative.wafers or (), key=lambda key: (len(key), key))
        return {
            "lot": lot,
            "related_lot": relative.lot,
            "relation": relation,
            "link": relative.kind,
            "wafers": wafers,
            "time": relative.parted,
        }

    return [
        *(row(found, "parent" if found.distance == 1 else "ancestor") for found in ancestors),
        *(row(found, "child" if found.distance == 1 else "descendant") for found in family.descendants(lot)),
        *(row(found, "sibling") for found in {sibling.lot: sibling for sibling in siblings}.values()),
    ]


def _kin(lot: str, relatives: list[Row]) -> str:
    def name(row: Row) -> str:
        facts = [row["link"]] * bool(row["link"]) + [f"wafers {listing(row['wafers'], 25)}"] * bool(
            row["wafers"]
        )
        return str(row["related_lot"]) + f" ({', '.join(facts)})" * bool(facts)

    verbs = {
        "came from": ("parent",),
        "traces back to": ("ancestor",),
        "went into": ("child", "descendant"),
        "shares a parent with": ("sibling",),
    }
    groups = {
        verb: [name(row) for row in relatives if row["relation"] in kinds] for verb, kinds in verbs.items()
    }
    clauses = [
        f"{verb} lot{'s' * (len(names) > 1)} {listing(names)}" for verb, names in groups.items() if names
    ]
    return f"Lot {lot} {'; it '.join(clauses)}." if clauses else ""


def _change(change: Row) -> str:
    parts = [f"{change['time']:%Y-%m-%d}", change["area"], change["tool"], change["description"]]
    return ", ".join(map(as_name, filter(None, parts)))


def _changes(changes: list[Row], wanted: Filter) -> str:
    if not changes:
        return f"No change is recorded{wanted}."
    latest = changes[-_MOST_ITEMS_TOLD:]
    which = f"; the latest {len(latest)} are" * (len(latest) < len(changes))
    told = "; ".join(map(_change, latest))
    return f"{count(len(changes), 'change is', 'changes are')} recorded{wanted}{which}: {told}."


def _changes_before(visits: list[Row], changes: list[Row]) -> str:
    """Changes to a tool, or to a step on any tool, shortly before the lot was there."""

    def touches(change: Row, visit: Row) -> bool:
        mine, theirs = (change["tool"], visit["tool"]) if change["tool"] else (change["area"], visit["step"])
        recent = bool(visit["time"]) and timedelta() <= visit["time"] - change["time"] <= _RECENT
        return recent and bool(mine) and header_key(mine) == header_key(theirs or "")

    near = [_change(change) for change in changes if any(touches(change, visit) for visit in visits)]
    told = "; ".join(near[:_MOST_ITEMS_TOLD])
    span = f"on its route in the {_RECENT.days} days before it came"
    if near:
        return f"Changes {span}: {told}."
    return f"No change is recorded {span}." if changes and any(visit["time"] for visit in visits) else ""


def _of_tools(lab: Lab, wanted: Filter, changes: pa.Table) -> Finding:
    visits = _visits(wanted.apply(context.history(lab), "step"))
    lots: dict[str, dict[str, None]] = defaultdict(dict)
    for visit in visits:
        lots[_equipment(visit)][visit["lot"]] = None
    everyone = list(dict.fromkeys(visit["lot"] for visit in visits))
    lead = (
        f"{count(len(everyone), 'lot')} ran{wanted}: {listing(everyone, 25)}."
        if visits
        else f"No lot ran{wanted}."
    )
    each = [f"{name}, {count(len(ran), 'lot')} ({listing(ran)})" for name, ran in sorted(lots.items())]
    related = wanted.apply(changes, "area").to_pylist()
    return Finding(
        summary=paragraphs(
            lead,
            f"By equipment: {'; '.join(each[:_MOST_ITEMS_TOLD])}." * (len(each) > 1),
            _changes(related, wanted) * bool(len(changes)),
        ),
        rows=visits[-_MOST_ROWS:],
        figures=_timeline(
            f"Lots{wanted}",
            [visit | {"equipment": _equipment(visit)} for visit in visits],
            "equipment",
            "step",
        ),
        caveats=[f"Only the last {_MOST_ROWS:,} runs are in the rows."] * (len(visits) > _MOST_ROWS),
    )


def _timeline(title: str, visits: list[Row], y: str, colour: str) -> list[Figure]:
    rows = [
        {name: visit[name] for name in ("time", "lot", "tool", y, colour)}
        for visit in visits
        if visit["time"]
    ]
    encoding = {
        "x": {
            "field": "time",
            "type": "temporal",
            "title": None,
            "axis": {"format": "%Y-%m-%d", "tickCount": 6},
        },
        "y": {"field": y, "type": "nominal", "sort": None, "title": None},
        "color": {"field": colour, "type": "nominal", "title": None},
        "tooltip": [{"field": name} for name in ("lot", "tool", "time")],
    }
    mark = {"type": "circle", "size": 70}
    return [chart(title, rows[-_MOST_DRAWN:], mark=mark, encoding=encoding, height={"step": 20})] * (
        len(rows) > 1
    )
