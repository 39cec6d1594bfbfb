from datetime import timedelta

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from fabsleuth.core.errors import UsageError
from fabsleuth.serving.server import guarded
from fabsleuth.workspace import Workspace

PASSWORD = "correct horse"


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as opened:
        yield opened


def client(workspace, host):
    """In process: no socket is opened, whatever the address."""
    app = Starlette(routes=[Route("/who", lambda request: PlainTextResponse(request.state.user.role))])
    return TestClient(guarded(app, workspace, host), base_url="http://localhost:8000", follow_redirects=False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_loopback_needs_no_login_but_refuses_other_sites(workspace, headers, status):
    assert client(workspace, "127.0.0.1").get("/who", headers=headers).status_code == status


def test_another_address_needs_accounts_and_then_a_token(workspace):
    with pytest.raises(UsageError, match="users add"):
        client(workspace, "0.0.0.0")
    workspace.accounts.put("kim", "viewer", None)
    served = client(workspace, "0.0.0.0")
    bearer = {"Authorization": f"Bearer {workspace.accounts.new_token('kim')}"}
    assert [served.get(path).status_code for path in ("/who", "/healthz", "/readyz")] == [401, 200, 200]
    assert (
        served.get("/who?a=1", headers={"Accept": "text/html"}).headers["location"]
        == "/login?next=/who%3Fa%3D1"
    )
    assert served.get("/who", headers=bearer).text == "viewer"
    workspace.accounts.revoke_all("kim")
    assert served.get("/who", headers=bearer).status_code == 401


def test_behind_a_proxy_loopback_needs_a_login_too(tmp_path):
    with Workspace(tmp_path, access={"hosts": ["lab.example"]}) as workspace:
        workspace.accounts.put("kim", "admin", None)
        assert client(workspace, "127.0.0.1").get("/who", headers={"Host": "lab.example"}).status_code == 401


def test_secrets_are_checked_but_never_stored(workspace, tmp_path):
    accounts = workspace.accounts
    accounts.put("kim", "engineer", PASSWORD)
    login, expired = (accounts.new_token("kim", timedelta(hours=hours)) for hours in (1, -1))
    assert accounts.with_password("kim", PASSWORD).may("viewer")
    assert not accounts.with_token(login).may("admin")
    assert [
        accounts.with_password("kim", "wrong"),
        accounts.with_password("lee", PASSWORD),
        accounts.with_token(expired),
    ] == [None] * 3
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("fabsleuth.db*"))
    assert PASSWORD.encode() not in stored and login.encode() not in stored
    accounts.put("kim", "engineer", "another password")
    assert accounts.with_token(login) is None
