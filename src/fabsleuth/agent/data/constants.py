"""Applies the rule that a typed constant is not evidence to written queries, in SQL or Cypher."""

import re

from fabsleuth.agent.literals import refuse_invented_values
from fabsleuth.core.errors import UsageError

_VALUE = r"(?:'[^']*'|-?[\d.]+)"


def refuse_constants(language: str, query: str) -> None:
    """Raise `UsageError` if the query could return a figure or a text that was typed, not computed."""
    if language == "cypher":
        query = _as_sql(query)
    refuse_invented_values("sql", {"query": query})
    if typed := re.search(r"(?i)(?:\bselect|,)\s*('[^']*')\s*(?:\bas\b|\bfrom\b)", query):
        raise UsageError(
            f"The query selects the constant {typed[1]}. Only values computed from the data count."
        )


def _as_sql(query: str) -> str:
    """Enough of a translation for that check: filters become comparisons, and RETURN becomes SELECT."""
    query = re.sub(r'"([^"]*)"', lambda text: "'" + text[1].replace("'", "") + "'", query)
    query = re.sub(r"(:\s*\w+\s*)\{([^{}]*)\}", lambda node: node[1] + node[2].replace(":", "="), query)
    query = re.sub(rf"(?i)\bin\s*\[((?:\s*{_VALUE}\s*,?)+)\]", r"IN (\1)", query)
    query = re.sub(r"\*\s*\d*\.\.\d*\s*\]", "]", query)
    query = re.sub(r"(?i)\b(?:(?:starts|ends)\s+with|contains|skip)\b", "=", query)
    query = re.sub(r"(?i)\b(?:date|datetime|timestamp)\(('[^']*')\)", r"\1", query)
    query = re.sub(r"(?i)\b(?:return|with)\b", "SELECT", query)
    return f"{query} FROM graph" if re.search(r"(?i)\bmatch\b", query) else query
