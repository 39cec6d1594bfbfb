"""Times whole questions on a simulated lab of 100 million results, and on a 20,000-test program.

The first run builds the workspaces, which takes a minute or two; later runs reuse them.
"""

import json
import math
import os
import shutil
import statistics
import tempfile
import time

from stdf_inputs import CACHE, report

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab

CAUSES = ("site", "chamber", "etest_shift", "limit_change")
LABS = {
    "large": {"lots": 100, "wafers": 25, "dies": 1040, "tests": 40, "causes": CAUSES},
    "wide": {"lots": 6, "wafers": 2, "dies": 120, "tests": 20_000, "causes": ("site", "etest_shift")},
}


def build(name):
    """The workspace, and for each planted cause a lot that has it and what the answer must name."""
    home, note = CACHE / f"analytics-{name}", CACHE / f"analytics-{name}.json"
    if not note.exists():
        shutil.rmtree(home, ignore_errors=True)
        with tempfile.TemporaryDirectory() as files, Workspace(home) as workspace:
            truth = write_lab(files, seed=1, products=1, final_lots=0, jobs=0, **LABS[name])
            workspace.ingest(files)
        planted = {lot.cause.name: lot.lot for lot in truth.lots.values() if lot.cause}
        note.write_text(json.dumps(planted))
    return Workspace(home), json.loads(note.read_text())


def timed(workspace, question, target, expected):
    workspace.ask(question)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        run = workspace.ask(question)
        seconds.append(time.perf_counter() - start)
    right = run.status == "answered" and expected in run.answer
    median = statistics.median(seconds)
    figure = f"{median:.2f} s" if right else "wrong answer"
    report(
        question, figure, f"under {target} s" if target else "works", right and median < (target or math.inf)
    )


def main():
    os.environ["FABSLEUTH_SEARCH__EMBEDDER"] = "none"
    for name, quick, slow in (("large", 0.5, 3), ("wide", None, None)):
        workspace, planted = build(name)
        with workspace:
            (size,) = workspace.sql(
                "SELECT count(*) AS results, (SELECT count(*) FROM tests) AS tests FROM results"
            )
            print(f"{size['results']:,} results of {size['tests']:,} tests")
            lot = next(iter(planted.values()))
            timed(workspace, f"What is the yield of lot {lot}?", quick, "%")
            timed(workspace, "What is the yield by lot?", quick, "%")
            timed(workspace, "Show the bin Pareto.", quick, "bin")
            timed(workspace, "Which tests fail most?", quick, "%")
            for cause, lot in planted.items():
                timed(workspace, f"Why is the yield of lot {lot} low?", slow, cause)
            timed(workspace, "Why is yield low?", slow, "cause")


if __name__ == "__main__":
    main()
