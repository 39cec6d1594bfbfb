"""Fuzzes the STDF, ATDF and table readers, with bounds checks compiled into the STDF kernel and without.

    python -m benchmarks.fuzz [SECONDS [FIRST_SEED [KIND...]]]

Each kind gets SECONDS of CPU, in a child process that may crash. Inputs with a fault are kept in KEPT.
"""

import ctypes
import faulthandler
import inspect
import json
import resource
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from random import Random

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.fuzz_inputs import Corpus, mutated_stdf
from fabsleuth import FabsleuthError, Workspace
from fabsleuth.monitoring.monitor import Monitor
from fabsleuth.testdata.selection import everything
from fabsleuth.testdata.stdf import kernel, layout

KINDS = ("stdf", "kernel", "atdf", "table")
KEPT = Path(tempfile.gettempdir()) / "fabsleuth-fuzz"
FILES_A_WORKSPACE = 40
HANG_SECONDS = 120
SLOW_CPU_SECONDS = 10
MEMORY_BYTES = 3 << 30
TOOLS = ("loaded_data", "yield_summary", "bin_pareto")
PLANTED = """
    if size == 1001:
        return data[size]
    if size == 1002:
        return _u4(data, size - 3, big)
    while True:
"""


@intrinsic
def _pointer(_context, at):
    return numba.types.voidptr(at), lambda _, builder, __, given: builder.inttoptr(
        given[0], cgutils.voidptr_t
    )


def checked_scan(plant: bool = False) -> Callable[..., int]:
    """The kernel's own source, compiled so that a read or write outside an array raises IndexError."""
    source, names = inspect.getsource(kernel.scan), dict(vars(kernel))
    exec(source.replace("\n    while True:\n", PLANTED, 1) if plant else source, names)
    # Python cannot pass numba a pointer, so each array starts from a number.
    names["carray"] = numba.njit(lambda at, shape, kind: numba.carray(_pointer(at), shape, kind))
    signature = numba.int64(*[numba.uintp] * names["scan"].__code__.co_argcount)
    compiled = numba.njit(signature, error_model="numpy", boundscheck=True)(names["scan"])
    return lambda *given: compiled(*(np.uintp(ctypes.cast(one, ctypes.c_void_p).value) for one in given))


class Watch:
    """Notes every exception that is not a message to the user, also those that ingest catches and logs."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        Monitor.failure = lambda monitor, where, error: self.note(error)

    def note(self, error: BaseException) -> None:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if "fabsleuth" in frame.filename]
        places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in own[:-4:-1])
        self.faults.append(f"{type(error).__name__} at {places}: {ascii(str(error))[:160]}")

    @contextmanager
    def over(self, name: str, content: bytes = b"") -> Iterator[None]:
        say(running=name)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                yield
        except BaseException as error:
            self.note(error)
        if (seconds := time.process_time() - started) > SLOW_CPU_SECONDS:
            self.faults.append(f"Slow: {seconds:.0f} s")
        faulthandler.cancel_dump_traceback_later()
        while self.faults:
            (KEPT / name).write_bytes(content)
            say(fault=self.faults.pop(), name=name)


def say(**event: object) -> None:
    print(json.dumps(event), flush=True)


def prove_checks(corpus: Corpus, folder: Path) -> None:
    """A read planted past the buffer, by index and by the kernel's own loader, must show as a fault."""
    planted, watch = checked_scan(plant=True), Watch()
    layout.compiled_scan = lambda: planted
    with Workspace(folder / "planted") as workspace:
        for size in (1000, 1001, 1002):
            (folder / "cut.stdf").write_bytes(corpus.stdf[-1][:size])
            workspace.ingest(folder / "cut.stdf")
            caught = any(fault.startswith("IndexError") for fault in watch.faults)
            if caught != (size != 1000):
                say(fault="The bounds checks are not in force", name=f"{size} bytes")
            say(outcome="planted reads caught", number=int(caught))
            watch.faults.clear()


