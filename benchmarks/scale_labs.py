"""Builds the two labs of `scale.py` in the temp folder. A build that was stopped is carried on.

The large one holds the small one and 99 older copies of it: 1 billion results in 20,200 files, 1 million
jobs, 1,000 reports and 10,000 inspected images. Every file goes through `ingest`, but there are two short
cuts: all but 2,000 vectors are perturbed copies, and an image's copies get its measurements.
"""

import os
import shutil
import time
from functools import cache, partial
from unittest import mock

import scale_datalogs
import scale_records
from search_speed import add_vectors
from stdf_inputs import CACHE

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.imaging import pipeline

HOME = CACHE / "scale"
FILES = HOME / "files"
COPIES = {"small": 1, "large": 100}
COPIES_A_LOAD = 9
DECIDED_TICKETS = 3


def cpu_seconds():
    return sum(os.times()[:4])


@cache
def copier():
    simulated = HOME / "simulated"
    if not (simulated / "synthetic_changes.csv").exists():
        shape = {name: getattr(scale_datalogs, name.upper()) for name in ("lots", "wafers", "dies", "tests")}
        causes = ("site", "etest_shift", "scratch")
        write_lab(simulated, 90, products=1, final_lots=1, jobs=0, causes=causes, **shape)
    return scale_datalogs.Copier(simulated)


def load(workspace, *paths):
    failed = [file for file in workspace.ingest(*paths).files if file.status not in ("added", "unchanged")]
    assert not failed, failed[0]


def add_datalogs(workspace, copies):
    """Only the newest copy's files are kept, as all of them take 17 GB."""
    folder = FILES / "datalogs" if copies == [0] else HOME / "incoming"
    for copy in copies:
        copier().write(folder, copy)
    load(workspace, folder)
    shutil.rmtree(HOME / "incoming", ignore_errors=True)


def written(kind, write, copies):
    folders = [FILES / kind / str(copy) for copy in range(copies)]
    for copy, folder in enumerate(folders):
        if not folder.exists():
            write(folder.with_suffix(".part"), copy)
            folder.with_suffix(".part").rename(folder)
    return folders


def add_jobs(workspace, copies):
    folders = written("jobs", scale_records.write_jobs, copies)
    scale_records.write_return(folders[0], next((FILES / "images" / "0").rglob("part-1.png")))
    load(workspace.using(search={"embedder": "none"}), *reversed(folders))


def add_images(workspace, copies):
    load(workspace, *written("images", scale_records.write_images, copies))
    measure, measured = pipeline._measure, {}

    def once(lab, image, *how):
        original = int(image.origin.stem.removeprefix("part-")) % scale_records.IMAGES
        if original not in measured:
            measured[original] = measure(lab, image, *how)
        return measured[original][0], dict(measured[original][1])

    with mock.patch.object(pipeline, "_measure", once):
        waiting = [row["ticket"] for row in workspace.tool("inspect_image").rows if row["ticket"]]
    for ticket in waiting[:DECIDED_TICKETS]:
        workspace.resolve(ticket, "approve", by="benchmark")


def build(name):
    """The lab's folder."""
    home, copies = HOME / name, COPIES[name]
    firsts = range(copies - COPIES_A_LOAD, 0, -COPIES_A_LOAD)
    loads = [*(list(range(first, first + COPIES_A_LOAD)) for first in firsts), [0]]
    stages = {f"datalogs-{load[0]}": partial(add_datalogs, copies=load) for load in loads}
    stages["images"] = partial(add_images, copies=copies)
    stages["jobs"] = partial(add_jobs, copies=copies)
    stages["vectors"] = lambda workspace: add_vectors(workspace.lab)
    for stage, work in stages.items():
        if not (mark := home / f"built-{stage}").exists():
            started, used = time.perf_counter(), cpu_seconds()
            with Workspace(home) as workspace:
                work(workspace)
            taken = f"{time.perf_counter() - started:.0f} s, {cpu_seconds() - used:.0f} s of CPU"
            print(f"Built the {name} lab's {stage}: {taken}", flush=True)
            mark.touch()
    return home


if __name__ == "__main__":
    for lab in COPIES:
        build(lab)
