import json

from fabsleuth.cli.app import run
from fabsleuth.knowledge.connectors.health import check_all
from tests.knowledge.connectors.systems import Answer, call, configure, confluence, page
from tests.standin import ModelServer, Status

SOUND = {"workspace": "ok", "database": "ok", "work": "ok"}


def doctor(lab, capsys):
    code = run(["doctor", "--workspace", str(lab.root), "--json"])
    return code, {check["name"]: check["state"] for check in json.loads(capsys.readouterr().out)["checks"]}


def test_the_index_says_what_it_holds_and_how_it_is_read(indexed):
    (health,) = check_all(indexed)
    assert health.working
    assert "5 jobs in jobs" in health.detail and "device.pkg as package" in health.detail


def test_a_wiki_that_takes_a_bad_key_for_none_is_not_healthy(lab, system, monkeypatch):
    server = system(confluence([page(1, "Open to all", "")]))
    configure(lab, "wiki", url=f"{server.url}/wiki", key_variable="WIKI_KEY")
    for key, working in (("good", True), ("bad", False)):
        monkeypatch.setenv("WIKI_KEY", key)
        assert [health.working for health in check_all(lab)] == [working]


def test_a_check_ends_an_outage(lab, system):
    server = system(Answer(503, headers={"Retry-After": 600}), {"results": ["Whiskers grow on tin."]})
    configure(lab, "retrieval", url=server.url)
    assert [check_all(lab)[0].working for _ in range(2)] == [False, True]
    assert len(call(lab, "search_retrieval", query="whiskers").rows) == 1


def test_doctor_fails_only_for_what_is_configured_and_dead(lab, system, capsys, monkeypatch):
    assert doctor(lab, capsys) == (0, {**SOUND, "model": "off", "embedder": "off"})
    (lab.root / "fabsleuth.toml").write_text(f'[connectors.job_system]\nurl = "{system(Answer(401)).url}"')
    monkeypatch.setenv("FABSLEUTH_SEARCH__EMBEDDER", str(lab.root))
    with ModelServer("Yes", Status(401)) as model:
        monkeypatch.setenv("FABSLEUTH_MODEL", "openai:standin")
        monkeypatch.setenv("FABSLEUTH_MODEL_URL", model.url)
        states = {**SOUND, "model": "ok", "embedder": "failed", "job system": "failed"}
        assert doctor(lab, capsys) == (1, states)
        assert doctor(lab, capsys) == (1, states | {"model": "failed"})
