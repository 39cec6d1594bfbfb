"""Counts of jobs, in all or by one of their fields."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from typing import NamedTuple

import sqlalchemy as sa

from fabsleuth.knowledge import index, search
from fabsleuth.knowledge.filters import NO_FILTERS, JobFilters
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_selection import select_jobs
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import jobs

PERIODS: dict[str, Callable[[date], str]] = {
    "year": lambda day: str(day.year),
    "quarter": lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
    "month": lambda day: f"{day:%Y-%m}",
}


class JobCounts(NamedTuple):
    """Counts of jobs.

    Attributes:
        groups: Names and counts, from the largest down or through time.
        unrecorded: How many of the jobs lack the field.
        unmatched: The query's words that no job or document holds.
    """

    total: int
    groups: list[tuple[str, int]]
    unrecorded: int
    scope: str
    unmatched: list[str]


def count_jobs(lab: Lab, by: str, query: str = "", filters: JobFilters = NO_FILTERS) -> JobCounts:
    """Count by a column of `jobs` or by a period. With a query, only the jobs that hold all its words."""
    glossary = index.snapshot(lab).glossary
    entries, unmatched = search.entries_holding(lab, query) if query.strip() else (None, [])
    column = jobs.c.date if by in PERIODS else jobs.c[by]
    with lab.database.read() as connection:
        condition, scope = select_jobs(connection, filters, glossary)
        rows = connection.execute(sa.select(jobs.c.job, jobs.c.entry, column).where(condition)).all()
        if entries is not None:
            holding = set(entries.tolist())
            tied = connection.execute(
                sa.select(passages.c.job, passages.c.entry).where(passages.c.job.is_not(None))
            )
            by_document = {job for job, entry in tied if entry in holding}
            rows = [row for row in rows if row[1] in holding or row[0] in by_document]
    values = [row[2] for row in rows if row[2]]
    groups = _through_time(values, PERIODS[by]) if by in PERIODS else _by_name(values, glossary, by)
    return JobCounts(len(rows), groups, len(rows) - len(values), scope, unmatched)


def _through_time(days: list[date], period: Callable[[date], str]) -> list[tuple[str, int]]:
    """Every period from the first to the last, with those that have no job."""
    counts = Counter(map(period, days))
    months = (
        range(min(days).year * 12 + min(days).month - 1, max(days).year * 12 + max(days).month)
        if days
        else ()
    )
    return [
        (name, counts[name]) for name in dict.fromkeys(period(date(m // 12, m % 12 + 1, 1)) for m in months)
    ]


def _by_name(values: Iterable[str], glossary: Glossary, by: str) -> list[tuple[str, int]]:
    """Spellings of one name count together, under the commonest. So do a mechanism's synonyms."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, number in Counter(values).items():
        concept = glossary.canonical(value) if by in ("mechanism", "failure_mode") else None
        spellings[concept or id_key(value)][value] = number
    groups = [(group.most_common(1)[0][0], group.total()) for group in spellings.values()]
    return sorted(groups, key=lambda group: (-group[1], group[0]))
