"""The conversation."""

from fastapi import APIRouter, Request, Response

from fabsleuth.agent.answering import CANCELLED, LONGEST_QUESTION
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.api.runs import StoredEvidence, StoredRun, list_examples
from fabsleuth.web.choices import offered
from fabsleuth.web.rendering import render

MOST_TURNS = 30

router = APIRouter(dependencies=VIEWER)


@router.get("/")
def new_question(request: Request, workspace: Opened) -> Response:
    latest = {run.conversation: run for run in workspace.runs.recent(60)}
    return render(
        request,
        "ask.html",
        examples=list_examples(workspace),
        recent=list(latest.values())[:12],
        is_empty=not workspace.sources(),
        choices=offered(workspace.lab.settings),
        longest=LONGEST_QUESTION,
    )


@router.get("/runs/{run_id}")
def conversation(request: Request, workspace: Opened, run: StoredRun) -> Response:
    runs = workspace.runs
    others = [runs.get(turn.id) for turn in runs.recent(MOST_TURNS, run.conversation) if turn.id != run.id]
    return render(
        request,
        "conversation.html",
        current=run,
        turns=[(turn, runs.steps(turn.id)) for turn in sorted([run, *others], key=lambda t: t.started_at)],
        settings=runs.state(run.id).get("settings", {}),
        choices=offered(workspace.lab.settings),
        longest=LONGEST_QUESTION,
        cancelled=CANCELLED,
    )


@router.get("/runs/{run_id}/turn")
def turn(request: Request, workspace: Opened, run: StoredRun) -> Response:
    steps = workspace.runs.steps(run.id)
    return render(request, "parts/turn.html", run=run, steps=steps, cancelled=CANCELLED)


@router.get("/runs/{run_id}/evidence/{name}")
def evidence(request: Request, run: StoredRun, item: StoredEvidence) -> Response:
    return render(request, "evidence.html", run=run, item=item)
