"""Listing and forgetting remembered void signatures."""

from typing import Annotated, Literal

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, print_rows, say
from fabsleuth.core.errors import UsageError


def memory(
    action: Annotated[Literal["list", "forget"], typer.Argument()] = "list",
    entries: Annotated[list[int] | None, typer.Argument(help="The entries to forget.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the void signatures that reviews have decided, or forget some: memory forget ENTRY…"""
    from fabsleuth.imaging import memory as remembered

    if (action == "forget") != bool(entries):
        raise UsageError("Use `fabsleuth memory` to list, or `fabsleuth memory forget ENTRY…`.")
    with open_workspace(workspace) as opened:
        if entries:
            remembered.forget(opened.lab, entries)
            say(
                f"Forgot {', '.join(map(str, entries))}. Tickets and past verdicts stay on record.",
                aside=True,
            )
        rows = remembered.entries(opened.lab)
    if as_json:
        print_json(rows)
    elif rows:
        print_rows([row | {"decided_at": f"{row['decided_at']:%Y-%m-%d}"} for row in rows], most=len(rows))
    else:
        say("No void signature is remembered. One is kept when its review is decided.")
