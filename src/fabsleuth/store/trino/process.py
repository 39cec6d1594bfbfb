"""The process that runs one untrusted query on Trino, after the same checks as on DuckDB.

Trino is sent only what `translation` wrote from a SELECT over the given views, in a session with no catalog.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from fabsleuth.core.errors import Unavailable
from fabsleuth.store import query_process
from fabsleuth.store.trino import translation
from fabsleuth.store.trino.functions import Untranslatable
from fabsleuth.store.trino.server import Failed
from fabsleuth.store.trino.tables import Columns, Table, Tables


class Remote(NamedTuple):
    """Where and how Trino finds the tables that a query names."""

    tables: Tables
    used: list[Table]
    views: dict[str, str]
    columns: dict[str, Columns]


def _answer(request: query_process.Request) -> Iterator[Any]:
    remote = Remote(*request.remote)
    end = time.monotonic() + request.seconds

    def rows(connection: Any, request: query_process.Request) -> Iterator[Any]:
        names = connection.sql(request.query).columns
        try:
            query, read = translation.translate(
                translation.parse(request.query), remote.columns, careful=True
            )
            views = {name: view for name, view in remote.views.items() if name in read}
            sent = translation.with_views(views, query) if views else query
            with closing(remote.tables.stream(sent, remote.used, end - time.monotonic())) as found:
                wanted = islice(found, request.most_rows)
                yield names
                while batch := list(islice(wanted, query_process.BATCH_ROWS)):
                    yield batch
            return
        except Untranslatable as error:
            reason = f"Trino has no equal of {error}"
        except Failed as error:
            if error.code == "EXCEEDED_TIME_LIMIT":
                raise query_process.Refused(query_process.stopped(f"{request.seconds:g} s")) from None
            if not error.in_statement or error.code == "PERMISSION_DENIED":
                raise
            reason = f"Trino could not take it ({error.code})"
        yield {"notice": f"This query ran on this machine, over the same files: {reason}."}
        yield from query_process.rows_of(connection, request)

    try:
        yield from query_process.answer(request, rows)
    except Unavailable as error:
        yield Unavailable(str(error))


if __name__ == "__main__":
    query_process.serve(query_process.Request, _answer)
