"""How many questions are answered rightly with no model, on a simulated lab, and how many intents are right.

The cases are model-written templates, as `fabsleuth.evaluation.suite.key` describes. Expected values come
from the simulator's truth or from plain SQL, never from the tool under test. Tune on `tuning` only.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

from fabsleuth.core.wording import quantity
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.runner import asking, run_cases
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.evaluation.suite import key
from fabsleuth.workspace import Workspace

CASES = Path(__file__).parent / "cases"
SEEDS = {"tuning": 11, "held_out": 7001}


def names(truth):
    """`a` to `d` are healthy lots."""
    found = {name: lot.lot for name, lot in zip("abcd", truth.healthy[4:], strict=False)}
    job = truth.jobs[20]
    found |= {"job": job["Job ID"], "job_mechanism": job["Mechanism"], "job_cause": job["Root Cause"]}
    return found | key.planted_names(truth)


class Key(key.Key):
    """With the answers that only these cases ask for."""

    def either(self):
        return ["|".join(self.final() + self.first())]

    def over(self, by, top):
        return sorted(set(self.values(by)) - set(self.under(by, top)))

    def dies(self):
        return [str(self._one("count(*)", "AND is_final"))]

    def tests(self, top):
        return self._top("t.name", top, "AND is_final AND NOT r.passed", key.READINGS)

    def least_capable(self):
        tests = [row["name"] for row in self.sql("SELECT DISTINCT name FROM tests")]
        cpk, test = min((float(self.cpk(name)[0]), name) for name in tests)
        return [test, f"{cpk:.2f}"]

    def seconds(self):
        return [quantity(self._one("avg(test_time)"), "s")]


def fill(case, workspace, truth):
    texts = Key(workspace.sql, truth, names(truth)).texts
    filled = {
        field: [text for given in case.get(field, []) for text in texts(given)]
        for field in ("expect", "forbid", "after")
    }
    return Case.model_validate(case | filled | {"question": texts(case["question"])[0]})


def read(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text("utf-8").splitlines()]


def report(label, count, total, target=None, at_most=False):
    share, verdict = 100 * count / total, ""
    if target:
        met = share <= target if at_most else share >= target
        verdict = f"; target {'at most' if at_most else 'at least'} {target} %: {'met' if met else 'missed'}"
    print(f"{label}: {share:.1f} % ({count} of {total}){verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=SEEDS, default="held_out")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--show", action="store_true", help="list the misses with their answers")
    parser.add_argument("--no-embedder", action="store_true", help="route and search by words alone")
    options = parser.parse_args()
    if options.no_embedder:
        os.environ["FABSLEUTH_SEARCH__EMBEDDER"] = "none"
    with tempfile.TemporaryDirectory() as temp, Workspace(Path(temp) / "lab", model="none") as workspace:
        truth = write_lab(Path(temp) / "files", SEEDS[options.set] if options.seed is None else options.seed)
        workspace.ingest(truth.folder)
        cases = [fill(case, workspace, truth) for case in read(f"questions_{options.set}")]
        results = run_cases(cases, {"playbook": asking(workspace)})
        intents = [
            (case["intent"], workspace.ask(fill(case, workspace, truth).question))
            for case in read(f"intents_{options.set}")
        ]
    misread = [(intent, run) for intent, run in intents if run.intent != intent]
    if options.show:
        for case, scored in zip(cases, results, strict=True):
            if not scored.passed:
                asked = " >> ".join([*case.after, case.question])
                print(f"{scored.outcome.upper()}: {asked}\n  {scored.reason}\n  {scored.answer[:500]!r}\n")
        for intent, run in misread:
            print(f"INTENT {run.intent}, not {intent}: {run.question}")
    outcomes = Counter(result.outcome for result in results)
    report("Right", outcomes["right"], len(cases), 85)
    report("Wrong", outcomes["wrong"], len(cases), 2, at_most=True)
    report("Declined", outcomes["declined"], len(cases))
    report("Intent right", len(intents) - len(misread), len(intents), 90)


if __name__ == "__main__":
    main()
