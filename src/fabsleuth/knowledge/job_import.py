"""Loading FA job exports."""

from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.table import Table
from fabsleuth.core.wording import count, listing
from fabsleuth.knowledge.job_rows import has_ids, holds_jobs, jobs_in
from fabsleuth.knowledge.jobs import record_row
from fabsleuth.lab import Lab
from fabsleuth.store import sources as source_list
from fabsleuth.store.tables.jobs import job_records

KIND = "jobs"


def recognise(lab: Lab, table: Table) -> bool:
    return holds_jobs(table)


def already_loaded(lab: Lab, path: Path) -> Loaded | None:
    """The outcome for an export that is loaded already, found without parsing it."""
    digest = source_list.file_digest(path)
    with lab.database.read() as connection:
        return _unchanged(connection, path, digest)


def load(lab: Lab, path: Path, tables: list[Table]) -> Loaded:
    """Store what the export says of each job. `index.refresh` then makes it searchable."""
    digest = source_list.file_digest(path)
    chosen = list(filter(holds_jobs, tables)) or list(filter(has_ids, tables))
    jobs, left_out = jobs_in(chosen)
    if not jobs and (left_out or not chosen):
        raise InputError(f"{path.name}: no row has a job id. Name its column as id in [columns.jobs].")
    if not jobs:
        return Loaded(path=str(path), kind=KIND, status="skipped", message="It has a header and no jobs.")
    message = f"{count(len(jobs), 'job')}."
    if left_out:
        message += f" Left out for lack of a job id: {listing(left_out, most=5)}."
    if others := [table.sheet for table in tables if not any(table is used for used in chosen)]:
        message += f" Sheets that hold no jobs: {listing(others)}."
    rows = [record_row(job) for job in jobs]

    with lab.database.write() as connection:
        if unchanged := _unchanged(connection, path, digest):
            return unchanged
        earlier = connection.scalar(source_list.loaded_from(path, KIND))
        source_id = source_list.add_source(connection, path, KIND, digest, message)
        connection.execute(job_records.insert().values(source_id=source_id), rows)
        if earlier is not None and (kept := _take_over(connection, earlier, source_id)):
            message += f" Kept {count(kept, 'job')} that only its earlier version had."
    status: LoadStatus = "salvaged" if left_out else "added" if earlier is None else "replaced"
    return Loaded(path=str(path), kind=KIND, status=status, message=message)


def _unchanged(connection: sa.Connection, path: Path, digest: str) -> Loaded | None:
    name = source_list.loaded_as(connection, digest, KIND)
    message = f"Already loaded as {name}."
    return Loaded(path=str(path), kind=KIND, status="unchanged", message=message) if name else None


def _take_over(connection: sa.Connection, earlier: int, source_id: int) -> int:
    """Replace a file's earlier version. Jobs that it alone had stay, as labs overwrite one monthly export."""
    present = sa.select(job_records.c.job).where(job_records.c.source_id == source_id)
    absent = job_records.update().where(job_records.c.source_id == earlier, job_records.c.job.not_in(present))
    kept = connection.execute(absent.values(source_id=source_id)).rowcount
    source_list.remove_source(connection, earlier)
    return kept
