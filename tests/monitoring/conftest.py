import pytest

from fabsleuth.core import tool as declaration
from fabsleuth.workspace import Workspace
from tests.standin import Call

JOBS = "Job ID,Package,Summary\nFA-1,QFN,Lifted bond after bake\nFA-2,BGA,Cracked die\n"


@pytest.fixture
def opened(tmp_path):
    """Opens one workspace, which holds two jobs, with the given settings."""
    (tmp_path / "jobs.csv").write_text(JOBS)
    with Workspace(tmp_path / "workspace") as workspace:
        workspace.ingest(tmp_path / "jobs.csv")
    return lambda **settings: Workspace(tmp_path / "workspace", **settings)


@pytest.fixture
def add_tool(monkeypatch):
    def add(function):
        monkeypatch.setitem(declaration.all_tools(), function.__name__, declaration.Tool(function))

    return add


@pytest.fixture
def script():
    """A model that searches once and then answers."""
    return Call("search_cases", {"query": "cracked die"}), "FA-2 had a cracked die [E1]."
