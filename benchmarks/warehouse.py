"""Times yield and Pareto queries on 100 million results in 20,000 files, and on a 20,000-test program.

The first run builds the workspace, which takes a few minutes; later runs reuse it.
"""

import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import xxhash
from stdf_inputs import CACHE, report, write_wafers

import fabsleuth
from fabsleuth import Scope, Workspace
from fabsleuth.testdata.selection import select

LOTS, WAFERS, DIES, TESTS = 800, 25, 100, 50
LOTS_A_LOAD = 20
TOOLS = ["yield_summary", "bin_pareto", "test_pareto"]
LAYOUT = ["store/tables/warehouse.py", "testdata/datalog/schema.py", "testdata/merge.sql"]


def add_lots(home, numbers, wafers=WAFERS, dies=DIES, tests=TESTS):
    with Workspace(home) as workspace, tempfile.TemporaryDirectory() as folder:
        for number in numbers:
            for wafer in range(1, wafers + 1):
                seed = number * wafers + wafer
                write_wafers(
                    Path(folder, f"{seed}.stdf"), f"L{number}", 1, dies, tests, seed, wafer, brief=True
                )
        assert {file.status for file in workspace.ingest(folder).files} <= {"added", "unchanged"}


def built(name, loads, **shape):
    """A workspace that two processes load at once. A run that was stopped is carried on."""
    package = Path(fabsleuth.__file__).parent
    layout = xxhash.xxh3_64_hexdigest(b"".join((package / file).read_bytes() for file in LAYOUT))
    home = CACHE / f"warehouse-{name}-{layout}"
    for stale in set(CACHE.glob(f"warehouse-{name}-*")) - {home}:
        shutil.rmtree(stale)
    with ProcessPoolExecutor(2) as processes:
        marks = {home / f"loaded-{numbers[0]}": numbers for numbers in loads}
        jobs = {m: processes.submit(add_lots, home, n, **shape) for m, n in marks.items() if not m.exists()}
        for mark, job in jobs.items():
            job.result()
            mark.touch()
    return home


def seconds(work):
    times = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def time_tools(label, home, **scope):
    with Workspace(home) as workspace:
        final_yield = "SELECT lot, countif(is_final AND passed) / countif(is_first) FROM parts GROUP BY 1"
        work = {"yield by lot in SQL": lambda: select(workspace.lab, Scope(**scope)).rows(final_yield)}
        work |= {name: lambda name=name: workspace.tool(name, **scope) for name in TOOLS}
        for name, call in work.items():
            taken = seconds(call)
            report(f"{label}: {name}", f"{taken:.3f} s", "under 0.5 s", taken < 0.5)


def main():
    many = built("many", [range(first, first + LOTS_A_LOAD) for first in range(0, LOTS, LOTS_A_LOAD)])
    time_tools("20,000 files, 2 M parts, 100 M results", many)
    with Workspace(many) as workspace:
        started = time.perf_counter()
        workspace.tool("test_stats")
        report("20,000 files, 2 M parts, 100 M results: test_stats", f"{time.perf_counter() - started:.1f} s")
    time_tools("One lot of those 800", many, lots=["L0"])
    time_tools("That lot alone in a workspace", built("one", [[0]]), lots=["L0"])
    time_tools("20,000 tests, 100 M results", built("wide", [[0], [1]], wafers=2, dies=1252, tests=20_000))


if __name__ == "__main__":
    main()
