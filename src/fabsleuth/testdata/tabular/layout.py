"""Where things are in a table: its fields' columns, its rows of limits, and facts above its header."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabsleuth.core import table_cells
from fabsleuth.core.errors import InputError
from fabsleuth.core.table import HEADER_WITHIN_ROWS, Table
from fabsleuth.core.table_columns import header_key, match_headers
from fabsleuth.testdata.names import wafer_key
from fabsleuth.testdata.tabular.vocabulary import KINDS, WORDS, field_of, keys_of
from fabsleuth.testdata.units import is_unit

TEST_FIELDS = ["parameter", "number", "low", "high", "unit"]
_ROW_LABELS = field_of(TEST_FIELDS)
_FACTS = field_of(
    [
        *("lot", "sublot", "wafer", "time", "product", "stage", "tester", "probe_card", "load_board"),
        *("handler", "facility", "operator", "program", "revision", "temperature"),
    ]
)
_STATISTICS, _COUNTERS = keys_of("statistics"), keys_of("counters")
_SAMPLE_ROWS = 200
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?")
_MOST_TEMPERATURES = 6
_FLAG = rf"^({'|'.join(WORDS['yes'] + WORDS['no'])})([.,]0+)?$"
NUMBER = r"^[('<>+−–-]? ?[.,]?\d[\d.,'’\s\x{a0}\x{202f}]*(e[+−-]?\d+)?[)-]?$"


@dataclass(frozen=True)
class Layout:
    """A table read as one kind.

    Attributes:
        table: Only the rows of data. A fact above the header, such as "Lot: A1", has become a column.
        fields: The column of each field that was found.
        test_rows: For tests in columns, the rows that give their "low", "high", "unit" and "number".
        width: How many columns the file itself has.
    """

    kind: str
    table: Table
    fields: dict[str, int]
    test_rows: dict[str, list[str]]
    width: int

    def has(self, *fields: str) -> bool:
        return all(field in self.fields for field in fields)

    def has_any(self, *fields: str) -> bool:
        return any(field in self.fields for field in fields)

    @property
    def is_long(self) -> bool:
        """Whether a row holds one test's value, rather than a column a test."""
        return self.has("value") and self.has_any("parameter", "number")

    def require(self, *choices: str) -> None:
        """Refuse the table unless it has one of these fields."""
        if not self.has_any(*choices):
            raise InputError(
                f"{self.table.name} has no {' or '.join(choices)} column, which {self.kind} needs. Name one "
                f'under [columns.{self.kind}] in fabsleuth.toml, as {choices[0]} = "Header".'
            )

    def refuse_overflow(self) -> None:
        """A cell past the last header means that an unquoted separator has shifted its row."""
        table = self.table
        named = [column for column, text in enumerate(table.header[: self.width]) if text]
        for column in range(max(named, default=0) + 1, 0 if table.typed else self.width):
            if (row := pc.index(table.text(column).is_valid(), True).as_py()) >= 0:
                raise table.error(
                    row, column, "is past the last header; a cell may hold an unquoted separator"
                )

    def text(self, field: str) -> pa.Array:
        return (
            self.table.text(self.fields[field]) if self.has(field) else pa.nulls(len(self.table), pa.string())
        )

    def ids(self, field: str, required: bool = False) -> pa.Array:
        if required:
            self.require(field)
        if field not in self.fields:
            return pa.nulls(len(self.table), pa.string())
        return self.filled(field, self.table.ids(self.fields[field]), required)

    def chip_ids(self, required: bool = False) -> pa.Array:
        ids = self.ids("chip_id", required)
        if (row := pc.index(pc.match_substring_regex(ids, r"^\d[.,]\d+[eE]\+\d+$"), True).as_py()) >= 0:
            problem = "has lost digits, as long numbers do in a spreadsheet. Export the column as text"
            raise self.table.error(row, self.fields["chip_id"], problem)
        return ids

    def filled(self, field: str, cells: pa.Array, required: bool = True) -> pa.Array:
        if required and cells.null_count:
            raise self.table.error(
                pc.index(cells.is_null(), True).as_py(), self.fields[field], "needs a value"
            )
        return cells

    def integers(self, field: str) -> pa.Array:
        """Whole numbers, also when a word leads them, as in "Bin 7" or "S3"."""
        if field not in self.fields:
            return pa.nulls(len(self.table), pa.int64())
        cells = pc.replace_substring_regex(self.ids(field), r"^(?i:[hs]?bin|site|s|b)[ _#]*(\d+)$", r"\1")
        return self.table.with_column(self.fields[field], cells).integers(self.fields[field])

    def times(self) -> pa.Array:
        """The time of each row, which may be split into a date and a time of day."""
        if "time" not in self.fields:
            return pa.nulls(len(self.table), pa.timestamp("us"))
        column = self.fields["time"]
        days = self.table.times(column)
        if "clock" not in self.fields or not self.looks_like(self.fields["clock"], r"^\d{1,2}:\d\d"):
            return days
        joined = pc.binary_join_element_wise(pc.strftime(days, "%Y-%m-%d"), self.ids("clock"), " ")
        return pc.coalesce(
            self.table.with_column(self.fields["clock"], joined).times(self.fields["clock"]), days
        )

    def wafer_keys(self, lots: pa.Array) -> pa.Array:
        pairs = pc.binary_join_element_wise(self.ids("wafer"), lots.fill_null(""), "\0").dictionary_encode()
        keys = [wafer_key(*pair.split("\0", 1)) for pair in pairs.dictionary.to_pylist()]
        return pa.array(keys, pa.string()).take(pairs.indices)

    def sample(self, column: int) -> pa.Array:
        """The first cells that hold something."""
        cells = table_cells.without_missing(self.table.text(column)[: 5 * _SAMPLE_ROWS]).drop_null()
        if not len(cells):
            cells = table_cells.without_missing(self.table.text(column)).drop_null()
        return cells[:_SAMPLE_ROWS]

    def looks_like(self, column: int, pattern: str, share: float = 0.5) -> bool:
        cells = self.sample(column)
        return bool(
            pc.match_substring_regex(cells, pattern, ignore_case=True).true_count > share * len(cells)
        )

    def is_plainly_numeric(self, column: int) -> bool:
        """A quick look, which spares most of a wide table's columns the slower ones."""
        cells = self.table.text(column)[:4].to_pylist()
        return any(cells) and all(_PLAIN_NUMBER.fullmatch(cell) for cell in cells if cell)

    def holds_verdicts(self, column: int) -> bool:
        return not self.is_plainly_numeric(column) and self.looks_like(
            column, f"^({'|'.join(WORDS['passing'] + WORDS['failing'])})$"
        )

    @cached_property
    def spare_columns(self) -> list[int]:
        """The named columns that no field takes. Tests in columns are among them."""
        taken = {
            column
            for field, column in self.fields.items()
            if self.is_long or field not in [*TEST_FIELDS, "value"]
        }
        ignored = self.table.settings.mapping(self.kind, KINDS[self.kind]).get("ignore", [])
        left_out = _COUNTERS | {"", *map(header_key, ignored)}
        keys = map(header_key, self.table.header)
        return [column for column, key in enumerate(keys) if column not in taken and key not in left_out]


