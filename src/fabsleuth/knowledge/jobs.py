"""FA jobs: the model, and their look-up by id.

A job is the merger of its records: one from each export that names it, and one for each thing that a person
recorded here. So removing an export takes back only what that export said.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.core.wording import unknown
from fabsleuth.knowledge.connectors.settings import HasJobIndex
from fabsleuth.knowledge.ids import id_key
from fabsleuth.lab import Lab
from fabsleuth.store.tables.jobs import job_records
from fabsleuth.store.tables.sources import sources

RECORDED_HERE = "recorded in fabsleuth"
_NAMES_A_SIDE = 10_000
_ANSWERS = {"yes", "y", "true", "x", "ja", "是", "有"}, {"no", "n", "false", "none", "nein", "否", "无"}


class Sample(BaseModel):
    """A unit under analysis, and where it came from if that is known."""

    name: str = ""
    lot: str = ""
    wafer: str = ""
    x: int | None = None
    y: int | None = None
    chip_id: str = ""
    note: str = ""


class Step(BaseModel):
    """A method that was applied, and what it showed. Either may be empty."""

    method: str = ""
    finding: str = ""
    sample: str = ""
    date: datetime.date | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.method, self.finding]))


class Image(BaseModel):
    """`path` is a file or a URL."""

    path: str
    label: str = ""


class Job(BaseModel):
    """An FA job. Text that is not known is empty.

    Attributes:
        extra: The export's other columns, by header.
        sources: The names of the exports that it came from.
    """

    id: str
    title: str = ""
    summary: str = ""
    customer: str = ""
    product: str = ""
    package: str = ""
    lots: list[str] = Field(default_factory=list)
    assembly_lot: str = ""
    date_code: str = ""
    quantity_failed: str = ""
    quantity_total: str = ""
    point_of_failure: str = ""
    stress: str = ""
    failure_mode: str = ""
    mechanism: str = ""
    root_cause: str = ""
    corrective_action: str = ""
    status: str = ""
    analyst: str = ""
    opened: datetime.date | None = None
    closed: datetime.date | None = None
    samples: list[Sample] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list)
    images: list[Image] = Field(default_factory=list)
    extra: dict[str, str] = Field(default_factory=dict)
    sources: list[str] = Field(default_factory=list)

    @property
    def all_lots(self) -> list[str]:
        lots = [*self.lots, self.assembly_lot, *(sample.lot for sample in self.samples)]
        return list(dict.fromkeys(filter(None, lots)))

    @property
    def findings(self) -> str:
        """What was reported and observed, a line each, without the conclusions."""
        lines = [self.title, self.summary, self.failure_mode, self.stress, self.point_of_failure]
        return _lines([*lines, *map(str, self.steps), *(sample.note for sample in self.samples)])

    @property
    def description(self) -> str:
        """All that it says of the failure. Conclusions come first, as an embedder reads only the start."""
        labels = [image.label for image in self.images]
        other = [_extra_line(header, value) for header, value in self.extra.items()]
        ends = [self.package, *labels, self.corrective_action, *other]
        return _lines([self.mechanism, self.root_cause, self.findings, *ends])

    @property
    def names(self) -> str:
        """The job's ids and names, a line each."""
        units = [name for sample in self.samples for name in (sample.name, sample.chip_id)]
        return _lines(
            [self.id, self.product, self.customer, self.date_code, self.analyst, *self.all_lots, *units]
        )


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _extra_line(header: str, value: str) -> str:
    """A checklist column says its header or denies it. Any other says only its value."""
    yes, no = _ANSWERS
    return header if value.casefold() in yes else f"{header}: none" if value.casefold() in no else value


def find_job(lab: Lab, job_id: str) -> Job:
    """The job with this id, in any letter case or punctuation. CannotAnswer names the nearest if none.

    The lab's job index, if there is one, adds what the loaded records lack.
    """
    key = id_key(job_id)
    with lab.database.read() as connection:
        own = read_jobs(connection, [key]).get(key)
    indexed = _indexed(lab, [own.id if own else job_id], needed=own is None).get(key)
    if own and indexed:
        return _merge(indexed, own, by_person=own.sources == [RECORDED_HERE])
    if found := own or indexed:
        return found
    with lab.database.read() as connection:
        names = names_around(connection, job_records.c.name, job_records.c.job, key)
    if HasJobIndex.met(lab) and not names:
        raise CannotAnswer(f"There is no job {job_id} in the job index.")
    raise CannotAnswer(unknown("job", job_id, names))


