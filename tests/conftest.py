import os
from pathlib import Path

import pytest
from hypothesis import settings

from fabsleuth.core.settings import Settings
from fabsleuth.lab import Lab
from tests.postgres_server import _workspaces_on_postgres, either_database, postgres, postgres_url  # noqa: F401
from tests.simulated import sim_lab  # noqa: F401

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    """No test reaches the developer's own workspace or model, or downloads the embedder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FABSLEUTH_")]:
            patch.delenv(name)
        patch.setenv("FABSLEUTH_SEARCH__EMBEDDER", "none")
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED


@pytest.fixture
def lab(tmp_path):
    opened = Lab.open(Settings.load(tmp_path / "workspace"))
    yield opened
    opened.close()
