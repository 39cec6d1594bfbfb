"""Scoring answers against cases."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabsleuth.cli.ask import ModelOption, PlannerOption
from fabsleuth.cli.common import (
    JsonOption,
    WorkspaceOption,
    open_workspace,
    print_json,
    print_rows,
    progress_bars,
    say,
    warn,
)

if TYPE_CHECKING:
    from fabsleuth.evaluation.experiment import Evaluation

# Its wordings were not studied when the workflows' examples were written.
SEED = 4
SeedOption = Annotated[int, typer.Option(min=0, help="The built-in benchmark's lab and questions.")]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Run only this many of the first cases.")]
OutOption = Annotated[
    Path | None, typer.Option(help="The folder for the rows and the report. An earlier one is carried on.")
]


def evaluate(
    cases: Annotated[
        Path | None,
        typer.Argument(help="JSON Lines: question, and expect or gold. Default: the built-in benchmark."),
    ] = None,
    seed: SeedOption = SEED,
    limit: LimitOption = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            help="AXIS or AXIS=A,B; repeat it for a grid. Axes: model, planner, opening, few_shot, intent, "
            "memory, abductive, practical, retrieval_tool, retrieval_opening, thought, prompt.NAME."
        ),
    ] = None,
    out: OutOption = None,
    judge: Annotated[bool, typer.Option(help="Have a model grade the cases with a gold answer.")] = True,
    at_least: Annotated[float | None, typer.Option(min=0, max=100, help="Fail under this % right.")] = None,
    wrong_at_most: Annotated[
        float | None, typer.Option(min=0, max=100, help="Fail over this % wrong.")
    ] = None,
    add_rated: Annotated[
        bool, typer.Option("--add-rated", help="Run nothing, and add the runs rated 1 or 2 to the file.")
    ] = False,
    planner: PlannerOption = None,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask each case's question in a copy of the workspace, score the answers, and write a report."""
    if add_rated:
        _add_rated(cases, workspace, as_json)
        return
    from fabsleuth.evaluation import experiment

    plan = experiment.Plan(cases, seed, limit, vary or (), judge)
    with open_workspace(workspace, model=model, agent={"planner": planner} if planner else None) as opened:
        folder = out or experiment.new_folder(opened)
        with resumable(folder), progress_bars() as progress:
            done = experiment.evaluate(opened, plan, folder, progress)
    if as_json:
        print_json(done)
    else:
        for row in done.cases if len(done.arms) == 1 else []:
            if not row.passed and not row.outage:
                say(f"{row.outcome:<9}{row.component:<10}{row.question}  ({row.reason})")
        print_evaluation(done)
    fail_with(done.shortfalls(at_least, wrong_at_most))


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. To carry on, repeat the command with --out {folder}", aside=True)
        raise


def fail_with(reasons: list[str]) -> None:
    for reason in reasons:
        say(reason, aside=True, fg="red")
    if reasons:
        raise typer.Exit(1)


def print_evaluation(done: Evaluation) -> None:
    print_rows(
        [
            {"arm": arm.arm, "right (95 % interval)": str(arm), "right": arm.right, "wrong": arm.wrong}
            | {"declined": arm.declined, "unsupported": arm.unsupported, "median s": arm.median_seconds}
            | {"tokens": arm.input_tokens + arm.output_tokens}
            for arm in done.arms
        ],
        most=len(done.arms),
    )
    if done.judge:
        kappa = "undefined" if done.judge.kappa is None else f"{done.judge.kappa:.2f}"
        agreed = f"{done.judge.agreed_pct:.1f} % of {done.judge.judged}"
        say(f"The judge agrees with {agreed} objective scores; kappa {kappa}.")
    warn(done.notices)
    say(f"Wrote {done.report} and {done.csv.name}", aside=True)


def _add_rated(file: Path | None, workspace: Path | None, as_json: bool) -> None:
    from fabsleuth.evaluation.rated import add_low_rated

    if file is None:
        raise typer.BadParameter("--add-rated needs the file of cases to add to.")
    with open_workspace(workspace) as opened:
        drafts = add_low_rated(opened, file)
    if as_json:
        print_json({"cases": drafts})
    elif drafts:
        say(f"Added {len(drafts)} to {file}. Write the right answer of each in its gold or expect.")
    else:
        say(f"No run rated 1 or 2 is missing from {file}.")
