import base64
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager

import anyio
import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from fabsleuth.core.tool import all_tools
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.mcp.server import http_app
from fabsleuth.serving.server import guarded
from fabsleuth.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    write_lab(folder / "files", lots=4, wafers=2, dies=150, final_lots=0, jobs=5, causes=[])
    (folder / "outside.png").write_bytes(b"")
    with Workspace(folder / "workspace", access={"hosts": ["localhost"]}) as opened:
        opened.ingest(folder / "files")
        yield opened


@contextmanager
def over_http(workspace):
    server = uvicorn.Server(
        uvicorn.Config(guarded(http_app(workspace), workspace, "127.0.0.1"), log_level="error")
    )
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


async def drive(target, workspace):
    async with Client(target) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools.keys() == {"ask", *all_tools()}
        assert [tools[name].annotations.read_only_hint for name in ("sql", "open_job")] == [True, False]

        run = (
            await client.call_tool("ask", {"question": "What is the yield of lot A102?"})
        ).structured_content
        assert (run["status"], run["evidence"][0]["tool"]) == ("answered", "yield_summary")
        chart = (await client.call_tool("bin_pareto", {"lots": ["A102"]})).content[1]
        assert base64.b64decode(chart.data).startswith(b"\x89PNG")
        big = await client.call_tool("sql", {"query": "SELECT * FROM parts"})
        assert len(big.content[0].text) < 30_000 and "Only the first" in big.content[0].text

        wrong = await client.call_tool("bin_pareto", {"tpo": 1})
        assert wrong.is_error and "top" in wrong.content[0].text
        outside = await client.call_tool(
            "inspect_image", {"image": str(workspace.lab.root.parent / "outside.png")}
        )
        assert "outside the workspace" in outside.content[0].text

        jobs = job_count(workspace.lab)
        waiting = (await client.call_tool("open_job", {"summary": "Open pin"})).structured_content
        assert (waiting["status"], job_count(workspace.lab)) == ("needs_review", jobs)
        assert [run.status for run in workspace.resolve(waiting["ticket"], "approve")] == ["answered"]
        assert job_count(workspace.lab) == jobs + 1


def test_the_official_client_over_stdio(workspace):
    arguments = ["-m", "fabsleuth", "mcp", "-w", str(workspace.lab.root)]
    anyio.run(
        drive, StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)), workspace
    )


def test_the_official_client_over_http_with_roles(workspace):
    def caller(role):
        return httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {workspace.accounts.new_token(role)}"}, timeout=60
        )

    async def both(url):
        async with caller("engineer") as http:
            await drive(streamable_http_client(url, http_client=http), workspace)
        async with caller("viewer") as http, Client(streamable_http_client(url, http_client=http)) as client:
            assert "open_job" not in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.call_tool("open_job", {"summary": "x"})).is_error

    for role in ("viewer", "engineer"):
        workspace.accounts.put(role, role, None)
    with over_http(workspace) as url:
        assert httpx2.post(url, json={}).status_code == 401
        anyio.run(both, url)
