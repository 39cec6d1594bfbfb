"""Keeps a model from passing off its own figures and words as results, by writing them into a call."""

import re
from collections.abc import Mapping
from typing import Any

from fabsleuth.core.errors import UsageError
from fabsleuth.core.run import Evidence

QUERY_TOOLS = ("sql", "cypher")
DATA_AGENT = "query_data"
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
# An inspection is kept on record, under these labels and judged in this way.
_RECORDED = {"inspect_image": ("lot", "machine", "product", "max_void_pct", "mask", "region")}
_ADVICE = re.compile(r"(?i)(?:is|are|safe|ok|okay|ready|fit|be|to|can|must)[\W_]+(?:ship|scrap|releas|safe)")


def is_neutral(number: float) -> bool:
    return abs(number) in _NEUTRAL


def gives_advice(label: str) -> bool:
    """Whether a label that a model chose for a figure, such as `safe_to_ship`, is a claim of its own."""
    return bool(_ADVICE.search(label))


def refuse_unasked_record(tool: str, arguments: Mapping[str, Any], question: str) -> None:
    """Raise `UsageError` if a call would put something on record in a way that the user did not name."""
    asked = re.findall(r"\w+", question.casefold())
    for name in _RECORDED.get(tool, ()):
        value = arguments.get(name)
        text = f"{value:g}" if isinstance(value, float) else str(value)
        # "$lots" in a workflow stands for a name in the question.
        is_given = value is not None and not re.fullmatch(r"\$[a-z_]+", text)
        if is_given and not set(re.findall(r"\w+", text.casefold())) <= set(asked):
            raise UsageError(f"{name} goes on record, so it must come from the question. Leave it out.")


def written_query(evidence: Evidence) -> str:
    """The SQL or Cypher whose rows the evidence holds, or "" for any other tool's."""
    if evidence.tool == DATA_AGENT:
        return evidence.finding.sources[0].ref
    return str(evidence.arguments["query"]) if evidence.tool in QUERY_TOOLS else ""


def refuse_invented_values(tool: str, arguments: Mapping[str, Any]) -> None:
    """Raise `UsageError` if a query could return a figure that was typed rather than computed."""
    if tool not in QUERY_TOOLS:
        return
    query = _as_sql(arguments["query"]) if tool == "cypher" else arguments["query"]
    typed = [
        n for n in _CONSTANT.findall(_HARMLESS.sub(" ", query)) if not is_neutral(float(n.replace("_", "")))
    ]
    bare = re.search(rf"(?:\bselect|,)\s*({_NUMBER})\s*(?:\bas\b|\bfrom\b)", query, re.IGNORECASE)
    if bare and float(bare[1]) != 1:
        typed.append(bare[1])
    typed += re.findall(r"(?i)\bselect\s+('[^']*')(?:\s+as\s+\w+)?\s+from\b", query)
    if gives_advice(re.sub(rf"(?i)(?:[<>=]|like)\s*{_VALUE}", " ", query)):
        raise UsageError("The query writes advice into its result. Name each column for what it measures.")
    if typed:
        raise UsageError(
            f"The query selects the constant {typed[0]}. Only values computed from the data count."
        )
    if not re.search(r"\bfrom\b", query, re.IGNORECASE):
        raise UsageError("The query reads no table. Only values computed from the data count.")


def _as_sql(query: str) -> str:
    """Enough of a translation from Cypher: filters become comparisons, and RETURN becomes SELECT."""
    query = re.sub(r'"([^"]*)"', lambda text: "'" + text[1].replace("'", "") + "'", query)
    query = re.sub(r"(:\s*\w+\s*)\{([^{}]*)\}", lambda node: node[1] + node[2].replace(":", "="), query)
    query = re.sub(rf"(?i)\bin\s*\[((?:\s*{_VALUE}\s*,?)+)\]", r"IN (\1)", query)
    query = re.sub(r"\*\s*\d*\.\.\d*\s*\]", "]", query)
    query = re.sub(r"(?i)\b(?:(?:starts|ends)\s+with|contains|skip)\b", "=", query)
    query = re.sub(r"(?i)\b(?:date|datetime|timestamp)\(('[^']*')\)", r"\1", query)
    query = re.sub(r"(?i)\b(?:return|with)\b", "SELECT", query)
    return f"{query} FROM graph" if re.search(r"(?i)\bmatch\b", query) else query
