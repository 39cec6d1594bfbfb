"""Several real processes on one workspace, killed and stalled by signals."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import httpx
import psutil
import pytest
import sqlalchemy as sa

from fabsleuth.agent.answering import CANCELLED
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.store.tables.inspections import inspections
from fabsleuth.workspace import Workspace
from tests.imaging.drawn import pad_mask, radiograph, save
from tests.standin import HANG, Call, ModelServer

pytestmark = pytest.mark.server

QUESTION = "Show the bin Pareto of lot A101"
TOTALS = (
    "SELECT lot, count(*) AS parts, sum(hard_bin) AS bins FROM parts WHERE is_final GROUP BY lot ORDER BY lot"
)
# A command in a process that sends itself a signal when it has made the Nth call to a function.
DOOMED = """
import os, pkgutil, signal, sys
from fabsleuth.cli.app import run
owner, name, nth, fate, *words = sys.argv[1:]
real, calls = getattr(pkgutil.resolve_name(owner), name), []
def counted(*arguments, **options):
    result = real(*arguments, **options)
    calls.append(1)
    if len(calls) == int(nth):
        os.kill(os.getpid(), signal.Signals[fate])
    return result
setattr(pkgutil.resolve_name(owner), name, counted)
sys.exit(run(words))
"""


def until(condition):
    end = time.monotonic() + 120
    while not (met := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return met


def printed(process):
    out, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return json.loads(out)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A small lab's files, and the totals that one undisturbed load of them gives."""
    folder = tmp_path_factory.mktemp("processes")
    write_lab(folder / "files", lots=4, wafers=2, dies=150, products=1, final_lots=0, jobs=5, causes=[])
    with Workspace(folder / "clean") as clean:
        return folder / "files", len(clean.ingest(folder / "files").files), clean.sql(TOTALS)


@pytest.fixture
def workspace(either_database):
    with Workspace(either_database) as opened:
        yield opened