def lay_out(table: Table, kind: str) -> Layout:
    usual, own = KINDS[kind], table.settings.mapping(kind, KINDS[kind])
    rows = [*table.above, table.header, *table.head(HEADER_WITHIN_ROWS)]
    here = len(table.above)
    known = {header_key(name) for names in (*usual.values(), *own.values()) for name in names}
    if kind != "limits":
        known -= _ROW_LABELS.keys()

    def names_in(row: list[str]) -> int:
        cells = [cell for cell in row[:100] if cell and not cell.endswith(":")]
        named = len({header_key(cell) for cell in cells} & known)
        return named if named > 1 and not (row is not table.header and _pairs(cells, known)) else 0

    at = max([here, *range(len(rows))], key=lambda index: names_in(rows[index]))
    header = rows[at]
    test_rows, end = _test_rows(rows, at) if kind in ("datalog", "etest") else ({}, at)
    if names := test_rows.pop("parameter", None):
        header = [
            text if header_key(text) in known else name or text
            for text, name in zip(header, names, strict=True)
        ]
    elif at > here:
        header = [text or name for text, name in zip(header, table.header, strict=True)]
    body = table.headed_at(end - here - 1) if end > here else table
    body = _with_facts(_without_footer(replace(body, header=header)), rows[: min(at, end)], kind)
    layout = Layout(kind, body, match_headers(body.header, usual, own), test_rows, len(header))
    return replace(layout, fields=_fitting(layout, own))


