"""Loading and inspecting what arrives in a folder."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, say, warn
from fabsleuth.cli.inspect import LabelOption, RuleOption, say_result
from fabsleuth.core.errors import CannotAnswer, InputError, Unavailable, UsageError

if TYPE_CHECKING:
    from fabsleuth.imaging.pipeline import Request
    from fabsleuth.lab import Lab

OUTAGE_SECONDS = 10


def watch(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, resolve_path=True)],
    rule: RuleOption = None,
    machine: LabelOption = None,
    product: LabelOption = None,
    settle: Annotated[float, typer.Option(min=0, help="Seconds that a file must stay unchanged.")] = 5,
    once: Annotated[bool, typer.Option("--once", help="Catch up, then stop.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load what arrives in a folder or share, and inspect the images, until Ctrl+C."""
    from fabsleuth.imaging.arrivals import Arrivals
    from fabsleuth.imaging.pipeline import Request
    from fabsleuth.imaging.settings import candidate_rules, imaging_settings

    files: dict[Path, dict[str, Any]] = {}
    with open_workspace(workspace) as opened, suppress(KeyboardInterrupt):
        if folder.is_relative_to(opened.lab.root / "artifacts") or folder == opened.lab.root:
            raise UsageError("The workspace cannot watch its own files. Name the folder that they arrive in.")
        try:
            request = Request(
                candidate_rules(imaging_settings(opened.lab), rule, None), machine=machine, product=product
            )
        except CannotAnswer as error:
            raise UsageError(str(error)) from None
        arrivals, reachable = Arrivals(opened.lab, folder, settle), True
        say(f"Watching {folder}", aside=True)
        while True:
            if reachable != (reachable := os.path.isdir(folder)):  # noqa: PTH112, as a lost share may raise
                say(f"{folder} {'is back' if reachable else 'cannot be reached; still trying'}.", aside=True)
            for path in arrivals.ready():
                try:
                    result = arrivals.take(path, partial(_take, path=path, request=request))
                except Unavailable as error:
                    if once:
                        raise
                    say(f"{error} Trying again in {OUTAGE_SECONDS} s.", aside=True, fg="yellow")
                    time.sleep(OUTAGE_SECONDS)
                    break
                if result is None:
                    continue
                if as_json or once:
                    files[path] = result
                if not as_json:
                    _show(result)
            if once and not arrivals.settling:
                break
            time.sleep(min(2, max(0.05, settle / 2)))
    if as_json:
        print_json({"files": list(files.values())})
    if once and (not reachable or any(file["status"] == "failed" for file in files.values())):
        raise typer.Exit(1)


def _take(lab: Lab, path: Path, request: Request) -> dict[str, Any]:
    from fabsleuth.imaging import batch, library, pipeline
    from fabsleuth.ingest import ingest

    lab = replace(lab, notices=[])
    *_, loaded = ingest(lab, [path])
    result: dict[str, Any] = loaded.model_dump() | {"path": str(path), "images": []}
    warn(lab.notices)
    if result["kind"] == library.KIND and result["status"] != "failed":
        try:
            done = pipeline.inspect(lab, library.ImageFile(path, path), request)
            result["images"] = [batch.image_row(case) for case in done]
        except (InputError, Unavailable, OSError) as error:
            result |= {"status": "failed", "message": str(error)}
    return result


def _show(result: dict[str, Any]) -> None:
    for row in result["images"]:
        say_result(row)
    if not result["images"]:
        line = f"{result['status']:<17}{Path(result['path']).name}  {result['message']}"
        say(line, fg="red" if result["status"] == "failed" else None)
