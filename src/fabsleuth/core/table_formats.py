"""Delimited text, workbooks and JSON Lines as grids of text, before any header is known."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from python_calamine import CalamineError, CalamineWorkbook

from fabsleuth.core.errors import InputError

Grid = list[pa.Array]

MAX_COLUMNS = 50_000
# In order of preference: a comma may be a decimal mark, the others never are.
_SEPARATORS = "\t;|,"
_LAST_LINE = "\x1e"

csv.field_size_limit(1 << 30)


def delimited_grid(text: str, name: str) -> Grid:
    """A column of text for each field. Row n is what a spreadsheet shows as row n + 1."""
    separator, width = _layout(text)
    _check_width(width, name)
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    # An unclosed quote swallows the added last line, which shows that rows were lost.
    ending = "" if text.endswith(("\n", "\r")) else "\n"
    data = f"{text}{ending}{_LAST_LINE}{separator * (width - 1)}\n".encode()
    names = [str(number) for number in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 25),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} cannot be read as a table; is a quote left open? ({error})") from None
    rows = len(table) + len(ragged)
    if rows - 1 in ragged or table[0][-1].as_py() != _LAST_LINE:
        raise InputError(f"{name}, row {rows}: a quote opens and never closes. Is the file cut off?")
    grid = [column.combine_chunks()[:-1] for column in table.columns]
    if not ragged:
        return grid
    others = _from_rows([next(csv.reader([line], delimiter=separator)) for line in ragged.values()], name)
    order = np.argsort(np.concatenate([np.delete(np.arange(rows - 1), list(ragged)), list(ragged)]))
    width = max(len(grid), len(others))
    pairs = zip(_padded(grid, width), _padded(others, width), strict=True)
    return [pa.concat_arrays(pair).take(order) for pair in pairs]


def _layout(text: str) -> tuple[str, int]:
    """The separator that splits the first rows most evenly, and the usual number of fields."""
    layouts = []
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(text[: 1 << 19], newline=""), delimiter=separator)
        widths = [len(row) for row in islice(rows, 300) if any(row)]
        split = Counter(width for width in widths if width > 1)
        width, usual = max(split.items(), key=lambda item: item[::-1], default=(1, 0))
        layouts.append(((split.total() + usual) / max(len(widths), 1), separator, width))
    _, separator, width = max(layouts, key=lambda layout: layout[0])
    return (separator, width) if width > 1 else (",", 1)


def workbook_grids(data: bytes, name: str) -> Iterator[tuple[str, Grid]]:
    """A cell merged down several rows, as a lot over its wafers often is, counts in each of them."""
    knows_merges = b"opendocument" not in data[:100]
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=knows_merges)
                rows = [[_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
                for (top, left), (bottom, _) in (knows_merges and sheet.merged_cell_ranges) or []:
                    for row in rows[top + 1 : bottom + 1]:
                        # A row that is otherwise empty is only the lower part of a tall row.
                        if any(row) and left < len(row):
                            row[left] = rows[top][left]
                yield title, _from_rows(rows, name)
    except CalamineError as error:
        raise InputError(f"{name} cannot be read as a workbook: {error}") from None


def json_lines_grid(text: str, name: str) -> tuple[list[str], Grid]:
    """The keys, and a column for each. Lists and objects stay JSON text."""
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{name}, line {number}: each line must be one JSON object.")
        records.append(record)
    keys = list(dict.fromkeys(key for record in records for key in record))
    _check_width(len(keys), name)
    return keys, [pa.array([_cell_text(record.get(key)) for record in records], pa.string()) for key in keys]


def _cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _from_rows(rows: Sequence[list[str]], name: str) -> Grid:
    width = max(map(len, rows), default=0)
    _check_width(width, name)
    cells = pc.list_slice(pa.array(rows, pa.list_(pa.string())), 0, max(width, 1), 1, True).flatten()
    return [cells.take(np.arange(column, len(cells), width)) for column in range(width)]


def _padded(grid: Grid, width: int) -> Grid:
    return grid + [pa.nulls(len(grid[0]), pa.string())] * (width - len(grid))


def _check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
