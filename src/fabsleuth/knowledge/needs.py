"""What the knowledge tools cannot work without."""

import sqlalchemy as sa

from fabsleuth.core.tool import Need
from fabsleuth.knowledge.connectors.settings import HasJobIndex
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import job_records


def _holds_rows(lab: Lab, table: sa.Table) -> bool:
    return bool(lab.database.rows(sa.select(table.c.id).limit(1)))


_NO_JOBS = "No FA jobs are loaded. Load a job export (CSV, XLSX or JSON Lines) with `fabsleuth ingest`."
Jobs = Need(
    lambda lab: _holds_rows(lab, job_records),
    f"{_NO_JOBS} Counting those of a job index takes a model.",
)
AnyJobs = Need(lambda lab: HasJobIndex.met(lab) or Jobs.met(lab), _NO_JOBS)
Documents = Need(
    lambda lab: _holds_rows(lab, passages),
    "No documents are loaded. Load reports, slides or notes with `fabsleuth ingest`.",
)


def loaded_only(lab: Lab) -> list[str]:
    """The caveat of a count that leaves out the lab's job index."""
    return ["This covers the loaded jobs, and not the job index."] if HasJobIndex.met(lab) else []
