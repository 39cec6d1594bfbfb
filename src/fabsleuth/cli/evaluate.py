"""Scoring answers against cases."""

from pathlib import Path
from typing import Annotated

import typer

from fabsleuth.cli.ask import ModelOption, PlannerOption
from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, progress_bars, say


def evaluate(
    cases: Annotated[Path, typer.Argument(help="JSON Lines: question, and expect or gold.")],
    planner: PlannerOption = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask each case's question, and score the answers."""
    from fabsleuth.evaluation.cases import read_cases
    from fabsleuth.evaluation.runner import asking, run_cases

    with open_workspace(workspace, model=model) as opened, progress_bars() as progress:
        rows = run_cases(read_cases(cases), {"default": asking(opened, planner)}, progress=progress)
    if as_json:
        print_json({"cases": [row.model_dump() for row in rows]})
        return
    for case in rows:
        say(f"{case.outcome:<9}{case.question}  ({case.reason}; run {case.run})")
