"""Precedents among past jobs, and passages of documents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row, Source
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import as_name, count, listing, quoted
from fabsleuth.knowledge.filters import JobFilters
from fabsleuth.knowledge.job_wording import conclusion, job_columns, job_line, shorten, slips_read, there_are
from fabsleuth.knowledge.jobs import find_job
from fabsleuth.knowledge.needs import AnyJobs, Documents, Jobs, loaded_only
from fabsleuth.lab import Lab

if TYPE_CHECKING:
    from fabsleuth.knowledge.search import Hit, JobHit, JobSearch, Search

HitT = TypeVar("HitT", bound="Hit")

_TOLD = 5
_ECHOED = 60


@tool(needs=[AnyJobs])
def search_cases(lab: Lab, filters: JobFilters, query: str = "", limit: int = 10) -> Finding:
    """Find past FA jobs like a described failure, to answer "have we seen this before?".

    Each row's `strength` is close, partial or weak. Only a close one is a precedent.

    Args:
        query: Symptoms, findings, or lot, part and job numbers. Without it, the newest jobs are listed.
        limit: How many jobs to list.
    """
    from fabsleuth.knowledge import search

    if query.strip():
        return precedents_finding(search.find_precedents(lab, query, limit, filters), subject_of(query))
    if not Jobs.met(lab):
        raise CannotAnswer(
            "The job index is searched by words. Say what to look for, or use query_job_index."
        )
    total, jobs, scope = search.newest_jobs(lab, limit, filters)
    summary = there_are(total, scope)
    named = listing([job.id for job in jobs], _TOLD)
    summary += "." if not jobs else f": {named}." if total == len(jobs) else f". The newest: {named}."
    return Finding(
        summary="\n\n".join([summary, *(job_line(job) for job in jobs[:_TOLD])]),
        rows=[job_columns(job) for job in jobs],
        sources=[Source(kind="job", ref=job.id) for job in jobs],
        scope=scope or "all jobs",
        caveats=loaded_only(lab),
    )


@tool(needs=[AnyJobs])
def similar_jobs(lab: Lab, filters: JobFilters, job: str, limit: int = 10) -> Finding:
    """Find the past FA jobs that are most like a given job.

    Args:
        job: The job's id.
        limit: How many jobs to list.
    """
    from fabsleuth.knowledge import search

    found = find_job(lab, job)
    described = "\n".join([found.mechanism, found.findings]).strip() or found.description
    if not described:
        raise CannotAnswer(f"Job {found.id} has no description or finding to compare.")
    result = search.find_precedents(lab, described, limit, filters, other_than=found.id)
    return precedents_finding(result, f"job {found.id}")


@tool(needs=[Documents])
def search_documents(lab: Lab, query: str, limit: int = 5) -> Finding:
    """Find passages in the lab's reports, slides and notes, cited to the page, slide or sheet.

    Args:
        query: What to look for.
        limit: How many passages to list.
    """
    from fabsleuth.knowledge.passage_search import search_passages

    result = search_passages(lab, query, limit)
    told = _worth_telling(result.hits)
    quotes = [
        f"{hit.passage}{f' (job {hit.job.id})' if hit.job else ''}: {quoted(hit.excerpt)}" for hit in told
    ]
    opening = f"No document says anything close to {subject_of(query)}."
    if told and told[0].match.strength == "close":
        opening = f"The best match is in {quotes.pop(0)}."
    elif told:
        opening += f" The nearest, which matches only in part, is {quotes.pop(0)}."
    rows = [
        {"file": hit.passage.ref, "location": hit.passage.location, "job": hit.job.id if hit.job else None}
        | _match_columns(hit)
        | {"excerpt": hit.excerpt, "passage": hit.passage.passage}
        for hit in result.hits
    ]
    return Finding(
        summary="\n\n".join([opening, *(f"{quote}." for quote in quotes)]),
        rows=rows,
        sources=[hit.passage for hit in result.hits if hit.match.strength != "weak"],
        caveats=_caveats(result, "passage"),
    )


def subject_of(query: str) -> str:
    """A short query in its own words. A long one would bury the answer."""
    return quoted(shorten(query, _ECHOED)) if len(query) <= _ECHOED else "what was asked"


def precedents_finding(result: JobSearch, subject: str) -> Finding:
    told = _worth_telling(result.hits)
    close = [hit for hit in result.hits if hit.match.strength == "close"]
    within = f" among the jobs with {result.scope}" if result.scope else ""
    if close:
        number = f"{'More than ' if result.more_close else ''}{count(len(close), 'past job')}"
        verb = "matches" if len(close) == 1 and not result.more_close else "match"
        named = listing([hit.job.id for hit in close], _TOLD)
        opening = f"{number} closely {verb} {subject}{within}: {named}.{_mechanisms(close)}"
        told += [hit for hit in result.hits if hit.match.strength == "partial"][: max(0, 3 - len(told))]
    else:
        opening = f"There is no close precedent for {subject}{within}."
    if partial := [hit.job.id for hit in told if hit.match.strength == "partial"]:
        opening += f" Only in part alike: {listing(partial)}."
    if told and not close:
        opening += f" The nearest is {job_line(told[0].job)}"
    sources = [Source(kind="job", ref=hit.job.id) for hit in result.hits if hit.match.strength != "weak"]
    return Finding(
        summary="\n\n".join([opening, *map(_hit_line, told)]),
        rows=[job_columns(hit.job) | _match_columns(hit) | _document_column(hit) for hit in result.hits],
        sources=sources + [hit.passage for hit in told if hit.passage],
        scope=result.scope or "all jobs",
        caveats=_caveats(result, "record"),
    )


def _worth_telling(hits: Sequence[HitT]) -> list[HitT]:
    """The best close hits or, with none, the best partial ones. A weak hit is never named."""
    close, partial = ([hit for hit in hits if hit.match.strength == level] for level in ("close", "partial"))
    return close[:_TOLD] or partial[:3]


def _mechanisms(hits: list[JobHit]) -> str:
    counts = Counter(shorten(hit.job.mechanism, 80) for hit in hits if hit.job.mechanism)
    if len(hits) == 1 or not counts:
        return (
            f" Its recorded {conclusion(hits[0].job)}." if len(hits) == 1 and conclusion(hits[0].job) else ""
        )
    named = [f"{as_name(name)} ({count(jobs, 'job')})" for name, jobs in counts.most_common()]
    said = f" Recorded mechanism{'s' if len(named) > 1 else ''} among the {len(hits)}: {listing(named, 3)}."
    best = next(hit.job for hit in hits if hit.job.mechanism)
    return f"{said} {best.id} records {conclusion(best)}." if best.root_cause else said


def _hit_line(hit: JobHit) -> str:
    line = job_line(hit.job) + (f" From {hit.passage}: {quoted(hit.excerpt)}." if hit.passage else "")
    partly = hit.match.strength != "close" and hit.match.matched
    return f"{line} In common: {listing(hit.match.matched)}." if partly else line


def _match_columns(hit: Hit) -> Row:
    return {"strength": hit.match.strength, "matched": ", ".join(hit.match.matched[:12])}


def _document_column(hit: JobHit) -> Row:
    return {"document": str(hit.passage)} if hit.passage else {}


def _caveats(result: Search, noun: str) -> list[str]:
    caveats = [result.unsearched] if result.unsearched else []
    if result.slips:
        caveats.append(slips_read(result.slips))
    if result.unknown:
        caveats.append(f"No job or document reports: {listing(result.unknown)}.")
    if result.opposite:
        caveats.append(
            f"Left out {count(result.opposite, noun)} in which what was asked for is reported as absent."
        )
    return caveats
