"""The one reader of tables: delimited text, workbooks and JSON Lines, as users really save them."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit
from numpy.typing import NDArray

from fabsleuth.core import table_cells, table_formats, table_workbooks
from fabsleuth.core.errors import InputError
from fabsleuth.core.settings import Settings
from fabsleuth.core.table_cells import NO_TEXT, BadCell
from fabsleuth.core.table_columns import ColumnSettings, UsualNames, match_headers
from fabsleuth.core.table_formats import MAX_BYTES
from fabsleuth.core.unpack import Member, members

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson"}
HEADER_WITHIN_ROWS = 100

Column = int | str

# It warns on stderr of each file with a byte that it cannot decode, and does not say which.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, null where empty, with no empty rows. A column is an index or a header.

    Attributes:
        file: The file's name, or "lots.zip/a.csv" for one in an archive.
        sheet: The workbook's sheet, or "".
        row_numbers: Each row's number as a spreadsheet shows it.
        above: The rows above the header, such as titles, each as wide as the header.
        typed: Whether the format stores numbers as numbers, so that a point is always a decimal point.
    """

    path: Path
    file: str
    sheet: str
    header: list[str]
    columns: list[pa.Array]
    row_numbers: NDArray[np.int64]
    above: list[list[str]]
    settings: ColumnSettings
    typed: bool = False

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def name(self) -> str:
        return f'{self.file}, sheet "{self.sheet}"' if self.sheet else self.file

    def match(self, kind: str, usual: UsualNames) -> dict[str, int]:
        """The column of each field of `usual` (field → header names, best first) or of `[columns.KIND]`."""
        return match_headers(self.header, usual, self.settings.mapping(kind, usual))

    def text(self, column: Column) -> pa.Array:
        return self.columns[self._index(column)]

    def ids(self, column: Column) -> pa.Array:
        """Text that names something: a spreadsheet's 3.0, '3 and ="3" are "3", and "n/a" is null."""
        coded = self.text(column).dictionary_encode()
        return table_cells.parse_ids(coded.dictionary).take(coded.indices)

    def numbers(self, column: Column) -> pa.Array:
        """The column as float64, null where it is empty or "n/a"."""
        return self._parse(column, table_cells.parse_numbers, lambda: self.decimal_mark)

    def integers(self, column: Column) -> pa.Array:
        values = self.numbers(column)
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        if (bad := pc.index(whole, False).as_py()) >= 0:
            raise self.error(bad, column, "is not a whole number")
        return values.cast(pa.int64())

    def times(self, column: Column) -> pa.Array:
        """The column as timestamps with no zone, null where it is empty or "n/a"."""
        return self._parse(column, table_cells.parse_times, lambda: self._day_first)

    def rows(self) -> Iterator[tuple[str | None, ...]]:
        for start in range(0, len(self), 10_000):
            yield from zip(
                *(cells[start : start + 10_000].to_pylist() for cells in self.columns), strict=True
            )

    def head(self, count: int) -> list[list[str]]:
        """The first rows, with "" for an empty cell."""
        return _head(self.columns, count)

    def take(self, rows: Sequence[int] | NDArray[np.integer[Any]]) -> Table:
        """The table with only these rows."""
        chosen = np.asarray(rows, np.int64)
        columns = [cells.take(chosen) for cells in self.columns]
        return replace(self, columns=columns, row_numbers=self.row_numbers[chosen])

    def with_column(self, column: int, cells: pa.Array) -> Table:
        """The table with other text in one column."""
        return replace(self, columns=[*self.columns[:column], cells, *self.columns[column + 1 :]])

    def headed_at(self, row: int) -> Table:
        """The table whose header is this row of the present one."""
        *skipped, header = self.head(row + 1)
        return replace(
            self,
            header=header,
            columns=[cells[row + 1 :] for cells in self.columns],
            row_numbers=self.row_numbers[row + 1 :],
            above=[*self.above, *([self.header] if any(self.header) else []), *skipped],
        )

    def error(self, row: int, column: Column, problem: str) -> InputError:
        """An error such as: pcm.csv, row 14: "n/a?" under VTH_N is not a number."""
        index = self._index(column)
        cell = self.columns[index][row].as_py()
        what = "the cell" if cell is None else f'"{cell[:60]}"'
        under = self.header[index] or f"column {index + 1}"
        return InputError(f"{self.name}, row {self.row_numbers[row]}: {what} under {under} {problem}.")

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark to assume for a cell such as "1,234", if the table or the settings show one."""
        return "." if self.typed else table_cells.decimal_mark(self._sample) or self.settings.decimal_mark

    @cached_property
    def _day_first(self) -> bool | None:
        shown = table_cells.day_comes_first(self._sample.to_pylist())
        return self.settings.day_first if shown is None else shown

    @cached_property
    def _sample(self) -> pa.Array:
        rows = max(200_000 // len(self.columns), 10)
        return pa.concat_arrays([cells[:rows] for cells in self.columns]).drop_null()

    def _index(self, column: Column) -> int:
        return column if isinstance(column, int) else self.header.index(column)

    def _parse(self, column: Column, parse: Callable[[pa.Array, Any], pa.Array], hint: Any) -> pa.Array:
        try:
            return parse(self.text(column), hint)
        except BadCell as bad:
            raise self.error(bad.index, column, bad.problem) from None


def read_tables(path: Path, settings: Settings | None = None) -> list[Table]:
    """Every table in a file: one, or one for each sheet or packed table that is not empty."""
    options = settings.section("columns", ColumnSettings) if settings else ColumnSettings()
    tables: list[Table] = []
    inner = ""
    for member in members(path):
        if member.name == path.name or member.suffix in TABLE_SUFFIXES:
            tables += _tables(member, options)
        elif member.name.lower().endswith(".zip"):
            inner = member.name
    if inner and not tables:
        raise InputError(f"{inner} is a zip inside a zip, which is past the limit. Unpack the outer one.")
    return tables


def _tables(member: Member, settings: ColumnSettings) -> Iterator[Table]:
    name = member.name
    if member.position()[1] > MAX_BYTES or len(data := member.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES / 1e9} GB for a table. Split it.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        for sheet, grid in table_workbooks.workbook_grids(data, name):
            if len(table := _tidy(member, sheet, grid, settings, typed=True)):
                yield _find_header(table)
        return
    text = unicodedata.normalize("NFC", decode(data))
    del data
    if text.count("\0", 0, 4096) * 20 > len(text[:4096]):
        raise InputError(f"{name} is neither text nor a workbook. Save it as CSV (UTF-8) or XLSX.")
    if re.match(r'\s*\{\s*"', text):
        keys, grid = table_formats.json_lines_grid(text, name)
        yield replace(_tidy(member, "", grid, settings, typed=True), header=[key.strip() for key in keys])
    elif len(table := _tidy(member, "", table_formats.delimited_grid(text, name), settings, typed=False)):
        yield _find_header(table)


def decode(data: bytes) -> str:
    """Text in the encoding that its byte order mark names, or else UTF-8, or else Windows's."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _tidy(member: Member, sheet: str, grid: list[pa.Array], settings: ColumnSettings, typed: bool) -> Table:
    filled = np.zeros(len(grid[0]) if grid else 0, bool)
    for index, cells in enumerate(grid):
        cells = pc.utf8_trim(cells, " \t\r\n\xa0\u3000\u200b\ufeff\x1a\0")
        grid[index] = pc.if_else(pc.equal(cells, ""), NO_TEXT, cells)
        filled |= grid[index].is_valid().to_numpy(zero_copy_only=False)
    table = Table(
        member.path,
        member.name,
        sheet,
        [""] * len(grid),
        grid,
        np.arange(1, len(filled) + 1),
        [],
        settings,
        typed,
    )
    return table if filled.all() else table.take(np.flatnonzero(filled))


