"""The process that runs one untrusted query. `guarded_sql` starts it, watches it and can kill it.

It reads a `Request` from stdin. It writes the column names, then batches of rows, then None; or a refusal.
A notice, as a dict, starts the answer again.
"""

import json
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fabsleuth.store.warehouse import connect

BATCH_ROWS = 10_000
# A SELECT can hold DELETE or COPY in its WITH, so the kinds of node are listed and all others refused.
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}
_BARRED_FUNCTIONS = {"getenv", "current_setting", "json_serialize_plan", "write_log"}
_ONLY_SELECT = "Only one SELECT is allowed: the data is read-only."


class Request(NamedTuple):
    query: str
    tables: list[str]
    views: dict[str, str]
    folders: list[str]
    settings: dict[str, str]
    most_rows: int
    seconds: float
    remote: tuple[Any, ...] = ()


class Refused(Exception):
    pass


def stopped(limit: str) -> str:
    return f"The query was stopped at its limit of {limit}. Narrow it or aggregate."


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def _check(connection: Any, request: Request) -> None:
    [(serialised,)] = connection.execute("SELECT json_serialize_sql(?)", [request.query]).fetchall()
    tree = json.loads(serialised)
    if tree["error"] and "max_expression_depth" in tree["error_message"]:
        raise Refused("The query is nested over 1,000 deep, which is the limit. Simplify it.")
    if tree["error"] and tree["error_type"] == "parser":
        raise Refused(f"The query cannot be parsed: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise Refused(_ONLY_SELECT)
    nodes = list(_nodes(tree))
    own = {entry["key"].lower() for node in nodes if "cte_map" in node for entry in node["cte_map"]["map"]}
    for node in nodes:
        kind = str(node.get("type"))
        if kind.endswith("_NODE") and kind not in _QUERY_NODES:
            raise Refused(_ONLY_SELECT)
        if (
            kind == "TABLE_FUNCTION"
            and (name := node["function"].get("function_name", "")) not in _TABLE_FUNCTIONS
        ):
            raise Refused(f"{name}() is not allowed. The tables are {', '.join(request.tables)}.")
        if node.get("function_name", "").lower() in _BARRED_FUNCTIONS:
            raise Refused(f"{node['function_name']}() is not allowed.")
        if kind == "BASE_TABLE":
            *schema, name = (part.lower() for part in node["qualified_name"]["path"])
            # DuckDB reads a name such as "a.csv" as a file, wherever no WITH covers it.
            known = name in request.views or (name in own and "." not in name)
            if not (known and schema in ([], ["main"])) and schema != ["information_schema"]:
                table = ".".join([*schema, name])
                raise Refused(f"There is no table {table}. The tables are {', '.join(request.tables)}.")


def rows_of(connection: Any, request: Request) -> Iterator[Any]:
    result = connection.execute(request.query)
    yield [column[0] for column in result.description]
    left = request.most_rows
    while left and (rows := result.fetchmany(min(left, BATCH_ROWS))):
        left -= len(rows)
        yield rows


def answer(request: Request, run: Callable[[Any, Request], Iterator[Any]] = rows_of) -> Iterator[Any]:
    import duckdb

    try:
        connection = connect(**request.settings)
        _check(connection, request)
        connection.execute("SET allowed_directories = ?", [request.folders])
        connection.execute("SET enable_external_access = false")
        for name, definition in request.views.items():
            connection.execute(f"CREATE VIEW {name} AS {definition}")
        connection.execute("SET lock_configuration = true")
        yield from run(connection, request)
        yield None
    except Refused as error:
        yield str(error)
    except duckdb.OutOfMemoryException:
        yield f"The query needs over {request.settings['memory_limit']} of memory. Narrow it or aggregate."
    except (duckdb.Error, ValueError, OverflowError, RecursionError, ImportError) as error:
        yield f"The query failed. {str(error).split('LINE 1')[0].strip()[:1000]}"


def serve(shape: Callable[..., Any], answer: Callable[[Any], Iterator[Any]]) -> None:
    request = shape(*pickle.load(sys.stdin.buffer))
    # If the watcher dies, nothing else would stop this process.
    timer = threading.Timer(request.seconds + 5, os._exit, [1])
    timer.daemon = True
    timer.start()
    for message in answer(request):
        pickle.dump(message, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    serve(Request, answer)
