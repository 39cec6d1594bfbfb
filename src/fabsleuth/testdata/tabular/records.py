"""The rows of each kind of table that gives context to test data."""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabsleuth.core.errors import InputError
from fabsleuth.core.wording import count
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.context.store import SCHEMAS
from fabsleuth.testdata.tabular import readings
from fabsleuth.testdata.tabular.kinds import LOT_CHAIN
from fabsleuth.testdata.tabular.layout import Layout

_WAFER_RANGE = re.compile(r"W?(\d{1,2})(?:\s*[-–~]\s*W?(\d{1,2}))?")
_ALL_WAFERS = {"ALL", "ALL WAFERS", "*"}


def records(layout: Layout, notes: list[str]) -> pa.Table:
    schema = SCHEMAS[layout.kind]
    return _READERS[layout.kind](layout, notes).select(schema.names).cast(schema)


def describe(kind: str, table: pa.Table) -> str:
    """What was loaded, in a sentence."""

    def distinct(noun: str, *columns: str) -> str:
        return count(len(codes(*table.select(columns).columns)[1]), noun)

    match kind:
        case "etest":
            wafers = distinct("wafer", "lot", "wafer_key")
            return f"E-test: {distinct('parameter', 'parameter')} on {wafers} of {distinct('lot', 'lot')}."
        case "history":
            steps = f"{distinct('step', 'step')} on {distinct('tool', 'tool')}"
            return f"History of {distinct('lot', 'lot')}: {steps}."
        case "genealogy":
            return f"Genealogy: {distinct('link', 'parent', 'child')} between lots."
        case "limits":
            return f"Limits of {distinct('test', 'parameter', 'number')}."
    return f"{count(len(table), kind.removesuffix('s').replace('_', ' '))}."


def _etest(layout: Layout, notes: list[str]) -> pa.Table:
    lots = layout.ids("lot", required=True)
    sites = layout.ids("site")
    if not layout.has("site") and layout.has("x"):
        sites = pc.binary_join_element_wise(layout.ids("x"), layout.ids("y"), ",")
    places = {
        "lot": lots,
        "wafer_key": layout.filled("wafer", layout.wafer_keys(lots), required=layout.has("wafer")),
        "site": pc.replace_substring_regex(pc.utf8_upper(sites), r"^(?:SITE|S)?[ _#]*0*(\d+)$", r"\1"),
        "product": layout.ids("product"),
        "time": layout.times(),
    }
    found = readings.read(layout, notes)
    results = found.results.filter(pc.is_finite(found.results["value"]))
    if not len(results):
        raise InputError(f"{layout.table.name} has no values of any parameter.")
    tests = found.tests.take(results["test"])
    return pa.table(
        {name: cells.take(results["row"]) for name, cells in places.items()}
        | {name: tests[name] for name in ("low", "high", "unit")}
        | {"parameter": tests["name"], "value": results["value"]}
    )


def _limits(layout: Layout, notes: list[str]) -> pa.Table:
    layout.require("parameter", "number")
    layout.require("low", "high")
    tests, code, _ = readings.listed_tests(layout, with_values=False)
    scope = {name: layout.ids(name) for name in ("product", "revision")}
    table = pa.Table.from_pylist(tests, readings.TESTS).take(code)
    owner, first = codes(table["name"], table["number"], *scope.values())
    if (clashes := np.flatnonzero(code != code[first[owner]])).size:
        column = layout.fields["parameter" if layout.has("parameter") else "number"]
        earlier = layout.table.row_numbers[first[owner[clashes[0]]]]
        raise layout.table.error(int(clashes[0]), column, f"has other limits in row {earlier}")
    return pa.table(
        {"parameter": table["name"], **{name: table[name] for name in table.column_names}, **scope}
    )


