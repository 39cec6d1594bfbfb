"""How often a real model, with the opening switched off, picks and fills the right tool.

Needs FABSLEUTH_MODEL and FABSLEUTH_MODEL_URL. The lab is simulated and the questions are model-written.
A question counts if the model's first call is that tool with just those arguments.
"""

import sys
import tempfile
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab

TARGET_PCT = 60
# Question, tool, arguments. ... stands for any value.
CASES = [
    ("What did lot A107 yield?", "yield_summary", {"lots": ["A107"]}),
    ("Give me the yield of each wafer in A104.", "yield_summary", {"lots": ["A104"], "by": ["wafer"]}),
    ("Break the yield of A103 down by site.", "yield_summary", {"lots": ["A103"], "by": ["site"]}),
    ("Which lots are under 90 % yield?", "yield_summary", {"by": ["lot"], "below": 90}),
    ("First-pass yield for lot A109, please.", "yield_summary", {"lots": ["A109"], "first_pass": True}),
    ("I need the bin Pareto for A105.", "bin_pareto", {"lots": ["A105"]}),
    ("Which hard bins take the most dies in lot A102?", "bin_pareto", {"lots": ["A102"]}),
    ("Which tests are failing the most in A106?", "test_pareto", {"lots": ["A106"]}),
    ("Tell me the Cpk of IDDQ.", "test_stats", {"test": "IDDQ"}),
    ("What is the mean of TPD in lot A101?", "test_stats", {"test": "TPD", "lots": ["A101"]}),
    ("Plot a histogram of IDDQ for lot A108.", "test_distribution", {"test": "IDDQ", "lots": ["A108"]}),
    ("Draw the map of wafer 2 from lot A104.", "wafer_map", {"lots": ["A104"], "wafers": ["2"]}),
    ("On which tester was lot A110 run?", "lot_details", {"lots": ["A110"]}),
    ("How long is the test time on lot A101?", "test_time", {"lots": ["A101"]}),
    ("How many dies did retesting win back in A103?", "retest_recovery", {"lots": ["A103"]}),
    ("Why did lot A108 yield so badly?", "explain_excursion", {"lots": ["A108"]}),
    ("Open up job {job} for me.", "get_job", {"job": "{job}"}),
    ("Have we had earlier jobs with corroded bond pads?", "search_cases", {"query": ...}),
    ("Search past cases for a cracked die.", "search_cases", {"query": ...}),
    ("What is in this workspace?", "loaded_data", {}),
]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_lab(Path(folder, "files"), seed=11, lots=12, wafers=3, final_lots=0, causes=["site"])
        job = next(iter(truth.jobs[3].values()))
        # One step is the choice of the tool, which is what is measured.
        with Workspace(Path(folder, "workspace"), agent={"opening": False, "max_steps": 1}) as workspace:
            if workspace.lab.settings.model == "none":
                sys.exit("Set FABSLEUTH_MODEL.")
            workspace.ingest(truth.folder)
            right = 0
            for question, tool, arguments in CASES:
                run = workspace.ask(question.format(job=job), planner="react")
                made = run.evidence[0] if run.evidence else None
                wanted = {name: job if value == "{job}" else value for name, value in arguments.items()}
                given = {
                    k: v
                    for k, v in (made.arguments if made else {}).items()
                    if k not in ("bin_kind", "order")
                }
                is_right = (
                    made is not None
                    and made.tool == tool
                    and given.keys() == wanted.keys()
                    and all(value in (..., given[name]) for name, value in wanted.items())
                )
                right += is_right
                call = f"{made.tool} {made.arguments}" if made else "no call"
                print(
                    f"{'right' if is_right else 'WRONG'} {run.usage.seconds:5.1f} s  {question}  {call}",
                    flush=True,
                )
    share = 100 * right / len(CASES)
    verdict = "met" if share >= TARGET_PCT else "missed"
    print(f"{right} of {len(CASES)}: {share:.0f} %; target {TARGET_PCT} %: {verdict}")


if __name__ == "__main__":
    main()