def scan_only(content: bytes, rng: Random) -> None:
    """The kernel alone, on a buffer cut anywhere. It goes on past what the reader would skip as damage."""
    arrays, data = layout.Arrays(), content[: rng.choice([len(content), rng.randrange(len(content))])]
    arrays.skip_types(set(range(0x0100, 0x1000)))
    while (reason := arrays.scan(data, content[4] == 1, True)) != layout.NEEDS_DATA:
        arrays.state["marks"] = 0
        arrays.state["at"] += reason == layout.SUSPECT
        if reason == layout.NEEDS_ROOM:
            arrays.grow()
            arrays.take_results()


def still_answers(workspace: Workspace) -> None:
    with suppress(FabsleuthError):
        joined = "parts FULL JOIN results USING (part_id) LEFT JOIN tests USING (test_id)"
        orphans = "count(*) FILTER (file IS NULL OR test_id IS NOT NULL AND kind IS NULL) AS orphans"
        assert everything(workspace.lab).rows(f"SELECT {orphans} FROM {joined}") == [{"orphans": 0}]
    for name in TOOLS:
        with suppress(FabsleuthError):
            workspace.tool(name).model_dump_json()


def work(kind: str, first: int, seconds: float, folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    corpus = Corpus(folder / "corpus")
    if kind == "proof":
        return prove_checks(corpus, folder)
    kernels = [checked_scan()] if kind != "table" else []
    # The machine code that users run takes one workspace in three.
    kernels = [*kernels, *kernels, layout.compiled_scan()]
    watch, end = Watch(), time.process_time() + seconds
    for start in count(first, FILES_A_WORKSPACE):
        if time.process_time() > end:
            break
        say(next=start + FILES_A_WORKSPACE, left=end - time.process_time())
        scan = kernels[0 if kind == "kernel" else start // FILES_A_WORKSPACE % len(kernels)]
        layout.compiled_scan = lambda scan=scan: scan
        seeds = range(start, start + FILES_A_WORKSPACE)
        if kind == "kernel":
            for rng, seed in zip(map(Random, seeds), seeds, strict=True):
                content = mutated_stdf(rng, corpus.stdf[-1 - seed % 2])
                with watch.over(f"kernel{seed}.stdf", content):
                    scan_only(content, rng)
            say(outcome="scanned", number=len(seeds))
            continue
        with tempfile.TemporaryDirectory(dir=folder) as place, Workspace(Path(place, "w")) as workspace:
            for seed in seeds:
                name, content = corpus.file(kind, seed)
                Path(place, name).write_bytes(content)
                with watch.over(name, content):
                    (loaded,) = workspace.ingest(Path(place, name)).files
                    assert loaded.message and loaded.model_dump_json()
                    say(outcome=loaded.status, number=1, message=loaded.message)
            with watch.over(f"{kind}{start}.workspace"):
                still_answers(workspace)
    return None


def supervise(kind: str, first: int, seconds: float) -> int:
    outcomes, faults, state = Counter(), {}, {"next": first, "left": seconds, "running": ""}
    with tempfile.TemporaryDirectory() as folder, (KEPT / f"{kind}.messages").open("w") as messages:
        while True:
            resumed = state["next"]
            command = ["-m", "benchmarks.fuzz", "--child", kind, str(resumed), str(state["left"]), folder]
            with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as child:
                for event in map(json.loads, child.stdout):
                    state |= event
                    if "fault" in event:
                        faults.setdefault(event["fault"].partition(": ")[0], []).append(event)
                    elif "outcome" in event:
                        outcomes[event["outcome"]] += event["number"]
                        print(event["outcome"], ascii(event.get("message", "")), file=messages)
            if child.returncode:
                crash = {"fault": f"Crash or hang (exit {child.returncode})", "name": state["running"]}
                faults[f"crash {resumed}"] = [crash]
            if not child.returncode or state["next"] == resumed:
                break
    for events in faults.values():
        print(f"  {len(events)} × {events[0]['name']}: {events[0]['fault']}")
    total = sum(map(len, faults.values()))
    told = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
    print(f"{kind}: {told}; {total} faults; target 0: {'missed' if total else 'met'}", flush=True)
    return total


def main(seconds: str = "60", first: str = "0", *kinds: str) -> None:
    KEPT.mkdir(exist_ok=True)
    sys.exit(sum(supervise(kind, int(first), float(seconds)) for kind in kinds or ("proof", *KINDS)) > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        work(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), Path(sys.argv[5]))
    else:
        main(*sys.argv[1:])
