"""Search of jobs and documents by keywords and meaning."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Source
from fabsleuth.knowledge import answers, index, ranking, terms, words
from fabsleuth.knowledge.connectors.settings import HasJobIndex
from fabsleuth.knowledge.entries import Numbers, numbers, together
from fabsleuth.knowledge.filters import NO_FILTERS, JobFilters
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_selection import select_jobs
from fabsleuth.knowledge.jobs import Job, read_jobs
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.query import Match, Query
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import jobs
from fabsleuth.store.tables.sources import sources

POOL = 100
MOST_RESULTS = 1_000
_CACHED_SELECTIONS = 32
_NEGLIGIBLE = 0.05
# The score that a text loses for a defect that the query denies. The best text's is about 3.
_CONTRARY = 0.8


@dataclass(frozen=True)
class Hit:
    """A job or a passage that was found. A job that was found by its document has both."""

    job: Job | None
    passage: Source | None
    score: float
    match: Match
    quote: str = ""

    @property
    def excerpt(self) -> str:
        return self.quote or (answers.excerpt(self.passage, self.match.matched) if self.passage else "")


@dataclass(frozen=True)
class JobHit(Hit):
    job: Job


@dataclass(frozen=True)
class PassageHit(Hit):
    passage: Source


@dataclass
class Search:
    """What a search found beside its hits.

    Attributes:
        scope: The filters, as they were read.
        unknown: Ids and technical terms of the query that nothing in the workspace affirms.
        slips: The query's misspelt words, each with how it was read.
        opposite: How many texts were left out because they deny what the query asks for.
        more_close: Whether there are close matches beyond the limit.
        unsearched: What the search did not cover, as a sentence.
    """

    scope: str = ""
    unknown: list[str] = field(default_factory=list)
    slips: dict[str, str] = field(default_factory=dict)
    opposite: int = 0
    more_close: bool = False
    unsearched: str = ""


@dataclass
class JobSearch(Search):
    hits: list[JobHit] = field(default_factory=list)


class Ranked(NamedTuple):
    entry: int
    score: float
    match: Match
    likeness: float


def search_jobs(
    lab: Lab, query: str, limit: int = 10, filters: JobFilters = NO_FILTERS, other_than: str = ""
) -> JobSearch:
    """The jobs that best match, by their own text or a document's, best first. Mind each hit's strength."""
    current = index.snapshot(lab)

    def choose(connection: sa.Connection) -> index.Selection:
        condition, scope = select_jobs(connection, filters, current)
        if filters == NO_FILTERS:
            tied = numbers(connection, sa.select(passages.c.entry).where(passages.c.job.is_not(None)))
            return index.Selection(together(current.indexed.jobs, tied), scope)
        own = sa.select(jobs.c.entry).where(condition)
        of_job = sa.exists().where(jobs.c.job == passages.c.job, condition)
        return index.Selection(numbers(connection, own, sa.select(passages.c.entry).where(of_job)), scope)

    selection = cached_selection(lab, current, filters.model_dump_json(), choose)
    result = JobSearch(selection.scope)
    ranked = rank(
        lab, current, selection, read_query(query, current.glossary, current.keywords), limit, result
    )
    with lab.database.read() as connection:
        entries = [item.entry for item in ranked]
        own = sa.select(jobs.c.entry, jobs.c.job).where(jobs.c.entry.in_(entries))
        keys = {entry: key for entry, key in connection.execute(own)}  # noqa: C416
        documents = read_passages(connection, [entry for entry in entries if entry not in keys])
        keys |= {entry: key for entry, (key, _) in documents.items() if key}
        best: dict[str, Ranked] = {}
        others = [item for item in ranked if item.entry in keys and keys[item.entry] != id_key(other_than)]
        for item in _in_order(others):
            best.setdefault(keys[item.entry], item)
        found = read_jobs(connection, list(best)[:limit])
    for key, (entry, score, match, _) in best.items():
        if key in found:
            passage = documents[entry][1] if entry in documents else None
            result.hits.append(JobHit(found[key], passage, score, match))
    result.more_close = any(item.match.strength == "close" for item in list(best.values())[limit:])
    return result


def find_precedents(
    lab: Lab, query: str, limit: int = 10, filters: JobFilters = NO_FILTERS, other_than: str = ""
) -> JobSearch:
    """`search_jobs`, together with the lab's job index if there is one."""
    if not HasJobIndex.met(lab):
        return search_jobs(lab, query, limit, filters, other_than)
    from fabsleuth.knowledge.connectors.precedents import search_both

    return search_both(lab, query, limit, filters, other_than)


