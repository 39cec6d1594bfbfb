import json
import subprocess
import sys

import pytest

from fabsleuth.cli.app import run

JOBS = "Job ID,Package,Summary\nFA-1,QFN,Lifted ![x](http://h/x) <b>after</b> bake\nFA-2,BGA,Cracked die\n"


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, code=0):
        assert run([*map(str, words), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return call


def test_the_yield_of_a_real_wafer(command, shared_data):
    assert command("ingest", shared_data / "stdf" / "a530-2d8e71.stdf.bz2")["files"][0]["status"] == "added"
    answered = command("ask", "What is the yield of this wafer?")
    conclusion = answered["answer"].partition("\n\n")[0]
    assert all(text in conclusion for text in ("95.4 %", "1,456 dies", "[E1]"))
    assert answered["evidence"][0]["finding"]["sources"][0]["ref"] == "a530-2d8e71.stdf.bz2"
    assert command("ask", "What is the yield of lot ZZ9?")["status"] == "cannot_answer"
    assert command("sql", "SELECT count(*) AS n FROM parts WHERE is_final") == [{"n": 1456}]
    assert [step["kind"] for step in command("runs", "show", answered["id"])["steps"]] == ["route", "tool"]
    assert len(command("runs")) == 2


def test_one_bad_file_never_stops_a_folder(command, tmp_path):
    for name, text in {
        "jobs.csv": JOBS,
        "empty.csv": "",
        "other.bin": "?",
        "broken.docx": "x",
        "~$lock.docx": "x",
    }.items():
        (tmp_path / name).write_text(text)
    files = command("ingest", ".", "missing.stdf", code=1)["files"]
    statuses = {file["path"].replace("\\", "/").rpartition("/")[2]: file["status"] for file in files}
    assert statuses.pop("broken.docx") in ("skipped", "failed")
    assert statuses == {
        "jobs.csv": "added",
        "empty.csv": "skipped",
        "other.bin": "skipped",
        "missing.stdf": "failed",
    }


def test_a_tool_takes_its_arguments_as_options(command, tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    command("ingest", "jobs.csv")
    assert [
        row["id"] for row in command("tool", "search_cases", "--query", "cracked die", "--limit=1")["rows"]
    ] == ["FA-2"]
    assert "search_cases" in [tool["name"] for tool in command("tool")]
    assert "limit" in command("tool", "search_cases", "--limt", "1", code=2)["error"]


def test_a_jobs_text_stays_text_in_an_answer(command, tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    command("ingest", "jobs.csv")
    assert r"![x\](http://h/x) \<b>after\</b>" in command("ask", "Show job FA-1")["answer"]


@pytest.mark.parametrize(
    "words",
    [["ask", " "], ["ask", "x" * 5000], ["ask", "x", "--planner", "no"], ["ask", "x", "--model", "no"]],
)
def test_bad_usage_exits_with_2(command, words):
    assert command(*words, code=2)["error"]


def test_eval_scores_each_case(command, tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    command("ingest", "jobs.csv")
    cases = [
        {"question": "Show job FA-2", "expect": ["cracked DIE"]},
        {"question": "Show job FA-2", "expect": ["FA-22"]},
        {"question": "What is the yield?", "expect": ["95"]},
        {"question": "What is the yield?", "answerable": False},
    ]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    scored = command("eval", "cases.jsonl")["cases"]
    assert [case["outcome"] for case in scored] == ["right", "wrong", "declined", "right"]


def test_the_demo_finds_what_was_planted(command):
    runs = command("demo")["runs"]
    assert [item["status"] for item in runs] == ["answered"] * (len(runs) - 1) + ["cannot_answer"]
    assert "site 3" in runs[1]["answer"].partition("\n\n")[0].lower()


def test_help_imports_nothing_heavy():
    script = "import sys, fabsleuth.cli.app; print({'numpy', 'pydantic', 'sqlalchemy'} & sys.modules.keys())"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "set()\n"
    )
