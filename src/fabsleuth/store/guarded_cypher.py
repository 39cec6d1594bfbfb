"""Cypher that a user or a model wrote: one query that only reads the graph.

A read-only database is not enough: Ladybug still reads and writes files through LOAD FROM and COPY TO, and
Neo4j fetches URLs through LOAD CSV and procedures. Neither offers a parse tree, so the text is held to a
subset of Cypher in which this module and the engines cannot disagree about where a string or a word ends.
"""

import re
from pathlib import Path

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.store import graph_process
from fabsleuth.store.guarded_sql import MOST_QUERY_CHARACTERS, Limits, converse, start

_TOKEN = re.compile(
    r"""
    '(?:[^'\\]|\\['"\\nt])*' | "(?:[^"\\]|\\['"\\nt])*" | `[^`\\]+`
    | [A-Za-z_]\w* | \d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w)
    | /(?![/*]) | [-+*%^=<>!~|&:.,(){}\[\]]
    """,
    re.VERBOSE | re.ASCII,
)
_OPENERS = {"match", "optional", "with", "unwind", "return"}
_BARRED = {
    *("load", "copy", "attach", "detach", "install", "uninstall", "import", "export", "call", "use", "show"),
    *(
        "create",
        "insert",
        "merge",
        "set",
        "remove",
        "delete",
        "drop",
        "alter",
        "foreach",
        "update",
        "terminate",
    ),
    *("begin", "commit", "rollback", "checkpoint", "copy_csv", "copy_parquet", "nextval"),
}
_BUILT_IN_SPACES = {"date", "datetime", "localdatetime", "duration", "point"}


def checked(query: str) -> str:
    """The query without a closing semicolon. Raises UsageError unless it is one query that reads."""
    if len(query) > MOST_QUERY_CHARACTERS or "\0" in query:
        raise UsageError(f"A query is text of at most {MOST_QUERY_CHARACTERS:,} characters.")
    query, tokens, position = query.strip().removesuffix(";"), [], 0
    while position < len(query):
        if found := _TOKEN.match(query, position):
            tokens.append(found[0].casefold())
        elif query[position] not in " \t\r\n":
            raise UsageError(
                f'The query is refused at "{query[position : position + 20]}". '
                "Write one statement, with no comments, parameters or Unicode escapes."
            )
        position = found.end() if found else position + 1
    if not tokens or tokens[0] not in _OPENERS:
        raise UsageError("Only one MATCH … RETURN is allowed: the graph is read-only.")
    padded = ["", "", "", *tokens, ""]
    for third, second, before, token, after in zip(*(padded[n:] for n in range(5)), strict=False):
        is_property = before == "." and second.isidentifier()
        if token in _BARRED and not is_property:
            raise UsageError(f"{token.upper()} is not allowed: a query only reads the graph.")
        # Plug-ins such as APOC add functions that run other queries or read files.
        in_a_space = (before == "." and (second not in _BUILT_IN_SPACES or third == ".")) or token[0] == "`"
        if after == "(" and in_a_space:
            raise UsageError(f"{token}() is not allowed: a query calls only Cypher's own functions.")
    return query


def run_on_file(query: str | None, file: Path, limits: Limits) -> list[Row]:
    """The first rows of a query on a Ladybug file, or with no query the graph's schema."""
    request = graph_process.Request(
        None if query is None else checked(query),
        str(file),
        limits.memory_megabytes,
        limits.rows,
        limits.seconds,
    )
    with start(graph_process.__name__) as process:
        try:
            return converse(process, request, limits)
        finally:
            process.kill()
