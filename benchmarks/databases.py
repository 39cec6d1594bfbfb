"""SQLite against PostgreSQL: the same answers, their cost, a move, and the takeover of a stalled run.

Needs PostgreSQL in POSTGRES_PREFIX, which `make test-all` installs. It is started on loopback, with fsync on.
"""

import csv
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.search_speed import Writer
from fabsleuth import Workspace, moving, takeover
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.suggestions import example_questions
from fabsleuth.core.settings import Settings
from fabsleuth.evaluation.simulator import write_lab
from tests.postgres_server import PASSWORD, running_postgres
from tests.test_processes import DOOMED

JOBS = 20_000


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def answers(workspace: Workspace, questions: list[str]) -> tuple[list[str], float]:
    """The answers without the folder's name, and the median time of asking again."""
    found = [workspace.ask(question).answer.replace(str(workspace.lab.root), "") for question in questions]
    return found, statistics.median(seconds(lambda q=question: workspace.ask(q)) for question in questions)


def stalled_run_seconds(workspace: Workspace, question: str) -> float:
    doom = ["fabsleuth.agent.executor:Executor", "add_evidence", "1", "SIGSTOP"]
    command = [sys.executable, "-c", DOOMED, *doom, "ask", question, "-w", str(workspace.lab.root)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as stalled:
        os.waitpid(stalled.pid, os.WUNTRACED)
        taken = threading.Event()
        waited = seconds(lambda: takeover.keep_working(workspace.lab, taken, lambda row: taken.set()))
        stalled.send_signal(signal.SIGCONT)
    return waited


def main() -> None:
    os.environ |= {"FABSLEUTH_SEARCH__EMBEDDER": "none", "FABSLEUTH_DATABASE__PASSWORD": PASSWORD}
    with tempfile.TemporaryDirectory() as name, running_postgres("fsync=on") as server:
        folder = Path(name)
        files = write_lab(folder / "files").folder
        with (folder / "jobs.csv").open("w", newline="", encoding="utf-8") as file:
            header = ["Job ID", "Opened", "Package", "Lot", "Summary", "Mechanism"]
            csv.writer(file).writerows([header, *map(Writer(0).job, range(JOBS))])
        with Workspace(folder / "warm-up") as workspace:
            workspace.ingest(files)
            workflows = list(library(workspace.lab).workflows.values())
            questions = example_questions(workspace.lab, workflows, len(workflows))
        found = {}
        for kind, database in (("SQLite", {}), ("PostgreSQL", {"url": server.new_database()})):
            with Workspace(folder / kind, database=database) as workspace:
                load = seconds(lambda: workspace.ingest(files))
                found[kind], ask = answers(workspace, questions)
                jobs = seconds(lambda: workspace.ingest(folder / "jobs.csv"))
            print(
                f"{kind}: the simulated lab loads in {load:.1f} s, {JOBS:,} jobs in {jobs:.1f} s; "
                f"the median answer takes {1000 * ask:.0f} ms"
            )
        differing = [q for q, one, other in zip(questions, *found.values(), strict=True) if one != other]
        verdict = f"missed: {differing}" if differing else "met"
        print(f"Same answer to {len(questions) - len(differing)} of {len(questions)}, target all: {verdict}")

        started = time.perf_counter()
        moved = moving.move(Settings.load(folder / "SQLite"), server.new_database())
        print(f"Moved {sum(moved.rows.values()):,} rows in {time.perf_counter() - started:.1f} s")
        with Workspace(folder / "SQLite") as workspace:
            waited = stalled_run_seconds(workspace, "What is the yield of lot A101?")
            lease = workspace.lab.database.settings.lease_seconds
        print(f"A stalled run was answered {waited:.1f} s later, with a lease of {lease:g} s")


if __name__ == "__main__":
    main()
