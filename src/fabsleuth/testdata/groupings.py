"""The ways to group parts, as SQL over `parts` and as words."""

from collections.abc import Iterable
from typing import Any, Literal

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row

Grouping = Literal[
    "lot", "wafer", "site", "tester", "probe_card", "load_board", "handler", "operator", "facility",
    "program", "revision", "product", "stage", "temperature", "mode", "file", "slot_parity",
    "day", "week", "month",
]  # fmt: skip
Period = Literal["lot", "wafer", "day", "week", "month"]

CALENDAR = ("day", "week", "month")

# The field of Scope that names the groups of a grouping.
SCOPE_FIELDS = {
    "site": "sites", "tester": "testers", "probe_card": "probe_cards", "load_board": "load_boards",
    "facility": "facilities", "revision": "revisions", "temperature": "temperatures", "mode": "modes",
    "wafer": "wafers", "file": "files", "lot": "lots", "product": "products",
}  # fmt: skip

_EXPRESSIONS = {
    "wafer": "wafer_key",
    "slot_parity": "CASE TRY_CAST(wafer_key AS BIGINT) % 2 WHEN 1 THEN 'odd' WHEN 0 THEN 'even' END",
    "day": "CAST(tested_at AS DATE)",
    "week": "CAST(date_trunc('week', tested_at) AS DATE)",
    "month": "substr(CAST(CAST(tested_at AS DATE) AS VARCHAR), 1, 7)",
}
_NOUNS = {"facility": "test house", "revision": "program revision", "mode": "run mode"}
_PHRASES = {
    "slot_parity": "the {} slots", "day": "{}", "week": "the week of {}", "month": "{}",
    "block": "the block from part {}", "temperature": "{:g} °C", "revision": "revision {}", "mode": "{} mode",
}  # fmt: skip


class Keys:
    """The SQL pieces for some groupings. A wafer is always taken with its lot.

    Attributes:
        columns: The names that the groups have in rows.
        select: Those columns, for a query that ends in `GROUP BY {group}`.
        group: What to group by.
    """

    def __init__(self, by: Iterable[str]) -> None:
        named = [column for name in by for column in (("lot", name) if name == "wafer" else (name,))]
        self.columns = list(dict.fromkeys(named))
        self.group = ", ".join(map(expression, self.columns))
        # Files may spell one wafer in several ways, so it is grouped by its key and shown as written.
        self.select = ", ".join(
            f'{"min(wafer)" if name == "wafer" else expression(name)} AS "{name}"' for name in self.columns
        )

    def of(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[column] for column in self.columns)


def expression(grouping: str) -> str:
    return _EXPRESSIONS.get(grouping, grouping)


def noun(grouping: str) -> str:
    return _NOUNS.get(grouping, grouping.replace("_", " "))


def stage_name(stage: str) -> str:
    return stage.replace("final", "final test", 1) if stage.startswith("final") else stage


def phrase(grouping: str, value: Any) -> str:
    """("site", 3) → "site 3"."""
    if value is None:
        return f"parts with no {noun(grouping)}"
    if grouping == "stage":
        return stage_name(value)
    return _PHRASES.get(grouping, noun(grouping) + " {}").format(value)


def name(row: Row, by: Iterable[str]) -> str:
    """A group as a sentence names it, such as "wafer 3 of lot A123, site 1"."""
    by = list(by)
    words = [phrase(column, row[column]) for column in by if column != "lot" or "wafer" not in by]
    if "wafer" in by and row["lot"] and row["lot"] not in (row["wafer"] or ""):
        words[words.index(phrase("wafer", row["wafer"]))] += f" of lot {row['lot']}"
    return ", ".join(words)


def tick(row: Row, by: Iterable[str], lots: int = 2) -> str:
    """A group as a chart's axis names it."""
    columns = Keys(by).columns
    if "wafer" in columns and (lots == 1 or (row["lot"] or "") in (row["wafer"] or "")):
        columns.remove("lot")
    return " / ".join("none" if row[column] is None else str(row[column]) for column in columns)


def in_order(rows: Iterable[Row], by: Iterable[str]) -> list[Row]:
    """Lots and wafers in the order that they were tested, and other groups by name or number."""
    columns = Keys(by).columns
    timed = bool(columns) and columns[0] == "lot"

    def key(row: Row) -> list[tuple[Any, ...]]:
        values = ([row["tested_at"]] if timed else []) + [row[column] for column in columns]
        return [(value is None, len(value) if isinstance(value, str) else 0, value) for value in values]

    return sorted(rows, key=key)


def require_recorded(rows: list[Row], by: Iterable[str]) -> None:
    for grouping in by:
        if all(row[grouping] is None for row in rows):
            lacking = {"slot_parity": "wafer numbers"} | dict.fromkeys(CALENDAR, "test times")
            raise CannotAnswer(
                f"The data in scope records no {lacking.get(grouping, noun(grouping))}, "
                f"so it cannot be split by {noun(grouping)}."
            )
