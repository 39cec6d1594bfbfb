"""How many questions are answered rightly with no model, on a simulated lab, and how many intents are right.

The cases are model-written. In them, `$name` is a name from `names`, and `{method arguments conditions}`
is a method of `Key`, such as `{bins 3 lot=$a}`. Braces nest. Expected values come from the simulator's
truth or from plain SQL, never from the tool under test. Tune on `tuning` only.
"""

import argparse
import json
import math
import os
import re
import tempfile
from pathlib import Path
from string import Template

from fabsleuth.core.wording import percent, quantity
from fabsleuth.evaluation.cases import Case, evaluate
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace

CASES = Path(__file__).parent / "cases"
SEEDS = {"tuning": 11, "held_out": 7001}
FINAL = "100.0 * count(*) FILTER (is_final AND passed) / count(*) FILTER (is_first)"
FIRST = "100.0 * count(*) FILTER (is_first AND passed) / count(*) FILTER (is_first)"
READINGS = "parts JOIN results r USING (part_id) JOIN tests t USING (test_id)"
CALL = re.compile(r"\{([^{}]*)\}")


def names(truth):
    """`a` to `d` are healthy lots, a cause's kind is a lot that has it, and `ft` is a final-test lot."""
    found = {name: lot.lot for name, lot in zip("abcd", truth.healthy[4:], strict=False)}
    for lot in truth.lots.values():
        if cause := lot.cause:
            found[cause.kind] = lot.lot
            facts = {"cause": cause.name, "test": cause.test, "bin": cause.hard_bin}
            facts |= {"wafer": cause.wafers[0], "product": lot.product}
            found |= {f"{cause.kind}_{name}": value for name, value in facts.items()}
    final = next(iter(truth.final_lots.values()))
    found |= {"ft": final.lot, "ft_parent": final.parent}
    found |= {f"return_{name}": value for name, value in vars(truth.customer_return).items()}
    found["return_precedents"] = "|".join(truth.customer_return.precedents)
    job = truth.jobs[20]
    return found | {"job": job["Job ID"], "job_mechanism": job["Mechanism"], "job_cause": job["Root Cause"]}


