"""Searching the lab's own systems."""

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import Need, tool
from fabsleuth.knowledge.connectors.settings import HasJobIndex, HasRetrieval, HasWiki
from fabsleuth.knowledge.tools.search import precedents_finding, subject_of
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for

ROLE = "query_writer"
MOST_PAGES = 50

QueryWriter = Need(
    lambda lab: endpoint_for(lab.settings, ROLE) is not None,
    "Writing a query for the job index needs a model. Set FABSLEUTH_MODEL, or use search_job_index.",
)


@tool(needs=[HasJobIndex])
def search_job_index(lab: Lab, query: str, limit: int = 10) -> Finding:
    """Find past FA jobs like a described failure in the lab's job index alone.

    `search_cases` searches the index together with the loaded jobs.

    Args:
        query: Symptoms, findings, or lot, part and job numbers.
        limit: How many jobs to list.
    """
    from fabsleuth.knowledge.connectors.precedents import search_index

    found = precedents_finding(search_index(lab, query, limit), subject_of(query))
    return found.model_copy(update={"scope": "the job index"})


@tool(needs=[HasJobIndex, QueryWriter])
def query_job_index(lab: Lab, question: str) -> Finding:
    """Count, group, filter or sort the jobs in the lab's job index by any of their fields.

    A model writes the query. Code checks it, and says in words what it asks.

    Args:
        question: The question in plain words, such as "QFN jobs of 2024 by mechanism".
    """
    from fabsleuth.knowledge.connectors import index_questions

    chat = lab.chat(ROLE)
    if chat is None:
        raise CannotAnswer(QueryWriter.missing)
    if not question.strip():
        raise UsageError("The question is empty. Say what to look for.")
    return index_questions.answer(lab, chat, question)


@tool(needs=[HasWiki])
def search_wiki(lab: Lab, query: str, limit: int = 5) -> Finding:
    """Find and quote pages of the lab's wiki (Confluence): procedures, know-how and lessons learned.

    Args:
        query: What to look for.
        limit: How many pages to list.
    """
    from fabsleuth.knowledge.connectors import confluence, pages

    _check(query, limit)
    return pages.report(lab, query, confluence.Wiki(lab).search(query, limit), limit, "wiki page")


@tool(needs=[HasRetrieval])
def search_retrieval(lab: Lab, query: str, limit: int = 5) -> Finding:
    """Find and quote passages through the lab's outside retrieval service.

    Args:
        query: What to look for.
        limit: How many passages to list.
    """
    from fabsleuth.knowledge.connectors import pages, retrieval

    _check(query, limit)
    return pages.report(
        lab, query, retrieval.Retrieval(lab).search(query, 2 * limit), limit, "retrieved text"
    )


def _check(query: str, limit: int) -> None:
    if not query.strip():
        raise UsageError("The query is empty. Say what to look for.")
    if not 1 <= limit <= MOST_PAGES:
        raise UsageError(f"limit must be from 1 to {MOST_PAGES}.")
