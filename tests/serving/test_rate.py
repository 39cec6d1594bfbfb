import pytest
from starlette.testclient import TestClient

from fabsleuth.mcp.server import http_app
from fabsleuth.serving.rate import Rate
from fabsleuth.serving.server import guarded
from fabsleuth.web.app import web_app
from fabsleuth.workspace import Workspace


def test_a_minutes_requests_come_at_once_and_are_earned_back():
    now = [0.0]
    rate = Rate(6, lambda: now[0])
    assert [rate.wait("kim") for _ in range(8)] == [0] * 6 + [10, 10]
    assert rate.wait("lee") == 0
    now[0] = 25
    assert [rate.wait("kim") for _ in range(3)] == [0, 0, 5]
    now[0] = 1000
    assert [rate.wait("kim") for _ in range(7)] == [0] * 6 + [10]


@pytest.mark.parametrize(
    ("app", "paths"),
    [
        (web_app, ["/api/runs", "/ask", "/login", "/mcp"]),
        (lambda workspace, host: guarded(http_app(workspace), workspace, host), ["/mcp"]),
    ],
)
def test_each_caller_has_a_rate_of_their_own(tmp_path, app, paths):
    with Workspace(tmp_path, access={"hosts": ["localhost"], "requests_per_minute": 2}) as workspace:
        callers = [{}]
        for name in ("kim", "lee"):
            workspace.accounts.put(name, "viewer", None)
            callers.append({"Authorization": f"Bearer {workspace.accounts.new_token(name)}"})
        client = TestClient(app(workspace, "127.0.0.1"), base_url="http://localhost")
        for headers in callers:
            assert {client.get("/none", headers=headers).status_code for _ in range(2)} < {401, 404}
            for path in paths:
                refusal = client.post(path, headers=headers)
                assert refusal.status_code == 429 and 0 < int(refusal.headers["Retry-After"]) <= 30
                assert "2 requests a minute" in refusal.json()["error"]
            assert client.get("/healthz", headers=headers).status_code == 200
