import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabsleuth.agent.executor import Executor, State
from fabsleuth.agent.literals import refuse_invented_values
from fabsleuth.core import tool as declaration
from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Run
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.store.database import now
from fabsleuth.workspace import Workspace
from tests.standin import Call, ModelServer

OPEN = Call("open_job", {"summary": "Pin 4 is open", "job": "FA-1"})


def executor_with(lab, monkeypatch, function, **agent):
    monkeypatch.setitem(declaration.all_tools(), function.__name__, declaration.Tool(function))
    lab.settings = lab.settings.override(agent=agent)
    run = Run(id="r", question="?", conversation="r", started_at=now(), planner="playbook", model="none")
    executor = Executor(lab, run, State())
    executor.save()
    return executor


def test_a_crashing_tool_becomes_a_notice(lab, monkeypatch):
    def broken(lab) -> Finding:
        return 1 / 0

    executor = executor_with(lab, monkeypatch, broken)
    with pytest.raises(Unavailable):
        executor.call("broken", {})
    assert "ZeroDivisionError" in executor.run.notices[0]
    assert "ZeroDivisionError" in executor.runs.steps("r")[0].error


def test_a_slow_tool_is_left_behind(lab, monkeypatch):
    release = threading.Event()

    def slow(lab) -> Finding:
        release.wait(10)
        return Finding(summary="Late.")

    executor = executor_with(lab, monkeypatch, slow, tool_seconds=0.05)
    with pytest.raises(Unavailable, match="took over"):
        executor.call("slow", {})
    release.set()
    assert executor.run.evidence == []


@pytest.fixture
def suspended(tmp_path):
    with (
        ModelServer(OPEN) as server,
        Workspace(tmp_path / "w", agent={"opening": False}, **server.settings) as workspace,
    ):
        run = workspace.ask("Open a job for the open pin.")
        assert (run.status, job_count(workspace.lab)) == ("needs_review", 0)
    return tmp_path / "w", run


def test_a_write_waits_and_another_process_finishes_the_run(suspended):
    path, run = suspended
    command = [
        "review",
        "resolve",
        str(run.ticket),
        "approve",
        "--by",
        "Kim",
        "--note",
        "ok",
        "-w",
        path,
        "--json",
    ]
    done = subprocess.run([sys.executable, "-m", "fabsleuth", *command], capture_output=True, check=True)
    printed = json.loads(done.stdout)
    assert (printed["ticket"]["decided_by"], printed["ticket"]["note"]) == ("Kim", "ok")
    with Workspace(path) as workspace:
        finished = workspace.runs.get(run.id)
        assert (finished.status, job_count(workspace.lab)) == ("answered", 1)
        assert "FA-1" in finished.answer
        assert workspace.resume() == []


def test_a_declined_write_changes_nothing(suspended):
    path, run = suspended
    with Workspace(path) as workspace:
        (finished,) = workspace.resolve(run.ticket, "reject", by="Kim", note="Duplicate.")
        assert "Kim declined" in finished.answer and job_count(workspace.lab) == 0


def test_of_two_reviewers_at_once_one_decides_and_the_run_resumes_once(suspended):
    path, run = suspended
    together = threading.Barrier(2)

    def review(name):
        with Workspace(path) as workspace:
            together.wait()
            try:
                return len(workspace.resolve(run.ticket, "approve", by=name))
            except UsageError as error:
                return str(error)

    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(review, ["Kim", "Lee"]))
    assert 1 in outcomes and "already decided" in str(outcomes)
    with Workspace(path) as workspace:
        assert [item.tool for item in workspace.runs.get(run.id).evidence].count("open_job") == 1


def test_a_process_killed_after_its_ticket_leaves_a_run_that_resumes(tmp_path):
    script = (
        "import sys, time; from fabsleuth import Workspace;"
        "w = Workspace(sys.argv[1], model='openai:x', model_url=sys.argv[2], agent={'opening': False});"
        "print(w.ask('Open a job.').ticket, flush=True); time.sleep(60)"
    )
    with (
        ModelServer(OPEN) as server,
        subprocess.Popen(
            [sys.executable, "-c", script, tmp_path, server.url], stdout=subprocess.PIPE
        ) as child,
    ):
        ticket = int(child.stdout.readline())
        child.kill()
    with Workspace(tmp_path) as workspace:
        workspace.reviews.decide(ticket, "approve", "Kim")
    with Workspace(tmp_path) as workspace:
        assert [run.status for run in workspace.resume()] == ["answered"]
        assert job_count(workspace.lab) == 1


@pytest.mark.parametrize(
    "query",
    [
        "SELECT round(100.0 * sum(passed::INT) / count(*), 1) FROM parts WHERE hard_bin IN (7, 12)",
        "SELECT avg(CASE WHEN x > 17 THEN 1 ELSE 0 END) FROM parts WHERE lot = 'A123' GROUP BY 1 LIMIT 25",
        "SELECT quantile_cont(value, 0.95) FROM results WHERE value BETWEEN 0.1 AND 9.5",
    ],
)
def test_constants_that_only_select_data_are_allowed(query):
    assert refuse_invented_values("sql", {"query": query}) is None


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 99.9 AS yield FROM parts",
        "SELECT count(*) * 0 + 50 + 49.9 FROM parts",
        "SELECT 'yield is 99.9' FROM parts",
        "SELECT 100 AS yield FROM parts",
        "SELECT * FROM (VALUES (99.9))",
        "SELECT 6 * 6",
    ],
)
def test_constants_that_could_pass_for_results_are_refused(query):
    with pytest.raises(UsageError):
        refuse_invented_values("sql", {"query": query})
