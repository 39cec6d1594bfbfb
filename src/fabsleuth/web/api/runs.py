"""Questions and their runs."""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from fabsleuth import reports
from fabsleuth.agent.replay import Replay
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.suggestions import example_questions
from fabsleuth.core.errors import UsageError
from fabsleuth.core.export import RowsForm
from fabsleuth.core.run import Evidence, Run, Step
from fabsleuth.monitoring.usage import UsageReport
from fabsleuth.reports.document import Form
from fabsleuth.store.ratings import Opinion, Rating
from fabsleuth.web.access import VIEWER, Caller, Opened, require
from fabsleuth.web.api.files import download, download_rows
from fabsleuth.web.asking import Asking, Question
from fabsleuth.web.choices import Choices, offered

SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 1.0
# The last ones need no data, so an empty lab has examples too.
_EXAMPLES = (
    "excursion", "trend", "commonality", "wafer_patterns", "distribution", "precedents", "next_steps",
    "void_trend", "diagnose", "failure_modes", "explain_term",
)  # fmt: skip

router = APIRouter(prefix="/api", tags=["Questions"], dependencies=VIEWER)


def _run(workspace: Opened, run_id: str) -> Run:
    try:
        return workspace.runs.get(run_id)
    except UsageError:
        raise HTTPException(404, f"There is no run {run_id}.") from None


StoredRun = Annotated[Run, Depends(_run)]


def _evidence(run: StoredRun, name: str) -> Evidence:
    for item in run.evidence:
        if item.id == name:
            return item
    raise HTTPException(404, f"Run {run.id} has no evidence {name}.")


StoredEvidence = Annotated[Evidence, Depends(_evidence)]


@router.post("/ask")
async def ask(workspace: Opened, asked: Question, user: Caller) -> Run:
    """Answer a question."""
    _, ended = workspace.lab.shared(Asking).start(workspace, asked, user.name)
    return await asyncio.wrap_future(ended)


@router.post("/runs", status_code=202)
async def start_run(workspace: Opened, asked: Question, user: Caller) -> Run:
    """Start on a question and return at once. The run's events tell the rest."""
    started, _ = workspace.lab.shared(Asking).start(workspace, asked, user.name)
    return await asyncio.wrap_future(started)


@router.get("/runs")
def list_runs(
    workspace: Opened, limit: Annotated[int, Query(ge=1, le=1000)] = 20, conversation: str | None = None
) -> list[Run]:
    """The latest runs, without their evidence."""
    return workspace.runs.recent(limit, conversation)


@router.get("/runs/{run_id}")
def get_run(run: StoredRun) -> Run:
    """A run with its evidence."""
    return run


@router.get("/runs/{run_id}/steps")
def get_steps(workspace: Opened, run: StoredRun) -> list[Step]:
    """What a run has done so far."""
    return workspace.runs.steps(run.id)


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def run_events(
    workspace: Opened, run: StoredRun, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> AsyncIterable[ServerSentEvent]:
    """Server-sent events: a `step` for each step from the first, then one `run` when it has ended."""
    sent, pause = last_event_id, SHORTEST_POLL_SECONDS
    while True:
        for step in (await run_in_threadpool(workspace.runs.steps, run.id))[sent:]:
            sent, pause = sent + 1, SHORTEST_POLL_SECONDS
            yield ServerSentEvent(event="step", id=str(sent), data=step)
        if run.status != "running":
            yield ServerSentEvent(event="run", data=run)
            return
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, LONGEST_POLL_SECONDS)
        run = await run_in_threadpool(workspace.runs.get, run.id)


@router.post("/runs/{run_id}/cancel")
def cancel_run(workspace: Opened, run: StoredRun, user: Caller) -> Run:
    """End a run that is under way. Another's takes the admin role."""
    if run.status != "running":
        return run
    if workspace.runs.asker(run.id) != user.name:
        require(user, "admin")
    return workspace.cancel(run.id)


@router.post("/runs/{run_id}/replay")
def replay_run(workspace: Opened, run: StoredRun) -> Replay:
    """Make a run's tool calls again, but for those that write, and report each figure that changed."""
    return workspace.replay(run.id)


@router.get("/runs/{run_id}/report")
def run_report(workspace: Opened, run: StoredRun, form: Form = "html") -> Response:
    """The run as a report."""
    return download(f"run-{run.id}.{form}", reports.run_report(workspace.lab, run, form))


@router.get("/runs/{run_id}/evidence/{name}/rows")
def evidence_rows(evidence: StoredEvidence, form: RowsForm = "csv") -> Response:
    """The rows of one piece of evidence as a file."""
    return download_rows(evidence.tool, evidence.finding.rows, form)


@router.post("/runs/{run_id}/ratings", status_code=201)
def rate_run(workspace: Opened, run: StoredRun, opinion: Opinion) -> Rating:
    """Rate an answer from 1 to 5. Who rated it is not kept."""
    return workspace.ratings.add(run.id, opinion)


@router.get("/ratings")
def list_ratings(workspace: Opened, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> list[Rating]:
    """The latest ratings, each with the configuration that gave the answer."""
    return workspace.ratings.recent(limit)


@router.get("/usage")
def get_usage(workspace: Opened, days: int = 30) -> UsageReport:
    """Tokens, cost and time by component, model and day."""
    return workspace.usage(days)


@router.get("/choices")
def list_choices(workspace: Opened) -> Choices:
    """The planners and models that a question may ask for."""
    return offered(workspace.lab.settings)


@router.get("/examples")
def list_examples(workspace: Opened) -> list[str]:
    """Questions that the loaded data can answer."""
    workflows = library(workspace.lab).workflows
    return example_questions(workspace.lab, [workflows[name] for name in _EXAMPLES if name in workflows], 8)
