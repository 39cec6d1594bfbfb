import json

from fabsleuth.cli.app import run
from fabsleuth.evaluation import experiment, suite
from fabsleuth.evaluation.cases import Case


def test_the_benchmark_has_a_lab_of_its_own_with_the_active_settings(tmp_path, monkeypatch, capsys):
    def command(*words, code=0):
        assert run([*words, "-w", str(tmp_path / "lab"), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    def build(folder, seed):
        (tmp_path / "jobs.csv").write_text(f"Job ID,Package,Summary\nFA-{seed},BGA,Cracked die\n")
        cases = [Case(question=f"Show job FA-{seed}", expect=[text]) for text in ("crack", "void", "die")]
        return suite.Suite([tmp_path / "jobs.csv"], cases)

    monkeypatch.setattr(suite, "build", build)
    monkeypatch.setattr(experiment, "write_report", lambda *arguments: None)
    done = command("eval", "--seed", "7", "--limit", "2", "--at-least", "51", code=1)
    assert [(case["question"], case["passed"]) for case in done["cases"]] == [
        ("Show job FA-7", True),
        ("Show job FA-7", False),
    ]
    assert command("sources") == command("runs") == []

    (tmp_path / "agent.toml").write_text("opening = false")
    assert command("prompts", "add", "agent", str(tmp_path / "agent.toml"))["version"] == "lab1"
    assert command("prompts", "diff", "agent")["diff"].endswith("+opening = false")
    assert not command("prompts", "activate", "agent", "lab1", "--limit", "1", code=1)["activated"]
    assert command("prompts", "activate", "agent", "lab1", "--force")["activated"]
    assert command("eval", "--limit", "1", "--wrong-at-most", "0")["arms"][0]["declined"] == 1
    assert command("prompts", "rollback", "agent")["version"] == "builtin"
    assert [row["active"] for row in command("prompts") if row["name"] == "agent"] == [True, False]
