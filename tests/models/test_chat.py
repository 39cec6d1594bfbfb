import pytest
from pydantic import BaseModel, Field, SecretStr

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.models.messages import Message, Refused, ToolCall, ToolOffer, call_in_text
from tests.standin import HANG, Call, ModelServer, Status

HELLO = [Message("user", "hello")]
OFFER = ToolOffer("sql", "Run SQL.", {"type": "object", "properties": {"query": {"type": "string"}}})


class Pick(BaseModel):
    lot: str


def chat_on(lab, server, **settings):
    lab.settings = lab.settings.override(**(server.settings | settings))
    return lab.chat("planner")


@pytest.mark.parametrize("provider", ["openai", "ollama", "azure", "anthropic"])
def test_each_provider_makes_a_tool_call_and_takes_its_result(lab, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    with ModelServer(Call("sql", {"query": "SELECT 1"}), "done") as server:
        url = server.url.removesuffix("/v1") if provider in ("azure", "anthropic") else server.url
        chat = chat_on(lab, server, model=f"{provider}:standin", model_url=url, model_key=SecretStr("k3y"))
        reply = chat.send("Be brief.", HELLO, tools=[OFFER])
        last = chat.send("Be brief.", [*HELLO, reply, Message("tool", "one row", reply.calls)], tools=[OFFER])
    assert [(call.name, call.arguments) for call in reply.calls] == [("sql", {"query": "SELECT 1"})]
    assert last.text == "done"
    assert "one row" in str(server.requests[1]["messages"])
    assert "k3y" in str(server.requests[0]["headers"])


@pytest.mark.parametrize(
    "reply",
    ['{"lot": "A1"}', '```json\n{"lot": "A1"}\n```', '<think>{"lot": "B"}?</think>Sure: {"lot": "A1"} ok'],
)
def test_sloppy_typed_replies_are_read(lab, reply):
    with ModelServer(reply) as server:
        assert chat_on(lab, server).ask("Pick.", "Which?", Pick) == Pick(lot="A1")


def test_a_broken_reply_goes_back_once(lab):
    with ModelServer('{"lot": "A') as server, pytest.raises(Unavailable, match="two tries"):
        chat_on(lab, server).ask("Pick.", "Which?", Pick)
    assert len(server.requests) == 2


def test_a_refused_schema_is_asked_for_in_words(lab):
    with ModelServer(Status(400), {"lot": "A1"}) as server:
        assert chat_on(lab, server).ask("Pick.", "Which?", Pick).lot == "A1"
    assert ["response_format" in request for request in server.requests] == [True, False]


def test_a_long_bound_is_checked_here_and_kept_out_of_the_grammar(lab):
    class Long(BaseModel):
        text: str = Field(max_length=4000)

    with ModelServer({"text": "x" * 4001}, {"text": "x"}) as server:
        assert chat_on(lab, server).ask("Write.", "Now.", Long).text == "x"
    assert "4000" not in str(server.requests[0]["response_format"])


def test_rate_limits_are_retried_and_tokens_recorded(lab):
    steps = []
    lab.record = steps.append
    with ModelServer(Status(429), Status(503), "fine") as server:
        assert chat_on(lab, server).send("", HELLO).text == "fine"
    assert [(step.input_tokens, step.output_tokens) for step in steps] == [(100, 10)]


def test_a_hanging_server_times_out(lab):
    with ModelServer(HANG) as server, pytest.raises(Unavailable) as failure:
        chat_on(lab, server, roles={"default": {"timeout": 0.3}}).send("", HELLO)
    assert not isinstance(failure.value, Refused)


def test_the_key_stays_out_of_errors(lab):
    with ModelServer(Status(401, "bad key s3cret")) as server, pytest.raises(Unavailable) as failure:
        chat_on(lab, server, model_key=SecretStr("s3cret")).send("", HELLO)
    assert "bad key" in str(failure.value) and "s3cret" not in str(failure.value)


def test_a_role_on_another_server_does_not_get_the_main_key(lab):
    roles = {"judge": {"model": "openai:big", "url": "http://127.0.0.1:9/v1"}}
    settings = lab.settings.override(model="openai:small", model_key=SecretStr("main"), roles=roles)
    assert endpoint_for(settings, "planner").key == "main"
    assert (endpoint_for(settings, "judge").name, endpoint_for(settings, "judge").key) == ("big", None)


def test_a_model_without_a_provider_is_refused(lab):
    with pytest.raises(UsageError, match="PROVIDER:NAME"):
        endpoint_for(lab.settings.override(model="qwen3"), "planner")


def test_a_call_written_as_text_is_read():
    text = '<tool_call>{"name": "sql", "arguments": "{\\"query\\": \\"q\\"}"}</tool_call>'
    assert call_in_text(text) == ToolCall("sql", {"query": "q"})
    assert call_in_text("The yield is fine.") is None
