"""Plain search of the job index, alone or as one with the loaded jobs."""

from collections import defaultdict
from itertools import zip_longest

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.core.wording import listing
from fabsleuth.knowledge import search
from fabsleuth.knowledge.connectors import relevance
from fabsleuth.knowledge.connectors.index_fields import DATE, KEYWORD, TEXT, IndexField
from fabsleuth.knowledge.connectors.job_index import JobIndex, Json
from fabsleuth.knowledge.connectors.relevance import Wanted
from fabsleuth.knowledge.filters import NO_FILTERS, JobFilters
from fabsleuth.knowledge.glossary import load_glossary
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_selection import named_filters, values_meant
from fabsleuth.knowledge.jobs import Job
from fabsleuth.knowledge.needs import Jobs
from fabsleuth.knowledge.query import STRENGTHS
from fabsleuth.knowledge.search import JobHit, JobSearch
from fabsleuth.lab import Lab

POOL = 200
# A server refuses a query of over 1,024 clauses, and makes one for each word in each field.
_MOST_CLAUSES = 900
_MOST_FIELDS = 30
# What holding one more of the words is worth, beside a BM25 score of a few points.
_WORD = 20


def search_both(lab: Lab, query: str, limit: int, filters: JobFilters, other_than: str = "") -> JobSearch:
    """The best of the loaded jobs and of the index's. An index that is down leaves a notice."""
    if not Jobs.met(lab):
        return search_index(lab, query, limit, filters, other_than)
    try:
        theirs = search_index(lab, query, limit, filters, other_than)
    except (Unavailable, CannotAnswer) as error:
        ours = search.search_jobs(lab, query, limit, filters, other_than)
        ours.unsearched = "The job index was not searched, only the loaded jobs."
        lab.notice(str(error))
        return ours
    try:
        ours = search.search_jobs(lab, query, limit, filters, other_than)
    except CannotAnswer:
        # A filter may name a package or a lot that only the index knows.
        if theirs.hits:
            return theirs
        raise
    in_turn = [hit for pair in zip_longest(ours.hits, theirs.hits) for hit in pair if hit]
    best: dict[str, JobHit] = {}
    for hit in sorted(in_turn, key=lambda hit: STRENGTHS.index(hit.match.strength)):
        best.setdefault(id_key(hit.job.id), hit)
    hits = list(best.values())
    return JobSearch(
        scope=theirs.scope,
        unknown=[word for word in ours.unknown if word in theirs.unknown],
        opposite=max(ours.opposite, theirs.opposite),
        more_close=ours.more_close or theirs.more_close or _any_close(hits[limit:]),
        unsearched=theirs.unsearched,
        hits=hits[:limit],
    )


def search_index(
    lab: Lab, query: str, limit: int, filters: JobFilters = NO_FILTERS, other_than: str = ""
) -> JobSearch:
    """The server picks candidates by words and synonyms, and they are judged as loaded jobs are."""
    search.check_limit(limit)
    wanted = relevance.wanted_words(lab, query)
    index = JobIndex(lab)
    names = [name for given in (*named_filters(filters).values(), filters.lots) for name in given]
    preferred = [word for name in names[:5] for word in relevance.wanted_words(lab, name)]
    body = _query(index, (wanted + preferred)[: relevance.MOST_WORDS + 5], filters)
    reply = index.search({"query": body, "size": max(POOL, limit)})
    fetched = [job for job in index.jobs(reply.hits) if id_key(job.id) != id_key(other_than)]
    jobs, scope = _filtered(lab, index, fetched, filters)
    result = JobSearch(scope)
    judged = relevance.judge(lab, query, [(job.description, job.names) for job in jobs], result)
    hits = [JobHit(jobs[place], None, score, match) for place, score, match in judged]
    unread = reply.total > len(reply.hits)
    result.hits = hits[:limit]
    result.more_close = _any_close(hits[limit:])
    if unread or scope:
        result.unknown = []
    if unread and not result.more_close:
        result.unsearched = (
            f"Of the {reply.total:,} jobs in the job index that hold any of the words, "
            f"only the {len(reply.hits):,} best were read."
        )
    return result


def _any_close(hits: list[JobHit]) -> bool:
    return any(hit.match.strength == "close" for hit in hits)


