"""Loads many files on several cores. A small file's time goes to Python, so threads would not help."""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from fabsleuth.core.loading import Loaded
from fabsleuth.core.unpack import own_suffix
from fabsleuth.lab import Lab
from fabsleuth.testdata import stdf

FILES_WORTH_A_PROCESS = 100
# More would only wait for the database's lock.
MOST_PROCESSES = 4
_FILES_A_TURN = 8


def load_many(lab: Lab, paths: Sequence[Path]) -> dict[Path, Loaded]:
    """Load the files that are named as STDF, if there are many. Those left out are still to be loaded."""
    named = [path for path in paths if own_suffix(path.name) in stdf.SUFFIXES]
    workers = min(os.cpu_count() or 1, MOST_PROCESSES, len(named) // FILES_WORTH_A_PROCESS) - 1
    if workers < 1:
        return {}
    turns = deque(named[at : at + _FILES_A_TURN] for at in range(0, len(named), _FILES_A_TURN))
    outcomes: dict[Path, Loaded] = {}

    def take_turns(load: Callable[[list[Path]], dict[Path, Loaded]]) -> Iterator[None]:
        with suppress(IndexError):
            while True:
                yield outcomes.update(load(turns.popleft()))

    def through_a_process() -> None:
        command = [sys.executable, "-P", "-m", __name__]
        pipe = subprocess.PIPE
        with (
            suppress(OSError, EOFError, pickle.UnpicklingError),
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process,
        ):

            def ask(request: object) -> dict[Path, Loaded]:
                assert process.stdin and process.stdout
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                return dict(pickle.load(process.stdout))

            ask(lab.settings)
            list(take_turns(ask))

    with ThreadPoolExecutor(workers) as threads:
        for _ in range(workers):
            threads.submit(through_a_process)
        try:
            for _ in take_turns(lambda turn: _load_each(lab, turn)):
                lab.progress("Files", len(outcomes), len(paths))
        finally:
            turns.clear()
    return outcomes


def _load_each(lab: Lab, paths: Sequence[Path]) -> dict[Path, Loaded]:
    outcomes = {}
    for path in paths:
        # `ingest` tries a file that fails again, and explains why.
        with suppress(Exception):
            if path.is_file() and (loaded := stdf.load(lab, path)):
                outcomes[path] = loaded
    return outcomes


def _serve() -> None:
    """Answer requests until the pipe closes: first the workspace's settings, then lists of files."""
    gc.set_threshold(100_000)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    lab = Lab.open(pickle.load(sys.stdin.buffer))
    paths: list[Path] = []
    with suppress(EOFError):
        while True:
            pickle.dump(_load_each(lab, paths), sys.stdout.buffer)
            sys.stdout.buffer.flush()
            paths = pickle.load(sys.stdin.buffer)
    lab.close()
    gc.freeze()


if __name__ == "__main__":
    _serve()
