import json

import pytest

from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core.wording import percent
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.workspace import Workspace
from tests.standin import Call, ModelServer, Status

QUESTION = "Which bins does the weakest lot lose most to?"
WORST = Call("yield_summary", {"by": ["lot"], "order": "lowest", "top": 1})
OPENS_A_JOB = {
    "plan": {"steps": [{"tool": "open_job", "arguments": {"summary": "Open pin"}}]},
    "code": {"code": "try:\n    open_job(summary='Open pin')\nexcept Exception:\n    pass"},
}


@pytest.fixture
def worst(small_lab):
    return min(small_lab[1].lots.values(), key=lambda lot: lot.counts.yield_pct)


@pytest.fixture
def sentence(worst):
    return f"Lot {worst.lot} came in at {percent(worst.counts.yield_pct)} [E1]."


def calls_of(run):
    return [(item.tool, item.arguments.get("lots")) for item in run.evidence]


def sent(server, turn):
    return json.dumps(server.requests[turn]["messages"])


@pytest.mark.parametrize("planner", PLANNERS[1:])
@pytest.mark.parametrize(
    "reply", ["It yields 12.3 % [E1].", '{"steps": [{"tool": ', {"code": 5}, Status(503)]
)
def test_every_planner_survives_a_bad_model(ask, small_lab, planner, reply):
    with ModelServer(reply) as server:
        run = ask("What is the yield of lot A102?", server, planner=planner)
    assert percent(small_lab[1].lots["A102"].counts.yield_pct) in run.answer.partition("\n\n")[0]
    assert "12.3" not in run.answer and run.notices


def test_replan_revises_what_is_to_come_and_only_recommends_bench_work(ask, worst, sentence):
    script = [
        {"answered": False, "steps": ["Find the weakest lot", "Draw its maps", "Run C-SAM on a sample"]},
        *(WORST, "Found."),
        {"answered": False, "steps": ["Find the weakest lot", "Rank its bins"]},
        *(Call("bin_pareto", {"lots": [worst.lot]}), "Ranked."),
        {"answered": True, "steps": ["Draw its maps"]},
        sentence,
    ]
    with ModelServer(*script) as server:
        run = ask(QUESTION, server, planner="replan", opening=False, few_shot=True)
    assert calls_of(run) == [("yield_summary", None), ("bin_pareto", [worst.lot])]
    assert run.answer.startswith(sentence) and run.answer.endswith("Run C-SAM on a sample")
    assert "Examples:" in sent(server, 0) and "- Find the weakest lot\\n- Rank its bins" in sent(server, 6)


def test_replan_stops_after_fifteen_steps(ask):
    def endless(body):
        turn = len(server.requests)
        if "response_format" in body:
            return {"answered": False, "steps": [f"List bins, take {turn}"]}
        return (
            ""
            if body["messages"][-1]["role"] == "tool" or "tools" not in body
            else Call("bin_pareto", {"top": turn})
        )

    with ModelServer(endless) as server:
        assert len(ask(QUESTION, server, planner="replan", opening=False).evidence) == 15


def test_a_plan_is_checked_and_mended_before_anything_runs(ask, worst, sentence):
    first = {"tool": WORST.name, "arguments": WORST.arguments}
    broken, sound = (
        {"steps": [first, {"tool": "bin_pareto", "arguments": {"lots": ref}}]} for ref in ("$2.lot", "$1.lot")
    )
    with ModelServer(broken, sound, sentence) as server:
        run = ask(QUESTION, server, planner="plan", opening=False)
    assert "does not refer to an earlier step" in sent(server, 1) and run.usage.tool_calls == 2
    assert calls_of(run) == [("yield_summary", None), ("bin_pareto", [worst.lot])]
    assert run.answer.startswith(sentence)


def test_a_program_is_type_checked_and_its_arithmetic_is_evidence(ask, worst, small_lab):
    program = (
        "rows = yield_summary(by=['lot'])['rows']\n"
        "low = min(rows, key=lambda row: row['yield_pct'])\n"
        "bin_pareto(lots=[low['lot']])\n"
        "{'spread': max(row['yield_pct'] for row in rows) - low['yield_pct'], 'note': 'scrap it'}"
    )
    with ModelServer({"code": "yield_summary(top='many')"}, {"code": program}, "") as server:
        run = ask(QUESTION, server, planner="code", opening=False)
    assert "invalid-argument-type" in sent(server, 1)
    assert calls_of(run)[:2] == [("yield_summary", None), ("bin_pareto", [worst.lot])]
    assert "scrap" not in run.answer
    best = max(lot.counts.yield_pct for lot in small_lab[1].lots.values())
    assert run.evidence[2].finding.rows[0]["spread"] == pytest.approx(best - worst.counts.yield_pct, abs=0.01)


