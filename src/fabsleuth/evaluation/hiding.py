"""Finds the documents, jobs and wiki pages that would give an answer away, and takes them out of a copy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import sqlalchemy as sa

from fabsleuth import ingest
from fabsleuth.core.errors import InputError
from fabsleuth.core.wording import unknown
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.results import digest
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.indexing import index_folder
from fabsleuth.lab import Lab
from fabsleuth.store.sources import remove_source
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import job_records
from fabsleuth.store.tables.sources import sources
from fabsleuth.workspace import Workspace


@dataclass(frozen=True)
class Hidden:
    """Files by their id, jobs by their key, and wiki pages by id or title."""

    files: frozenset[int] = frozenset()
    jobs: frozenset[str] = frozenset()
    pages: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.files or self.jobs or self.pages)


def hidden_from(lab: Lab, cases: Sequence[Case]) -> dict[str, Hidden]:
    """By each case's digest: what it names, a named job's reports, and documents that quote it."""
    names: dict[str, set[int]] = defaultdict(set)
    for row in lab.database.rows(sa.select(sources.c.id, sources.c.name)):
        names[row["name"].casefold()].add(row["id"])
    quoting, found = _quoting(lab, [case for case in cases if case.gold]), {}
    for case in cases:
        files, jobs, pages = set(quoting[digest(case)]), set(), set()
        for name in case.hide:
            if name.casefold() in names:
                files |= names[name.casefold()]
            elif lab.database.rows(sa.select(job_records.c.id).where(job_records.c.job == id_key(name))):
                jobs.add(id_key(name))
                reports = sa.select(passages.c.source_id).where(passages.c.job == id_key(name))
                files |= {row["source_id"] for row in lab.database.rows(reports)}
            elif "wiki" in lab.settings.connectors:
                pages.add(name)
            else:
                missing = unknown("loaded file or job", name, list(names))
                raise InputError(f'The case "{case.id or case.question}" hides what is not there. {missing}')
        found[digest(case)] = Hidden(frozenset(files), frozenset(jobs), frozenset(pages))
    return found


def hide(copied: Workspace, hidden: Hidden) -> Workspace:
    if hidden.files or hidden.jobs:
        with copied.lab.database.write() as connection:
            kinds = set(connection.scalars(sa.select(sources.c.kind).where(sources.c.id.in_(hidden.files))))
            for source_id in hidden.files:
                remove_source(connection, source_id)
            connection.execute(job_records.delete().where(job_records.c.job.in_(hidden.jobs)))
        # The index does not expect a record to go without its export, so it must compare everything.
        for stamp in index_folder(copied.lab).glob("*/*.npz"):
            stamp.unlink()
        ingest.settle(copied.lab, kinds | {"jobs"})
    if not hidden.pages:
        return copied
    wiki = copied.lab.settings.connectors["wiki"]
    excluded = [*wiki.get("excluded_pages", []), *sorted(hidden.pages)]
    return copied.using(connectors={"wiki": wiki | {"excluded_pages": excluded}})


def _quoting(lab: Lab, cases: Sequence[Case]) -> dict[str, set[int]]:
    """A document with only the gold's words may be its rightful source, so the question must be there too."""
    found: dict[str, set[int]] = defaultdict(set)
    if not cases:
        return found
    wanted = [(digest(case), _words(case.question), _words(case.gold or "")) for case in cases]
    query = sa.select(passages.c.source_id, passages.c.text).order_by(passages.c.source_id, passages.c.id)
    with lab.database.read() as connection:
        for source_id, rows in groupby(connection.execute(query), lambda row: row.source_id):
            text = _words(" ".join(row.text for row in rows))
            for key, asked, gold in wanted:
                if asked in text and gold in text:
                    found[key].add(source_id)
    return found


def _words(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".?")
