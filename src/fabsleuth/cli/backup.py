"""Backing up a workspace, and restoring one."""

from pathlib import Path
from typing import Annotated

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, progress_bars, say


def backup(
    destination: Annotated[
        Path | None, typer.Argument(help="A new .zip file, or a folder. Default: the workspace's `backups`.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the whole workspace to one file. Servers and loads may keep running."""
    with open_workspace(workspace) as opened, progress_bars() as progress:
        made = opened.backup(destination, progress=progress)
    if as_json:
        print_json(made)
    else:
        say(f"Wrote {made.path} ({made.files:,} files, {made.megabytes:,.1f} MB).")


def restore(
    file: Annotated[Path, typer.Argument(help="What `fabsleuth backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the workspace's data, after backing it up.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a backup and restore it. A running server then serves the restored data."""
    with open_workspace(workspace) as opened, progress_bars() as progress:
        done = opened.restore(file, replace=replace, progress=progress)
    if as_json:
        print_json(done)
        return
    say(f"Restored {opened.lab.root} to its state of {done.made_at:%Y-%m-%d %H:%M} UTC.")
    if done.replaced:
        say(f"What it held before is in {done.replaced}.")
