"""Delimited text and JSON Lines as grids of text, before any header is known."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fabsleuth.core.errors import InputError

Grid = list[pa.Array]

MAX_BYTES = 1_500_000_000
MAX_COLUMNS = 50_000
MAX_ROWS = 50_000_000
# Rows times columns, for a table with more cells than characters: one stray cell far out makes such a table.
MAX_SPARSE_CELLS = 30_000_000
MAX_JSON_DEPTH = 100
# In order of preference: a comma may be a decimal mark, the others never are.
_SEPARATORS = "\t;|,"
_LAST_LINE = "\x1e"

csv.field_size_limit(1 << 30)


def delimited_grid(text: str, name: str) -> Grid:
    """A column of text for each field. Row n is what a spreadsheet shows as row n + 1."""
    lines = max(text.count("\n"), text.count("\r"))
    separator, width = _layout(text)
    check_size(lines, width, name, len(text))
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
    fields = [next(csv.reader([line], delimiter=separator)) for line in ragged.values()]
    check_size(rows, max(map(len, fields)), name, len(text))
    others = from_rows(fields)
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


def json_lines_grid(text: str, name: str) -> tuple[list[str], Grid]:
    """The keys, and a column for each. Lists and objects stay JSON text."""
    records = []
    check_size(text.count("\n"), 1, name, len(text))
    for number, line in enumerate(text.split("\n"), 1):
        if line.count("[") + line.count("{") > MAX_JSON_DEPTH and _depth(line) > MAX_JSON_DEPTH:
            raise InputError(
                f"{name}, line {number} is nested over {MAX_JSON_DEPTH} deep, which is the limit."
            )
        try:
            record = json.loads(line) if line.strip() else {}
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{name}, line {number}: each line must be one JSON object.")
        records.append(record)
    keys = list(dict.fromkeys(key for record in records for key in record))
    check_size(len(records), len(keys), name, len(text))
    columns = ([cell_text(record.get(key)) for record in records] for key in keys)
    if re.search(r"(?i)\\ud[89a-f]", text):
        return _whole_characters(keys), [pa.array(_whole_characters(cells), pa.string()) for cells in columns]
    return keys, [pa.array(cells, pa.string()) for cells in columns]


def _depth(line: str) -> int:
    brackets = re.sub(r'"(?:[^"\\]|\\.)*+"?|[^"\[\]{}]+', "", line)
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0)


def _whole_characters(texts: list[str]) -> list[str]:
    """JSON can hold half of a surrogate pair, as where an export cut a text short."""
    return [re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts]


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def from_rows(rows: Sequence[list[str]]) -> Grid:
    width = max(map(len, rows), default=0)
    cells = pc.list_slice(pa.array(rows, pa.list_(pa.string())), 0, max(width, 1), 1, True).flatten()
    return [cells.take(np.arange(column, len(cells), width)) for column in range(width)]


def _padded(grid: Grid, width: int) -> Grid:
    return grid + [pa.nulls(len(grid[0]), pa.string())] * (width - len(grid))


def check_size(rows: int, width: int, name: str, characters: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name} has {rows:,} lines; the limit is {MAX_ROWS:,}. Split it.")
    if width <= MAX_COLUMNS and rows * width > max(MAX_SPARSE_CELLS, characters):
        raise InputError(
            f"{name} spans {rows:,} rows by {width:,} columns and is mostly empty; the limit for that is "
            f"{MAX_SPARSE_CELLS:,} cells. Delete the stray cells at its far end."
        )
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
