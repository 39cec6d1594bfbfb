"""Times `fabsleuth ingest` beside stdf-convert to Parquet, whole process against whole process."""

import bz2
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from stdf_inputs import CACHE, REAL, cached, peer_python, report

import fabsleuth

PACKAGE = Path(fabsleuth.__file__).parent
COMMAND = [sys.executable, "-c", "from fabsleuth.cli import main; main()"]
ROUNDS = 5
ONCE_LOADED = """
import sys, time
from fabsleuth import Workspace
workspace = Workspace(sys.argv[1])
workspace.ingest(sys.argv[2])
started = time.perf_counter()
workspace.ingest(sys.argv[3])
print(time.perf_counter() - started)
"""


def run(command, watch_memory=False, **environment):
    """Seconds, peak megabytes and output of a command, in which "FOLDER" stands for an empty folder."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        arguments = [folder if argument == "FOLDER" else str(argument) for argument in command]
        environment = os.environ | environment | {"FABSLEUTH_WORKSPACE": folder}
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(arguments, stdout=output, stderr=subprocess.DEVNULL, env=environment)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.005)
        failed = process.wait()
        seconds = time.perf_counter() - started
        if failed:
            sys.exit(f"{arguments} failed")
        output.seek(0)
        return seconds, peak / 1e6, output.read()


def side_by_side(label, paths, ours, targets=(None, None), rounds=ROUNDS):
    peer = [peer_python(), Path(__file__).with_name("stdf_convert_peer.py"), "FOLDER", *paths]
    loaded = [sys.executable, "-c", ONCE_LOADED, "FOLDER", cached("tiny.stdf", "TINY", 1, 8, 8), ours]
    times = []
    for _ in range(rounds):
        theirs, _, inside = run(peer)
        times.append((run([*COMMAND, "ingest", ours])[0], theirs, float(run(loaded)[2]), float(inside)))
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    for name, (we, they), target in zip(
        ("whole process", "once loaded"), (medians[:2], medians[2:]), targets, strict=True
    ):
        figure = f"{we:.2f} s, peer {they:.2f} s: {they / we:.1f}x"
        report(
            f"{label}, {name}",
            figure,
            f"{target}x" if target else "",
            they / we >= target if target else None,
        )


def first_ever_run(path):
    """With a copy of the package that has no compiled kernel."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, Path(folder, "fabsleuth"), ignore=shutil.ignore_patterns("stdf-scan-*"))
        report(
            "First-ever run, which compiles the kernel",
            f"{run([*COMMAND, 'ingest', path], PYTHONPATH=folder)[0]:.2f} s",
        )


def main():
    compileall.compile_dir(PACKAGE, quiet=1)
    large = cached("large.stdf", "LARGE", 4, 3400, 380)
    first_ever_run(large)
    run([*COMMAND, "ingest", large])
    _, memory, _ = run([*COMMAND, "ingest", large], watch_memory=True)
    side_by_side(f"Generated, {large.stat().st_size / 1e6:.0f} MB", [large], large, (2, 5))
    report("Peak memory", f"{memory:.0f} MB", "under 500 MB", memory < 500)

    brief = cached("brief.stdf", "BRIEF", 4, 12_400, 380, brief=True)
    side_by_side(
        f"Generated, {brief.stat().st_size / 1e6:.0f} MB, limits only at first", [brief], brief, (2, 5), 3
    )

    for packed in REAL.glob("d-10-6839ed.std.bz2"):
        wafer = CACHE / packed.stem
        if not wafer.exists():
            wafer.write_bytes(bz2.decompress(packed.read_bytes()))
        side_by_side("Real wafer, 95 MB", [wafer], wafer)

    small = [cached(f"small/{n}.stdf", f"S{n // 25}", 1, 100, 40, n, n % 25 + 1) for n in range(1000)]
    side_by_side("1,000 files of 250 kB", small, CACHE / "small", rounds=1)

    huge = cached("huge.stdf", "HUGE", 37, 3400, 380)
    seconds, most, _ = run([*COMMAND, "ingest", huge], watch_memory=True)
    report(
        f"Peak memory at {huge.stat().st_size / 1e9:.1f} GB",
        f"{most:.0f} MB in {seconds:.1f} s",
        "under 500 MB",
        most < 500,
    )
    huge.unlink()


if __name__ == "__main__":
    main()
