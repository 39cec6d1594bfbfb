"""Read-only SQL over the test data and its context."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from pydantic import Field

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding, Row, Source
from fabsleuth.core.settings import Section
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import as_name, count
from fabsleuth.lab import Lab

FINDING_ROWS, FINDING_MEGABYTES = 1_000, 4
WHOLE_ROWS, WHOLE_MEGABYTES = 3_000_000, 400
_STATED_ROWS, _STATED_COLUMNS, _STATED_CHARACTERS = 5, 8, 80
CONTEXT_TABLES = ("etest", "history", "changes", "genealogy", "chip_ids")


class SqlSettings(Section):
    """`[sql]`: what one query may take."""

    seconds: float = Field(30, gt=0)
    memory_megabytes: int = Field(1000, ge=100)


@tool()
def sql(lab: Lab, query: str) -> Finding:
    """Run one read-only SQL SELECT on the test data, for a question that no other tool covers.

    The dialect is DuckDB's. Tables: parts(part_id, file, product, lot, wafer, wafer_key, stage, x, y, site,
    hard_bin, soft_bin, passed, is_first, is_final, tester, tested_at), tests(test_id, number, name, kind,
    unit), results(part_id, test_id, pin, occurrence, value, low, high, passed), failures(part_id, test_id),
    datalog_text(file, text), etest, history, changes, genealogy, chip_ids. DESCRIBE lists a table's columns.
    A retested die has several rows in parts: final yield is count(is_final and passed) / count(is_first).

    Args:
        query: One SELECT statement.
    """
    return query_finding(_run(lab, query, FINDING_ROWS + 1, FINDING_MEGABYTES), query)


def query_finding(rows: list[Row], query: str) -> Finding:
    cut = f"Only the first {FINDING_ROWS:,} rows are given. Aggregate, or use `fabsleuth sql` for all."
    caveats = [cut] if len(rows) > FINDING_ROWS else []
    summary = " ".join([_describe(rows), *caveats])
    return Finding(
        summary=summary, rows=rows[:FINDING_ROWS], caveats=caveats, sources=[Source(kind="sql", ref=query)]
    )


def query_rows(lab: Lab, query: str) -> list[Row]:
    """All the rows of a query. More than `WHOLE_ROWS` are refused rather than cut."""
    rows = _run(lab, query, WHOLE_ROWS + 1, WHOLE_MEGABYTES)
    if len(rows) > WHOLE_ROWS:
        raise UsageError(f"The result has over {WHOLE_ROWS:,} rows. Aggregate, or query a lot at a time.")
    return rows


def _run(lab: Lab, query: str, rows: int, megabytes: int) -> list[Row]:
    from fabsleuth.store.guarded_sql import Limits, run_select
    from fabsleuth.store.warehouse import Folder
    from fabsleuth.testdata import selection

    def context_table(name: str) -> Any:
        from fabsleuth.testdata import context

        return getattr(context, name)(lab)

    everything = cache(partial(selection.everything, lab))
    tables: dict[str, Callable[[], Any]]
    tables = {name: partial(lambda name: everything().definition(name), name) for name in selection.TABLES}
    tables |= {name: cache(partial(context_table, name)) for name in CONTEXT_TABLES}
    settings = lab.settings.section("sql", SqlSettings)
    limits = Limits(rows, megabytes, settings.seconds, settings.memory_megabytes)
    on_trino = partial(_on_trino, everything, tables) if lab.settings.trino else None
    return run_select(query, tables, Folder(lab.root), limits, on_trino, lab.notice)


def _on_trino(everything: Callable[[], Any], tables: Mapping[str, Any], names: list[str]) -> tuple[Any, ...]:
    trino = everything().trino
    for name in set(names) & set(CONTEXT_TABLES):
        trino.add(name, tables[name]())
    return trino.tables, trino.used, trino.views(names), {name: trino.columns[name] for name in names}


def _describe(rows: list[Row]) -> str:
    if not rows:
        return "The query returns no rows."
    if len(rows) == 1:
        return f"The query gives {_cells(rows[0])}."
    size = f"over {FINDING_ROWS:,} rows" if len(rows) > FINDING_ROWS else count(len(rows), "row")
    first = f", starting with these {_STATED_ROWS}" if len(rows) > _STATED_ROWS else ""
    return f"The query returns {size}{first}: {'; '.join(map(_cells, rows[:_STATED_ROWS]))}."


def _cells(row: Row) -> str:
    def text(value: Any) -> str:
        written = "NULL" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
        return written if len(written) <= _STATED_CHARACTERS else f"{written[:_STATED_CHARACTERS]}…"

    return ", ".join(
        f"{name} = {as_name(text(value))}" for name, value in list(row.items())[:_STATED_COLUMNS]
    )
