import pytest

from fabsleuth.diagnosis.knowledge_base import load


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return load(tmp_path_factory.mktemp("no-overrides"))
