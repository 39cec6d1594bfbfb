"""Options and output that the commands share."""

from __future__ import annotations

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fabsleuth.core.finding import Row
    from fabsleuth.workspace import Workspace

WorkspaceOption = Annotated[
    Path | None,
    typer.Option("--workspace", "-w", help="The workspace folder. Default: FABSLEUTH_WORKSPACE."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
ExportOption = Annotated[Path | None, typer.Option(help="Write the rows to this .csv or .xlsx file.")]

# Text from files and models must not be able to steer the terminal.
_CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], " ")


def open_workspace(path: Path | None, **settings: Any) -> Workspace:
    from fabsleuth.workspace import Workspace

    return Workspace(path, **settings)


def listing_group(about: str, listing: Callable[..., None]) -> typer.Typer:
    """A group of commands whose `list` also runs when no command is named."""

    @functools.wraps(listing)
    def by_default(context: typer.Context, **options: Any) -> None:
        if context.invoked_subcommand is None:
            listing(**options)

    signature = inspect.signature(listing, eval_str=True)
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    by_default.__signature__ = signature.replace(parameters=[context, *signature.parameters.values()])  # type: ignore[attr-defined]
    group = typer.Typer(rich_markup_mode=None)
    group.callback(invoke_without_command=True, help=about)(by_default)
    group.command("list")(listing)
    return group


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, inf_nan_mode="null")))


def say(text: str = "", *, aside: bool = False, **style: Any) -> None:
    """Print plain text. An aside (progress, a notice) goes to stderr."""
    typer.secho(text.translate(_CONTROLS), err=aside, **style)


def warn(notices: Iterable[str]) -> None:
    for notice in notices:
        say(notice, aside=True, fg="yellow")


def print_rows(rows: Sequence[Row], most: int = 40) -> None:
    """Print rows as aligned columns, numbers to the right."""
    from fabsleuth.core.finding import columns_of

    if not rows:
        return
    names = columns_of(rows[:most])
    columns = []
    for name in names:
        values = [row.get(name) for row in rows[:most]]
        cells = [name, *map(_cell, values)]
        width = max(map(len, cells))
        numeric = any(isinstance(value, int | float) for value in values)
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    for number, line in enumerate(zip(*columns, strict=True)):
        say("  ".join(line).rstrip(), bold=number == 0)
    if len(rows) > most:
        say(f"… and {len(rows) - most:,} more rows. --json prints them all.", dim=True)


def export_rows(rows: Sequence[Row], path: Path) -> None:
    from fabsleuth.core.errors import UsageError
    from fabsleuth.core.export import WRITERS

    writer = WRITERS.get(path.suffix.lower().removeprefix("."))
    if writer is None:
        raise UsageError(f"{path.name}: rows are exported to a .csv or .xlsx file.")
    path.write_bytes(writer(list(rows)))
    say(f"Wrote {path}", aside=True)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float, float], None]]:
    """A `Lab.progress` callback: bars on a terminal, else a line on stderr every few seconds."""
    import time

    if not sys.stderr.isatty():
        last = time.monotonic()

        def line(what: str, done: float, total: float) -> None:
            nonlocal last
            if time.monotonic() - last > 2 and total:
                last = time.monotonic()
                say(f"{what}: {done / total:.0%}", aside=True)

        yield line
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, TaskID] = {}

        def bar(what: str, done: float, total: float) -> None:
            if what not in tasks:
                for finished in list(tasks)[1:]:
                    bars.remove_task(tasks.pop(finished))
                tasks[what] = bars.add_task(escape(what.translate(_CONTROLS)))
            bars.update(tasks[what], completed=done, total=total or None)

        yield bar


def _cell(value: Any) -> str:
    text = (
        "" if value is None else f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
    )
    return text if len(text) <= 70 else f"{text[:69]}…"
