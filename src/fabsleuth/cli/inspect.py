"""Inspecting a batch of images."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from fabsleuth.cli.common import (
    ExportOption,
    JsonOption,
    WorkspaceOption,
    export_rows,
    open_workspace,
    print_json,
    progress_bars,
    say,
    warn,
)
from fabsleuth.core.errors import CannotAnswer, InputError, UsageError

RuleOption = Annotated[str | None, typer.Option(help="A rule that `fabsleuth tool void_rules` lists.")]
LabelOption = Annotated[str | None, typer.Option(help="Recorded with each result, for trends.")]

_COLOURS = {"fail": "red", "error": "red", "review": "yellow"}


def inspect(
    paths: Annotated[list[Path], typer.Argument(help="Images, folders or names of loaded images.")],
    rule: RuleOption = None,
    max_void_pct: Annotated[float | None, typer.Option(help="In place of the rule's total limit.")] = None,
    region: Annotated[str | None, typer.Option(help="x,y,width,height in pixels, or a mask file.")] = None,
    denoise: Literal["none", "median", "gaussian"] = "none",
    lot: LabelOption = None,
    machine: LabelOption = None,
    product: LabelOption = None,
    review: Annotated[bool, typer.Option("--review", help="Send every image to review.")] = False,
    export: ExportOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the voids in X-rays, and pass, fail or queue each. Exits 1 only if a file cannot be read."""
    from fabsleuth.core.wording import count
    from fabsleuth.imaging import batch
    from fabsleuth.imaging.library import find_images
    from fabsleuth.imaging.pipeline import Request
    from fabsleuth.imaging.settings import candidate_rules, imaging_settings
    from fabsleuth.imaging.stages import region_given

    with open_workspace(workspace) as opened, progress_bars() as progress:
        lab = replace(opened.lab, progress=progress)
        try:
            rules = candidate_rules(imaging_settings(lab), rule, max_void_pct)
            request = Request(
                rules, region_given(lab, region), None, denoise, None, lot, machine, product, review
            )
        except CannotAnswer as error:
            raise UsageError(str(error)) from None
        images, missing = [], []
        for path in paths:
            try:
                images += find_images(lab, str(path))
            except (CannotAnswer, InputError) as error:
                missing.append(batch.unread_row(path.name, error))
        done, unread = batch.inspect_all(lab, list(dict.fromkeys(images)), request)
    rows = [*map(batch.image_row, done), *unread, *missing]
    if as_json:
        print_json({"images": rows})
    else:
        for row in rows:
            say_result(row)
        say(f"Of {count(len(rows), 'image')}, {batch.tally(rows)}.", bold=True)
        say(f"Overlays: {done[0].artifacts[0].path if len(done) == 1 else lab.artifacts.folder}", dim=True)
    warn(lab.notices)
    if export:
        export_rows(rows, export)
    if unread or missing:
        raise typer.Exit(1)


def say_result(row: dict[str, object]) -> None:
    share = "" if row.get("worst_region_pct") is None else f"{row['worst_region_pct']:.1f} %"
    ticket = f"Ticket {row['ticket']}. " if row["verdict"] == "review" else ""
    line = f"{row['verdict']:<8}{share:>7}  {row['image']}  {ticket}{row['reason']}"
    say(line.rstrip(), fg=_COLOURS.get(str(row["verdict"])))
