"""Takeovers inside one process, where a death is a claim that runs out. test_processes.py really kills."""

import pytest

from fabsleuth.agent.answering import CANCELLED
from fabsleuth.core.run import Run
from fabsleuth.knowledge import job_recording
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.store.claims import Claims, Interrupted, path_text
from fabsleuth.store.database import now
from fabsleuth.store.runs import ORPHANED
from fabsleuth.store.tables.claims import claims
from fabsleuth.workspace import Workspace
from tests.web.served import client_of, with_logins

QUESTION = "What is electrical overstress?"


@pytest.fixture
def workspace(either_database):
    with Workspace(either_database) as opened:
        yield opened


def lapse(workspace, **values):
    with workspace.lab.database.write() as connection:
        connection.execute(claims.update().values(expires=0, token="gone", **values))


def die_at_evidence(workspace, **values):
    def on_step(step):
        if step.kind == "tool":
            lapse(workspace, **values)
            raise Interrupted

    with pytest.raises(Interrupted):
        workspace.ask(QUESTION, on_step=on_step)
    return workspace.runs.recent(1)[0]


def test_a_dead_run_reads_as_failed_until_it_is_carried_on_from_its_evidence(workspace):
    clean = workspace.ask(QUESTION)
    dead = die_at_evidence(workspace)
    assert (dead.status, dead.answer) == ("failed", ORPHANED)
    assert [(row["subject"], row["status"]) for row in workspace.take_over()] == [(dead.id, "answered")]
    run = workspace.runs.get(dead.id)
    assert (run.answer, run.evidence, run.usage.tool_calls) == (
        clean.answer,
        clean.evidence,
        clean.usage.tool_calls,
    )
    assert "another one finished it" in run.notices[-1]
    assert workspace.take_over() == []


def test_a_run_that_kills_its_processes_is_given_up(workspace):
    dead = die_at_evidence(workspace, tries=3)
    workspace.take_over()
    assert "3 processes died" in workspace.runs.get(dead.id).answer
    assert workspace.take_over() == []


def test_a_run_with_no_claim_is_carried_on(workspace):
    asked = {"question": QUESTION, "conversation": "r", "planner": "playbook", "model": "none"}
    workspace.runs.save(
        Run(id="r", started_at=now(), **asked),
        {"linked": workspace.runs.state(workspace.ask(QUESTION).id)["linked"]},
    )
    assert [row["status"] for row in workspace.take_over()] == ["answered"]


def test_an_approved_write_that_was_interrupted_is_not_done_again(workspace, monkeypatch):
    def die(_lab):
        lapse(workspace)
        raise Interrupted

    run = workspace.request("open_job", summary="Pin 4 is open")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(job_recording.index, "catch_up", die)
        workspace.resolve(run.ticket, "approve", by="Kim")
    workspace.take_over()
    assert "its change is on record" in workspace.runs.get(run.id).answer
    assert job_count(workspace.lab) == 1


def test_an_approved_write_that_crashes_is_not_left_to_crash_again(workspace, monkeypatch):
    def crash(_job):
        raise RuntimeError("broken")

    run = workspace.request("open_job", summary="Pin 4 is open")
    monkeypatch.setattr(job_recording, "record_row", crash)
    workspace.resolve(run.ticket, "approve", by="Kim")
    assert "The tool open_job failed: RuntimeError: broken" in workspace.runs.get(run.id).notices
    assert (workspace.take_over(), job_count(workspace.lab)) == ([], 0)


def test_a_run_is_cancelled_from_elsewhere_and_only_by_its_asker_or_an_admin(workspace):
    callers, outcomes = {}, []
    for name, role in (("kim", "viewer"), ("lee", "engineer"), ("boss", "admin")):
        workspace.accounts.put(name, role, None)
        callers[name] = {"Authorization": f"Bearer {workspace.accounts.new_token(name)}"}
    with Workspace(workspace.lab.root) as elsewhere:
        client = client_of(with_logins(elsewhere))
        for name in ("lee", "kim", "boss"):
            codes = []

            def cancel(run, name=name, codes=codes):
                codes.append(client.post(f"/api/runs/{run.id}/cancel", headers=callers[name]).status_code)

            run = workspace.ask(QUESTION, on_start=cancel, by="kim")
            outcomes.append((codes[0], run.answer == CANCELLED, bool(run.evidence)))
    assert outcomes == [(403, False, True), (200, True, False), (200, True, False)]


def test_a_load_is_left_to_a_host_that_sees_its_files(workspace, tmp_path):
    Claims(workspace.lab.database).take("load", "a", {"paths": [path_text(tmp_path / "a.md")], "kind": None})
    with workspace.lab.database.write() as connection:
        connection.execute(claims.update().values(expires=claims.c.expires - 100))
    assert workspace.take_over() == []
    (tmp_path / "a.md").write_text("Bake before reflow.")
    assert workspace.take_over() == [
        {"kind": "load", "subject": "a.md", "status": "finished", "message": "1 file."}
    ]


def test_a_run_that_bad_settings_keep_from_going_on_is_ended(workspace):
    dead = die_at_evidence(workspace)
    assert [row["status"] for row in workspace.using(model="nonsense").take_over()] == ["failed"]
    assert "nonsense" in workspace.runs.get(dead.id).answer
    assert workspace.take_over() == []
