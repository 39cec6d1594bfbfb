from concurrent.futures import ThreadPoolExecutor

import pytest

from fabsleuth.agent.executor import AgentSettings
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.evaluation import versioning
from fabsleuth.evaluation.activation import activate
from fabsleuth.models.prompts import prompt
from fabsleuth.store import backup
from tests.standin import Call, ModelServer

SHOW = {"question": "Show job FA-102", "expect": ["cracked die"]}


@pytest.fixture
def add(tmp_path):
    def added(root, name, text):
        file = tmp_path / f"{hash(text)}.txt"
        file.write_text(text, "utf-16")
        return versioning.add(root, name, file)[0]

    return added


def test_a_version_counts_from_activation_to_rollback(lab, add):
    root, shipped = lab.root, prompt(lab.root, "retry", failures="x")
    assert [add(root, "retry", text) for text in ("Mend $failures", "Again", "Again\n")] == [
        "lab1",
        "lab2",
        "lab2",
    ]
    assert prompt(root, "retry", failures="x") == shipped
    versioning.switch(root, "retry", "lab1", "forced")
    assert versioning.diff(root, "retry").splitlines()[-2:] == ["-Mend $failures", "+Again"]
    with pytest.raises(UsageError, match="lab1 was activated meanwhile"):
        versioning.switch(root, "retry", "lab2", "compared", replacing="v1")
    versioning.switch(root, "retry", "lab2", "forced")
    assert prompt(root, "retry") == "Again"
    assert {"prompts/versions.json", "prompts/retry.lab1.md"} <= backup.own_files(root)
    assert versioning.roll_back(root, "retry") == "lab1"
    assert prompt(root, "retry", failures="x") == "Mend x"
    versioning.roll_back(root, "retry")
    assert prompt(root, "retry", failures="x") == shipped
    with pytest.raises(UsageError, match="nothing to roll back"):
        versioning.roll_back(root, "retry")


def test_an_edited_version_is_refused(lab, add):
    versioning.switch(lab.root, "react", add(lab.root, "react", "One\nTwo"), "forced")
    file = lab.root / "prompts" / "react.lab1.md"
    file.write_bytes(b"One\r\nTwo\r\n")
    assert prompt(lab.root, "react") == "One\nTwo"
    file.write_text("Three\n")
    with pytest.raises(UsageError, match="was edited"):
        prompt(lab.root, "react")
    assert [row["intact"] for row in versioning.listed(lab.root) if row["version"] == "lab1"] == [False]
    versioning.roll_back(lab.root, "react")
    with pytest.raises(UsageError, match="was edited"):
        versioning.switch(lab.root, "react", "lab1", "forced")


def test_writers_at_once_lose_no_version(lab, add):
    texts = [f"Text {number}" for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        added = list(pool.map(lambda text: add(lab.root, "react", text), texts))
    assert [versioning.text_of(lab.root, "react", version).strip() for version in added] == texts


def test_agent_settings_outrank_the_file_but_not_flags_or_the_environment(lab, add, monkeypatch):
    (lab.root / "fabsleuth.toml").write_text(
        "[agent]\nrounds = 1\nmax_steps = 1\nmax_tokens = 1\nopening = false"
    )
    monkeypatch.setenv("FABSLEUTH_AGENT__MAX_STEPS", "3")
    running = Settings.load(lab.root, agent={"max_tokens": 4})
    version = add(lab.root, "agent", "[agent]\nrounds = 2\nmax_steps = 2\nmax_tokens = 2")
    versioning.switch(lab.root, "agent", version, "forced")
    agent = running.section("agent", AgentSettings)
    assert (agent.rounds, agent.max_steps, agent.max_tokens, agent.opening) == (2, 3, 4, False)
    for text in ("round = 2", "rounds =", 'planner = "none"', " "):
        with pytest.raises(InputError):
            add(lab.root, "agent", text)


def test_activation_refuses_a_regression_unless_forced(small, add, plan_of, tmp_path):
    plan, root = plan_of(SHOW), small.lab.root
    worse, same = add(root, "agent", "opening = false"), add(root, "agent", "rounds = 2")
    refused = activate(small, "agent", worse, plan, tmp_path / "1")
    assert (refused.activated, refused.objections) == (False, ["Right answers fell from 1 to 0."])
    assert small.ask(SHOW["question"]).status == "answered"
    assert activate(small, "agent", same, plan, tmp_path / "2").activated
    assert activate(small, "agent", worse, plan, tmp_path / "3", force=True).activated
    run = small.ask(SHOW["question"])
    assert (run.status, run.provenance.prompts["agent"][:4]) == ("cannot_answer", worse)


def test_a_prompt_is_compared_by_what_the_model_does_with_it(small, add, plan_of, tmp_path):
    def reply(body):
        job = "FA-101" if "Be careless" in body["messages"][0]["content"] else "FA-102"
        return Call("get_job", {"job": job}) if body.get("tools") and len(body["messages"]) == 2 else "Done."

    plan, root = plan_of(SHOW), small.lab.root
    assert (
        "No model"
        in activate(small, "react", add(root, "react", "Be careless"), plan, tmp_path).objections[0]
    )
    with ModelServer(reply) as server:
        lab = small.using(**server.settings, agent={"opening": False})
        assert (
            "Wrong answers rose from 0 to 1."
            in activate(lab, "react", "lab1", plan, tmp_path / "1").objections
        )
        assert activate(lab, "react", add(root, "react", "Be careful"), plan, tmp_path / "2").activated
        unused = activate(lab, "critic", add(root, "critic", "Be harsh"), plan, tmp_path / "3")
    assert "says nothing" in unused.objections[0]
    assert prompt(root, "react") == "Be careful"
