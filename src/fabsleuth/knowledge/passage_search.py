"""Search of documents for the passages that answer a question."""

from contextlib import suppress
from dataclasses import dataclass, field

import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.knowledge import answers, index
from fabsleuth.knowledge.jobs import read_jobs
from fabsleuth.knowledge.query import MOST_CHARACTERS, STRENGTHS
from fabsleuth.knowledge.search import PassageHit, Search, cached_selection, rank, read_passages, read_query
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages

_JUDGED, _HEADINGS, _BELOW_A_HEADING = 40, 3, 20


@dataclass
class PassageSearch(Search):
    hits: list[PassageHit] = field(default_factory=list)

    @property
    def is_close(self) -> bool:
        return any(hit.match.strength == "close" for hit in self.hits)


def search_passages(lab: Lab, query: str, limit: int = 10) -> PassageSearch:
    """The passages that best answer, at most one for each page, slide or sheet.

    A question of several requests is answered for the first that has a close passage.
    """
    current = index.snapshot(lab)
    read_query(query, current.glossary, current.keywords)
    whole, *parts = answers.requests(query[:MOST_CHARACTERS])
    result = _answering(lab, current, answers.Question(whole, current.glossary, current.keywords), limit)
    for part in [] if result.is_close else parts:
        with suppress(CannotAnswer):
            question = answers.Question(part, current.glossary, current.keywords)
            if len(question.query.required) > (0 if question.cites else 1):
                found = _answering(lab, current, question, limit)
                if found.is_close:
                    return found
    return result


def _answering(lab: Lab, current: index.Snapshot, question: answers.Question, limit: int) -> PassageSearch:
    selection = cached_selection(
        lab, current, "passages", lambda _: index.Selection(current.indexed.passages, "")
    )
    result = PassageSearch()
    ranked = rank(lab, current, selection, question.query, limit, result)[: max(_JUDGED, 2 * limit)]
    with lab.database.read() as connection:
        found = read_passages(connection, [item.entry for item in ranked])
        # A document's title is indexed only where it stands, and speaks for all the passages below it.
        for item in [item for item in ranked[:_HEADINGS] if item.entry in found]:
            if answers.is_heading(found[item.entry][1]):
                below = [entry for entry in _entries_below(connection, item.entry) if entry not in found]
                found |= read_passages(connection, below)
                ranked += [item._replace(entry=entry, likeness=0) for entry in below]
        titles = _titles(connection, list(found))
        owners = read_jobs(connection, list({key for key, _ in found.values() if key}))
    told = {passage.ref for _, passage in found.values() if not answers.is_heading(passage)}
    judged = []
    for item in (item for item in ranked if item.entry in found):
        key, passage = found[item.entry]
        if not (answers.is_heading(passage) and passage.ref in told):
            match, given, quote = question.judge(passage, titles[item.entry], item.likeness, key is not None)
            merit = -STRENGTHS.index(match.strength), round(match.share, 1), given, item.score
            hit = PassageHit(owners.get(key or ""), passage, item.score, match, quote)
            judged += [] if match.opposite else [(merit, hit)]
    best: dict[str, PassageHit] = {}
    for _, hit in sorted(judged, key=lambda pair: pair[0], reverse=True):
        best.setdefault(f"{hit.job.id if hit.job else ''} {hit.passage}", hit)
    result.hits = list(best.values())[:limit]
    result.more_close = any(hit.match.strength == "close" for hit in list(best.values())[limit:])
    return result


def _entries_below(connection: sa.Connection, entry: int) -> list[int]:
    heading = passages.alias()
    follows = sa.and_(heading.c.source_id == passages.c.source_id, heading.c.id < passages.c.id)
    query = sa.select(passages.c.entry).join_from(passages, heading, follows).where(heading.c.entry == entry)
    return list(connection.scalars(query.order_by(passages.c.id).limit(_BELOW_A_HEADING)))


def _titles(connection: sa.Connection, entries: list[int]) -> dict[int, str]:
    """The first line of each passage's document."""
    first, other = passages.alias(), passages.alias()
    start = sa.select(sa.func.min(other.c.id)).where(other.c.source_id == passages.c.source_id)
    query = sa.select(passages.c.entry, first.c.text).join_from(
        passages, first, first.c.id == start.correlate(passages).scalar_subquery()
    )
    rows = connection.execute(query.where(passages.c.entry.in_(entries)))
    return {entry: text.partition("\n")[0] for entry, text in rows}
