import json
from datetime import timedelta

import numpy as np
import pytest

from fabsleuth.cli.app import run as command
from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.settings import Settings
from fabsleuth.evaluation import copies
from fabsleuth.models.messages import Message
from fabsleuth.monitoring import usage
from fabsleuth.monitoring.redaction import shown_settings
from fabsleuth.monitoring.usage import Spent
from tests.standin import Call, ModelServer, Status
from tests.web.served import client_of

# Each of the stand-in's calls has 100 tokens in and 10 out, so it costs 0.0002 + 0.0001.
PRICES = {"openai:StandIn": {"input": 2, "output": 10}}
NO_OPENING = {"opening": False, "retrieval": False}


def chatter(lab) -> Finding:
    """Ask a model five times."""
    for _ in range(5):
        lab.chat("reader").send("", [Message("user", "?")])
    return Finding(summary="Done.")


def test_calls_in_and_outside_runs_are_counted_and_priced(opened, script, add_tool, capsys):
    add_tool(chatter)
    with ModelServer(*script) as server, opened(prices=PRICES, agent=NO_OPENING, **server.settings) as lab:
        run = lab.ask("Tell me about cracks")
        lab.tool("chatter")
        report = lab.usage()
        assert client_of(lab).get("/api/usage").json() == report.model_dump(mode="json")
    calls = len(server.requests)
    assert run.usage.cost == pytest.approx(0.0003 * (calls - 5))
    assert (report.total["input_tokens"], report.total["output_tokens"]) == (100 * calls, 10 * calls)
    assert report.total["cost"] == report.models[0]["cost"] == pytest.approx(0.0003 * calls)
    assert {(row["kind"], row["component"]): row["calls"] for row in report.components} == {
        ("model", "planner"): calls - 5,
        ("model", "reader"): 5,
        ("run", "react"): 1,
        ("tool", "search_cases"): 1,
    }

    # Without the price, the report has no cost, and the run keeps its own.
    assert command(["usage", "-w", str(lab.lab.root), "--json"]) == 0
    later = json.loads(capsys.readouterr().out)
    assert (later["total"]["cost"], later["unpriced"]) == (None, ["openai:standin"])
    assert command(["usage", "-w", str(lab.lab.root)]) == 0
    assert "No cost is counted for openai:standin" in capsys.readouterr().out
    with opened() as lab:
        assert lab.runs.get(run.id).usage.cost == run.usage.cost


def test_an_evaluations_copy_spends_on_the_labs_account(opened, tmp_path):
    with ModelServer("Hm.") as server, opened(agent=NO_OPENING, **server.settings) as lab:
        with copies.empty_like(lab, tmp_path) as first, copies.empty_like(first, tmp_path) as second:
            second.ask("Tell me about cracks")
        assert [(row["component"], row["calls"]) for row in lab.usage().components] == [
            ("eval planner", len(server.requests))
        ]


def test_a_failed_call_is_counted_as_one(opened):
    with ModelServer(Status(401)) as server, opened(agent=NO_OPENING, **server.settings) as lab:
        run = lab.ask("Tell me about cracks")
        assert (lab.usage().total["failed"], run.usage.cost) == (1, None)
        assert [step.details.get("outage") for step in lab.runs.steps(run.id) if step.error] == [True]


def test_days_cached_tokens_and_quantiles(lab, monkeypatch):
    times, today = np.random.default_rng(1).lognormal(0, 1, 200), usage.now()
    for number, seconds in enumerate(times):
        monkeypatch.setattr(usage, "now", lambda number=number: today - timedelta(number % 2 * 7))
        usage.count(lab.database, Spent("model", "judge", seconds, False, "ollama:a", 1000, 400, 50))
    monkeypatch.setattr(usage, "now", lambda: today)
    settings = lab.settings.override(prices={"ollama:a": {"input": 3, "cached": 0.5, "output": 20}})
    report = usage.report(lab.database, settings, 8)
    assert [(row["day"], row["calls"]) for row in report.days] == [
        (today.date() - timedelta(7), 100),
        (today.date(), 100),
    ]
    assert report.total["cost"] == pytest.approx(200 * (600 * 3 + 400 * 0.5 + 50 * 20) / 1e6)
    expected = np.quantile(times, [0.5, 0.95], method="inverted_cdf")
    assert [report.total["median_seconds"], report.total["p95_seconds"]] == pytest.approx(expected, rel=0.1)
    assert usage.report(lab.database, settings, 7).total["seconds"] == pytest.approx(
        times[::2].sum(), abs=1e-3
    )


@pytest.mark.parametrize(
    "price", [{"input": 1}, {"input": -1, "output": 1}, {"input": "nan", "output": 1}, 3]
)
def test_a_wrong_price_names_its_model(lab, price):
    with pytest.raises(UsageError, match=r'prices\."openai:a"'):
        usage.report(lab.database, lab.settings.override(prices={"openai:a": price}), 1)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"max_cost": 0.0005}, "0.0005 in cost"),
        ({"max_tokens": 200}, "200 tokens"),
        ({"max_steps": 2}, "2 steps"),
    ],
)
def test_the_budget_holds_inside_tools_and_the_evidence_still_answers(opened, script, add_tool, limit, words):
    add_tool(chatter)
    turn = [script[0], Call("chatter", {})]
    with (
        ModelServer(turn, "Hm.") as server,
        opened(prices=PRICES, agent=NO_OPENING | limit, **server.settings) as lab,
    ):
        run = lab.ask("Tell me about cracks")
    assert len(server.requests) == 2
    assert run.notices.count(f"The run stopped at its limit of {words}.") == 1
    assert run.status == "answered"
    assert "FA-2" in run.answer


def test_a_limit_on_cost_says_when_it_cannot_hold(opened, script):
    with ModelServer(*script) as server, opened(agent=NO_OPENING | {"max_cost": 1}, **server.settings) as lab:
        assert any("has no price" in notice for notice in lab.ask("Tell me about cracks").notices)


def test_a_password_with_a_space_is_not_recorded(tmp_path):
    settings = Settings.load(tmp_path, database={"url": "postgresql://me:two words@db/lab"})
    assert shown_settings(settings)["database"]["url"] == "postgresql://…@db/lab"


def test_a_run_records_what_it_was_made_with(opened, script, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "hush3")
    roles = {"judge": {"url": "http://me:hu/sh@1@127.0.0.1:9/v1?key=hush2", "key_variable": "JUDGE_KEY"}}
    settings = {"roles": roles, "model_key": "hush4", "agent": NO_OPENING}
    with ModelServer(*script) as server, opened(**settings, **server.settings) as lab:
        made = lab.runs.get(lab.ask("Tell me about cracks").id).provenance
    assert made.models == {"planner": "openai:standin"}
    assert made.prompts["react"].startswith("v")
    assert made.sources["jobs"].files == 1
    assert made.settings["roles"]["judge"]["url"] == "http://…@127.0.0.1:9/v1?…"
    assert (made.settings["agent"]["opening"], made.settings["agent"]["max_steps"]) == (False, 60)
    assert "hush" not in made.model_dump_json()
