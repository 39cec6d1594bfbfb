import csv
import json
from types import SimpleNamespace

import pytest

from fabsleuth.cli.app import run
from fabsleuth.imaging import arrivals
from tests.imaging.drawn import pad_mask, radiograph, save

GOOD = radiograph(pad_mask((100, 100, 25)))
BAD = radiograph(pad_mask((115, 115, 55), (200, 195, 42)))


@pytest.fixture
def command(workspace, capsys):
    def call(*words):
        code = run([*map(str, words), "--json", "--workspace", str(workspace.lab.root)])
        return code, json.loads(capsys.readouterr().out)

    return call


def test_a_batch_goes_on_past_bad_files(command, tmp_path):
    save(tmp_path / "in" / "=a.png", GOOD)
    save(tmp_path / "in" / "deeper" / "b.BMP", BAD)
    (tmp_path / "in" / "c.png").write_text("not an image")
    code, printed = command(
        "inspect", tmp_path / "in", tmp_path / "d.png", "--lot", "L1", "--export", tmp_path / "out.csv"
    )
    verdicts = {row["image"]: row["verdict"] for row in printed["images"]}
    assert (code, verdicts) == (1, {"=a.png": "pass", "b.BMP": "fail", "c.png": "error", "d.png": "error"})
    first = next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert (first["image"], first["lot"]) == ("'=a.png", "L1")
    assert command("inspect", tmp_path / "in", "--rule", "nonsense")[0] == 2


def test_a_person_can_triage_any_image_and_forget_it(command, workspace, tmp_path):
    path = save(tmp_path / "a.png", GOOD)
    assert command("inspect", path, "--review")[1]["images"][0]["verdict"] == "review"
    workspace.reviews.decide(1, "reject", "kim")
    assert command("inspect", path)[1]["images"][0]["verdict"] == "fail"
    assert [entry["image"] for entry in command("memory")[1]] == ["a.png"]
    assert command("memory", "forget", 1) == (0, [])


def test_watch_catches_up_once(command, tmp_path):
    save((folder := tmp_path / "share") / "a.png", BAD)
    (folder / "jobs.csv").write_text("Job ID,Package,Summary\nFA-1,QFN,Open pin\n")
    whole = (folder / "a.png").read_bytes()
    (folder / "b.png").write_bytes(whole[:2000])
    words = ("watch", folder, "--once", "--settle", 0)
    code, printed = command(*words)
    assert code == 1
    assert sorted(
        (file["status"], [row["verdict"] for row in file["images"]]) for file in printed["files"]
    ) == [
        ("added", []),
        ("added", ["fail"]),
        ("failed", []),
    ]
    save(folder / "b.png", GOOD)
    code, printed = command(*words)
    assert (code, [file["images"][0]["verdict"] for file in printed["files"]]) == (0, ["pass"])
    assert command(*words) == (0, {"files": []})


def test_a_growing_file_waits_and_a_failed_one_is_retried(lab, tmp_path, monkeypatch):
    now = 0
    monkeypatch.setattr(arrivals, "time", SimpleNamespace(monotonic=lambda: now))
    watched = arrivals.Arrivals(lab, tmp_path, settle=5)
    (tmp_path / "b.stdf.part").write_bytes(b"1")
    (path := tmp_path / "a.stdf").write_bytes(b"1")
    assert watched.ready() == []
    now = 6
    path.write_bytes(b"12")
    assert (watched.ready(), watched.settling) == ([], True)
    now = 11
    assert watched.ready() == [path]
    assert watched.take(path, lambda lab: {"status": "failed"}) == {"status": "failed"}
    assert (watched.ready(), watched.settling) == ([], False)
    now = 71
    assert watched.ready() == [path]
    path.write_bytes(b"123")
    assert watched.take(path, lambda lab: {"status": "added"}) == {"status": "added"}
    assert arrivals.Arrivals(lab, tmp_path, settle=0).ready() == [path]
