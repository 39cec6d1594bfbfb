"""Asking questions, and showing a run."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, say
from fabsleuth.cli.tools import print_files

if TYPE_CHECKING:
    from fabsleuth.core.run import Run, Step
    from fabsleuth.workspace import Workspace

PlannerOption = Annotated[str | None, typer.Option(help="Default: playbook without a model, react with one.")]
ModelOption = Annotated[str | None, typer.Option(help="none, or PROVIDER:NAME. Default: FABSLEUTH_MODEL.")]
_MOST_SOURCES = 4


def ask(
    question: Annotated[str | None, typer.Argument(help="Without it, a conversation starts.")] = None,
    planner: PlannerOption = None,
    model: ModelOption = None,
    follow_up: Annotated[bool, typer.Option("--continue", "-c", help="Follow up the last question.")] = False,
    conversation: Annotated[str | None, typer.Option(help="Follow up in this conversation.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With plan or code: show it, run nothing.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask a question, and get an answer with its evidence."""
    if question is None and as_json:
        raise typer.BadParameter("--json needs a question.")
    with open_workspace(workspace, model=model) as opened:
        if follow_up:
            conversation = next((run.conversation for run in opened.runs.recent(1)), None)
        for text in [question] if question is not None else iter(_prompt, ""):
            run = opened.ask(
                text, planner=planner, conversation=conversation, dry_run=dry_run, on_step=print_step
            )
            conversation = run.conversation
            if as_json:
                print_json(run)
            else:
                print_run(opened, run)


def print_step(step: Step) -> None:
    tokens = f", {step.input_tokens:,} + {step.output_tokens:,} tokens" if step.input_tokens else ""
    cost = f" ({step.seconds:.1f} s{tokens})" if step.seconds >= 0.05 else ""
    say(f"· {step.title[:200]}{cost}{f': {step.error}' if step.error else ''}", aside=True, dim=True)


def print_run(workspace: Workspace, run: Run) -> None:
    conclusion, _, detail = run.plain_answer.partition("\n\n")
    say()
    say(_wrapped(conclusion), bold=True)
    if detail:
        say(f"\n{_wrapped(detail)}")
    say()
    for notice in run.notices:
        say(_wrapped(f"Notice: {notice}"), fg="yellow")
    for evidence in run.evidence:
        sources = list(dict.fromkeys(map(str, evidence.finding.sources)))
        more = [f"{len(sources) - _MOST_SOURCES:,} more"] if len(sources) > _MOST_SOURCES else []
        say(
            _wrapped(f"[{evidence.id}] {'; '.join([evidence.tool, *sources[:_MOST_SOURCES], *more])}"),
            dim=True,
        )
    print_files(workspace, [evidence.finding for evidence in run.evidence])
    say(f"Run {run.id}: {run.status.replace('_', ' ')} in {run.usage.seconds:.1f} s", dim=True)


def _wrapped(text: str) -> str:
    """Wrapped on a terminal only, so that a pipe gets whole lines."""
    import shutil
    import textwrap

    if not sys.stdout.isatty():
        return text
    width = min(110, shutil.get_terminal_size().columns)
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in text.split("\n"))


def _prompt() -> str:
    say("\nQuestion (empty to stop): ", aside=True, nl=False)
    return sys.stdin.readline().strip()
