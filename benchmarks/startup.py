"""Whole-process times of `--help` and of a playbook `ask`, with bytecode and the router's cache in place."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab

COMMAND = str(Path(sys.executable).with_name("fabsleuth"))


def seconds(*words: str) -> float:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        subprocess.run([COMMAND, *words], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with Workspace(Path(folder, "workspace")) as workspace:
            workspace.ingest(write_lab(Path(folder, "files")).folder)
        ask = ("ask", "--planner", "playbook", "-w", str(workspace.lab.root))
        for label, words, target in [
            ("--help", ("--help",), 0.3),
            ("ask, yield of a lot, --json", (*ask, "What is the yield of lot A107?", "--json"), 1.5),
            ("ask, yield of a lot", (*ask, "What is the yield of lot A107?"), 1.5),
            ("ask, bin Pareto with its PNG", (*ask, "Show the bin Pareto of lot A107"), 1.5),
            ("ask, precedents", (*ask, "Have we seen lifted ball bonds before?"), 1.5),
            ("ask, excursion, --json", (*ask, "Why is lot A106 low?", "--json"), 1.5),
            ("ask, excursion with its PNGs", (*ask, "Why is lot A106 low?"), 1.5),
        ]:
            took = seconds(*words)
            print(
                f"{label}: {took:.2f} s; target {target} s: {'met' if took < target else 'missed'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
