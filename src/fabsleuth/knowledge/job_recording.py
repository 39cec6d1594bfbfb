"""What people record here. Each entry is a record of its own, which no export can overwrite."""

from datetime import date

import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.knowledge import index
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.jobs import Job, find_job, record_row
from fabsleuth.lab import Lab
from fabsleuth.store.tables.jobs import job_records

# No job system numbers its jobs like this, so a later export cannot mean another job by the same id.
ID_PREFIX = "FS"


def open_job(lab: Lab, job: Job) -> Job:
    """Store a new job. One with no id gets the next of FS-2025-0001, FS-2025-0002, …"""
    if job.id and not id_key(job.id):
        raise UsageError(f'"{job.id}" cannot be a job id: it needs a letter or a digit.')
    today = date.today()
    with lab.database.write() as connection:
        job = job.model_copy(update={"id": job.id or _next_id(connection, today.year), "opened": today})
        same = sa.select(job_records.c.name).where(job_records.c.job == id_key(job.id))
        if name := connection.scalar(same.limit(1)):
            raise UsageError(
                f"Job {name} already exists. Add to it with record_finding, or choose another id."
            )
        connection.execute(job_records.insert(), record_row(job))
    index.catch_up(lab)
    return find_job(lab, job.id)


def add_to_job(lab: Lab, addition: Job) -> Job:
    """Add the fields, samples and steps of `addition` to the job with its id."""
    named = addition.model_copy(update={"id": find_job(lab, addition.id).id})
    with lab.database.write() as connection:
        connection.execute(job_records.insert(), record_row(named))
    index.catch_up(lab)
    return find_job(lab, named.id)


def _next_id(connection: sa.Connection, year: int) -> str:
    start = f"{id_key(ID_PREFIX)}-{year}-"
    taken = connection.scalars(sa.select(job_records.c.job).where(job_records.c.job.startswith(start)))
    numbers = [int(rest) for key in taken if (rest := key.removeprefix(start)).isdecimal()]
    return f"{ID_PREFIX}-{year}-{max(numbers, default=0) + 1:04d}"
