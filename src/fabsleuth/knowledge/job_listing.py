"""Keeps the `jobs` table, and the ties of passages to jobs, in line with the records."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from fabsleuth.core.finding import Row
from fabsleuth.knowledge.entries import Numbers, job_entry
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.jobs import read_jobs
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import mentions, passages
from fabsleuth.store.tables.jobs import job_lots, job_records, jobs

_BATCH = 5_000
_FACETS = ("package", "product", "customer", "mechanism", "status", "root_cause", "failure_mode")


def _tally() -> sa.Select[str, int, int]:
    counted = sa.func.count().label("records"), sa.func.max(job_records.c.id).label("last_record")
    return sa.select(job_records.c.job, *counted).group_by(job_records.c.job)


class Change(NamedTuple):
    """The sorted entries that some jobs had, and have now."""

    old: Numbers
    new: Numbers


def relist(lab: Lab) -> None:
    """List anew each job whose records changed."""
    tally = _tally().subquery()
    same = sa.and_(jobs.c.records == tally.c.records, jobs.c.last_record == tally.c.last_record)
    changed = sa.select(tally.c.job).outerjoin(jobs, jobs.c.job == tally.c.job)
    gone = sa.select(jobs.c.job).where(~sa.exists().where(job_records.c.job == jobs.c.job))
    with lab.database.read() as connection:
        keys = [*connection.scalars(changed.where(jobs.c.job.is_(None) | ~same)), *connection.scalars(gone)]
    _list_all(lab, keys)


def relist_since(lab: Lab, last_record: int) -> Change | None:
    """List anew the jobs of later records. None if another host was first, so the old entries are unknown."""
    later = sa.select(job_records.c.job, jobs.c.last_record, job_records.c.id).where(
        job_records.c.id > last_record
    )
    with lab.database.read() as connection:
        records = connection.execute(later.outerjoin(jobs, jobs.c.job == job_records.c.job)).all()
    keys = {key for key, listed, record in records if (listed or 0) < record}
    old, new = _list_all(lab, sorted(keys))
    if any(listed > last_record for _, listed in old) or any(key not in keys for key, _, _ in records):
        return None
    return Change(np.sort(np.array([entry for entry, _ in old], np.int64)), np.sort(np.array(new, np.int64)))


def _list_all(lab: Lab, keys: Sequence[str]) -> tuple[list[tuple[int, int]], list[int]]:
    """The entries and last records that the jobs had, and their new entries.

    Short transactions let other processes write between.
    """
    old: list[tuple[int, int]] = []
    new = []
    for start in range(0, len(keys), _BATCH):
        lab.progress("Listing jobs", start, len(keys))
        batch = keys[start : start + _BATCH]
        with lab.database.write() as connection:
            unlist = jobs.delete().where(jobs.c.job.in_(batch))
            old += connection.execute(unlist.returning(jobs.c.entry, jobs.c.last_record)).all()
            new += _list(connection, batch)
    _tie_passages(lab)
    return old, new


def _list(connection: sa.Connection, keys: Sequence[str]) -> list[int]:
    merged = read_jobs(connection, keys)
    rows: list[Row] = []
    lots = []
    for key, records, last_record in connection.execute(_tally().where(job_records.c.job.in_(keys))):
        job = merged[key]
        listed = {"job": key, "entry": job_entry(job).number, "records": records, "last_record": last_record}
        rows.append(
            listed | {name: getattr(job, name) for name in _FACETS} | {"date": job.opened or job.closed}
        )
        lots += [{"job": key, "lot": id_key(lot), "name": lot} for lot in job.all_lots]
    for table, values in ((jobs, rows), (job_lots, lots)):
        if values:
            connection.execute(table.insert(), values)
    return [row["entry"] for row in rows]


def _tie_passages(lab: Lab) -> None:
    """A document belongs to the one job that its name, or else its start, names.

    In a document that belongs to none, such as a monthly summary, a passage belongs to the one job it names.
    """
    named = sa.select(passages.c.source_id, passages.c.id, mentions.c.job, mentions.c.place).join(mentions)
    with lab.database.read() as connection:
        found = connection.execute(named.join(jobs, jobs.c.job == mentions.c.job)).all()
        present = connection.execute(sa.select(passages.c.id, passages.c.source_id, passages.c.job)).all()
    by_place: dict[tuple[int, int], set[str]] = defaultdict(set)
    by_passage: dict[int, set[str]] = defaultdict(set)
    for source_id, passage_id, job, place in found:
        by_place[source_id, place].add(job)
        by_passage[passage_id].add(job)
    changes = []
    for passage_id, source_id, tied in present:
        choices = [by_place[source_id, 0], by_place[source_id, 1], by_passage[passage_id]]
        job = next((min(jobs_named) for jobs_named in choices if len(jobs_named) == 1), None)
        if job != tied:
            changes.append({"passage": passage_id, "job": job})
    if changes:
        with lab.database.write() as connection:
            connection.execute(passages.update().where(passages.c.id == sa.bindparam("passage")), changes)
