"""The demo."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from fabsleuth.cli.ask import ModelOption, print_run
from fabsleuth.cli.common import JsonOption, open_workspace, print_json, progress_bars, say


def demo(
    folder: Annotated[Path, typer.Option(help="Where the demo's own workspace goes.")] = Path(
        "fabsleuth-demo"
    ),
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load a simulated lab with planted causes, and answer a few questions about it."""
    from fabsleuth.evaluation.demo import prepare

    say(f"Simulating a lab in {folder}. All of its data is synthetic.", aside=True)
    files, questions = prepare(folder)
    with open_workspace(folder, model=model) as opened:
        with progress_bars() as progress:
            report = opened.ingest(files, progress=progress)
        for line in [*report.notices, *(file.message for file in report.files if file.status == "failed")]:
            say(line, aside=True, fg="yellow")
        runs = []
        for question in questions:
            runs.append(opened.ask(question))
            if not as_json:
                say(f"\n> {question}", fg="cyan", bold=True)
                print_run(opened, runs[-1])
    if as_json:
        print_json({"workspace": str(folder), "runs": runs})
    else:
        # `make demo` runs a command that is not on the PATH.
        command = "fabsleuth" if shutil.which("fabsleuth") else Path(sys.executable).with_name("fabsleuth")
        say(f'\nAsk your own: {command} ask -w {folder} "Which tests fail most?"')
        say(f"Or open it in the browser: {command} serve -w {folder}, then visit http://127.0.0.1:8000")