def _fitting(layout: Layout, own: Collection[str]) -> dict[str, int]:
    """The fields, corrected where a usual header turns out to stand over something else."""
    fields = dict(layout.fields)

    def move(field: str, to: str | None, when: Callable[[int], bool]) -> None:
        if field in fields and field not in own and when(fields[field]):
            column = fields.pop(field)
            if to in KINDS[layout.kind]:
                fields.setdefault(to, column)

    def varies(column: int) -> bool:
        return len(layout.sample(column).unique()) > _MOST_TEMPERATURES or layout.looks_like(
            column, r"[.,]\d*[1-9]"
        )

    def is_flag(column: int) -> bool:
        return layout.holds_verdicts(column) or layout.looks_like(column, _FLAG, share=0.95)

    def is_time(column: int) -> bool:
        return layout.looks_like(column, r"\d[-/.]\w+[-/.]\d|\d:\d\d|[a-z]{3}.*\d{4}")

    move("value", "verdict", layout.holds_verdicts)
    move("value", "verdict", lambda column: not layout.is_long and is_flag(column))
    for field in ("pass", "fail", "verdict"):
        move(field, None, lambda column: not is_flag(column))
    move("clock", "time", lambda _: "time" not in fields)
    move("test_time", "time", is_time)
    move("time", "test_time", lambda column: layout.looks_like(column, r"^\d{1,4}([.,]\d+)?$|^\d+:[\d:.]+$"))
    move("test_time", None, lambda column: not layout.looks_like(column, NUMBER))
    move("temperature", None, varies)
    move("x", None, lambda _: "y" not in fields)
    move("y", None, lambda _: "x" not in fields)
    move("child", "fab_lot", lambda _: "parent" not in fields)
    move("fab_lot", "child", lambda _: "parent" in fields)
    if layout.kind == "datalog" and not layout.is_long:
        move("unit", "serial", lambda column: layout.looks_like(column, r"\d$"))
    return fields


def _pairs(cells: list[str], known: set[str]) -> bool:
    """Whether a row reads "Lot, A1, Wafer, 3"."""
    return len(cells) % 2 == 0 and [header_key(cell) in known for cell in cells] == [True, False] * (
        len(cells) // 2
    )


def _test_rows(rows: list[list[str]], at: int) -> tuple[dict[str, list[str]], int]:
    """The labelled rows above the header and just under it, and the last row that is not data."""
    found: dict[str, list[str]] = {}
    end = at
    for index, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        if index == at or not cells:
            continue
        label = header_key(cells[0])
        if label in _ROW_LABELS and row.index(cells[0]) < len(row) - 1:
            # Min and Max are limits unless rows with plainer labels are there too.
            if _ROW_LABELS[label] not in found or label not in _STATISTICS:
                found[_ROW_LABELS[label]] = ["" if cell is cells[0] else cell for cell in row]
        elif index > at and not row[0] and _are_units(cells):
            found["unit"] = row
        elif index > at and label not in _STATISTICS:
            break
        end = max(end, index)
    return found, end


def _are_units(cells: list[str]) -> bool:
    bare = [cell.strip("()[]") for cell in cells if cell != "-"]
    return all(re.fullmatch(r"[(\[]\D.*|-", cell) for cell in cells) or sum(map(is_unit, bare)) * 2 > len(
        bare
    )


def _without_footer(table: Table) -> Table:
    """Without closing rows such as "Mean" or "End of report"."""
    tail = table.take(np.arange(max(len(table) - 12, 0), len(table))).head(12) if len(table) else []
    extra = 0
    for row in reversed(tail):
        cells = [cell for cell in row if cell]
        remark = len(cells) == 1 < len(row) and (" " in cells[0] or not header_key(cells[0]))
        if not remark and header_key(cells[0]) not in _STATISTICS:
            break
        extra += 1
    return table.take(np.arange(len(table) - extra)) if extra else table


def _with_facts(table: Table, above: list[list[str]], kind: str) -> Table:
    """Facts written as "Lot: A1" or "Lot, A1" become columns, unless the table has the column."""
    if kind not in ("datalog", "etest"):
        return table
    present = table.match(kind, KINDS[kind])
    for row in above:
        parts = [
            part for cell in row if cell for part in re.split(r"(?<=\D)\s*[:=]\s*", cell, maxsplit=1) if part
        ]
        for label, value in zip(parts[::2], parts[1::2], strict=False):
            field = _FACTS.get(header_key(label))
            if field in KINDS[kind] and field not in present and (field != "time" or _is_date(table, value)):
                present[field] = len(table.header)
                cells = pa.repeat(pa.scalar(value, pa.string()), len(table))
                table = replace(table, header=[*table.header, label], columns=[*table.columns, cells])
    return table


def _is_date(table: Table, text: str) -> bool:
    try:
        table_cells.parse_times(pa.array([text]), lambda: table.settings.day_first)
    except table_cells.BadCell:
        return False
    return True
