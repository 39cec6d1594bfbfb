import shutil
from dataclasses import replace

import pytest

from fabsleuth.store.copying import copy_tables
from fabsleuth.workspace import Workspace


@pytest.fixture
def school(small_lab, tmp_path):
    """A copy of the small lab, to teach."""
    source = small_lab[0].lab
    with Workspace(tmp_path / "school") as workspace:
        state = shutil.ignore_patterns("fabsleuth.*", "postgresql.*")
        shutil.copytree(source.root, workspace.lab.root, ignore=state, dirs_exist_ok=True)
        with source.database.read() as original, workspace.lab.database.write() as copied:
            copy_tables(original, copied)
        yield workspace


@pytest.fixture
def with_model(school):
    """The same workspace with a stand-in server's model, and other settings."""

    def view(server, **settings):
        viewed = school.confined()
        viewed.lab = replace(school.lab, settings=school.lab.settings.override(**server.settings, **settings))
        return viewed

    return view