def _history(layout: Layout, notes: list[str]) -> pa.Table:
    layout.require("tool", "chamber")
    lots = layout.ids("lot", required=True)
    rows = {
        "lot": lots,
        "step": _steps(layout),
        "tool": layout.ids("tool" if layout.has("tool") else "chamber"),
        "chamber": layout.ids("chamber" if layout.has("tool") else ""),
        "time": layout.times(),
    }
    return _for_each_wafer(pa.table(rows), layout.wafer_keys(lots))


def _steps(layout: Layout) -> pa.Array:
    """A numbered step is "2100 Poly etch": people ask by its name, and names such as Clean recur."""
    steps, names = layout.ids("step", required=True), layout.ids("step_name")
    # One name for each number, so that a blank cell does not split a step in two.
    named = pc.is_valid(names)
    first = names.filter(named).take(pc.index_in(steps, steps.filter(named)))
    joined = pc.binary_join_element_wise(steps, first, " ", null_handling="skip")
    return pc.if_else(pc.match_substring_regex(steps, r"\pL{3}"), steps, joined)


def _changes(layout: Layout, notes: list[str]) -> pa.Table:
    layout.require("time")
    layout.require("description")
    return pa.table(
        {
            "time": layout.filled("time", layout.times()),
            "area": layout.ids("area"),
            "tool": layout.ids("tool"),
            "description": layout.filled("description", layout.text("description")),
        }
    )


def _genealogy(layout: Layout, notes: list[str]) -> pa.Table:
    if layout.has("parent") or sum(map(layout.has, LOT_CHAIN)) < 2:
        layout.require("parent")
        links = [
            (layout.ids("parent"), layout.ids("child", required=True), pc.utf8_lower(layout.ids("relation")))
        ]
    else:
        links, parents = [], None
        for earlier, later in pairwise(filter(layout.has, LOT_CHAIN)):
            parents = layout.ids(earlier) if parents is None else pc.coalesce(layout.ids(earlier), parents)
            links.append((parents, layout.ids(later), pa.repeat(later.removesuffix("_lot"), len(parents))))
    wafers, times = layout.wafer_keys(links[0][0]), layout.times()
    tables = [
        _for_each_wafer(pa.table({"parent": parent, "child": child, "kind": kind, "time": times}), wafers)
        for parent, child, kind in links
    ]
    joined = pa.concat_tables(tables)
    joined = joined.filter(pc.not_equal(pc.utf8_upper(joined["parent"]), pc.utf8_upper(joined["child"])))
    return joined.group_by(joined.column_names, use_threads=False).aggregate([])


def _chip_ids(layout: Layout, notes: list[str]) -> pa.Table:
    lots = layout.ids("lot", required=True)
    return pa.table(
        {
            "chip_id": layout.chip_ids(required=True),
            "lot": lots,
            "wafer_key": layout.wafer_keys(lots),
            "x": layout.integers("x"),
            "y": layout.integers("y"),
            "later_lot": layout.ids("later_lot"),
        }
    )


def _for_each_wafer(rows: pa.Table, wafers: pa.Array) -> pa.Table:
    """A row for each wafer of a cell such as "1-12, 15". No wafer, or "all", stands for the whole lot."""
    coded = wafers.fill_null("ALL").dictionary_encode()
    listed = pa.array(map(_wafers_in, coded.dictionary.to_pylist()), pa.list_(pa.string())).take(
        coded.indices
    )
    return rows.take(pc.list_parent_indices(listed)).append_column("wafer_key", listed.flatten())


def _wafers_in(text: str) -> list[str | None]:
    if text in _ALL_WAFERS:
        return [None]
    ranges = [_WAFER_RANGE.fullmatch(part) for part in re.split(r"\s*[,;]\s*|(?<=\d) +(?=W?\d)", text)]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in ranges if match]
    return [str(number) for span in spans for number in span] if all(ranges) and all(spans) else [text]


_READERS: dict[str, Callable[[Layout, list[str]], pa.Table]] = {
    "etest": _etest,
    "limits": _limits,
    "history": _history,
    "changes": _changes,
    "genealogy": _genealogy,
    "chip_ids": _chip_ids,
}
