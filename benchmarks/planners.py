"""Each planner on a real model, with the opening switched off so that the model does the work.

Needs FABSLEUTH_MODEL and FABSLEUTH_MODEL_URL. Name planners as arguments to run only those. The lab is
simulated. Two questions show that a planner works, and are too few to rank the planners.
"""

import sys
import tempfile
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core.wording import percent
from fabsleuth.evaluation.cases import Case, score
from fabsleuth.evaluation.simulator import write_lab


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_lab(Path(folder, "files"), seed=5, lots=12, wafers=3, final_lots=0, causes=["site"])
        (low,) = truth.with_cause("site")
        cases = [
            Case(question="What did lot A103 yield?", expect=[percent(truth.lots["A103"].counts.yield_pct)]),
            Case(question=f"Why is lot {low.lot} low?", expect=[low.cause.name]),
        ]
        with Workspace(Path(folder, "workspace"), agent={"opening": False}) as workspace:
            if workspace.lab.settings.model == "none":
                sys.exit("Set FABSLEUTH_MODEL.")
            workspace.ingest(truth.folder)
            for planner in sys.argv[1:] or PLANNERS[1:]:
                for case in cases:
                    run = workspace.ask(case.question, planner=planner)
                    cost = f"{run.usage.model_calls} model calls, {run.usage.seconds:.0f} s"
                    print(f"{planner}: {score(case, run).outcome}; {cost}; {case.question}")
                    for step in workspace.runs.steps(run.id):
                        print(f"    {' '.join(str(step.details.get('reply') or step.title).split())[:200]}")
                    print(f"    = {run.answer[:200]!r} {run.notices}", flush=True)


if __name__ == "__main__":
    main()
