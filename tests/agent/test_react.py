import json

import pytest

from fabsleuth.core.wording import percent
from fabsleuth.models.messages import tokens
from tests.standin import HANG, Call, ModelServer, Status

QUESTION = "What is the yield of lot A102?"


@pytest.fixture
def true_yield(small_lab):
    return percent(small_lab[1].lots["A102"].counts.yield_pct)


@pytest.mark.parametrize(
    "script",
    [
        ["Lot A102 yields 12.3 % [E1]. Bin 99 lost 4,321 dies [E1]."],
        ['{"tool": "yield_summary", "arguments": {"lots": ["A1'],
        [Call("yield_summary", '{"lots": ["A1')],
        [Call("sql", {"query": "SELECT 12.3 AS yield_pct FROM parts LIMIT 1"}), "The yield is 12.3 % [E2]."],
        [Call("sql", {"query": "SELECT 10 + 2.3 AS yield_pct"}), "The yield is 12.3 % [E2]."],
        [Call("calculate", {"expression": "12.3 * 1"}), "The yield is 12.3 % [E2]."],
        [Call("no_such_tool", {})],
        [Status(429)],
        [Status(500)],
        [HANG],
        [""],
    ],
)
def test_a_bad_model_adds_nothing_and_loses_nothing(ask, script, true_yield):
    with ModelServer(*script) as server:
        run = ask(QUESTION, server, roles={"default": {"timeout": 1 if script == [HANG] else 30}})
    assert run.status == "answered"
    assert true_yield in run.answer.partition("\n\n")[0]
    assert not any(invented in run.answer for invented in ("12.3", "4,321", "Bin 99"))
    assert len(server.requests) <= 5


def test_a_failing_model_becomes_a_notice(ask):
    with ModelServer(Status(429)) as server:
        assert "429" in ask(QUESTION, server).notices[0]


def test_a_capable_models_calls_run_and_its_sentences_are_the_answer(ask, small_lab):
    a, b = (small_lab[1].lots[lot].counts.yield_pct for lot in ("A102", "A104"))
    answer = f"Lot A102 came in at {a:.1f} % [E1], and lot A104 at {b:.1f} % [E2]. "
    answer += f"The gap is {abs(a - b):.2f} points [E3]."
    script = [
        [Call("yield_summary", {"lots": ["A102"]}), Call("yield_summary", {"lots": "A104"})],
        Call("calculate", {"expression": "E1.yield_pct[0] - E2.yield_pct[0]"}),
        answer,
    ]
    with ModelServer(*script) as server:
        run = ask("How far apart are the yields of A102 and A104?", server, opening=False)
    assert [item.tool for item in run.evidence] == ["yield_summary", "yield_summary", "calculate"]
    assert run.answer.startswith(
        f"Lot A102 came in at {a:.1f} %, and lot A104 at {b:.1f} % [E1] [E2]. The gap is"
    )
    assert (run.usage.model_calls, run.usage.input_tokens, run.notices) == (3, 300, [])
    assert "yield_summary" in [tool["function"]["name"] for tool in server.requests[0]["tools"]]


def test_a_models_own_query_leads_where_it_goes_past_the_opening(ask, small_lab):
    query = "SELECT count(*) AS n FROM parts WHERE lot = 'A102' AND is_final AND x < 10"
    sentence = f"Lot A102 has {small_lab[0].sql(query)[0]['n']} dies with x below 10 [E2]."
    with ModelServer(Call("sql", {"query": query}), sentence) as server:
        run = ask(f"{QUESTION[:-1]}, with x below 10?", server)
    assert run.answer.startswith(sentence.replace("E2", run.evidence[-1].id))


def test_a_failed_sentence_goes_back_once(ask, true_yield, small_lab):
    with ModelServer("The yield is 12.3 % [E1].", f"That lot reached {true_yield} [E1].") as server:
        run = ask(QUESTION, server)
    assert run.answer.startswith(f"That lot reached {true_yield} [E1].")
    assert f"of {small_lab[1].lots['A102'].counts.units} dies" in run.answer
    assert "12.3" in server.requests[1]["messages"][-1]["content"]
    assert "12.3" in str([step.details for step in small_lab[0].runs.steps(run.id) if step.kind == "verify"])


def test_a_true_but_idle_sentence_does_not_displace_the_finding(ask, true_yield, small_lab):
    dies = small_lab[1].lots["A102"].counts.units
    with ModelServer(f"There are {dies} dies [E1]. Hypothesis: the probe tips may be worn.") as server:
        run = ask(QUESTION, server)
    assert true_yield in run.answer.partition("\n\n")[0]
    assert run.answer.endswith("not from the lab's data:* the probe tips may be worn.")


@pytest.mark.parametrize("first", [Status(400, "does not support tools"), "I think it is about 80 %."])
def test_a_server_that_refuses_or_ignores_tools_gets_a_schema(ask, first, true_yield):
    action = {"tool": "yield_summary", "arguments": {"lots": ["A102"]}}
    with ModelServer(
        first, action, {"tool": "finish", "arguments": {}}, f"It is {true_yield} [E1]."
    ) as server:
        run = ask(QUESTION, server, opening=False)
    assert run.answer.startswith(f"It is {true_yield} [E1].")
    assert '"enum": ["A102"]' in json.dumps(server.requests[1]["response_format"])


def test_a_repeated_call_is_refused(ask):
    with ModelServer(
        Call("bin_pareto", {"lots": ["A102"]}), Call("bin_pareto", {"lot": "A102"}), ""
    ) as server:
        run = ask(QUESTION, server, opening=False)
    assert len(run.evidence) == 1
    assert "already made" in server.requests[2]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("limit", "words"), [({"max_steps": 2}, "2 steps"), ({"max_tokens": 200}, "200 tokens")]
)
def test_a_limit_stops_the_run_with_what_it_has(ask, limit, words):
    with ModelServer(lambda body: Call("bin_pareto", {"top": len(body["messages"])})) as server:
        run = ask(QUESTION, server, opening=False, **limit)
    assert (run.status, len(run.evidence), len(server.requests)) == ("answered", 2, 2)
    assert words in run.notices[0]


def test_observations_fit_a_small_window_and_can_be_recalled(ask):
    question = f"List the parts. {'Mind this. ' * 60}The end."
    script = [
        Call("sql", {"query": "SELECT * FROM parts"}),
        Call("recall", {"id": "E1", "first_row": 40}),
        "",
    ]
    with ModelServer(*script) as server:
        ask(question, server, roles={"default": {"window": 4096}}, opening=False)
    for request in server.requests:
        assert question in request["messages"][1]["content"]
        assert tokens(json.dumps([request["messages"], request.get("tools")])) < 4096
    first, recalled = (
        message["content"] for message in server.requests[2]["messages"] if message["role"] == "tool"
    )
    assert "more rows: use recall" in first and recalled != first


def test_an_unknown_lot_never_reaches_the_model(ask):
    with ModelServer("It is 80 %.") as server:
        run = ask("What is the yield of lot A1O2?", server)
    assert (run.status, server.requests, run.evidence) == ("cannot_answer", [], [])
    assert "A102" in run.answer


def test_a_planner_without_a_model_falls_back(ask, true_yield):
    run = ask(QUESTION, planner="react")
    assert true_yield in run.answer and "needs a model" in run.notices[0]