def names_around(
    connection: sa.Connection, name: sa.Column[str], key: sa.Column[str], wanted: str
) -> list[str]:
    """The names to suggest from: all of a small lab's, and of a large one's those that sort nearest."""
    sides = (
        sa.select(name).where(key < wanted).order_by(key.desc()),
        sa.select(name).where(key > wanted).order_by(key),
    )
    return sorted({found for side in sides for found in connection.scalars(side.limit(_NAMES_A_SIDE))})


def _indexed(lab: Lab, ids: list[str], needed: bool) -> dict[str, Job]:
    """The job index's jobs with these ids. Unless they are needed, a dead index only leaves a notice."""
    if not ids or not HasJobIndex.met(lab):
        return {}
    from fabsleuth.knowledge.connectors.job_index import JobIndex

    try:
        return JobIndex(lab).find(ids)
    except Unavailable as error:
        if needed:
            raise
        lab.notice(str(error))
        return {}


def known_ids(lab: Lab, candidates: Iterable[str]) -> dict[str, str]:
    """The candidates that are ids of jobs, each with the id's own spelling."""
    keys = {candidate: id_key(candidate) for candidate in candidates}
    query = sa.select(job_records.c.job, job_records.c.name).where(job_records.c.job.in_(keys.values()))
    names = {row["job"]: row["name"] for row in lab.database.rows(query.order_by(job_records.c.id))}
    others = [candidate for candidate, key in keys.items() if key not in names]
    names |= {key: job.id for key, job in _indexed(lab, others, needed=False).items()}
    return {candidate: names[key] for candidate, key in keys.items() if key in names}


def job_count(lab: Lab) -> int:
    with lab.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count(job_records.c.job.distinct()))) or 0


def read_jobs(connection: sa.Connection, keys: Sequence[str]) -> dict[str, Job]:
    """The jobs by `id_key`. Later exports outrank earlier ones, and people outrank exports."""
    query = (
        sa.select(job_records.c.job, job_records.c.content, sources.c.name)
        .outerjoin(sources)
        .where(job_records.c.job.in_(keys))
        .order_by(job_records.c.job, job_records.c.source_id.is_(None), job_records.c.id)
    )
    found: dict[str, Job] = {}
    for key, records in groupby(connection.execute(query), key=lambda row: row[0]):
        for _, content, source in records:
            record = Job.model_validate_json(content)
            record.sources = [source or RECORDED_HERE]
            found[key] = _merge(found[key], record, by_person=source is None) if key in found else record
    return found


def record_row(job: Job) -> dict[str, str]:
    """The row of `job_records` that holds what one source says of a job."""
    content = job.model_dump_json(exclude_defaults=True)
    return {"job": id_key(job.id), "name": job.id, "content": content}


def _merge(job: Job, later: Job, by_person: bool) -> Job:
    samples = {sample_key(sample): sample for sample in job.samples}
    for sample in later.samples:
        known = samples.get(sample_key(sample), sample)
        samples[sample_key(sample)] = known.model_copy(update=sample.model_dump(exclude_defaults=True))
    # An export may correct a step's finding, but a person's second look at a sample is another step.
    steps = _replace(job.steps, later.steps, lambda step: (step.method.casefold(), step.sample, step.date))
    merged = {name: value for name, value in later if value} | {
        "samples": list(samples.values()),
        "steps": job.steps + later.steps if by_person else steps,
        "images": _replace(job.images, later.images, lambda image: image.path),
        "extra": job.extra | later.extra,
        "sources": list(dict.fromkeys(job.sources + later.sources)),
    }
    return job.model_copy(update=merged)


def sample_key(sample: Sample) -> Hashable:
    return id_key(sample.name or sample.chip_id) or (sample.lot, sample.wafer, sample.x, sample.y)


Item = TypeVar("Item")


def _replace(old: list[Item], new: list[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    replaced = set(map(key, new))
    return [item for item in old if key(item) not in replaced] + new
