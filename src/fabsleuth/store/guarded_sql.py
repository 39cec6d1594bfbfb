"""Runs SQL that a user or a model wrote: one SELECT over given views, in a process with limits."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.finding import Row, plain
from fabsleuth.store import query_process
from fabsleuth.store.warehouse import Folder

if TYPE_CHECKING:
    import pyarrow as pa

MOST_QUERY_CHARACTERS = 100_000
_POLL_SECONDS = 0.01
_MEGABYTE = 1_000_000
# The engine's limit misses some allocations, so the whole process may take this much more.
_HEADROOM = 1.5


@dataclass(frozen=True)
class Limits:
    rows: int
    result_megabytes: int
    seconds: float
    memory_megabytes: int


def run_select(
    query: str,
    tables: Mapping[str, Callable[[], str | pa.Table]],
    folder: Folder,
    limits: Limits,
    on_trino: Callable[[list[str]], tuple[Any, ...]] | None = None,
    notice: Callable[[str], None] = lambda text: None,
) -> list[Row]:
    """The first `limits.rows` rows of a query. A refusal, a fault in it or a passed limit is a UsageError.

    Args:
        tables: Gives each table's rows, or the SQL of a view over files in `folder`, if the query needs it.
        on_trino: Gives the `trino.process.Remote` of some tables, if Trino is to run the query.
    """
    if len(query) > MOST_QUERY_CHARACTERS or "\0" in query:
        raise UsageError(f"A query is text of at most {MOST_QUERY_CHARACTERS:,} characters.")
    words = set(re.findall(r"\w+", query.lower()))
    needed = [name for name in tables if name in words or words & {"show", "information_schema"}]
    if not needed or words & {"describe", "show", "information_schema"}:
        on_trino = None
    module = "fabsleuth.store.trino.process" if on_trino else query_process.__name__
    with tempfile.TemporaryDirectory() as scratch, start(module) as process:
        try:
            handed = Folder(Path(scratch))
            views = {name: _view(name, tables[name](), handed) for name in needed}
            settings = {
                "memory_limit": f"{limits.memory_megabytes} MB",
                "temp_directory": str(Path(scratch, "spill")),
                "max_temp_directory_size": f"{4 * limits.memory_megabytes} MB",
            }
            folders = [
                f"{path}/" for place in (folder, handed) for path in (place.root.as_posix(), place.pattern)
            ]
            remote = tuple(on_trino(needed)) if on_trino else ()
            request = query_process.Request(
                query, list(tables), views, folders, settings, limits.rows, limits.seconds, remote
            )
            return converse(process, request, limits, notice)
        finally:
            process.kill()


def start(module: str) -> subprocess.Popen[bytes]:
    """The process of a module that answers one request through `query_process.serve`."""
    command = [sys.executable, "-P", "-m", module]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _view(name: str, definition: str | pa.Table, folder: Folder) -> str:
    if isinstance(definition, str):
        return definition
    import pyarrow.parquet as pq

    path = folder.path(name, "rows")
    path.parent.mkdir(parents=True)
    pq.write_table(definition, path)
    return f"SELECT * FROM {folder.scan(name, ['rows'])}"


class _Watcher(threading.Thread):
    """Kills a process that passes its time or memory, and keeps the reason."""

    def __init__(self, process: subprocess.Popen[bytes], limits: Limits) -> None:
        super().__init__(daemon=True)
        self.process, self.limits = process, limits
        self.reason = "The query's process ended early."
        self.finished = threading.Event()

    def run(self) -> None:
        deadline = time.monotonic() + self.limits.seconds
        with suppress(psutil.Error):
            watched = psutil.Process(self.process.pid)
            while not self.finished.wait(_POLL_SECONDS):
                # On Windows, a virtual environment's python.exe runs the real one as its child.
                family = [watched, *(watched.children() if psutil.WINDOWS else [])]
                used = sum(member.memory_info().rss for member in family)
                if used > _HEADROOM * self.limits.memory_megabytes * _MEGABYTE:
                    passed = f"{self.limits.memory_megabytes:,} MB of memory"
                elif time.monotonic() > deadline:
                    passed = f"{self.limits.seconds:g} s"
                else:
                    continue
                self.reason = query_process.stopped(passed)
                self.process.kill()
                return


class _Metered:
    """A pipe that refuses to give more than a number of bytes."""

    def __init__(self, pipe: IO[bytes], megabytes: int) -> None:
        self.pipe, self.megabytes, self.done = pipe, megabytes, 0
        self.readline = pipe.readline

    def read(self, size: int) -> bytes:
        self.done += size
        if self.done > self.megabytes * _MEGABYTE:
            raise UsageError(
                f"The result is over {self.megabytes:,} MB. Select fewer rows or shorter values."
            )
        return self.pipe.read(size)


def converse(
    process: subprocess.Popen[bytes],
    request: tuple[Any, ...],
    limits: Limits,
    notice: Callable[[str], None] = lambda text: None,
) -> list[Row]:
    """The rows that a process gives for a request. It is killed if it passes a limit."""
    assert process.stdin and process.stdout
    watcher = _Watcher(process, limits)
    watcher.start()
    replies = _Metered(process.stdout, limits.result_megabytes)
    names: list[str] = []
    rows: list[Row] = []
    try:
        with process.stdin:
            pickle.dump(tuple(request), process.stdin)
        while (message := pickle.load(replies)) is not None:
            if isinstance(message, str):
                raise UsageError(message)
            if isinstance(message, Unavailable):
                raise message
            if isinstance(message, dict):
                notice(message["notice"])
                names, rows = [], []
            elif names:
                rows += [dict(zip(names, map(plain, row), strict=True)) for row in message]
            else:
                names = _distinct(message)
    except (EOFError, pickle.UnpicklingError, OSError):
        raise UsageError(watcher.reason) from None
    finally:
        watcher.finished.set()
    return rows


def _distinct(names: list[str]) -> list[str]:
    """Column names with "_1", "_2", ... after a repeat, so that no column hides another in a row."""
    result: list[str] = []
    for name in names:
        candidate, repeats = name, 0
        while candidate in result:
            repeats += 1
            candidate = f"{name}_{repeats}"
        result.append(candidate)
    return result
