"""`pytest -p tests.on_trino` runs any tests with a real Trino as the engine for test data."""

import pytest

from tests.trino_server import running_trino


@pytest.fixture(scope="session", autouse=True)
def _on_trino(_no_outside_settings, tmp_path_factory):
    with running_trino(tmp_path_factory.mktemp("trino")) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRINO_URL", url)
        patch.setenv("FABSLEUTH_TRINO__URL", url)
        yield
