"""Commands for a workspace that outgrows one process or one machine."""

from __future__ import annotations

import signal
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, say

if TYPE_CHECKING:
    from fabsleuth.core.finding import Row


def worker(
    once: Annotated[bool, typer.Option("--once", help="Finish what is abandoned now, then stop.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take over the runs, loads and inspections of processes that died, until Ctrl+C. `serve` does so too."""
    from fabsleuth import takeover

    taken: list[Row] = []

    def report(row: Row) -> None:
        taken.append(row)
        line = f"{row['status']:<14}{row['kind']} {row['subject']}  {row['message']}"
        say(line, aside=as_json, fg="red" if row["status"] == "failed" else None)

    with open_workspace(workspace) as opened, suppress(KeyboardInterrupt):
        if once:
            for row in opened.take_over():
                report(row)
            if not taken:
                say("Nothing is abandoned.", aside=True)
        else:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            say(f"Standing by for {opened.lab.database.backend.name}", aside=True)
            takeover.keep_working(opened.lab, threading.Event(), report)
    if as_json:
        print_json({"taken": taken})
    if once and any(row["status"] == "failed" for row in taken):
        raise typer.Exit(1)


def move(
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An empty PostgreSQL database: postgresql://USER@HOST/DATABASE."),
    ] = None,
    trino: Annotated[str | None, typer.Option(metavar="URL", help="A Trino that sees this folder.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move an embedded workspace's state to PostgreSQL, its queries to Trino, or both."""
    from fabsleuth import moving
    from fabsleuth.core.settings import Settings

    moved = moving.move(Settings.load(workspace), database, trino)
    if as_json:
        print_json(moved)
    else:
        say("\n".join(moved.messages))
