"""What search looks through: an entry for each job and each passage, numbered by its content."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
import xxhash
from numpy.typing import NDArray

from fabsleuth.knowledge.jobs import Job, read_jobs
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import jobs
from fabsleuth.store.tables.sources import sources

Numbers = NDArray[np.int64]


class Entry(NamedTuple):
    """`text` is embedded and indexed. `names`, a line each, are only indexed."""

    number: int
    text: str
    names: str


def entry_number(*content: str) -> int:
    """Equal content keeps its number, and with it its embedding, when a file is loaded again."""
    return xxhash.xxh3_64_intdigest("\0".join(content).encode(errors="replace")) >> 1


def job_entry(job: Job) -> Entry:
    text, names = job.description, job.names
    return Entry(entry_number(text, names), text, names)


def numbers(connection: sa.Connection, *queries: sa.Select[int]) -> Numbers:
    """The numbers that the queries select, sorted."""
    return from_text(connection.scalar(sa.select(as_text(sa.union_all(*queries).subquery().c[0]))))


def as_text(number: sa.ColumnElement[int]) -> sa.ColumnElement[str]:
    """A group's numbers as one text, which arrives much faster than rows do."""
    return sa.func.aggregate_strings(sa.cast(number, sa.Text), " ")


def from_text(listed: str | None) -> Numbers:
    return np.sort(np.fromstring(listed or "", dtype=np.int64, sep=" "))


def all_entries(connection: sa.Connection) -> Numbers:
    return numbers(connection, sa.select(jobs.c.entry), sa.select(passages.c.entry))


def is_among(values: Numbers, ordered: Numbers) -> NDArray[np.bool_]:
    """`np.isin` for a sorted second array."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: NDArray[np.bool_] = ordered.take(np.searchsorted(ordered, values), mode="clip") == values
    return found


def without(values: Numbers, ordered: Numbers) -> Numbers:
    return values[~is_among(values, ordered)]


def together(*ordered: Numbers) -> Numbers:
    """Sorted arrays as one. A stable sort only has to merge them."""
    return np.sort(np.concatenate(ordered), kind="stable")


def read_entries(connection: sa.Connection, wanted: Sequence[int]) -> Iterator[Entry]:
    """Those of the entries that still exist."""
    keys = connection.scalars(sa.select(jobs.c.job).where(jobs.c.entry.in_(wanted))).all()
    asked = set(wanted)
    yield from (
        entry for entry in map(job_entry, read_jobs(connection, keys).values()) if entry.number in asked
    )
    query = sa.select(passages.c.entry, passages.c.text, sources.c.name).join(sources)
    for number, text, name in connection.execute(query.where(passages.c.entry.in_(wanted))):
        yield Entry(number, text, name.rpartition(".")[0].replace("_", "\n"))


def batches(values: Numbers, size: int) -> Iterator[list[int]]:
    for start in range(0, len(values), size):
        yield values[start : start + size].tolist()
