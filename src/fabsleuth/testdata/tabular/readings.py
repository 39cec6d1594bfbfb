"""The measurements of a wide or long table, in one shape."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fabsleuth.core import table_cells
from fabsleuth.core.errors import InputError
from fabsleuth.core.finding import Row
from fabsleuth.core.table import Table
from fabsleuth.core.table_cells import BadCell
from fabsleuth.core.table_columns import split_unit
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.tabular.layout import NUMBER, Layout
from fabsleuth.testdata.tabular.vocabulary import WORDS
from fabsleuth.testdata.units import base_unit, is_unit, scaled

MOST_READINGS = 50_000_000

TESTS = pa.schema(
    {
        "name": pa.string(),
        "number": pa.int64(),
        "kind": pa.string(),
        "unit": pa.string(),
        "low": pa.float64(),
        "high": pa.float64(),
    }
)
RESULTS = pa.schema({"row": pa.int32(), "test": pa.int32(), "value": pa.float64(), "passed": pa.bool_()})

_WITH_UNIT = r"^(?P<number>[+−-]?[\d.,]*\d(?:[eE][+-]?\d+)?)[\s\x{a0}]*(?P<unit>[\pL%°][\pL/²2·]*)$"


@dataclass(frozen=True)
class Readings:
    """Values and limits are as written, in the test's `unit`.

    Attributes:
        tests: `TESTS`: a row for each test and set of limits.
        results: `RESULTS`, whose `row` is the table's and whose `test` is a row of `tests`.
    """

    tests: pa.Table
    results: pa.Table


def measured_columns(layout: Layout) -> list[int]:
    """The columns of a wide table that hold numbers, or a test's pass or fail."""
    return [column for column in layout.spare_columns if is_measured(layout, column)]


def is_measured(layout: Layout, column: int) -> bool:
    if layout.is_plainly_numeric(column) or layout.looks_like(column, NUMBER, share=0.3):
        return True
    units = pc.extract_regex(layout.sample(column), _WITH_UNIT).drop_null().field("unit").unique().to_pylist()
    if units and all(map(is_unit, units)) and layout.looks_like(column, _WITH_UNIT):
        return True
    return layout.kind == "datalog" and layout.holds_verdicts(column)


def read(layout: Layout, notes: list[str]) -> Readings:
    return _long(layout) if layout.is_long else _wide(layout, notes)


def verdicts(table: Table, column: int, one_means: bool | None = None) -> pa.Array:
    """Pass or fail in words, or as 1 and 0 if `one_means` says which is which."""
    words = pc.utf8_lower(table.ids(column))
    meaning = dict.fromkeys(WORDS["passing"], True) | dict.fromkeys(WORDS["failing"], False)
    if one_means is not None:
        meaning |= dict.fromkeys(WORDS["yes"], one_means) | dict.fromkeys(WORDS["no"], not one_means)
        # Beside T, an F is "false".
        if pc.any(pc.equal(words, "t")).as_py():
            meaning["f"] = not one_means
    passed = pa.array(meaning.values()).take(pc.index_in(words, pa.array(meaning.keys())))
    if (bad := pc.index(pc.and_(passed.is_null(), words.is_valid()), True).as_py()) >= 0:
        header = table.header[column]
        hint = (
            f'could mean pass or fail. Under [columns.datalog] in fabsleuth.toml, set pass = "{header}" if 1 '
            f'is a pass, or fail = "{header}" if it is a fail'
        )
        is_flag = words[bad].as_py() in WORDS["yes"] + WORDS["no"]
        raise table.error(bad, column, hint if is_flag else "is neither a pass nor a fail")
    return passed


