import io
import os
import pickle
import subprocess
import sys

import pytest

from fabsleuth.ingest import ingest
from fabsleuth.testdata.stdf import workers
from tests.stdf_records import Records, query

r = Records()


@pytest.mark.parametrize("python", [sys.executable, "no-such-python"])
def test_many_files_load_once_each_even_if_no_process_starts(lab, tmp_path, monkeypatch, python):
    monkeypatch.setattr(workers, "FILES_WORTH_A_PROCESS", 2)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(sys, "executable", python)
    folder = tmp_path / "in"
    folder.mkdir()
    for n in range(20):
        (folder / f"{n:02}.stdf").write_bytes(r.wafer({(1, 1): 1, (1, 2): 5}, str(n % 19)))
    (folder / "bad.stdf").write_bytes(b"no records")
    outcomes = ingest(lab, [folder])
    assert [outcome.path for outcome in outcomes] == sorted(map(str, folder.iterdir()))
    assert sorted(outcome.status for outcome in outcomes) == ["added"] * 19 + ["failed", "unchanged"]
    assert query(lab, "SELECT count(*), count(DISTINCT wafer), countif(passed) FROM parts") == [(38, 19, 19)]


def test_a_worker_loads_what_it_is_sent(lab, tmp_path):
    path = tmp_path / "a.stdf"
    path.write_bytes(r.wafer({(1, 1): 1}))
    requests = pickle.dumps(lab.settings) + pickle.dumps([path, tmp_path / "gone.stdf"])
    replies = io.BytesIO(subprocess.check_output([sys.executable, "-m", workers.__name__], input=requests))
    assert pickle.load(replies) == {}
    assert {file: outcome.status for file, outcome in pickle.load(replies).items()} == {path: "added"}
    assert query(lab, "SELECT count(*) FROM parts") == [1]
