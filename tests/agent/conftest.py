from dataclasses import replace

import pytest

from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace


@pytest.fixture(scope="session")
def small_lab(tmp_path_factory):
    """A few simulated lots, in a workspace that tests may add runs to."""
    folder = tmp_path_factory.mktemp("small")
    truth = write_lab(folder / "files", lots=10, wafers=3, dies=150, final_lots=0, jobs=20, causes=["site"])
    with Workspace(folder / "workspace") as workspace:
        workspace.ingest(truth.folder)
        yield workspace, truth


@pytest.fixture
def ask(small_lab):
    """Asks with a stand-in server's model, and with `[agent]` settings."""
    workspace, _ = small_lab

    def run(question, server=None, roles=None, planner=None, conversation=None, **agent):
        from fabsleuth.agent import answering

        settings = workspace.lab.settings.override(
            agent=agent, roles=roles, **(server.settings if server else {})
        )
        return answering.ask(replace(workspace.lab, settings=settings), question, planner, conversation)

    return run
