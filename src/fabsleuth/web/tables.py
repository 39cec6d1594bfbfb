"""Rows as a page shows them: numbers with their units, and names as links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from fabsleuth.core.finding import IN_THE_ROWS_UNIT, Row, columns_of, heading
from fabsleuth.core.wording import percent, quantity

MOST_ROWS = 300
_LABELS = {
    "id",
    "number",
    "bin",
    "hard_bin",
    "soft_bin",
    "x",
    "y",
    "site",
    "year",
    "ticket",
    "part_id",
    "test_id",
}
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):[\d.]+")
_LONG_TEXT = 48


@dataclass(frozen=True)
class Cell:
    text: str
    style: str = ""
    link: str | None = None
    order: float | None = None


@dataclass(frozen=True)
class Table:
    """`headings` have the style of their column. `more` counts the rows that were left out."""

    headings: list[Cell]
    rows: list[list[Cell]]
    more: int


def table(rows: Sequence[Row], columns: Sequence[str] = ()) -> Table:
    """The first rows, without the columns that are empty in all of them."""
    shown = rows[:MOST_ROWS]
    names = columns or columns_of(shown)
    names = [name for name in names if any(row.get(name) not in (None, "", []) for row in shown)]
    if IN_THE_ROWS_UNIT.intersection(names):
        names = [name for name in names if name != "unit"]
    cells = [[cell(name, row) for name in names] for row in shown]
    numeric = [any(row[index].style == "number" for row in cells) for index in range(len(names))]
    headings = [Cell(heading(name), "number" * right) for name, right in zip(names, numeric, strict=True)]
    return Table(headings, cells, len(rows) - len(shown))


def cell(name: str, row: Row) -> Cell:
    value = row.get(name)
    if value is None or value == "":
        return Cell("")
    if isinstance(value, bool):
        alarming = (
            not value if name == "passed" else value and name in ("outlier", "over_limit", "destructive")
        )
        return Cell("yes" if value else "no", "alert" if alarming else "" if value else "faint")
    if isinstance(value, int | float):
        return Cell(_number(name, value, row), "number", _link(name, row), value)
    text = _text(value)
    if name in ("verdict", "strength"):
        return Cell(text, "badge")
    return Cell(text, "prose" if len(text) > _LONG_TEXT else "", _link(name, row))


def address(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def job_address(job: str) -> str:
    return f"/jobs/{quote(job, safe='')}"


def _number(name: str, value: float, row: Row) -> str:
    if name.endswith("_pct"):
        return percent(value)
    if name in IN_THE_ROWS_UNIT and "unit" in row:
        return quantity(value, row["unit"] and str(row["unit"]))
    if isinstance(value, int):
        return str(value) if name in _LABELS else f"{value:,}"
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e9 or not value else f"{value:.3g}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in value.items() if item not in (None, "", []))
    text = value.isoformat() if isinstance(value, datetime) else str(value)
    return " ".join(moment.groups()) if (moment := _MOMENT.fullmatch(text)) else text


def _link(name: str, row: Row) -> str | None:
    value = row[name]
    if name == "lot":
        return address("/lot", lot=value)
    if name == "wafer" and "lot" in row:
        return address("/wafer", lot=row["lot"], wafer=value, stage=row.get("stage"))
    if name == "test":
        return address("/test", test=value, lot=row.get("lot"))
    if name == "job" or (name == "id" and isinstance(value, str)):
        return job_address(str(value))
    if name == "ticket":
        return f"/review/{quote(str(value), safe='')}"
    return f"/runs/{quote(str(row['run_id']), safe='')}" if name == "question" and "run_id" in row else None