def _head(columns: list[pa.Array], count: int) -> list[list[str]]:
    count = min(count, len(columns[0]))
    cells = pa.concat_arrays([cells[:count] for cells in columns]).fill_null("").to_pylist()
    return [cells[row::count] for row in range(count)]


def _find_header(table: Table) -> Table:
    """The header is the first row of words that is about as full as any, unlike a title or "Lot:, A1"."""
    rows = [[cell for cell in row if cell] for row in table.head(HEADER_WITHIN_ROWS)]
    fullest = max(map(len, rows))

    def is_header(cells: list[str]) -> bool:
        if len(cells) < fullest and (len(cells) < max(3, 0.6 * fullest) or cells[0].endswith(":")):
            return False
        return sum(bool(re.match(r"[+-]?[\d.,/: -]+$", cell)) for cell in cells) <= len(cells) / 2

    sizes = [len(cells) for cells in rows]
    first_full = sizes.index(fullest)
    table = table.headed_at(next((n for n in range(first_full) if is_header(rows[n])), first_full))

    # Files that were joined end to end repeat their header.
    named = [index for index, text in enumerate(table.header) if text][:5]
    same = [pc.equal(table.columns[index], table.header[index]).fill_null(False) for index in named]
    repeated = np.all([mask.to_numpy(zero_copy_only=False) for mask in same], axis=0)
    return table.take(np.flatnonzero(~repeated)) if len(named) > 1 and repeated.any() else table
