"""The process that runs one Cypher query on a Ladybug file. It speaks as `query_process` does."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fabsleuth.store.query_process import serve


class Request(NamedTuple):
    """With no query, the answer is the graph's schema."""

    query: str | None
    file: str
    memory_megabytes: int
    most_rows: int
    seconds: float


def _answer(request: Request) -> Iterator[Any]:
    import ladybug

    try:
        pool = request.memory_megabytes * 1_000_000
        connection = ladybug.Connection(ladybug.Database(request.file, read_only=True, buffer_pool_size=pool))
        if request.query is None:
            yield ["pattern", "properties"]
            yield list(_schema(connection))
        else:
            result: Any = connection.execute(request.query)
            yield result.get_column_names()
            yield result.get_n(request.most_rows)
        yield None
    except RuntimeError as error:
        yield f"The query failed. {str(error)[:1000]}"


def _schema(connection: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    def rows(query: str) -> Any:
        return connection.execute(query).get_all()

    for name, kind in rows("CALL show_tables() RETURN name, type ORDER BY type, name"):
        properties = dict.fromkeys(row[0] for row in rows(f"CALL table_info({name!r}) RETURN name"))
        if kind == "NODE":
            sample: Any = next(iter(rows(f"MATCH (n:`{name}`) RETURN n LIMIT 1")), [{}])[0]
            yield f"(:{name})", {key: sample.get(key) for key in properties}
        else:
            for source, target, *_ in rows(f"CALL show_connection({name!r}) RETURN *"):
                yield f"(:{source})-[:{name}]->(:{target})", properties


if __name__ == "__main__":
    serve(Request, _answer)
