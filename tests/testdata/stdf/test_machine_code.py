import pytest

from fabsleuth.core.errors import Unavailable
from fabsleuth.testdata.stdf import machine_code


def test_stored_code_is_used_only_whole_and_under_its_own_name(tmp_path):
    (tmp_path / "file").touch()
    unwritable, path = tmp_path / "file" / "a.bin", tmp_path / "a.bin"
    machine_code._store(b"code", [unwritable, path])
    assert (machine_code._stored(unwritable), machine_code._stored(path)) == (None, b"code")
    content = path.read_bytes()
    assert machine_code._stored(path.rename(tmp_path / "another-machine.bin")) is None
    for damaged in (b"", content[:-1], content[:-1] + b"x"):
        path.write_bytes(damaged)
        assert machine_code._stored(path) is None


def test_a_kernel_is_not_compiled_from_sources_newer_than_the_process(monkeypatch):
    monkeypatch.setattr(machine_code, "_IMPORTED", b"an older release")
    with pytest.raises(Unavailable, match="upgraded"):
        machine_code.compiled_scan.__wrapped__()
