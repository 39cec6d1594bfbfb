"""Reports as files."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, say


def report(
    job: Annotated[str | None, typer.Option(help="The job to write an FA report or 8D on.")] = None,
    run: Annotated[str | None, typer.Option(help="A stored run: as it is, or built into --kind.")] = None,
    lots: Annotated[list[str] | None, typer.Option("--lot", help="A lot to report on; may repeat.")] = None,
    products: Annotated[list[str] | None, typer.Option("--product", help="A product; may repeat.")] = None,
    last_lots: Annotated[int | None, typer.Option(min=1, help="Only the N lots tested last.")] = None,
    kind: Annotated[
        Literal["fa", "8d", "yield"] | None, typer.Option(help="Default: fa for a job, yield otherwise.")
    ] = None,
    out: Annotated[Path, typer.Option(help="A .docx or .html file, or a folder for both.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Overwrite a file that exists.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a report on a job, a run or lots, as DOCX and HTML."""
    from fabsleuth.reports.drafting import draft
    from fabsleuth.reports.rendering import write
    from fabsleuth.reports.runs import run_document
    from fabsleuth.testdata.scope import Scope

    scope = Scope(lots=lots or [], products=products or [], last_lots=last_lots)
    with open_workspace(workspace) as opened:
        stored = opened.runs.get(run) if run else None
        if stored and not (kind or job) and scope == Scope():
            document = run_document(opened.lab, stored)
        else:
            lab = (
                replace(opened.lab, question=stored.question, evidence=stored.evidence)
                if stored
                else opened.lab
            )
            document = draft(lab, kind, job, scope).document
    written = write(document, out, force)
    if as_json:
        gaps = [{"section": place, "to_complete": text} for place, text in document.gaps()]
        print_json({"title": document.title, "files": written, "gaps": gaps})
        return
    say(document.title, bold=True)
    say(document.status)
    for path in written:
        say(f"Wrote {path}")