def newest_jobs(lab: Lab, limit: int, filters: JobFilters) -> tuple[int, list[Job], str]:
    """How many jobs the filters leave, the newest of them, and the filters in words."""
    check_limit(limit)
    current = index.snapshot(lab)
    with lab.database.read() as connection:
        condition, scope = select_jobs(connection, filters, current)
        total = connection.scalar(sa.select(sa.func.count()).select_from(jobs).where(condition)) or 0
        newest = (
            sa.select(jobs.c.job)
            .where(condition)
            .order_by(jobs.c.date.desc().nulls_last(), jobs.c.job.desc())
        )
        keys = connection.scalars(newest.limit(limit)).all()
        found = read_jobs(connection, keys)
    return total, [found[key] for key in keys if key in found], scope


def entries_holding(lab: Lab, query: str) -> tuple[Numbers, Query]:
    """Every entry that affirms and denies all that the query does, and the query as it was read."""
    current = index.snapshot(lab)
    asked = read_query(query, current.glossary, current.keywords)
    return current.keywords.holding_all([word.options for word in asked.literal]), asked


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MOST_RESULTS:
        raise UsageError(f"limit must be from 1 to {MOST_RESULTS:,}.")


def read_query(text: str, glossary: Glossary, keywords: KeywordIndex) -> Query:
    if not words.tokens(text):
        raise UsageError("The query is empty. Say what to look for.")
    return Query(text, glossary, keywords)


def cached_selection(
    lab: Lab, current: index.Snapshot, key: str, choose: Callable[[sa.Connection], index.Selection]
) -> index.Selection:
    if (selection := current.selections.get(key)) is None:
        with lab.database.read() as connection:
            selection = choose(connection)
        if len(current.selections) >= _CACHED_SELECTIONS:
            current.selections.clear()
        current.selections[key] = selection
    return selection


def read_passages(connection: sa.Connection, entries: list[int]) -> dict[int, tuple[str | None, Source]]:
    """The key of each passage's job, and the passage as a citation."""
    columns = passages.c.entry, passages.c.job, sources.c.name, passages.c.location, passages.c.text
    rows = connection.execute(sa.select(*columns).join(sources).where(passages.c.entry.in_(entries)))
    return {
        entry: (job, Source(kind="file", ref=name, location=location, passage=text))
        for entry, job, name, location, text in rows
    }


def rank(
    lab: Lab, current: index.Snapshot, selection: index.Selection, query: Query, limit: int, result: Search
) -> list[Ranked]:
    """The selection's best entries, in order. What else is learnt goes into `result`."""
    check_limit(limit)
    result.unknown, result.slips = query.unknown, query.slips
    size = max(POOL, 2 * limit)
    weights = {term: weight * query.rarity(term) for term, weight in query.weights.items()}
    # Words that most texts hold are slow to look up and barely move the order, so they only score the pool.
    least = _NEGLIGIBLE * max(weights.values(), default=0)
    telling = {term: weight for term, weight in query.weights.items() if weights[term] >= least}
    pool = current.keywords.best(telling, selection.entries, size)
    meanings = index.meanings(lab, current)
    asked = meanings.embedder.embed([query.meaning])[0] if meanings and query.meaning else None
    if meanings and asked is not None:
        pool = np.union1d(pool, meanings.vectors.nearest(asked, selection.places(meanings.vectors), size))
    held = current.keywords.terms_of(pool) if len(pool) else {}
    if not held:
        return []
    pool = np.array(sorted(held))
    texts = [Counter(held[entry]) for entry in pool.tolist()]

    vectors, likeness, assumed = None, np.zeros(len(pool), np.float32), None
    if meanings and asked is not None:
        vectors = meanings.vectors.of(pool, len(asked))
        likeness, embedded = vectors @ asked, vectors.any(axis=1)
        # An entry that is not embedded yet is taken to be as near in meaning as the better of the others.
        usual = np.quantile(likeness[embedded], 0.75) if embedded.any() else 0
        assumed = np.where(embedded, likeness, usual).astype(np.float32)
    scores = ranking.first_scores(texts, weights, assumed)
    order = np.argsort(-scores, kind="stable")[:size]
    scores = ranking.refine(
        scores[order],
        [texts[place] for place in order],
        None if vectors is None else vectors[order],
        lambda term: 0 if terms.ID in term else query.rarity(term),
    )
    ranked = [
        Ranked(int(pool[at]), float(score), query.match(texts[at].keys(), likeness[at]), likeness[at])
        for at, score in zip(order, scores, strict=True)
    ]
    result.opposite = sum(item.match.opposite for item in ranked)
    return _in_order([item for item in ranked if not item.match.opposite])


def _in_order(ranked: list[Ranked]) -> list[Ranked]:
    """By standing and then by score. The best close match leads, so that no limit can hide it."""
    ranked = sorted(
        ranked,
        key=lambda item: (item.match.standing, item.score - _CONTRARY * item.match.contrary),
        reverse=True,
    )
    lead = next((at for at, item in enumerate(ranked) if item.match.strength == "close"), 0)
    return [*ranked[lead : lead + 1], *ranked[:lead], *ranked[lead + 1 :]]
