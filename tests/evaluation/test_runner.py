import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.run import Usage
from fabsleuth.evaluation import statistics
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.judge import judge_of
from fabsleuth.evaluation.report import write_report
from fabsleuth.evaluation.runner import run_cases
from fabsleuth.evaluation.scoring import Answer
from tests.standin import ModelServer

CASES = [Case(id=str(n), category="yield", question=f"Question {n}?", expect=["yes"]) for n in range(5)]


class Scripted:
    """Gives these replies in turn, and then "yes". An exception is raised."""

    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    def __call__(self, case):
        self.asked.append(case.id)
        reply = self.replies.pop(0) if self.replies else "yes"
        if isinstance(reply, BaseException):
            raise reply
        return Answer(text=reply, usage=Usage(input_tokens=10, cost=0.5, seconds=2))


def table(folder):
    with (folder / "runs.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_it_carries_on_after_a_stop(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_cases(CASES, {"a": Scripted("yes", "=no", KeyboardInterrupt())}, tmp_path)
    assert [row["answer"] for row in table(tmp_path)] == ["yes", "'=no"]
    with (tmp_path / "runs.jsonl").open("a") as record:
        record.write('\n{"arm": "a", "id')
    agent, edited = Scripted(), CASES[0].model_copy(update={"expect": ["no"]})
    rows = run_cases([edited, *CASES[1:]], {"a": agent}, tmp_path)
    assert agent.asked == ["0", "2", "3", "4"]
    assert [row.passed for row in rows] == [False, False, True, True, True]
    assert len(table(tmp_path)) == 5


def test_runs_spoilt_by_an_outage_are_made_again(tmp_path):
    brief = Scripted("yes", Unavailable("down"))
    assert all(row.passed for row in run_cases(CASES, {"a": brief}))
    assert brief.asked == ["0", "1", "2", "3", "4", "1"]

    lasting = Scripted("yes", *[Unavailable("down")] * 9)
    (arm,) = statistics.summarise(run_cases(CASES, {"a": lasting}, tmp_path))
    assert (arm.right, arm.cases, arm.outages, len(lasting.asked)) == (1, 1, 3, 4)
    mended = Scripted()
    assert all(row.passed for row in run_cases(CASES, {"a": mended}, tmp_path))
    assert mended.asked == ["1", "2", "3", "4"]


def test_the_judge_decides_only_what_code_cannot(lab):
    cases = [
        Case(question="1?", gold="Yes.", expect=["yes"]),
        Case(question="2?", gold="No.", expect=["no"]),
        Case(question="3?", gold="It is 12.5."),
        Case(question="4?", gold="Affirmative."),
        Case(question="5?", expect=["yes"]),
    ]
    grades = [{"reason": "So.", "score": score} for score in (1, 5, 2, 4)]
    with ModelServer(*grades) as server:
        lab.settings = lab.settings.override(roles={"judge": {"model": "openai:j", "url": server.url}})
        rows = run_cases(cases, {"a": Scripted()}, judge=judge_of(lab))
    assert [(row.passed, row.judge) for row in rows] == [
        (True, 1),
        (False, 5),
        (False, 2),
        (True, 4),
        (True, None),
    ]
    agreed = statistics.agreement(rows)
    # Each passes one of three, so chance agrees on 5/9, and they agree on 1/3.
    assert (agreed.judged, round(agreed.agreed_pct, 1), agreed.kappa) == (3, 33.3, pytest.approx(-0.5))


def test_kappa():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert statistics.kappa(pairs) == pytest.approx(0.4)
    assert statistics.kappa([(True, True)]) is None


@given(st.integers(0, 200), st.integers(1, 200))
def test_intervals_and_paired_tests_agree_with_scipy(right, wrong):
    reference, share = binomtest(right, right + wrong), statistics.share(right, right + wrong)
    interval = reference.proportion_ci(method="wilson")
    assert (share.low_pct, share.high_pct) == pytest.approx(
        (100 * interval.low, 100 * interval.high), abs=1e-9
    )
    assert statistics.mcnemar(right, wrong) == pytest.approx(reference.pvalue)


def test_the_report_compares_arms_and_keeps_text_as_text(tmp_path):
    rows = run_cases(CASES, {"old": Scripted("<script>7", "no"), "new": Scripted("yes", "yes", "no")})
    old, new = statistics.summarise(rows)
    assert (old.unsupported, old.cost, old.seconds, new.change.gained, new.change.lost) == (1, 2.5, 10, 2, 1)
    write_report(rows, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("60.0 % (23.1 to 88.2)", "&lt;script&gt;7", "unsupported: 7"))
    assert page.count('src="data:image/svg+xml') == 4
    assert not any(text in page for text in ("<script", "://", "for an engineer"))