class Key:
    """The right answers for the dies that meet some conditions. Each method gives a list of texts."""

    def __init__(self, workspace, truth, conditions):
        self.workspace, self.truth = workspace, truth
        tests = [] if any(text.startswith("lot=F") for text in conditions) else ["wafer IS NOT NULL"]
        for column, sign, values in (re.split("(>=|<>|<|=)", text) for text in conditions):
            quoted = ", ".join(f"'{value}'" for value in values.split(","))
            tests.append(f"{column} {'IN' if sign == '=' else sign} ({quoted})")
        self.where = " AND ".join(tests)

    def _rows(self, columns, rest="", source="parts"):
        rows = self.workspace.sql(f"SELECT {columns} FROM {source} WHERE {self.where} {rest}")
        return [tuple(row.values()) for row in rows]

    def _one(self, column, rest="", source="parts"):
        return self._rows(column, rest, source)[0][0]

    def _reading(self, column, test, rest=""):
        return self._one(column, f"AND is_final AND t.name = '{test}' {rest}", READINGS)

    def _yields(self, by, formula=FINAL):
        return self._rows(f"{by}, {formula}", "GROUP BY 1 ORDER BY 2, 1")

    def _top(self, label, top, rest="", source="parts"):
        """The largest counts, each with any of the names that tie for it."""
        rows = self._rows(f"{label}, count(*)", f"{rest} GROUP BY 1 ORDER BY 2 DESC", source)
        tied = {count: "|".join(name for name, n in rows if n == count) for _, count in rows[: int(top)]}
        return [*tied.values(), *map(str, tied)]

    def final(self, by=None):
        return [percent(value) for _, value in self._yields(by or "'all'")]

    def first(self, by=None):
        return [percent(value) for _, value in self._yields(by or "'all'", FIRST)]

    def either(self):
        return ["|".join(self.final() + self.first())]

    def worst(self, by, top):
        return [str(name) for name, _ in self._yields(by)[: int(top)]]

    def lowest(self, by, top):
        return self.final(by)[: int(top)]

    def best(self, by, top):
        return [str(name) for name, _ in self._yields(by)[-int(top) :]]

    def highest(self, by, top):
        return self.final(by)[-int(top) :]

    def cut(self, by, top):
        """A round threshold that at least `top` groups are under."""
        return [str(math.floor(2 * self._yields(by)[int(top) - 1][1] + 1.1) / 2).removesuffix(".0")]

    def under(self, by, top):
        return [name for name, value in self._yields(by) if value < float(self.cut(by, top)[0])]

    def over(self, by, top):
        return sorted(set(self.values(by)) - set(self.under(by, top)))

    def last(self, top):
        return [lot for lot, _ in self._rows("lot, min(tested_at)", "GROUP BY 1 ORDER BY 2")[-int(top) :]]

    def values(self, column):
        return [str(value) for (value,) in self._rows(f"DISTINCT {column}")]

    def dies(self):
        return [str(self._one("count(*)", "AND is_final"))]

    def good(self):
        return [str(self._one("count(*)", "AND is_final AND passed"))]

    def recovered(self):
        return [str(int(self.good()[0]) - self._one("count(*)", "AND is_first AND passed"))]

    def rate(self, number):
        return [percent(self._one(f"100.0 * avg((hard_bin = {number})::INT)", "AND is_final"))]

    def bins(self, top, column="hard_bin"):
        return self._top(f"'bin ' || {column}", top, "AND is_final AND NOT passed")

    def tests(self, top):
        return self._top("t.name", top, "AND is_final AND NOT r.passed", READINGS)

    def stat(self, function, test):
        return [quantity(self._reading(f"{function}(value)", test), self._reading("min(unit)", test))]

    def cpk(self, test):
        margin = "least(min(high) - avg(value), avg(value) - max(low))"
        return [f"{self._reading(f'{margin} / 3 / stddev(value)', test):.2f}"]

    def least_capable(self):
        cpk, test = min((float(self.cpk(name)[0]), name) for name in self._test_names())
        return [test, f"{cpk:.2f}"]

    def _test_names(self):
        return [row["name"] for row in self.workspace.sql("SELECT DISTINCT name FROM tests")]

    def lost(self, test, low, high):
        rest = f"AND parts.passed AND value NOT BETWEEN {low} AND {high}"
        return [str(self._reading("count(*)", test, rest))]

    def seconds(self):
        return [quantity(self._one("avg(test_time)"), "s")]

    def jobs(self, column, word):
        return [str(sum(word in job[column] for job in self.truth.jobs))]


def fill(case, workspace, truth):
    def answers(call):
        method, *words = call[1].split()
        conditions = [word for word in words if re.search("[=<]", word)]
        key = Key(workspace, truth, conditions)
        return getattr(key, method)(*(word for word in words if word not in conditions))

    def texts(text):
        text = Template(text).substitute(names(truth))
        while CALL.search(text):
            if whole := CALL.fullmatch(text):
                return answers(whole)
            text = CALL.sub(lambda call: ",".join(answers(call)), text)
        return [text]

    def spelt(text):
        return re.sub(r"^(\w+)-W0?(\d+)$", r"\g<0>|\1/\2|wafer \2", text)

    filled = {
        field: [spelt(text) for given in case.get(field, []) for text in texts(given)]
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
        scores = evaluate(workspace, cases)
        intents = [
            (case["intent"], workspace.ask(fill(case, workspace, truth).question))
            for case in read(f"intents_{options.set}")
        ]
    misread = [(intent, run) for intent, run in intents if run.intent != intent]
    if options.show:
        for case, scored in zip(cases, scores.cases, strict=True):
            if not scored.passed:
                asked = " >> ".join([*case.after, case.question])
                print(f"{scored.outcome.upper()}: {asked}\n  {scored.reason}\n  {scored.answer[:500]!r}\n")
        for intent, run in misread:
            print(f"INTENT {run.intent}, not {intent}: {run.question}")
    report("Right", scores.right, len(cases), 85)
    report("Wrong", scores.wrong, len(cases), 2, at_most=True)
    report("Declined", scores.declined, len(cases))
    report("Intent right", len(intents) - len(misread), len(intents), 90)


if __name__ == "__main__":
    main()
