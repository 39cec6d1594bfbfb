"""Teaching workflows, and distilling an API from them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fabsleuth.cli.ask import ModelOption, print_run, print_step
from fabsleuth.cli.common import (
    JsonOption,
    WorkspaceOption,
    listing_group,
    open_workspace,
    print_json,
    print_rows,
    progress_bars,
    say,
    warn,
)
from fabsleuth.core.errors import UsageError

if TYPE_CHECKING:
    from fabsleuth.agent.teaching.lessons import Lesson
    from fabsleuth.agent.teaching.workflows import Workflows

Ref = Annotated[str, typer.Argument(help="A confirmed workflow's name, or a stored one's number.")]
TeamOption = Annotated[str | None, typer.Option(help="The team that asks. Default: [teaching] team.")]


def list_workflows(
    status: Literal["proposed", "example", "draft", "confirmed", "rejected"] | None = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the lab's own workflows, newest first."""
    with _opened(workspace) as taught:
        _print_list(taught.all(status), as_json)


workflows = listing_group("Draft, confirm and rerun the lab's own workflows.", list_workflows)


@workflows.command()
def show(ref: Ref, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a workflow's question, thought and steps."""
    with _opened(workspace) as taught:
        _print(taught.get(ref), as_json)


@workflows.command()
def draft(
    question: str,
    variants: Annotated[int, typer.Option(help="How many different workflows to ask for.")] = 1,
    team: TeamOption = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have the model write workflows for a question, to pick from, edit and confirm."""
    with _opened(workspace, model=model) as taught:
        _print_each(taught.draft(question, variants, team), as_json)


@workflows.command()
def edit(
    ref: Ref,
    file: Annotated[Path | None, typer.Argument(help="Its new TOML. Without it, the editor opens.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a workflow."""
    with _opened(workspace) as taught:
        text = _read(file or _in_editor(taught.get(ref)))
        _print(taught.edit(ref, text), as_json)


@workflows.command()
def confirm(
    ref: Ref,
    name: Annotated[str | None, typer.Option(help="What to call it.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a workflow in the library, so that the playbook answers such questions with no model."""
    with _opened(workspace) as taught:
        _print(taught.confirm(ref, name), as_json)


@workflows.command()
def reject(ref: Ref, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Reject a draft or a proposed question, or take a workflow out of the library."""
    with _opened(workspace) as taught:
        _print_list([taught.reject(ref)], as_json)


@workflows.command()
def run(
    name: str,
    about: Annotated[str, typer.Argument(help='Such as "lot A123". Default: its own question.')] = "",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a confirmed workflow by name, with no model."""
    with open_workspace(workspace) as opened:
        answered = opened.workflows.run(name, about, print_step)
        if as_json:
            print_json(answered)
        else:
            print_run(opened, answered)


@workflows.command()
def export(
    ref: Ref,
    file: Annotated[Path | None, typer.Argument(help="Default: print it.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a workflow as TOML, to edit or to import elsewhere."""
    with _opened(workspace) as taught:
        lesson = taught.get(ref)
    if file:
        file.write_text(lesson.toml, "utf-8")
        say(f"Wrote {file}", aside=True)
    if as_json:
        print_json(lesson.workflow)
    elif not file:
        say(lesson.toml, nl=False)


@workflows.command("import")
def import_(
    file: Path, team: TeamOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Check a workflow's TOML file and put it in the library."""
    with _opened(workspace) as taught:
        _print(taught.add(_read(file), file.stem, team), as_json)


@workflows.command()
def compare(first: Ref, second: Ref, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Pair the steps of two workflows, and score how alike they are from 0 to 1."""
    with _opened(workspace) as taught:
        comparison = taught.compare(first, second)
    if as_json:
        print_json(comparison)
    else:
        say(f"Similarity {comparison.similarity:.2f}", bold=True)
        print_rows([dict(pair) for pair in comparison.steps])


@workflows.command()
def bootstrap(
    each_level: Annotated[int, typer.Option(help="Questions to propose at each of the four levels.")] = 2,
    accept: Annotated[list[int] | None, typer.Option(help="Write this question's workflow.")] = None,
    reject: Annotated[list[int] | None, typer.Option(help="Drop this question.")] = None,
    team: TeamOption = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose questions from the workspace's scope.md, or accept and reject proposed ones."""
    with _opened(workspace, model=model, teaching={"team": team} if team else None) as taught:
        if accept or reject:
            _print_each([*map(taught.reject, reject or []), *map(taught.accept, accept or [])], as_json)
        else:
            _print_list(taught.propose(each_level), as_json)
            say("Decide with `fabsleuth workflows bootstrap --accept N --reject M`.", aside=True)


@workflows.command()
def distill(
    model: ModelOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Specify the functions that the stored workflows need, as Markdown and typed tool stubs."""
    with _opened(workspace, model=model) as taught:
        api = taught.distill()
    if as_json:
        print_json(api)
        return
    say(api.growth, bold=True)
    print_rows(
        [
            {
                "function": one.name,
                "steps": len(one.uses),
                "teams": len(one.teams),
                "served by": one.served_by,
            }
            for one in api.functions
        ]
    )
    say(f"Wrote {api.folder}", aside=True)


@contextmanager
def _opened(path: Path | None, **settings: Any) -> Iterator[Workflows]:
    with open_workspace(path, **settings) as opened, progress_bars() as progress:
        opened.lab = replace(opened.lab, record=print_step, progress=progress)
        yield opened.workflows
    warn(opened.lab.notices)


def _read(file: Path) -> str:
    from fabsleuth.core.table import decode

    return decode(file.read_bytes())


def _in_editor(lesson: Lesson) -> Path:
    import os
    import shlex
    import subprocess
    import tempfile

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor or not sys.stdin.isatty():
        raise UsageError("Set EDITOR, or export the workflow to a file, change that and name it here.")
    file = Path(tempfile.mkdtemp(), f"{lesson.workflow.name}.toml")
    file.write_text(lesson.toml, "utf-8")
    say(f"Editing {file}", aside=True)
    subprocess.run([*shlex.split(editor, posix=os.name == "posix"), file], check=False)
    return file


def _print_list(lessons: Sequence[Lesson], as_json: bool) -> None:
    if as_json:
        print_json(lessons)
    elif lessons:
        shown = ("ref", "status", "level", "team", "question")
        used = [name for name in shown if any(getattr(lesson, name) for lesson in lessons)]
        print_rows([{name: getattr(lesson, name) for name in used} for lesson in lessons], most=200)
    else:
        say("There is no such workflow yet. Write one with `fabsleuth workflows draft QUESTION`.")


def _print_each(lessons: Sequence[Lesson], as_json: bool) -> None:
    if as_json:
        print_json(lessons)
    else:
        for lesson in lessons:
            _print(lesson, as_json)


def _print(lesson: Lesson, as_json: bool) -> None:
    from fabsleuth.agent.executor import Call

    if as_json:
        print_json(lesson)
        return
    say(f"\nWorkflow {lesson.ref} ({', '.join(filter(None, [lesson.status, lesson.team]))})", bold=True)
    say(f"Question: {lesson.question}")
    if lesson.workflow.thought:
        say(f"Thought: {lesson.workflow.thought}")
    for number, step in enumerate(lesson.workflow.steps, 1):
        say(f"{number}. {': '.join(filter(None, [step.task, step.description]))}")
        if step.tool:
            say(f"   {Call(tool=step.tool, arguments=step.arguments)}", dim=True)
        else:
            say("   Gap: no tool covers this.", fg="yellow")
    if lesson.status == "confirmed" and lesson.gaps:
        say("It has gaps, so it runs only by name and stays out of the playbook.", fg="yellow")
