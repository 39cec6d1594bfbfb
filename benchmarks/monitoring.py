"""What monitoring costs, and whether a replay raises false alarms. All data is simulated.

Run as `python -m benchmarks.monitoring`.
"""

import math
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.agent.executor import AgentSettings
from fabsleuth.agent.provenance import provenance
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.suggestions import example_questions
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.models.messages import Message
from fabsleuth.monitoring.usage import BAND_RATIO
from fabsleuth.store.database import now
from fabsleuth.store.tables.calls import calls
from fabsleuth.store.tables.sources import sources
from tests.standin import ModelServer

RUNS, FILES = 100_000, 20_000


def show(name: str, figure: float, unit: str, most: float | None = None) -> None:
    target = "" if most is None else f"  target at most {most:g}: {'met' if figure <= most else 'MISSED'}"
    print(f"{name}: {figure:.3g} {unit}{target}", flush=True)


def cpu_seconds(work, times: int = 3) -> float:
    taken = []
    for _ in range(times):
        started = time.process_time()
        work()
        taken.append(time.process_time() - started)
    return statistics.median(taken)


def usage_of_many_runs(folder: Path) -> None:
    """A year of runs, each with three model calls and two tool calls."""
    rng, today = random.Random(1), now().date()
    with Workspace(folder, prices={"openai:a": {"input": 1, "output": 4}}) as workspace:
        with workspace.lab.database.write() as connection:
            for day in range(365):
                rows = []
                for kind in ("run", "model", "model", "model", "tool", "tool") * (RUNS // 365 + 1):
                    seconds, tokens = rng.lognormvariate(0, 1), rng.randrange(3000) * (kind == "model")
                    rows.append(
                        {
                            "day": today - timedelta(364 - day),
                            "kind": kind,
                            "component": f"{kind}{rng.randrange(40 if kind == 'tool' else 4)}",
                            "model": rng.choice(["openai:a", "ollama:b"]) if kind == "model" else "",
                            "failed": rng.random() < 0.01,
                            "input_tokens": tokens,
                            "cached_tokens": 0,
                            "output_tokens": tokens // 10,
                            "seconds": seconds,
                            "band": math.floor(math.log(seconds, BAND_RATIO)),
                        }
                    )
                connection.execute(calls.insert(), rows)
        show(f"usage, the last 30 days of {RUNS:,} runs", cpu_seconds(workspace.usage), "s", 0.5)
        show(f"usage, all {RUNS:,} runs", cpu_seconds(lambda: workspace.usage(365)), "s", 2)


def provenance_of_many_files(folder: Path) -> None:
    with Workspace(folder) as workspace:
        row = {"path": "", "name": "", "digest": "", "message": "", "loaded_at": now()}
        with workspace.lab.database.write() as connection:
            connection.execute(sources.insert(), [row | {"kind": f"kind{n % 8}"} for n in range(FILES)])

        def made():
            return provenance(workspace.lab, AgentSettings())

        show(f"provenance with {FILES:,} files", len(made().model_dump_json()) / 1000, "kB", 2)
        show("  its time", 1000 * cpu_seconds(made), "ms", 10)


def overheads(folder: Path) -> None:
    def ask(**environment: str) -> float:
        command = [sys.executable, "-m", "fabsleuth", "ask", "Tell me of cracks", "-w", folder]
        taken = []
        for _ in range(3):
            started = sum(os.times()[2:4])
            subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
            taken.append(sum(os.times()[2:4]) - started)
        return min(taken)

    with ModelServer("Nothing.") as server, Workspace(folder, **server.settings) as workspace:
        chat = workspace.lab.chat("planner")
        each = cpu_seconds(lambda: chat.send("", [Message("user", "?")]), 21)
        show("a model call, with the scripted server's share", 1000 * each, "ms")
        each = cpu_seconds(lambda: workspace.tool("calculate", expression="1 + 1"), 201)
        show("the least tool call, with its line in the log", 1000 * each, "ms")
        plain = ask()
        show("cold ask", plain, "s of CPU")
        asked = len(server.requests)
        more = ask(FABSLEUTH_MODEL="openai:standin", FABSLEUTH_MODEL_URL=server.url) - plain
        show(f"  more with a scripted model ({(len(server.requests) - asked) // 3} calls)", more, "s of CPU")
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name, collector in {"refuses": refusing, "never replies": silent}.items():
            url = f"http://127.0.0.1:{collector.getsockname()[1]}"
            show(
                f"  more with spans to a collector that {name}",
                ask(FABSLEUTH_MONITORING__SPANS=url) - plain,
                "s of CPU",
            )
            with Workspace(folder, monitoring={"spans": url}) as workspace:
                workspace.ask("Tell me of cracks")
                answered = time.perf_counter()
            show("    and the wait for it, after the answer", time.perf_counter() - answered, "s", 1.5)


def replays(folder: Path) -> None:
    """Each workflow's example question, replayed in a workspace that has not changed."""
    with Workspace(folder / "workspace") as workspace:
        workspace.ingest(write_lab(folder / "files").folder)
        questions = example_questions(workspace.lab, list(library(workspace.lab).workflows.values()), 100)
        runs = [workspace.ask(question).id for question in questions]
    with Workspace(folder / "workspace") as workspace:
        outcomes = Counter(call.outcome for run in runs for call in workspace.replay(run).calls)
    show(f"false alarms in replays {dict(outcomes)}", outcomes["changed"] + outcomes["failed"], "calls", 0)


if __name__ == "__main__":
    for measure in (usage_of_many_runs, provenance_of_many_files, overheads, replays):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as temporary:
                measure(Path(temporary))
