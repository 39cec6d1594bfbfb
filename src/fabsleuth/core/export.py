"""Rows as files for a spreadsheet, in which text stays text."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row, columns_of, plain

RowsForm = Literal["csv", "xlsx"]

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767

_FORMULA = re.compile(r"(?![+-]?[\d.]+(?:[eE][+-]?\d+)?$)(?:\s*[=+@-]|[\t\r])")


def to_csv(rows: Sequence[Row]) -> bytes:
    """UTF-8 with the mark that Excel needs. Text that would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in line]
        for line in _lines(rows)
    )
    return text.getvalue().encode("utf-8-sig")


def to_xlsx(rows: Sequence[Row]) -> bytes:
    import xlsxwriter

    lines = _lines(rows)
    longest = max((len(cell) for line in lines for cell in line if isinstance(cell, str)), default=0)
    if len(lines) > SHEET_ROWS or len(lines[0]) > SHEET_COLUMNS or longest > CELL_CHARACTERS:
        raise UsageError(
            f"A sheet holds {SHEET_ROWS:,} rows, {SHEET_COLUMNS:,} columns and {CELL_CHARACTERS:,} "
            "characters a cell, and these rows need more. Export them as CSV."
        )
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.write_row(0, 0, lines[0], book.add_format({"bold": True}))
        for number, line in enumerate(lines[1:], 1):
            sheet.write_row(number, 0, line)
        sheet.freeze_panes(1, 0)
        sheet.autofit(400)
    return file.getvalue()


WRITERS = {"csv": to_csv, "xlsx": to_xlsx}


def _lines(rows: Sequence[Row]) -> list[list[Any]]:
    """The header, which holds every row's keys, and then the rows."""
    header = columns_of(rows)
    return [header, *([_cell(plain(row.get(key))) for key in header] for row in rows)]


def _cell(value: Any) -> Any:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return ", ".join(map(str, value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
