"""Loading data, and querying it."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from fabsleuth.cli.common import (
    ExportOption,
    JsonOption,
    WorkspaceOption,
    export_rows,
    open_workspace,
    print_json,
    print_rows,
    progress_bars,
    say,
    warn,
)

_COLOURS = {"failed": "red", "salvaged": "yellow", "skipped": "yellow"}
_MOST_LISTED = 40


def ingest(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders.")],
    kind: Annotated[
        str | None,
        typer.Option(help="jobs, datalog, limits, etest, history, changes, genealogy, chip_ids or document."),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load tester files, tables, job exports, documents and images."""
    with open_workspace(workspace) as opened, progress_bars() as progress:
        report = opened.ingest(*paths, kind=kind, progress=progress)
    if as_json:
        print_json(report)
    else:
        for file in report.files:
            if len(report.files) <= _MOST_LISTED or file.status in _COLOURS:
                say(f"{file.status:<10}{Path(file.path).name}  {file.message}", fg=_COLOURS.get(file.status))
        counts = Counter(file.status for file in report.files)
        say(
            ", ".join(f"{number:,} {status}" for status, number in counts.items()) or "No files found.",
            bold=True,
        )
    warn(report.notices)
    if any(file.status == "failed" for file in report.files):
        raise typer.Exit(1)


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT on parts, tests and results.")],
    export: ExportOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a read-only query on the test data."""
    with open_workspace(workspace) as opened:
        rows = opened.sql(query)
    if export:
        export_rows(rows, export)
    if as_json:
        print_json(rows)
    else:
        print_rows(rows)
