"""A few seeded points of what `python -m benchmarks.faults` tries at length."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

import pytest

from fabsleuth import Workspace
from fabsleuth.core.tool import find_tool
from fabsleuth.store import disk, leftovers
from fabsleuth.store.claims import Interrupted
from fabsleuth.store.database import FORMAT_VERSION
from fabsleuth.testdata.tabular import publishing
from tests.stdf_records import load, query
from tests.store import crashes, holdings, races, scenarios, small_lab


@pytest.mark.parametrize("name", ["replacements", "reviews", "migration"])
def test_a_kill_leaves_whole_files_and_a_rerun_gives_the_clean_result(tmp_path, name):
    trials = crashes.Trials(name, tmp_path)
    trials.kill(random.Random(name))
    if name == "replacements" and os.name != "nt":
        trials.reset()
        _, message = trials.attempt(largest_file=40_000)
        assert all("disk" in line and "full" in line for line in message.split("\n"))
        trials.check("with files of 40 kB at most")


def test_two_loaders_a_reader_and_a_backup(tmp_path):
    races.race(tmp_path, random.Random(0), lots=3)


def test_parquet_is_on_the_disk_before_the_manifest_names_it(lab, monkeypatch):
    flushed = []

    def flush(path):
        with lab.database.read() as connection:
            flushed.append((path.is_dir(), leftovers.named_files(connection)))

    monkeypatch.setattr(disk, "flush", flush)
    load(lab, scenarios.wafer("A", 3))
    assert flushed == [(False, set())] * 2 + [(True, set())] * 2


def test_what_may_be_in_use_is_swept_only_after_its_time_of_grace(tmp_path, monkeypatch):
    part = f".{'0' * 32}.part"
    with Workspace(small_lab.unpack(FORMAT_VERSION, tmp_path)) as workspace:
        assert holdings.litter(workspace) == []
        (tmp_path / "images" / "ours.png").touch()
        for name in (f"warehouse/results/{part}", f"artifacts/{part}"):
            (tmp_path / name).touch()
        before = small_lab.files_in(tmp_path).keys()

        def gone_after(hours):
            later = time.time() + hours * 3600
            monkeypatch.setattr(time, "time", lambda: later)
            leftovers.sweep(tmp_path, workspace.lab.database)
            monkeypatch.undo()
            return sorted(path.parent.name for path in before - small_lab.files_in(tmp_path).keys())

        assert gone_after(0.9) == []
        workspace.remove_sources("b2.stdf")
        assert gone_after(2) == ["artifacts", "results"]
        assert gone_after(0) == ["artifacts", "results"]
        assert gone_after(2) == ["artifacts", "parts", "results", "results", "text"]


def test_a_table_that_another_process_loads_meanwhile_by_other_limits_counts_once(tmp_path, monkeypatch):
    small_lab.write_tables(tmp_path)
    publish, threads = publishing.publish, ThreadPoolExecutor(1)

    def overtaken(*arguments):
        monkeypatch.undo()
        wait([threads.submit(workspace.ingest, tmp_path / "limits.csv", tmp_path / "bench.csv")], 0.5)
        return publish(*arguments)

    monkeypatch.setattr(publishing, "publish", overtaken)
    with Workspace(tmp_path / "lab") as workspace:
        with threads:
            workspace.ingest(tmp_path / "bench.csv")
        assert query(workspace.lab, "SELECT count(*), max(high) FROM results") == [(4, 1)]


WRITES = {
    "open_job": {"summary": "Pin 4 is open"},
    "add_sample": {"job": "J-1", "sample": "S1"},
    "record_finding": {"job": "J-1", "finding": "A crack"},
}


def test_each_writing_tool_makes_its_change_in_its_first_transaction(tmp_path):
    """The executor takes that transaction for the change, to make it exactly once across a kill."""
    with Workspace(small_lab.unpack(FORMAT_VERSION, tmp_path)) as workspace:
        assert {tool.name for tool in workspace.tools() if tool.writes} == WRITES.keys()
        for name, arguments in WRITES.items():
            before, begun = holdings.answers(workspace)["recorded"], []

            def stop_the_second(_connection, begun=begun):
                begun.append(True)
                if len(begun) > 1:
                    raise Interrupted

            lab = replace(workspace.lab, database=workspace.lab.database.guarded(stop_the_second))
            with suppress(Interrupted):
                find_tool(name).call(lab, arguments)
            assert len(holdings.answers(workspace)["recorded"]) == len(before) + 1
