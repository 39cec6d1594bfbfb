"""Filters as a condition on the `jobs` table, with each name checked against what the jobs hold."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.wording import listing, unknown
from fabsleuth.knowledge import terms
from fabsleuth.knowledge.filters import JobFilters
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.index import Snapshot
from fabsleuth.knowledge.jobs import names_around
from fabsleuth.store.tables.jobs import job_lots, jobs


class JobSelection(NamedTuple):
    """`description` reads "package QFN-32 or QFN-48, since 2024-01-01", and is empty with no filter."""

    condition: sa.ColumnElement[bool]
    description: str


def tally(connection: sa.Connection, current: Snapshot, column: str) -> dict[Any, int]:
    """How many of all jobs have each value of a column."""
    if column not in current.tallies:
        query = sa.select(jobs.c[column], sa.func.count()).group_by(jobs.c[column])
        current.tallies[column] = dict(connection.execute(query).all())
    return current.tallies[column]


def select_jobs(connection: sa.Connection, filters: JobFilters, current: Snapshot) -> JobSelection:
    conditions: list[sa.ColumnElement[bool]] = []
    described = []
    for column, names in named_filters(filters).items():
        if names:
            known = sorted(filter(None, tally(connection, current, column)))
            meant = {name: values_meant(column, name, known, current.glossary) for name in names}
            if absent := [name for name, found in meant.items() if not found]:
                raise CannotAnswer(unknown(f"job with {column}", absent[0], known))
            values = sorted({value for found in meant.values() for value in found})
            conditions.append(jobs.c[column].in_(values))
            described.append(f"{column} {listing(values, most=4, joiner='or')}")
    if filters.lots:
        keys = [_lot(connection, name) for name in filters.lots]
        conditions.append(jobs.c.job.in_(sa.select(job_lots.c.job).where(job_lots.c.lot.in_(keys))))
        described.append(f"lot {listing(filters.lots, joiner='or')}")
    if (filters.since or filters.until) and connection.scalar(sa.select(sa.func.max(jobs.c.date))) is None:
        raise CannotAnswer("No job has a date. Name the export's date column as opened in [columns.jobs].")
    if filters.since:
        conditions.append(jobs.c.date >= filters.since)
        described.append(f"since {filters.since}")
    if filters.until:
        conditions.append(jobs.c.date <= filters.until)
        described.append(f"until {filters.until}")
    return JobSelection(sa.and_(sa.true(), *conditions), ", ".join(described))


def named_filters(filters: JobFilters) -> dict[str, list[str]]:
    """The names that are asked for in each field of a job."""
    return {
        "package": filters.packages,
        "product": filters.products,
        "customer": filters.customers,
        "mechanism": filters.mechanisms,
        "status": [filters.status] if filters.status else [],
    }


def values_meant(column: str, name: str, known: list[str], glossary: Glossary) -> list[str]:
    """The recorded values that a name means: "QFN" means "VQFN-48" too, and "ESD" its long form."""
    key = id_key(name)
    same = [value for value in known if id_key(value) == key]
    if same and column in ("product", "status"):
        return same
    words = terms.query_words(name, glossary)
    exact_ids = [word.term for word in words if word.term.startswith(terms.ID)]

    def is_meant(value: str) -> bool:
        held = set(terms.index_terms(value, glossary))
        if f"{id_key(value)}-".startswith(f"{key}-") and column in ("product", "package"):
            return True
        return held.issuperset(exact_ids) and all(word.is_in(held) for word in words)

    return same + (list(filter(is_meant, known)) if words else [])


def _lot(connection: sa.Connection, name: str) -> str:
    key = id_key(name)
    if connection.scalar(sa.select(job_lots.c.lot).where(job_lots.c.lot == key).limit(1)) is None:
        known = names_around(connection, job_lots.c.name, job_lots.c.lot, key)
        raise CannotAnswer(unknown("job with lot", name, known))
    return key