def _query(index: JobIndex, wanted: list[Wanted], filters: JobFilters) -> Json:
    """Jobs rank by how many of the words they hold. One that says "no" before a defect sinks."""
    usable = [f for f in index.fields.values() if f.searchable and f.type in TEXT | KEYWORD]
    texts = {field.copy_of or field.name for field in usable if field.type in TEXT}
    fields = [f for f in usable if f.type in TEXT or (f.copy_of or f.name) not in texts]
    fields.sort(key=lambda field: (field.name not in index.columns.values(), field.type not in TEXT))
    fields = fields[:_MOST_FIELDS]
    forms = max(1, _MOST_CLAUSES // (len(wanted) * max(len(fields), 1)) - 3)
    prose = [field for field in fields if field.type in TEXT]
    holding = [{"constant_score": {"filter": _holds(fields, word, forms), "boost": _WORD}} for word in wanted]
    plain = _anywhere(prose, " | ".join(f'"{word.spellings[0]}"' for word in wanted), "")
    denials = " | ".join(f'"no {word.spellings[0]}"~2' for word in wanted if word.is_defect)
    dates = {bound: str(day) for bound, day in (("gte", filters.since), ("lte", filters.until)) if day}
    opened = index.fields.get(index.columns.get("opened", ""))
    within = []
    if dates and opened and opened.type in DATE:
        within.append({"range": {opened.name: dates | {"format": "yyyy-MM-dd"}}})
    positive = {"bool": {"should": [*holding, plain], "filter": within, "minimum_should_match": 1}}
    return {
        "boosting": {"positive": positive, "negative": _anywhere(prose, denials, ""), "negative_boost": 0.4}
    }


def _holds(fields: list[IndexField], word: Wanted, forms: int) -> Json:
    # Most indexes do not stem, so a word's other forms are found by their beginning.
    prefix = [f"{word.stem}*"] if len(word.stem) >= 4 else []
    text = " | ".join([*prefix, *(f'"{spelling}"' for spelling in word.spellings[:forms])])
    inside = word.stem if prefix else id_key(word.spellings[0]).replace("-", "*")
    return _anywhere(fields, text, f"*{inside}*")


def _anywhere(fields: list[IndexField], text: str, pattern: str) -> Json:
    """Text fields that match a simple query string, or keyword fields that match a pattern."""
    levels: dict[str, list[IndexField]] = defaultdict(list)
    for field in fields:
        levels[field.nested].append(field)
    options: list[Json] = [{"match_none": {}}]
    for path, level in levels.items():
        names = [field.name for field in level if field.type in TEXT]
        clauses: list[Json] = [
            {"wildcard": {field.name: {"value": pattern, "case_insensitive": True}}}
            for field in level
            if field.type in KEYWORD
        ]
        if names and text:
            clauses.append({"simple_query_string": {"query": text, "fields": names}})
        if path and clauses:
            inner = {"bool": {"should": clauses}}
            clauses = [
                {"nested": {"path": path, "query": inner, "score_mode": "max", "ignore_unmapped": True}}
            ]
        options += clauses
    return {"bool": {"should": options}}


def _filtered(lab: Lab, index: JobIndex, jobs: list[Job], filters: JobFilters) -> tuple[list[Job], str]:
    """The jobs that the filters leave, and the filters in words."""
    glossary, described = load_glossary(lab.root), []
    named = {column: names for column, names in named_filters(filters).items() if names}
    for column in [*named, *(["opened"] if filters.since or filters.until else [])]:
        if column not in index.columns:
            raise CannotAnswer(
                f"The job index has no field for {column}. Name it in [connectors.job_index.fields]."
            )
    for column, names in named.items():
        known = sorted({getattr(job, column) for job in jobs} - {""})
        values = {value for name in names for value in values_meant(column, name, known, glossary)}
        jobs = [job for job in jobs if getattr(job, column) in values]
        described.append(f"{column} {listing(names, joiner='or')}")
    if lots := set(map(id_key, filters.lots)):
        jobs = [job for job in jobs if lots.intersection(map(id_key, job.all_lots))]
        described.append(f"lot {listing(filters.lots, joiner='or')}")
    if filters.since:
        jobs = [job for job in jobs if job.opened and job.opened >= filters.since]
        described.append(f"since {filters.since}")
    if filters.until:
        jobs = [job for job in jobs if job.opened and job.opened <= filters.until]
        described.append(f"until {filters.until}")
    return jobs, ", ".join(described)
