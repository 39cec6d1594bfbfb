"""Stored runs, and the review queue."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fabsleuth.cli.ask import ModelOption, print_run, print_step
from fabsleuth.cli.common import (
    JsonOption,
    WorkspaceOption,
    listing_group,
    open_workspace,
    print_json,
    print_rows,
    say,
)

if TYPE_CHECKING:
    from fabsleuth.core.run import Provenance

_MOST_CHANGES = 40


def list_runs(
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest runs."""
    with open_workspace(workspace) as opened:
        recent = opened.runs.recent(limit)
    fields = {"id", "started_at", "status", "planner", "question"}
    if as_json:
        print_json([run.model_dump(include={*fields, "model", "conversation", "usage"}) for run in recent])
    else:
        print_rows([run.model_dump(include=fields) for run in recent], limit)


runs = listing_group("List, show and replay stored runs.", list_runs)


@runs.command("show")
def show_run(run_id: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a run, its steps and what it was made with. --json adds prompts sent and sentences dropped."""
    with open_workspace(workspace) as opened:
        run, steps = opened.runs.get(run_id), opened.runs.steps(run_id)
        if as_json:
            print_json(run.model_dump() | {"steps": steps})
            return
        say(run.question, bold=True)
        for step in steps:
            print_step(step)
        print_run(opened, run)
        if run.provenance:
            _print_provenance(run.provenance)


def _print_provenance(made: Provenance) -> None:
    lines = {
        "Models": [f"{model} as {role}" for role, model in made.models.items()],
        "Prompts": [f"{name} {version}" for name, version in made.prompts.items()],
        "Files": [f"{loaded.files:,} {kind}" for kind, loaded in made.sources.items()],
        "Settings": [
            f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in made.flat_settings().items()
        ],
    }
    say(f"\nMade with fabsleuth {made.version}", bold=True)
    for label, items in lines.items():
        say(f"{label}: {', '.join(items) or 'none'}")


@runs.command("replay")
def replay_run(run_id: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Make a run's tool calls again, but for those that write, and report each figure that changed."""
    with open_workspace(workspace) as opened:
        replayed = opened.replay(run_id)
    if as_json:
        print_json(replayed)
        return
    say(replayed.summary, bold=True)
    for sentence in replayed.since:
        say(sentence)
    for call in replayed.calls:
        say(f"\n[{call.evidence}] {call.tool}: {call.outcome}. {call.note}".rstrip())
        for change in call.changes[:_MOST_CHANGES]:
            say(str(change))
        if (more := len(call.changes) - _MOST_CHANGES) > 0:
            say(f"  … and {more:,} more. --json prints them all.", dim=True)


@runs.command("cancel")
def cancel_run(run_id: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """End a run that is under way in any process."""
    with open_workspace(workspace) as opened:
        run = opened.cancel(run_id)
        if as_json:
            print_json(run)
        else:
            print_run(opened, run)


@runs.command("resume")
def resume_runs(
    model: ModelOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Finish the runs whose tickets are already decided."""
    with open_workspace(workspace, model=model) as opened:
        resumed = opened.resume()
        if as_json:
            print_json(resumed)
        for run in [] if as_json else resumed:
            print_run(opened, run)


def list_tickets(
    decided: Annotated[bool, typer.Option("--all", help="Decided tickets too.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the tickets that wait for a person."""
    with open_workspace(workspace) as opened:
        tickets = opened.reviews.tickets(decided=decided)
    if as_json:
        print_json(tickets)
    elif tickets:
        fields = {
            "id",
            "kind",
            "subject",
            "reason",
            *(["decision", "decided_by", "decided_at"] if decided else []),
        }
        print_rows([ticket.model_dump(include=fields) for ticket in tickets], len(tickets))
    else:
        say("Nothing waits for review.")


review = listing_group("List, show and resolve what waits for a person.", list_tickets)


@review.command("show")
def show_ticket(ticket: int, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a ticket."""
    with open_workspace(workspace) as opened:
        found = opened.reviews.get(ticket)
    if as_json:
        print_json(found)
        return
    for name, value in (found.model_dump(exclude={"details"}, exclude_none=True) | found.details).items():
        say(f"{name.replace('_', ' '):<12} {value}")


@review.command()
def resolve(
    ticket: int,
    decision: Annotated[
        Literal["approve", "reject"],
        typer.Argument(help="Approving passes an image or lets a step go ahead."),
    ],
    note: Annotated[str, typer.Option(help="Why.")] = "",
    by: Annotated[str | None, typer.Option(help="Who decides. Default: your login name.")] = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide a ticket, and finish the run that waits for it."""
    with open_workspace(workspace, model=model) as opened:
        resumed = opened.resolve(ticket, decision, by=by, note=note)
        if as_json:
            print_json({"ticket": opened.reviews.get(ticket), "runs": resumed})
            return
        say(f"Ticket {ticket}: {decision}.")
        for run in resumed:
            print_run(opened, run)
