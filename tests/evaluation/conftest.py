import json

import pytest

from fabsleuth.evaluation import experiment
from fabsleuth.workspace import Workspace

JOBS = """Job ID,Package,Summary,Mechanism
FA-101,QFN,Lifted ball bond after bake,Kirkendall voiding
FA-102,BGA,Cracked die after board bending,Die crack
"""


@pytest.fixture
def small(tmp_path):
    """Two jobs and a note."""
    (tmp_path / "jobs.csv").write_text(JOBS)
    (tmp_path / "note.md").write_text("A lifted ball bond after bake points to the plating bath.")
    with Workspace(tmp_path / "workspace", roles={"default": {"window": 4096}}) as workspace:
        workspace.ingest(tmp_path / "jobs.csv", tmp_path / "note.md")
        yield workspace


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    """A plan for these cases. No report is drawn, which would take longer than the runs."""
    monkeypatch.setattr(experiment, "write_report", lambda *arguments: None)

    def write(*cases, **options):
        (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
        return experiment.Plan(tmp_path / "cases.jsonl", **options)

    return write