def quantities(table: Table, cells: pa.Array, units: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Numbers that may carry their own unit, as "10 uA" does, in `units` where those are given."""
    try:
        return table_cells.parse_numbers(cells, lambda: table.decimal_mark), units
    except BadCell:
        parts = pc.extract_regex(cells, _WITH_UNIT)
        own = pc.struct_field(parts, "unit")
        known = [unit for unit in own.drop_null().unique().to_pylist() if is_unit(unit)]
        if not known:
            raise
    has_unit = pc.is_in(own, pa.array(known))
    bare = pc.if_else(has_unit, pc.struct_field(parts, "number"), cells)
    values = table_cells.parse_numbers(bare, lambda: table.decimal_mark).to_numpy(zero_copy_only=False)
    own = pc.coalesce(own, units)
    code, first = codes(own, units)
    shifts, final = [], []
    for row in first:
        (power, base), wanted = base_unit(own[row].as_py()), units[row].as_py()
        if wanted and base_unit(wanted)[1] != base:
            raise BadCell(int(row), f"is not in {wanted}")
        shifts.append(power - base_unit(wanted)[0])
        final.append(wanted or base)
    return pa.array(scaled(values, np.array(shifts)[code]), from_pandas=True), pa.array(
        final, pa.string()
    ).take(code)


def column_quantities(layout: Layout, field: str, units: pa.Array) -> tuple[pa.Array, pa.Array]:
    if not layout.has(field):
        return pa.nulls(len(layout.table), pa.float64()), units
    return _in_column(layout.table, layout.fields[field], units)


def _in_column(table: Table, column: int, units: pa.Array) -> tuple[pa.Array, pa.Array]:
    try:
        return quantities(table, table.text(column), units)
    except BadCell as bad:
        raise table.error(bad.index, column, bad.problem) from None


def name_parts(text: str | None) -> tuple[str | None, int | None, str | None]:
    """The name, number and unit in a heading such as "100:Idd (mA)"."""
    name, unit = split_unit(text or "")
    if unit is None or not is_unit(unit):
        name, unit = text or "", None
    if match := re.fullmatch(r"(\d{1,10})(?:\s*:\s*(.+))?", name):
        return match[2] or name, int(match[1]), unit
    return name or None, None, unit


def listed_tests(layout: Layout, with_values: bool) -> tuple[list[Row], NDArray[np.int64], pa.Array]:
    """For a table with a test in each row: its distinct tests, and each row's test and value."""
    names, numbers = layout.ids("parameter"), layout.integers("number")
    layout.filled(
        "parameter" if layout.has("parameter") else "number", pc.coalesce(names, numbers.cast(pa.string()))
    )
    coded = names.dictionary_encode()
    in_names = pa.array([name_parts(name)[2] for name in coded.dictionary.to_pylist()], pa.string())
    headers = (layout.table.header[layout.fields[f]] for f in ("value", "low", "high") if layout.has(f))
    in_header = next(filter(None, (name_parts(header)[2] for header in headers)), None)
    units = pc.coalesce(
        _units(layout.text("unit")), in_names.take(coded.indices), pa.scalar(in_header, pa.string())
    )
    values, units = column_quantities(layout, "value" if with_values else "", units)
    low, units = column_quantities(layout, "low", units)
    high, units = column_quantities(layout, "high", units)
    code, first = codes(names, numbers, units, low, high)
    tests = pa.table({"name": names, "number": numbers, "unit": units, "low": low, "high": high}).take(first)
    rows = tests.to_pylist()
    for test, row in zip(rows, first, strict=True):
        name, number, _ = name_parts(test["name"])
        test |= {
            "name": name,
            "number": number if test["number"] is None else test["number"],
            "kind": "parametric",
        }
        if _crossed(test):
            raise layout.table.error(int(row), layout.fields["low"], "is above the high limit")
    return rows, code, values


def _long(layout: Layout) -> Readings:
    tests, code, values = listed_tests(layout, with_values=True)
    # Some exports give a test's unit and limits only in its first row.
    stated: dict[Any, Row] = {}
    for test in tests:
        first = stated.setdefault((test["name"], test["number"]), test)
        if test["unit"] is None and test["low"] is None and test["high"] is None:
            test |= first
    results = [np.arange(len(code)), code, values, pa.nulls(len(code), pa.bool_())]
    return Readings(pa.Table.from_pylist(tests, TESTS), pa.table(results, RESULTS.names).cast(RESULTS))


def _wide(layout: Layout, notes: list[str]) -> Readings:
    table, columns = layout.table, measured_columns(layout)
    if len(table) * len(columns) > MOST_READINGS:
        raise InputError(f"{table.name} has over {MOST_READINGS:,} values, the limit for a table. Split it.")
    measured = set(columns)
    if words := [
        table.header[c] for c in layout.spare_columns if c not in measured and len(layout.sample(c))
    ]:
        notes.append(f"Left out, as they hold no numbers: {', '.join(words[:8])}{' …' * (len(words) > 8)}.")
    tests = _column_tests(layout, columns)
    batches = []
    for index, (column, test) in enumerate(zip(columns, tests, strict=True)):
        values, passed = pa.nulls(len(table), pa.float64()), pa.nulls(len(table), pa.bool_())
        if layout.holds_verdicts(column):
            test["kind"], passed = "functional", verdicts(table, column)
        else:
            values, units = _in_column(
                table, column, pa.repeat(pa.scalar(test["unit"], pa.string()), len(table))
            )
            if test["unit"] is None and units.null_count < len(units):
                test["unit"] = units.drop_null()[0].as_py()
        rows = pc.indices_nonzero(pc.or_(values.is_valid(), passed.is_valid())).cast(pa.int32())
        test_index = pa.repeat(pa.scalar(index, pa.int32()), len(rows))
        batches.append(
            pa.record_batch([rows, test_index, values.take(rows), passed.take(rows)], schema=RESULTS)
        )
    return Readings(
        pa.Table.from_pylist(tests, TESTS), pa.Table.from_batches(batches, RESULTS).combine_chunks()
    )


def _column_tests(layout: Layout, columns: list[int]) -> list[Row]:
    """The tests of a wide table, from its header and its rows of limits."""
    table = layout.table

    def row(field: str) -> pa.Array:
        cells = layout.test_rows.get(field, [])
        return pa.array(
            [(cells[column] or None) if column < len(cells) else None for column in columns], pa.string()
        )

    parts = [name_parts(table.header[column]) for column in columns]
    units = pc.coalesce(_units(row("unit")), pa.array([unit for _, _, unit in parts], pa.string()))
    found = {}
    for field in ("number", "low", "high"):
        try:
            found[field], units = quantities(table, row(field), units)
        except BadCell as bad:
            what = f'"{row(field)[bad.index]}", the {field} {"limit " * (field != "number")}of'
            raise InputError(
                f"{table.name}: {what} {table.header[columns[bad.index]]}, {bad.problem}."
            ) from None
    tests: list[Row] = pa.table(found | {"unit": units}).to_pylist()
    for test, (name, number, _) in zip(tests, parts, strict=True):
        test |= {
            "name": name,
            "number": number if test["number"] is None else int(test["number"]),
            "kind": "parametric",
        }
        if _crossed(test):
            raise InputError(f"{table.name}: the low limit of {name} is above its high limit.")
    return tests


def _units(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim(cells, "()[] ")
    # "nA" is not "NA".
    kept = pc.if_else(pc.equal(cells, "nA"), cells, table_cells.without_missing(cells))
    return pc.if_else(pc.equal(kept, ""), table_cells.NO_TEXT, kept)


def _crossed(test: Row) -> bool:
    return test["low"] is not None and test["high"] is not None and test["low"] > test["high"]
