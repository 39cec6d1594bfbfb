"""Spans from the command line to a real receiver of OTLP: MLflow's server, from the folder MLFLOW_PREFIX."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

from tests.standin import ModelServer

pytestmark = pytest.mark.server

# It must fetch nothing, report nothing to its makers, and start no workers that the test has no use for.
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@pytest.fixture
def receiver(tmp_path):
    program = Path(os.environ.get("MLFLOW_PREFIX", ".servers/mlflow")).resolve() / "bin" / "mlflow"
    assert program.is_file(), f"There is no {program}. Run `make test-servers`."
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    command = [program, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path / 'mlflow.db'}"]
    server = psutil.Popen(command, cwd=tmp_path, env=os.environ | QUIET)
    try:
        url = f"http://127.0.0.1:{port}"
        Retrying(stop=stop_after_delay(150), wait=wait_fixed(0.5))(httpx.get, f"{url}/health")
        yield url
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def test_a_short_command_delivers_one_nested_trace(receiver, opened, script, tmp_path):
    with ModelServer(*script) as model:
        environment = {
            "FABSLEUTH_MONITORING__SPANS": receiver,
            "FABSLEUTH_MODEL": "openai:standin",
            "FABSLEUTH_MODEL_URL": model.url,
            "FABSLEUTH_AGENT__OPENING": "false",
            "FABSLEUTH_AGENT__RETRIEVAL": "false",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-mlflow-experiment-id=0",
        }
        command = ["-m", "fabsleuth", "ask", "Tell me about Zanzibar", "-w", tmp_path / "workspace", "--json"]
        asked = subprocess.run(
            [sys.executable, *command], env=os.environ | environment, stdout=subprocess.PIPE
        )
    run = json.loads(asked.stdout)

    def stored():
        where = {"locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}]}
        (found,) = httpx.post(f"{receiver}/api/3.0/mlflow/traces/search", json=where).json()["traces"]
        assert found["state"] == "OK"
        return httpx.get(f"{receiver}/api/3.0/mlflow/traces/get", params={"trace_id": found["trace_id"]})

    reply = Retrying(stop=stop_after_delay(30), wait=wait_fixed(0.5), reraise=True)(stored)
    trace = reply.json()["trace"]
    names = {span["span_id"]: span["name"] for span in trace["spans"]}
    assert {span["name"]: names.get(span.get("parent_span_id")) for span in trace["spans"]} == {
        "invoke_workflow react": None,
        "invoke_agent react": "invoke_workflow react",
        "chat standin": "invoke_agent react",
        "execute_tool search_cases": "invoke_agent react",
    }
    # The receiver works these out itself, from the conventions' attributes.
    kinds = {
        span["name"]: item["value"]["string_value"]
        for span in trace["spans"]
        for item in span["attributes"]
        if item["key"] == "mlflow.spanType"
    }
    assert (kinds["invoke_agent react"], kinds["execute_tool search_cases"]) == ("AGENT", "TOOL")
    tokens = json.loads(trace["trace_info"]["trace_metadata"]["mlflow.trace.tokenUsage"])
    assert tokens["input_tokens"] == run["usage"]["input_tokens"] == 100 * len(model.requests)
    assert "Zanzibar" not in reply.text
