"""The parts that a wide or long datalog lists, and their readings."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fabsleuth.core.table_columns import header_key, split_unit
from fabsleuth.core.wording import listing
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.names import stage_name, wafer_key
from fabsleuth.testdata.tabular import readings
from fabsleuth.testdata.tabular.layout import Layout
from fabsleuth.testdata.units import base_unit, scaled

_TEXTS = [
    *(
        "product",
        "lot",
        "sublot",
        "wafer",
        "serial",
        "hard_bin_name",
        "soft_bin_name",
        "tester",
        "probe_card",
    ),
    *("load_board", "handler", "facility", "operator", "program", "revision", "temperature", "mode"),
]
_INTEGERS = ["x", "y", "site", "head", "hard_bin", "soft_bin"]
_FINAL = re.compile(r"(final[ _-]?test|final)|ft|class|pkg|package|qa|eqc|slt", re.IGNORECASE)
_SORT = re.compile(r"(wafer[ _-]?(?:sort|probe|test)|sort|probe)|cp|ws|wp|ews", re.IGNORECASE)


@dataclass(frozen=True)
class Log:
    """A datalog as its table states it. A part's `passed` is null where only limits can tell.

    Attributes:
        tests: `readings.TESTS`.
        results: `readings.RESULTS`, whose `row` is a row of `parts`.
    """

    parts: pa.Table
    tests: pa.Table
    results: pa.Table

    def take(self, rows: NDArray[np.intp]) -> "Log":
        """The log of only these parts, in this order."""
        new_row = np.full(len(self.parts), -1, np.int32)
        new_row[rows] = np.arange(len(rows))
        owner = new_row[self.results["row"].to_numpy()]
        results = self.results.set_column(0, "row", pa.array(owner)).filter(owner >= 0)
        return Log(self.parts.take(rows), self.tests, results)


def joined(logs: list[Log]) -> Log:
    results, parts, tests = [], 0, 0
    for log in logs:
        moved = log.results.set_column(0, "row", pc.add(log.results["row"], pa.scalar(parts, pa.int32())))
        results.append(moved.set_column(1, "test", pc.add(moved["test"], pa.scalar(tests, pa.int32()))))
        parts, tests = parts + len(log.parts), tests + len(log.tests)
    return Log(
        pa.concat_tables(log.parts for log in logs),
        pa.concat_tables(log.tests for log in logs),
        pa.concat_tables(results),
    )


def read_log(layout: Layout, notes: list[str]) -> Log:
    if layout.is_long:
        layout.require("serial", "chip_id", "x")
    found = readings.read(layout, notes)
    rows, results = _rows(layout), found.results
    flags = _flags(layout, rows["hard_bin"])
    if layout.is_long:
        part, first = _insertions(
            rows, codes(found.tests["name"], found.tests["number"])[0][results["test"].to_numpy()]
        )
        results = results.set_column(0, "row", pa.array(part, pa.int32()))
        if _are_of_tests(layout, flags, part):
            results, flags = results.set_column(3, "passed", flags), pa.nulls(len(flags), pa.bool_())
        rows, flags = rows.take(first), flags.take(first)
    bins, good = rows["hard_bin"], layout.table.settings.pass_bins
    by_bin = pc.if_else(bins.is_valid(), pc.is_in(bins, pa.array(good, pa.int32())), None)
    if pc.any(pc.and_(flags.is_null(), bins.is_valid())).as_py():
        notes.append(f"Bin {listing(good, joiner='or')} is taken as a pass (pass_bins under [columns]).")
    return Log(rows.append_column("passed", pc.coalesce(flags, by_bin)), found.tests, results)


def _rows(layout: Layout) -> pa.Table:
    table = layout.table
    columns = {field: layout.ids(field) for field in _TEXTS}
    for field in _INTEGERS:
        values = layout.integers(field)
        if (row := pc.index(pc.greater(pc.abs(values), 2**31 - 1), True).as_py()) >= 0:
            raise table.error(row, layout.fields[field], "is too large")
        columns[field] = values.cast(pa.int32())
    if not layout.has("hard_bin"):
        columns["hard_bin"], columns["hard_bin_name"] = columns["soft_bin"], columns["soft_bin_name"]
    for field in ("lot", "wafer"):
        # An empty cell among filled ones would silently make a lot or a stage of its own.
        mixed = columns[field].null_count < len(table) and (field == "lot" or not layout.has("stage"))
        layout.filled(field, columns[field], required=mixed)
    if not layout.has("wafer") and layout.has("x") and wafer_key(table.sheet).isdigit():
        columns["wafer"] = pa.repeat(table.sheet, len(table))
    stage = _stages(layout.ids("stage"), columns["wafer"].is_valid(), columns["temperature"])
    others = {"chip_id": layout.chip_ids(), "tested_at": layout.times(), "test_time": _test_times(layout)}
    return pa.table(columns | others | {"stage": stage})


def _stages(names: pa.Array, on_wafer: pa.Array, temperatures: pa.Array) -> pa.Array:
    """A stage that names itself as final test is one, even if its units know their wafer."""

    def stage(name: str | None, has_wafer: bool, temperature: str | None) -> str:
        for pattern, at_sort in ((_FINAL, False), (_SORT, True)):
            if match := pattern.match(name or ""):
                return stage_name(at_sort, match.string[len(match[1] or "") :].strip(" _-"), temperature)
        return stage_name(has_wafer, name, temperature)

    code, first = codes(names, on_wafer, temperatures)
    distinct = zip(*(cells.take(first).to_pylist() for cells in (names, on_wafer, temperatures)), strict=True)
    return pa.array([stage(*row) for row in distinct], pa.string()).take(code)


def _test_times(layout: Layout) -> pa.Array:
    if not layout.has("test_time"):
        return pa.nulls(len(layout.table), pa.float64())
    name, unit = split_unit(layout.table.header[layout.fields["test_time"]])
    # A column named for STDF's TEST_T holds milliseconds.
    power = base_unit(unit or ("ms" if header_key(name) == "testt" else "s"))[0]
    values = layout.table.numbers(layout.fields["test_time"]).to_numpy(zero_copy_only=False)
    return pa.array(scaled(values, power), from_pandas=True)


def _flags(layout: Layout, bins: pa.ChunkedArray) -> pa.Array:
    for field, one_means in (("pass", True), ("fail", False)):
        if layout.has(field):
            return readings.verdicts(layout.table, layout.fields[field], one_means)
    # Ones and zeros under "Pass/Fail" may mean either, and bins do better than a guess.
    column = layout.fields.get("verdict")
    if column is None or not (layout.holds_verdicts(column) or bins.null_count == len(bins)):
        return pa.nulls(len(layout.table), pa.bool_())
    return readings.verdicts(
        layout.table, column, True if layout.looks_like(column, "^(true|false)$") else None
    )


def _insertions(rows: pa.Table, test: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Each row's insertion, and each insertion's first row. A first test again is a retest."""
    identity = ["product", "lot", "sublot", "wafer", "stage", "serial", "chip_id", "x", "y", "site", "head"]
    unit, first = codes(*rows.select(identity).columns)
    order = np.argsort(unit, kind="stable")
    opens = (test == test[first[unit]])[order]
    # The same test in the very next row, with the same bin, is its second run on one insertion.
    bins = rows["hard_bin"].fill_null(-1).to_numpy()[order]
    opens[1:] &= ~(opens[:-1] & (np.diff(order) == 1) & (np.diff(unit[order]) == 0) & (np.diff(bins) == 0))
    insertion = np.empty(len(unit), np.int64)
    insertion[order] = opens.cumsum()
    return codes(pa.array(insertion))


def _are_of_tests(layout: Layout, flags: pa.Array, part: NDArray[np.int64]) -> bool:
    """Whether a long table's pass column judges each result, rather than repeating the part's verdict."""
    failed, rows = (
        np.bincount(part, pc.invert(flags).fill_null(False).to_numpy(zero_copy_only=False)),
        np.bincount(part),
    )
    if ((failed > 0) & (failed < rows)).any():
        return True
    headers = (layout.table.header[layout.fields[f]] for f in ("pass", "fail", "verdict") if layout.has(f))
    return not ((failed > 1).any() or "part" in next(headers, "part").casefold())
