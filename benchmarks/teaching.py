"""How often a workflow taught by one question is recognised in other words, and how often it takes another's.

The cases are model-written. Each set's ten workflows are confirmed together, for one lot, and asked about
another. Tune on `tuning` only.
"""

import argparse
import json
import re
import shutil
import tempfile
from pathlib import Path

import tomli_w

from fabsleuth.agent.link import link
from fabsleuth.agent.workflows.library import library
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace

CASES = Path(__file__).parent / "cases"
QUERY = {"query": "SELECT count(*) AS dies FROM parts WHERE lot IN ($lots)"}


def read(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text("utf-8").splitlines()]


def measure(workspace, split, verbose):
    def taken_by(question):
        text = re.sub(r"\$\w+|\{[^{}]*\}", "A103", question)
        best, _ = library(workspace.lab).rank(link(workspace.lab, text).masked)[0]
        return best.name if best.taught else None

    shutil.rmtree(workspace.lab.root / "workflows", ignore_errors=True)
    cases = dict(enumerate(read(f"taught_{split}")))
    for number, case in cases.items():
        steps = [step | ({"arguments": QUERY} if step["tool"] == "sql" else {}) for step in case["steps"]]
        text = tomli_w.dumps({"examples": [case["question"].replace("$a", "A102")], "steps": steps})
        workspace.workflows.add(text, f"taught{number}")
    built_in = [case["question"] for name in ("questions", "intents") for case in read(f"{name}_{split}")]
    groups = {
        "rewordings recognised": [(q, f"taught{n}") for n, case in cases.items() for q in case["rewordings"]],
        "near misses left alone": [(q, None) for case in cases.values() for q in case["others"]],
        "built-in questions left alone": [(question, None) for question in built_in],
    }
    for (label, expected), target in zip(groups.items(), (0.75, 0.95, 0.99), strict=True):
        wrong = [(question, found) for question, name in expected if (found := taken_by(question)) != name]
        right = len(expected) - len(wrong)
        verdict = "met" if right >= target * len(expected) else "missed"
        print(f"  {label}: {right} of {len(expected)} (target {target:.0%}: {verdict})")
        print(*(f"    {question} -> {found}\n" for question, found in wrong if verbose), sep="", end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="Score the tuning set, and list its misses.")
    tuning = parser.parse_args().tuning
    with tempfile.TemporaryDirectory() as folder:
        truth = write_lab(Path(folder, "files"), lots=4, wafers=3, dies=60, final_lots=0, jobs=0, causes=[])
        for label, search in (("With the embedder", None), ("Without it", {"embedder": "none"})):
            with Workspace(Path(folder, "workspace"), search=search) as workspace:
                workspace.ingest(truth.folder)
                print(label)
                measure(workspace, "tuning" if tuning else "held_out", tuning)


if __name__ == "__main__":
    main()
