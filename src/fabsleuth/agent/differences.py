"""The figures in which two findings of the same call differ."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from pydantic import BaseModel

from fabsleuth.core.finding import Finding, Row, columns_of, is_number

# Sums made in parallel differ in their last bits from one time to the next.
_SAME = 1e-9
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])|\n+")
_NUMBERED = re.compile(r"(\w+_)?(id|lot|wafer|site|bin|number|pin|page|region|x|y)")


class Change(BaseModel):
    """One value then and now. A row that came or went is one change, with the row as its value.

    Attributes:
        row: The row's names, such as "lot A123, wafer 7". Empty for what is not in a row.
        figure: The column, "row", or "summary" for a sentence, "verdicts", "causes" or "steps".
    """

    row: str = ""
    figure: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.figure == "summary":
            return f"then: {_text(self.old)}\nnow:  {_text(self.new)}"
        if self.figure == "row":
            return f"{'gone' if self.new is None else 'new'}: {_text(self.old or self.new)}"
        return f"{f'{self.row}: ' if self.row else ''}{self.figure} {_text(self.old)} → {_text(self.new)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(cell)}" for name, cell in value.items() if cell is not None)
    return f"{value:.7g}" if isinstance(value, float) else "none" if value is None else str(value)


def differences(old: Finding, new: Finding) -> list[Change]:
    return [
        *_summary_changes(old.summary, new.summary),
        *_judged(old, new),
        *_row_changes(old.rows, new.rows),
    ]


def _summary_changes(old: str, new: str) -> Iterator[Change]:
    """The sentences that differ, since a summary also states figures that are in no row."""
    then, now = _SENTENCE_END.split(old), _SENTENCE_END.split(new)
    for edit, start, end, new_start, new_end in SequenceMatcher(None, then, now, False).get_opcodes():
        if edit != "equal":
            for before, after in zip_longest(then[start:end], now[new_start:new_end]):
                yield Change(figure="summary", old=before, new=after)


def _judged(old: Finding, new: Finding) -> Iterator[Change]:
    verdicts = [sorted(f"{item.subject}: {item.value}" for item in side.verdicts) for side in (old, new)]
    pairs = {"verdicts": verdicts, "causes": [old.causes, new.causes], "steps": [old.steps, new.steps]}
    return (Change(figure=name, old=then, new=now) for name, (then, now) in pairs.items() if then != now)


def _row_changes(old: list[Row], new: list[Row]) -> Iterator[Change]:
    """Rows are paired by their names, so one new lot does not make every lot after it seem changed."""
    keys = [] if len(old) == len(new) == 1 else _naming_columns(old, new)
    then, now = _by_name(_without(old, new), keys), _by_name(_without(new, old), keys)
    for name in then | now:
        before, after = then.get(name), now.get(name)
        if before is None or after is None:
            yield Change(row=name, figure="row", old=before, new=after)
            continue
        for column in before | after:
            if not _same(before.get(column), after.get(column)):
                yield Change(row=name, figure=column, old=before.get(column), new=after.get(column))


def _without(rows: list[Row], others: list[Row]) -> list[Row]:
    """The rows with no twin among the others, so that a new order is no change even in unnamed rows."""
    twins, left = Counter(json.dumps(row, sort_keys=True) for row in others), []
    for row in rows:
        twins[text := json.dumps(row, sort_keys=True)] -= 1
        if twins[text] < 0:
            left.append(row)
    return left


def _naming_columns(old: list[Row], new: list[Row]) -> list[str]:
    """The first columns of names or identifying numbers, as many as tell the rows apart."""
    rows, keys = old + new, list[str]()
    for column in columns_of(rows):
        kinds = {type(row.get(column)) for row in rows} - {type(None)}
        if kinds == {str} or (kinds and kinds <= {str, int} and _NUMBERED.fullmatch(column.lower())):
            keys.append(column)
            if all(len({_name(row, keys) for row in side}) == len(side) for side in (old, new)):
                break
    return keys


def _by_name(rows: list[Row], keys: Sequence[str]) -> dict[str, Row]:
    named, seen = {}, Counter[str]()
    for row in rows:
        name = _name(row, keys)
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}".strip()] = row
    return named


def _name(row: Row, keys: Sequence[str]) -> str:
    return ", ".join(f"{key} {row[key]}" for key in keys if row.get(key) is not None)


def _same(old: Any, new: Any) -> bool:
    if is_number(old) and is_number(new) and float in (type(old), type(new)):
        return math.isclose(old, new, rel_tol=_SAME)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    return bool(old == new)
