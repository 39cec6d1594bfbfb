import pytest

from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace
from tests.web.served import client_of


@pytest.fixture(scope="session")
def small_lab(tmp_path_factory):
    """Lots A101 to A104 and five jobs. Tests add to it, and take nothing away."""
    folder = tmp_path_factory.mktemp("web")
    write_lab(folder / "files", lots=4, wafers=2, dies=150, products=1, final_lots=0, jobs=5, causes=[])
    # Else one test's decision on an image would settle the like image of another.
    with Workspace(folder / "workspace", imaging={"memory_similarity": 1}) as opened:
        opened.ingest(folder / "files")
        yield opened


@pytest.fixture(scope="session")
def client(small_lab):
    return client_of(small_lab)


@pytest.fixture
def empty(tmp_path):
    with Workspace(tmp_path / "workspace") as opened:
        yield opened
