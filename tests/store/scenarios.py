"""Pieces of work to interrupt. Each starts from the newest stored workspace, and can be run again."""

import gzip
from collections.abc import Callable
from typing import NamedTuple

from fabsleuth import Workspace
from fabsleuth.core.errors import Unavailable
from fabsleuth.store.database import FORMAT_VERSION
from fabsleuth.testdata.warehouse import MOST_LOOSE_FILES
from tests.stdf_records import START
from tests.store import small_lab
from tests.store.small_lab import r


class Scenario(NamedTuple):
    """`prepare(workspace, files)` comes before the trial, and `work(workspace, files)` is interrupted."""

    work: Callable
    prepare: Callable = lambda workspace, files: None
    version: int = FORMAT_VERSION


def load(workspace, files):
    if failed := [file.message for file in workspace.ingest(files).files if file.status == "failed"]:
        raise Unavailable("\n".join(failed))


def wafer(lot, dies, tests=20, **mir):
    """A file that is still being written, so that one with more dies has grown from it."""
    parts = (
        r.part(
            *(r.ptr(t, x + t / 8, f"T{t}", (0, 9999)) for t in range(tests)),
            xy=(x, 1),
            bin=1 + 4 * (x % 7 == 0),
        )
        for x in range(1, dies + 1)
    )
    return r.start(lot, **mir) + r.wir("1") + b"".join(parts)


def datalogs(workspace, files):
    """Enough of them to be packed, with a retest and one that is compressed."""
    for lot in range(MOST_LOOSE_FILES - 5):
        (files / f"n{lot}.stdf").write_bytes(wafer(f"N{lot}", 30 + lot))
    (files / "n0-retest.stdf").write_bytes(r.wafer({(7, 1): 1}, lot="N0", time=START + 9000))
    (files / "large.stdf.gz").write_bytes(gzip.compress(wafer("M1", 600, tests=200), 1))


def tables(workspace, files):
    """The limits come last, so the datalog that is loaded by then is judged again."""
    rows = "".join(f"D4,1,{x},1,1,{x / 10},{x % 3}\n" for x in range(1, 200))
    (files / "a-bench.csv").write_text(f"Lot,Wafer,X,Y,Hard Bin,ILEAK,VOH\n{rows}")
    (files / "b-etest.csv").write_text("Lot,Wafer,Site,VTH\nB2,1,1,0.4\nB2,1,2,0.6\n")
    (files / "c-history.csv").write_text("Lot,Step,Tool\nD4,Etch,ETCH-7\n")
    (files / "d-limits.csv").write_text("Test,Low,High\nILEAK,0,15\n")


def jobs(workspace, files, count=40):
    rows = "".join(f"K-{n},QFN,A1,Pin {n} open with a lifted ball bond,Corrosion\n" for n in range(count))
    (files / "export.csv").write_text(small_lab.JOBS.splitlines(keepends=True)[0] + rows)


def documents(workspace, files, metal="gold"):
    for n in range(4):
        (files / f"note-{n}.md").write_text(
            f"# Note {n} on J-2\n\nA {metal} intermetallic layer, {n} µm thick.\n"
        )


def images(workspace, files, radius=20):
    for n in range(2):
        small_lab.write_image(files / f"xray-{n}.png", radius + 36 * n)


def inspect(workspace, files):
    load(workspace, files)
    workspace.tool("inspect_image")


def replacements(workspace, files):
    """One file of each kind is loaded, and then changes."""
    for later in (False, True):
        if later:
            load(workspace, files)
        (files / "growing.stdf").write_bytes(wafer("G1", 20 + 30 * later))
        rows = "".join(f"G2,1,{x},1,1,{x / 10}\n" for x in range(1, 10 + 10 * later))
        (files / "growing.csv").write_text(f"Lot,Wafer,X,Y,Hard Bin,IDD\n{rows}")
        jobs(workspace, files, 5 + 3 * later)
        documents(workspace, files, "copper" if later else "gold")
        small_lab.write_image(files / "xray.png", 20 + 5 * later)


def ask(workspace, files):
    workspace.take_over()
    for question in ("What is the yield of lot B2?", "Have we seen lifted ball bonds before?"):
        workspace.ask(question)


def review(workspace, files):
    for ticket in workspace.reviews.tickets():
        workspace.resolve(ticket.id, "approve", by="ana")
    workspace.resume()
    workspace.take_over()


def back_up(workspace, files):
    workspace.backup(files)
    workspace.backup()


def later_state(workspace, files):
    """A backup, after which one file is removed and another is added."""
    workspace.backup(files / "backup.zip")
    workspace.remove_sources("b2.stdf")
    (files / "late.stdf").write_bytes(wafer("Z9", 30))
    workspace.ingest(files / "late.stdf")


def restore(workspace, files):
    workspace.restore(files / "backup.zip", replace=True)


SCENARIOS = {
    "STDF": Scenario(load, datalogs),
    "tables": Scenario(load, tables),
    "jobs": Scenario(load, jobs),
    "documents": Scenario(load, documents),
    "images": Scenario(inspect, images),
    "replacements": Scenario(load, replacements),
    "runs": Scenario(ask),
    "reviews": Scenario(review),
    # Opening the workspace is the work.
    "migration": Scenario(lambda workspace, files: None, version=1),
    "backup": Scenario(back_up),
    "restore": Scenario(restore, later_state),
}


def set_up(scenario, folder):
    """Make `files` and `before`, the workspace that each trial gets a copy of."""
    (folder / "files").mkdir(parents=True)
    small_lab.unpack(scenario.version, folder / "before")
    if scenario.version == FORMAT_VERSION:
        with Workspace(folder / "before") as workspace:
            scenario.prepare(workspace, folder / "files")
