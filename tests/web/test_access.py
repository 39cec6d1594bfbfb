import re

import pytest
from fastapi.routing import iter_route_contexts

from fabsleuth.core.tool import all_tools
from fabsleuth.store.accounts import ROLES
from fabsleuth.web import login, uploads
from fabsleuth.web.app import routed_app
from tests.imaging.drawn import pad_mask, radiograph, save
from tests.web.served import HTML, PASSWORD, client_of, with_logins

OPEN = {"GET /login", "POST /login", "GET /static/vega.js", "HEAD /static/vega.js", "GET /static"}
ABOVE_VIEWER = {
    "PUT /api/uploads/{name}": "engineer",
    "POST /api/ingest": "engineer",
    "POST /api/ingest/events": "engineer",
    "POST /api/reviews/{number}": "engineer",
    "POST /api/drafts": "engineer",
    "POST /api/workflows": "engineer",
    "PUT /api/workflows/{ref}": "engineer",
    "POST /api/workflows/{ref}/confirm": "engineer",
    "POST /api/workflows/{ref}/accept": "engineer",
    "POST /api/workflows/{ref}/reject": "engineer",
    "POST /api/distilled": "engineer",
    "DELETE /api/sources/{source_id}": "admin",
}


def bearer(workspace, role):
    workspace.accounts.put(role, role, None)
    return {"Authorization": f"Bearer {workspace.accounts.new_token(role)}"}


def test_every_route_without_credentials_and_with_each_role(empty):
    callers = {role: bearer(empty, role) for role in ROLES}
    routes = {
        f"{method} {route.path}": route
        for route in iter_route_contexts(routed_app(empty).routes)
        for method in route.methods or ["POST" if route.path == "/mcp" else "GET"]
    }
    assert {*ABOVE_VIEWER, *OPEN, "POST /api/ask", "POST /mcp", "GET /yield"} <= routes.keys()
    with client_of(with_logins(empty)) as client:
        for name in sorted(routes.keys() - OPEN):
            method, path = re.sub(r"\{.*?\}", "1", name).split()
            needed = ABOVE_VIEWER.get(name, "viewer")
            if not path.startswith(("/mcp", "/openapi")):
                assert [given.scopes for given in routes[name].dependencies] == [[needed]], name
            assert client.request(method, path).status_code == 401, name
            for role, headers in callers.items():
                status = client.request(method, path, headers=headers, json={}).status_code
                assert (status == 403) == (ROLES.index(role) < ROLES.index(needed)), (name, role)
                assert status != 401 and status < 500, (name, role)


def test_a_viewer_calls_no_tool_that_writes(empty):
    viewer, engineer = bearer(empty, "viewer"), bearer(empty, "engineer")
    client = client_of(with_logins(empty))
    for name in (tool.name for tool in all_tools().values() if tool.writes):
        for path in (f"/api/tools/{name}", f"/api/tools/{name}/rows", f"/panels/{name}"):
            assert client.post(path, headers=viewer, json={}).status_code == 403
    opened = client.post("/api/tools/open_job", headers=engineer, json={"summary": "Open pin", "job": "J-1"})
    assert opened.json()["summary"].startswith("Opened job J-1")


@pytest.fixture
def door(empty):
    empty.accounts.put("kim", "viewer", PASSWORD)
    return client_of(with_logins(empty))


def test_a_login_lasts_until_logging_out(door):
    assert door.get("/yield", headers=HTML).headers["location"] == "/login?next=/yield"
    reply = door.post("/login", data={"name": "kim", "password": PASSWORD, "target": "/yield"})
    cookie = reply.headers["set-cookie"]
    assert reply.headers["location"] == "/yield"
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert door.get("/yield").status_code == 200
    door.post("/logout")
    assert door.get("/yield", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401


def test_behind_tls_the_cookie_is_secure(door):
    given = {"name": "kim", "password": PASSWORD}
    assert (
        "Secure"
        in door.post("/login", data=given, headers={"Origin": "https://localhost"}).headers["set-cookie"]
    )


@pytest.mark.parametrize(
    "target", ["//other.example", "https://other.example", "/\\other.example", "/\t/other"]
)
def test_a_login_leads_nowhere_else(client, target):
    assert client.get("/login", params={"next": target}).headers["location"] == "/"


def test_guessing_is_throttled_and_the_throttle_lifts(door, monkeypatch):
    monkeypatch.setattr(login, "TRIES_FOR_A_NAME", 2)

    def attempt(password):
        return door.post("/login", data={"name": "kim", "password": password}).status_code

    assert [attempt("wrong"), attempt("wrong"), attempt(PASSWORD)] == [200, 200, 429]
    monkeypatch.setattr(login, "WINDOW_MINUTES", 0)
    assert attempt(PASSWORD) == 303


def test_a_page_may_load_nothing_from_elsewhere(client):
    policy = client.get("/").headers["content-security-policy"]
    assert {word for rule in policy.split(";") for word in rule.split()[1:]} == {"'self'", "'none'"}
    assert client.post("/api/ask", headers={"Origin": "http://other.example"}).status_code == 403


def test_bodies_and_uploads_have_limits(empty):
    client = client_of(empty.using(access={"upload_megabytes": 2}))
    for megabytes, reply in [
        (1, client.post("/api/ask", json={"question": "x" * 2**20})),
        (2, client.put("/api/uploads/a.txt", content=bytes(2**21 + 1))),
        (2, client.put("/api/uploads/a.txt", content=iter([bytes(2**20)] * 3))),
    ]:
        assert reply.status_code == 413
        assert f"limit of {megabytes} MB" in reply.json()["error"]
    assert list((empty.lab.root / "uploads").iterdir()) == []
    assert client.put("/api/uploads/a.txt", content=bytes(2**21)).status_code == 201


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("Lot 7 (retest).stdf.gz", "Lot 7 (retest).stdf.gz"),
        ("报告.pdf", "报告.pdf"),
        ("..\\..\\fabsleuth.toml", "fabsleuth.toml"),
        ("..", "file"),
        ("NUL.csv", "_NUL.csv"),
        ('a:"b\0.csv', "a__b_.csv"),
        ("é" * 300 + ".csv", "é" * 73 + ".csv"),
    ],
)
def test_an_upload_gets_a_safe_name(given, kept):
    assert uploads.safe_name(given) == kept


def test_callers_reach_only_the_workspace_and_its_folders(empty, tmp_path):
    outside, allowed = (
        save(tmp_path / name / "a.png", radiograph(pad_mask())) for name in ("private", "line")
    )
    client = client_of(empty.using(access={"folders": [tmp_path / "line"]}))
    for path in (outside, "../private/a.png", "fabsleuth.db", "uploads/../fabsleuth.db", "."):
        assert client.post("/api/ingest", json={"paths": [path]}).status_code == 400
    assert client.get("/api/images", params={"image": outside}).status_code == 400
    assert client.post("/api/tools/inspect_image", json={"image": outside}).status_code == 400
    assert client.post("/api/ask", json={"question": f"inspect {outside}"}).json()["evidence"] == []
    assert client.get("/api/artifacts/..%2Ffabsleuth.db").status_code == 404
    assert client.get("/api/artifacts/..%5Cfabsleuth.db").status_code == 404
    assert client.get("/api/images", params={"image": allowed}).content.startswith(b"\xff\xd8")
    assert client.post("/api/ingest", json={"paths": [allowed]}).json()["files"][0]["status"] == "added"
