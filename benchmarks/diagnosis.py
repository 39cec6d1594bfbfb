"""Score `diagnose` and `next_steps`, with no model and an empty workspace, on model-written cases.

A name counts when it holds one of the case's accepted words as a whole word or the start of one.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.settings import Settings
from fabsleuth.diagnosis.tools.diagnose import diagnose, next_steps
from fabsleuth.lab import Lab

HERE = Path(__file__).parent
SETS = [
    HERE / "cases" / "diagnosis_tuning.jsonl",
    HERE / "cases" / "diagnosis_write_ups_tuning.jsonl",
    HERE.parents[1] / "shared" / "data" / "questions" / "diagnosis.jsonl",
    HERE / "cases" / "diagnosis_held_out.jsonl",
    HERE / "cases" / "diagnosis_write_ups_held_out.jsonl",
]
TARGETS = {
    "mechanism first": 70,
    "mechanism in the top three": 90,
    "sound method in the first three steps": 80,
    "no harmful step first": 100,
}


def holds(names, accepted):
    """Abbreviations must stand whole, so that "sam" is not found in "sample"."""
    patterns = [rf"\b{re.escape(word)}" + (r"\b" if len(word) <= 4 else "") for word in accepted]
    return any(re.search(pattern, name, re.IGNORECASE) for name in names for pattern in patterns)


def score(lab, case):
    try:
        found = diagnose(lab, case["question"])
        mechanisms, summary = [row["mechanism"] for row in found.rows], found.summary
    except CannotAnswer:
        mechanisms, summary = [], ""
    methods = [row["method"] for row in next_steps(lab, case["question"]).rows]
    accepted = [case["cause"], *case["cause_synonyms"]]
    first, confident = holds(mechanisms[:1], accepted), summary.startswith("The most likely")
    return {
        "mechanism first": first,
        "mechanism in the top three": holds(mechanisms[:3], accepted),
        "sound method in the first three steps": holds(methods[:3], case["next_methods"]),
        "no harmful step first": not holds(methods[:1], case["must_not_first"]),
        "confident": confident,
        "confident and right": confident and first,
    }


def main(files):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab.open(Settings.load(folder, model="none"))
        for file in files:
            if not file.is_file():
                print(f"{file.name}: skipped, as it is not there")
                continue
            cases = [json.loads(line) for line in file.read_text("utf-8").splitlines() if line.strip()]
            totals = Counter()
            for case in cases:
                totals.update({name: int(passed) for name, passed in score(lab, case).items()})
            print(f"{file.name}, {len(cases)} cases")
            for name, target in TARGETS.items():
                share = 100 * totals[name] / len(cases)
                verdict = "met" if share >= target else "missed"
                print(f"  {name}: {share:.1f} % ({totals[name]}), target {target} %, {verdict}")
            print(f'  "most likely" is right: {totals["confident and right"]} of {totals["confident"]}')
        lab.close()


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or SETS)
