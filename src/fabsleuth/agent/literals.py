"""Keeps a model from passing off its own figures as results, by writing them into a query."""

import re
from collections.abc import Mapping
from typing import Any

from fabsleuth.core.errors import UsageError

_NUMBER = r"-?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_VALUE = rf"(?:(?:date|timestamp)\s*)?(?:'(?:[^']|'')*'|{_NUMBER})"
# Places where a constant selects or shapes data but cannot become a cell.
_HARMLESS = re.compile(
    rf"""
    "[^"]*"
    | (?:[<>=]|\blike|\bilike|\blimit|\boffset|\binterval|\bwhen)\s*{_VALUE}
    | \bbetween\s+{_VALUE}\s+and\s+{_VALUE}
    | \bin\s*\(\s*{_VALUE}(?:\s*,\s*{_VALUE})*\s*\)
    | \b(?:group|order)\s+by(?:[\s,]|\d+|asc|desc)+
    | \b(?:decimal|numeric)\s*\([\d\s,]+\)
    | quantile\w*\([\w.]+,\s*{_NUMBER}\)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CONSTANT = re.compile(rf"(?<![\w.]){_NUMBER}", re.IGNORECASE)
# Digits to round to, multiples of sigma, and factors between units.
_NEUTRAL = {*range(7), 60, 3600, 100, 1e3, 1e6, 1e9, 1e12}


def is_neutral(number: float) -> bool:
    return abs(number) in _NEUTRAL


def refuse_invented_values(tool: str, arguments: Mapping[str, Any]) -> None:
    """Raise `UsageError` if a query could return a figure that was typed rather than computed."""
    if tool != "sql":
        return
    query = arguments["query"]
    typed = [
        n for n in _CONSTANT.findall(_HARMLESS.sub(" ", query)) if not is_neutral(float(n.replace("_", "")))
    ]
    bare = re.search(rf"(?:\bselect|,)\s*({_NUMBER})\s*(?:\bas\b|\bfrom\b)", query, re.IGNORECASE)
    if bare and float(bare[1]) != 1:
        typed.append(bare[1])
    if typed:
        raise UsageError(
            f"The query selects the constant {typed[0]}. Only values computed from the data count."
        )
    if not re.search(r"\bfrom\b", query, re.IGNORECASE):
        raise UsageError("The query reads no table. Only values computed from the data count.")
