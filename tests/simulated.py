"""The simulator's default lab, loaded once for all tests. Never write to it."""

from typing import NamedTuple

import pytest

from fabsleuth.evaluation.simulator import Truth, write_lab
from fabsleuth.lab import Lab
from fabsleuth.workspace import Workspace


class Simulated(NamedTuple):
    lab: Lab
    truth: Truth
    workspace: Workspace


@pytest.fixture(scope="session")
def sim_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    truth = write_lab(folder / "files")
    with Workspace(folder / "workspace") as workspace:
        report = workspace.ingest(truth.folder)
        assert [file for file in report.files if file.status != "added"] == []
        yield Simulated(workspace.lab, truth, workspace)
