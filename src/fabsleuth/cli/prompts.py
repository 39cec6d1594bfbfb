"""The versions of prompts and of the agent's settings."""

from pathlib import Path
from typing import Annotated

import typer

from fabsleuth.cli.ask import ModelOption, PlannerOption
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
from fabsleuth.cli.evaluate import (
    SEED,
    LimitOption,
    OutOption,
    SeedOption,
    fail_with,
    print_evaluation,
    resumable,
)

NameArgument = Annotated[str, typer.Argument(help="A prompt, or `agent` for the [agent] settings.")]


def list_versions(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List every version, and which are active."""
    from fabsleuth.evaluation import versioning

    with open_workspace(workspace) as opened:
        rows = versioning.listed(opened.lab.root)
    if as_json:
        print_json(rows)
        return
    shown = [
        {"name": row["name"], "version": row["version"]}
        | {"state": " ".join(["active"] * row["active"] + ["EDITED"] * (not row["intact"]))}
        | {
            "added": row["added_at"] and f"{row['added_at']:%Y-%m-%d}",
            "note": row["note"],
            "basis": row["basis"],
        }
        for row in rows
    ]
    print_rows(shown, most=len(shown))


prompts = listing_group("Versions of prompts and of the [agent] settings.", list_versions)


@prompts.command()
def show(
    name: NameArgument,
    version: Annotated[str | None, typer.Argument(help="Default: the active one.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a version's text, to start a new one from."""
    from fabsleuth.evaluation import versioning

    with open_workspace(workspace) as opened:
        text = versioning.text_of(
            opened.lab.root, name, version or versioning.active_version(opened.lab.root, name)
        )
    if as_json:
        print_json({"text": text})
    else:
        say(text.rstrip())


@prompts.command()
def add(
    name: NameArgument,
    file: Annotated[Path, typer.Argument(help="The prompt's text, or TOML for `agent`.")],
    note: Annotated[str, typer.Option(help="What it changes, and why.")] = "",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a version. It is not used until it is activated."""
    from fabsleuth.evaluation import versioning

    with open_workspace(workspace) as opened:
        version, warnings = versioning.add(opened.lab.root, name, file, note)
    if as_json:
        print_json({"name": name, "version": version, "notices": warnings})
        return
    warn(warnings)
    say(f"That is {name} {version}. To try it and use it: fabsleuth prompts activate {name} {version}")


@prompts.command()
def diff(
    name: NameArgument,
    old: Annotated[str | None, typer.Argument(help="Default: the active version.")] = None,
    new: Annotated[str | None, typer.Argument(help="Default: the newest.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changes between two versions."""
    from fabsleuth.evaluation import versioning

    with open_workspace(workspace) as opened:
        changes = versioning.diff(opened.lab.root, name, old, new)
    if as_json:
        print_json({"diff": changes})
        return
    for line in changes.splitlines() or ["No difference."]:
        say(line, fg={"+": "green", "-": "red"}.get(line[:1]))


@prompts.command()
def activate(
    name: NameArgument,
    version: str,
    cases: Annotated[
        Path | None, typer.Option(help="Compare on these. Default: the built-in benchmark.")
    ] = None,
    seed: SeedOption = SEED,
    limit: LimitOption = None,
    out: OutOption = None,
    force: Annotated[bool, typer.Option("--force", help="Activate it without comparing.")] = False,
    planner: PlannerOption = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a version with the active one, and use it from now on unless it does worse."""
    from fabsleuth.evaluation import activation, experiment

    plan = experiment.Plan(cases, seed, limit)
    with open_workspace(workspace, model=model, agent={"planner": planner} if planner else None) as opened:
        folder = out or experiment.new_folder(opened)
        with resumable(folder), progress_bars() as progress:
            decision = activation.activate(opened, name, version, plan, folder, force, progress)
    if as_json:
        print_json(decision)
    else:
        if decision.comparison:
            print_evaluation(decision.comparison)
        kept = f"{name} {decision.old} stays active. --force activates {decision.new} all the same."
        say(f"{name} {decision.new} is active." if decision.activated else kept)
    fail_with(decision.objections)


@prompts.command()
def rollback(name: NameArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Go back to the version that was active before."""
    from fabsleuth.evaluation import versioning

    with open_workspace(workspace) as opened:
        version = versioning.roll_back(opened.lab.root, name)
    if as_json:
        print_json({"name": name, "version": version})
    else:
        say(f"{name} {version} is active.")