@pytest.fixture
def start(workspace):
    started = []

    def command(*words, doom=(), **environment):
        program = ["-c", DOOMED, *doom] if doom else ["-m", "fabsleuth"]
        process = subprocess.Popen(
            [sys.executable, *map(str, [*program, *words, "-w", workspace.lab.root])],
            env=os.environ | {f"FABSLEUTH_{name.upper()}": value for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield command
    for process in started:
        with process:
            process.kill()


def test_a_killed_load_is_finished_by_one_of_two_workers(workspace, start, files):
    folder, number, totals = files
    assert start("ingest", folder, doom=("fabsleuth.ingest", "_load", 4, "SIGKILL")).wait() == -signal.SIGKILL
    assert len(workspace.sources()) == 4
    workers = [start("worker", "--once", "--json") for _ in range(2)]
    taken = [row for worker in workers for row in printed(worker)["taken"]]
    assert [(row["kind"], row["status"]) for row in taken] == [("load", "finished")]
    assert (len(workspace.sources()), workspace.sql(TOTALS)) == (number, totals)


def test_of_two_loads_of_one_folder_one_does_the_work(workspace, start, files):
    folder, number, totals = files
    loads = [start("ingest", folder, "--json") for _ in range(2)]
    outcomes = sorted(Counter(file["status"] for file in printed(load)["files"]).popitem() for load in loads)
    assert outcomes == [("added", number), ("unchanged", number)]
    assert workspace.sql(TOTALS) == totals


def test_a_killed_inspection_is_finished_as_it_was_asked_for(workspace, start, tmp_path):
    for number in range(3):
        save(tmp_path / "in" / f"{number}.png", radiograph(pad_mask((100, 100, 25)), seed=number))
    doom = ("fabsleuth.imaging.batch", "inspect", 1, "SIGKILL")
    start("inspect", tmp_path / "in", "--lot", "L7", "--max-void-pct", 0.5, doom=doom).wait()
    assert [row["message"] for row in workspace.take_over()] == ["3 images."]
    rows = workspace.lab.database.rows(sa.select(inspections.c["lot", "verdict"]))
    assert rows == [{"lot": "L7", "verdict": "fail"}] * 3


def test_two_watchers_take_each_file_once_though_a_third_was_killed(workspace, start, files):
    folder, number, totals = files
    words = ("watch", folder, "--once", "--settle", 0, "--json")
    start(
        *words, doom=("fabsleuth.testdata.datalog.writer:DatalogWriter", "add_results", 1, "SIGKILL")
    ).wait()
    before = len(workspace.sources())
    taken = [file for watcher in [start(*words), start(*words)] for file in printed(watcher)["files"]]
    assert [file["status"] for file in taken] == ["added"] * (number - before)
    assert workspace.sql(TOTALS) == totals


def test_a_stalled_run_is_taken_over_and_cannot_overwrite_the_answer(workspace, start, files):
    workspace.ingest(files[0])
    doom = ("fabsleuth.agent.executor:Executor", "add_evidence", 1, "SIGSTOP")
    stalled = start("ask", QUESTION, "--json", doom=doom, database__lease_seconds="2")
    until(lambda: psutil.Process(stalled.pid).status() == psutil.STATUS_STOPPED)
    (taken,) = until(workspace.take_over)
    run, steps = workspace.runs.get(taken["subject"]), workspace.runs.steps(taken["subject"])
    assert run.status == "answered" and "another one finished it" in run.notices[-1]
    stalled.send_signal(signal.SIGCONT)
    assert printed(stalled) == run.model_dump(mode="json")
    assert (workspace.runs.get(run.id), workspace.runs.steps(run.id)) == (run, steps)


@pytest.mark.parametrize(
    ("owner", "name", "jobs", "said"),
    [
        ("fabsleuth.store.runs:Runs", "claim_decided", 1, "FS-"),
        ("fabsleuth.store.runs:Runs", "store_state", 1, "FS-"),
        ("fabsleuth.knowledge.index", "catch_up", 1, "its change is on record"),
        ("fabsleuth.store.runs:Runs", "add_step", 1, "FS-"),
    ],
)
def test_an_approved_write_is_never_done_twice(workspace, start, owner, name, jobs, said):
    run = workspace.request("open_job", summary="Pin 4 is open")
    doomed = start("review", "resolve", run.ticket, "approve", doom=(owner, name, 1, "SIGKILL"))
    assert doomed.wait() == -signal.SIGKILL
    assert len(workspace.take_over()) == 1
    assert said in workspace.runs.get(run.id).answer and job_count(workspace.lab) == jobs


@pytest.mark.parametrize("either_database", ["PostgreSQL"], indirect=True)
def test_two_servers_stand_in_for_each_other(workspace, start, files):
    def serve():
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
        process = start("serve", "--port", port, access__hosts='["lab.example"]', **model.settings)
        return process, f"http://127.0.0.1:{port}"

    def is_ready(address):
        with suppress(httpx.TransportError):
            return client.get(f"{address}/readyz").is_success

    def hang(_body):
        model.closing.wait()
        return HANG

    def ask(address):
        seen = len(model.requests)
        run = client.post(f"{address}/api/runs", json={"question": "Why is lot A101 low?"}).json()
        until(lambda: len(model.requests) > seen)
        return run["id"]

    def outcome(address, run_id):
        events = client.get(f"{address}/api/runs/{run_id}/events").text
        return json.loads(events.rpartition("data: ")[2])

    workspace.ingest(files[0])
    workspace.accounts.put("kim", "engineer", "kim's password")
    script = [hang, hang, Call("bin_pareto", {}), "", "", hang, ""]
    with ModelServer(*script) as model, httpx.Client(timeout=120, trust_env=False) as client:
        (first, one), (second, two) = serve(), serve()
        until(lambda: all(map(is_ready, (one, two))))
        client.post(f"{one}/login", data={"name": "kim", "password": "kim's password"})
        upload = client.put(f"{one}/api/uploads/note.md", content=b"Bake before reflow.").json()
        loaded = client.post(f"{two}/api/ingest", json={"paths": [upload["path"]]}).json()
        assert loaded["files"][0]["status"] == "added"

        cancelled = ask(one)
        client.post(f"{two}/api/runs/{cancelled}/cancel")
        assert outcome(one, cancelled)["answer"] == CANCELLED

        killed = ask(one)
        found = workspace.runs.get(killed).evidence
        first.kill()
        run = outcome(two, killed)
        assert run["status"] == "answered" and len(found) > 0
        assert [item["tool"] for item in run["evidence"]] == [*(item.tool for item in found), "bin_pareto"]

        handed_over = ask(two)
        second.terminate()
        second.wait()
        assert [row["status"] for row in workspace.using(**model.settings).take_over()] == ["answered"]
        # A server that is stopped hands its runs over, which does not count as a death.
        assert "another one finished it" not in " ".join(workspace.runs.get(handed_over).notices)
