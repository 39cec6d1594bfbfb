import pytest

from tests.trino_server import running_trino


@pytest.fixture(scope="session")
def trino(tmp_path_factory):
    with running_trino(tmp_path_factory.mktemp("trino")) as url:
        yield url
