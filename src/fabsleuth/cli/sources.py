"""Listing and removing what was loaded."""

from typing import Annotated

import typer

from fabsleuth.cli.common import (
    JsonOption,
    WorkspaceOption,
    listing_group,
    open_workspace,
    print_json,
    print_rows,
    say,
)


def list_sources(
    kind: Annotated[str | None, typer.Option(help="Only this kind, such as stdf or etest.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the loaded files, newest first."""
    with open_workspace(workspace) as opened:
        rows = opened.sources(kind)
    if as_json:
        print_json(rows)
    elif rows:
        shown = ("id", "kind", "name", "loaded_at", "message")
        print_rows(
            [
                {name: row[name] for name in shown} | {"loaded_at": f"{row['loaded_at']:%Y-%m-%d %H:%M}"}
                for row in rows
            ],
            most=200,
        )
    else:
        say(f"No {kind or 'file'} is loaded. Load files with `fabsleuth ingest`.")


sources = listing_group("List or remove loaded files.", list_sources)


@sources.command()
def remove(
    names: Annotated[list[str], typer.Argument(help="Each file's name, path or id.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove what these files brought into the workspace. The files themselves are left alone."""
    with open_workspace(workspace) as opened:
        removed = opened.remove_sources(*names)
    if as_json:
        print_json({"removed": removed})
    else:
        for row in removed:
            say(f"Removed {row['name']} ({row['kind']}).")
