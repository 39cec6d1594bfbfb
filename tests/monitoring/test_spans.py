import json
import socket
import subprocess
import sys
import threading

import pytest
from pydantic import SecretStr

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.models.messages import Message
from fabsleuth.monitoring import export
from tests.standin import Call, ModelServer, Status

QUESTION = "Tell me about the Zanzibar cracks"
CONSOLE = {"spans": "console"}
NO_OPENING = {"opening": False, "retrieval": False}


def spans_in(captured):
    assert captured.out == ""
    return [json.loads(line) for line in captured.err.splitlines()]


def paths(spans):
    """Each span's name after those of its ancestors."""
    by_id = {span["context"]["span_id"]: span for span in spans}

    def path(span):
        return (path(by_id[span["parent_id"]]) if span["parent_id"] else ()) + (span["name"],)

    return {path(span) for span in spans}


def test_spans_nest_and_hold_no_content(opened, script, capsys):
    with (
        ModelServer(*script) as server,
        opened(monitoring=CONSOLE, agent=NO_OPENING, **server.settings) as lab,
    ):
        run = lab.ask(QUESTION)
    captured = capsys.readouterr()
    spans, agent = spans_in(captured), ("invoke_workflow react", "invoke_agent react")
    assert paths(spans) == {agent[:1], agent, (*agent, "chat standin"), (*agent, "execute_tool search_cases")}
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    chat = next(span for span in spans if span["name"] == "chat standin")
    assert chat["kind"] == "SpanKind.CLIENT"
    assert chat["resource"]["attributes"]["service.name"] == "fabsleuth"
    assert (
        chat["attributes"].items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "standin",
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
            "gen_ai.conversation.id": run.conversation,
            "server.address": "127.0.0.1",
            "server.port": server.http.server_port,
            "fabsleuth.run.id": run.id,
        }.items()
    )
    assert "FA-2" in run.answer
    assert not any(word in captured.err.lower() for word in ("zanzibar", "cracked", "fa-2"))


def test_content_on_request_is_still_without_secrets(opened, script, capsys):
    settings = {
        "monitoring": CONSOLE | {"content": True},
        "model_key": SecretStr("sk-hush"),
        "agent": NO_OPENING,
    }
    with ModelServer(*script) as server, opened(**settings, **server.settings) as lab:
        lab.ask(f"{QUESTION} with sk-hush at https://me:pw@wiki/x?token=t0")
    spans = {span["name"]: span["attributes"] for span in spans_in(capsys.readouterr())}
    (asked,) = json.loads(spans["invoke_workflow react"]["gen_ai.input.messages"])
    text = f"{QUESTION} with … at https://…@wiki/x?…"
    assert asked == {"role": "user", "parts": [{"type": "text", "content": text}]}
    assert json.loads(spans["execute_tool search_cases"]["gen_ai.tool.call.arguments"]) == script[0].arguments
    sent = json.loads(spans["chat standin"]["gen_ai.input.messages"])
    assert [message["parts"][-1]["type"] for message in sent] == ["text", "tool_call", "tool_call_response"]
    assert "sk-hush" not in json.dumps(spans)


def test_a_model_call_inside_a_tool_nests_across_its_thread(opened, add_tool, capsys):
    def ponder(lab) -> Finding:
        """Ask a model."""
        return Finding(summary=lab.chat("reader").send("", [Message("user", "?")]).text)

    add_tool(ponder)
    with ModelServer("Hm.") as server, opened(monitoring=CONSOLE, **server.settings) as lab:
        lab.request("ponder")
        lab.tool("ponder")
    found = paths(spans_in(capsys.readouterr()))
    assert ("invoke_workflow call", "execute_tool ponder", "chat standin") in found
    assert ("execute_tool ponder", "chat standin") in found


def test_a_team_member_is_an_agent_inside_the_planner(opened, script, capsys):
    agent = NO_OPENING | {"team_order": ["precedents"]}
    with ModelServer(*script) as server, opened(monitoring=CONSOLE, agent=agent, **server.settings) as lab:
        lab.ask(QUESTION, planner="team")
    member = ("invoke_workflow team", "invoke_agent team", "invoke_agent precedents")
    assert (*member, "execute_tool search_cases") in paths(spans_in(capsys.readouterr()))


def test_a_failure_has_a_type_but_no_text(opened, add_tool, capsys):
    def broken(lab) -> Finding:
        """Fail."""
        raise KeyError("lot Zanzibar")

    add_tool(broken)
    script = Call("broken", {}), Status(401, "Zanzibar is unknown")
    with (
        ModelServer(*script) as server,
        opened(monitoring=CONSOLE, agent=NO_OPENING, **server.settings) as lab,
    ):
        lab.ask("Try something new")
    captured = capsys.readouterr()
    errors = {
        span["name"]: span["attributes"]["error.type"]
        for span in spans_in(captured)
        if span["status"]["status_code"] == "ERROR"
    }
    assert errors.items() >= {"execute_tool broken": "KeyError", "chat standin": "401"}.items()
    assert "Zanzibar" not in captured.err


def test_a_collector_that_never_replies_holds_nothing_up(opened, monkeypatch):
    monkeypatch.setattr(export, "EXPORT_SECONDS", 60)
    monkeypatch.setattr(export, "LAST_EXPORT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with opened(monitoring={"spans": f"http://127.0.0.1:{silent.getsockname()[1]}"}) as lab:
            assert lab.request("loaded_data").status == "answered"
        (sending,) = [thread for thread in threading.enumerate() if thread.name.startswith("OtelBatch")]
        silent.settimeout(10)
        with silent.accept()[0] as connection:
            assert connection.recv(65536).startswith(b"POST /v1/traces ")
            assert sending.is_alive()
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            sending.join(10)


def test_with_spans_off_opentelemetry_is_not_imported(tmp_path):
    code = (
        "import sys; from fabsleuth import Workspace\n"
        "with Workspace(sys.argv[1]) as lab, lab.lab.monitor.span('chat', 'x', {}): pass\n"
        "assert not [name for name in sys.modules if name.startswith('opentelemetry')]"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.parametrize("target", ["localhost:4318", "on", "http://me:hush@host", "http://host:port"])
def test_a_wrong_target_is_refused(opened, target):
    with (
        opened(monitoring={"spans": target}) as lab,
        pytest.raises(UsageError, match="monitoring") as refused,
    ):
        lab.tool("loaded_data")
    assert "hush" not in str(refused.value)
