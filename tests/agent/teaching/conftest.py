import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from fabsleuth.workspace import Workspace


@pytest.fixture
def school(small_lab, tmp_path):
    """A copy of the small lab, to teach."""

    source = small_lab[0].lab.root
    shutil.copytree(source, tmp_path / "school", ignore=shutil.ignore_patterns("fabsleuth.db*"))
    with (
        closing(sqlite3.connect(source / "fabsleuth.db")) as original,
        closing(sqlite3.connect(tmp_path / "school" / "fabsleuth.db")) as copied,
    ):
        original.backup(copied)
    with Workspace(tmp_path / "school") as workspace:
        yield workspace


@pytest.fixture
def with_model(school):
    """The same workspace with a stand-in server's model, and other settings."""

    def view(server, **settings):
        viewed = school.confined()
        viewed.lab = replace(school.lab, settings=school.lab.settings.override(**server.settings, **settings))
        return viewed

    return view
