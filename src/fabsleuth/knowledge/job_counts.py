"""Counts of jobs, in all or by one of their fields."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from fabsleuth.knowledge import index, search
from fabsleuth.knowledge.entries import Numbers, as_text, from_text, is_among
from fabsleuth.knowledge.filters import NO_FILTERS, JobFilters
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_selection import select_jobs, tally
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import jobs

_MOST_LOOKED_UP = 20_000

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
        slips: The query's words that were taken for slips, and what for.
    """

    total: int
    groups: list[tuple[str, int]]
    unrecorded: int
    scope: str
    unmatched: list[str]
    slips: dict[str, str]


def count_jobs(lab: Lab, by: str, query: str = "", filters: JobFilters = NO_FILTERS) -> JobCounts:
    """Count by a column of `jobs` or by a period. With a query, only the jobs that hold all its words."""
    current = index.snapshot(lab)
    entries, asked = search.entries_holding(lab, query) if query.strip() else (None, None)
    unmatched, slips = (asked.unmatched, asked.slips) if asked else ([], {})
    column = jobs.c.date if by in PERIODS else jobs.c[by]
    with lab.database.read() as connection:
        condition, scope = select_jobs(connection, filters, current)
        if entries is not None:
            counts = _count_holding(connection, column, condition, np.sort(entries))
        elif filters == NO_FILTERS:
            counts = tally(connection, current, column.name)
        else:
            counted = sa.select(column, sa.func.count()).where(condition).group_by(column)
            counts = dict(connection.execute(counted).all())
    named = {value: counts[value] for value in sorted(filter(None, counts))}
    groups = _through_time(named, PERIODS[by]) if by in PERIODS else _by_name(named, current.glossary, by)
    total = sum(counts.values())
    return JobCounts(total, groups, total - sum(named.values()), scope, unmatched, slips)


def mechanism_tally(lab: Lab, other_than: str) -> Counter[str]:
    """How many jobs, but for one, record each spelling of a mechanism."""
    current = index.snapshot(lab)
    with lab.database.read() as connection:
        own = connection.scalars(sa.select(jobs.c.mechanism).where(jobs.c.job == id_key(other_than)))
        counts = Counter(tally(connection, current, "mechanism")) - Counter(own)
    del counts[""]
    return counts


def _count_holding(
    connection: sa.Connection, column: sa.Column[Any], condition: sa.ColumnElement[bool], entries: Numbers
) -> dict[Any, int]:
    """Count the jobs that are among the entries, or have a passage that is."""
    tied = sa.select(passages.c.entry, jobs.c.entry).join(jobs, jobs.c.job == passages.c.job)
    passage, job = np.array(connection.execute(tied).all(), np.int64).reshape(-1, 2).T
    entries = np.union1d(entries, job[is_among(passage, entries)])
    if len(entries) <= _MOST_LOOKED_UP:
        found = sa.select(column).where(condition, jobs.c.entry.in_(entries.tolist()))
        return Counter(connection.scalars(found))
    groups = connection.execute(sa.select(column, as_text(jobs.c.entry)).where(condition).group_by(column))
    counts = {value: int(is_among(from_text(listed), entries).sum()) for value, listed in groups}
    return {value: number for value, number in counts.items() if number}


def _through_time(days: dict[date, int], period: Callable[[date], str]) -> list[tuple[str, int]]:
    """Every period from the first to the last, with those that have no job."""
    counts: Counter[str] = Counter()
    for day, number in days.items():
        counts[period(day)] += number
    months = (
        range(min(days).year * 12 + min(days).month - 1, max(days).year * 12 + max(days).month)
        if days
        else ()
    )
    return [
        (name, counts[name]) for name in dict.fromkeys(period(date(m // 12, m % 12 + 1, 1)) for m in months)
    ]


def _by_name(values: dict[str, int], glossary: Glossary, by: str) -> list[tuple[str, int]]:
    """Spellings of one name count together, under the commonest. So do a mechanism's synonyms."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, number in values.items():
        concept = glossary.canonical(value) if by in ("mechanism", "failure_mode") else None
        spellings[concept or id_key(value)][value] = number
    groups = [(group.most_common(1)[0][0], group.total()) for group in spellings.values()]
    return sorted(groups, key=lambda group: (-group[1], group[0]))