@pytest.mark.parametrize(
    "program",
    [
        "while True:\n    pass",
        "x = 'a' * 10**10",
        "from pathlib import Path\nPath('{path}').write_text('x')",
        "from pathlib import Path\nbin_pareto(lots=[Path('{path}').read_text()])",
        "for top in range(1, 1000):\n    bin_pareto(top=1)",
        "import time\ntime.sleep(1000)",
        "loaded_data()\n{{'yield_pct': 77.7}}",
        "loaded_data()\nx = float('77.7')\n{{'yield_pct': x}}",
    ],
)
def test_a_program_cannot_pass_its_limits_or_invent(ask, tmp_path, program, monkeypatch):
    from fabsleuth.agent.planners import code

    monkeypatch.setitem(code.LIMITS, "max_feed_duration_secs", 0.2)
    secret = tmp_path / "secret"
    secret.write_text("hidden")
    with ModelServer({"code": program.format(path=secret.as_posix())}, "It is 77.7 % [E2].") as server:
        run = ask(QUESTION, server, planner="code", opening=False)
    assert any("stopped early" in notice for notice in run.notices) or "loaded_data" in program
    assert len(run.evidence) == ("loaded_data" in program or "range" in program)
    assert secret.read_text() == "hidden"
    assert "77.7" not in run.answer and "hidden" not in run.model_dump_json()


@pytest.mark.parametrize("planner", ["plan", "code"])
def test_a_dry_run_runs_nothing_and_a_write_waits(tmp_path, planner):
    with ModelServer(OPENS_A_JOB[planner]) as server, Workspace(tmp_path, **server.settings) as workspace:
        dry = workspace.ask("Record an open pin.", planner=planner, dry_run=True)
        assert "open_job" in dry.answer and (dry.evidence, workspace.reviews.tickets()) == ([], [])
        run = workspace.ask("Record an open pin.", planner=planner)
        assert (run.status, job_count(workspace.lab)) == ("needs_review", 0)
        (resumed,) = workspace.resolve(run.ticket, "approve")
        assert "open_job" in [item.tool for item in resumed.evidence] and job_count(workspace.lab) == 1


def test_a_team_keeps_to_its_roles_and_heeds_the_critic(ask, sentence):
    script = [
        {"specialist": "yield", "task": "Find the weakest lot"},
        *(Call("search_cases", {"query": "x"}), WORST, "Found."),
        {"specialist": "nobody", "task": ""},
        {"complete": False, "missing": "precedents"},
        {"specialist": "precedents", "task": "Search for leakage"},
        *(Call("search_cases", {"query": "leakage"}), "Found."),
        {"specialist": "nobody", "task": ""},
        sentence,
    ]
    with ModelServer(*script) as server:
        run = ask(QUESTION, server, planner="team", opening=False)
    assert [item.tool for item in run.evidence] == ["yield_summary", "search_cases"]
    assert "no tool search_cases" in sent(server, 2) and run.answer.startswith(sentence)


def test_a_fixed_order_needs_no_manager(ask, sentence):
    script = [WORST, "", Call("count_jobs", {}), "", {"complete": True}, sentence]
    with ModelServer(*script) as server:
        run = ask(QUESTION, server, planner="team", opening=False, team_order=["yield", "precedents"])
    assert [item.tool for item in run.evidence] == ["yield_summary", "count_jobs"]
    assert run.answer.startswith(sentence)


@pytest.mark.parametrize(("done", "rounds"), [(True, 6), (False, 2)])
def test_a_roundtable_ends_when_declared_done_or_out_of_rounds(ask, sentence, done, rounds):
    script = [
        *(WORST, "", {"done": False, "to": "precedents", "text": "Seen leakage before?"}),
        *(
            Call("search_cases", {"query": "leakage"}),
            "",
            {"done": done, "to": "yield", "text": "Your turn."},
        ),
        sentence,
    ]
    with ModelServer(*script) as server:
        run = ask(
            "Which lot has the lowest yield?", server, planner="roundtable", opening=False, rounds=rounds
        )
    assert "Seen leakage before?" in sent(server, 3) and len(server.requests) == 7
    assert run.answer.startswith(sentence) and "Exploratory" in run.answer
