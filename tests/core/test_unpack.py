import bz2
import gzip
import random
import zipfile

import pytest

from fabsleuth.core import unpack
from fabsleuth.core.errors import InputError

CONTENT = random.Random(0).randbytes(3000) * 9


@pytest.mark.parametrize("piece", [16, 1 << 20])
@pytest.mark.parametrize(
    "packed",
    [
        CONTENT,
        gzip.compress(CONTENT) + bytes(40),
        gzip.compress(CONTENT[:5000]) + gzip.compress(CONTENT[5000:]),
        bz2.compress(CONTENT[:5000]) + bz2.compress(CONTENT[5000:]),
        gzip.compress(bz2.compress(CONTENT)),
    ],
    ids=["plain", "padded", "joined gzip", "joined bzip2", "twice"],
)
def test_content_is_found_whatever_the_name(tmp_path, monkeypatch, packed, piece):
    monkeypatch.setattr(unpack, "PIECE_BYTES", piece)
    (tmp_path / "a.CSV.gz").write_bytes(packed)
    [member] = unpack.members(tmp_path / "a.CSV.gz")
    assert (member.suffix, member.read(10), member.read(1 << 30)) == (".csv", CONTENT[:10], CONTENT)


def test_zips(tmp_path):
    for name, inside in {"a.zip": ["x.csv", "__MACOSX/._x.csv"], "a.xlsx": ["[Content_Types].xml"]}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for entry in inside:
                archive.writestr(entry, CONTENT)
    assert [(m.name, m.read(3)) for m in unpack.members(tmp_path / "a.zip")] == [("a.zip/x.csv", CONTENT[:3])]
    assert [member.name for member in unpack.members(tmp_path / "a.xlsx")] == ["a.xlsx"]
    (tmp_path / "cut.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:900])
    with pytest.raises(InputError, match="cannot be unpacked"):
        list(unpack.members(tmp_path / "cut.zip"))


@pytest.mark.parametrize(
    ("method", "name", "old", "new"),
    [
        (zipfile.ZIP_LZMA, "a.csv", b"a.csv\t\4\5\0]\0\0\x80\0\0", b"a.csv\t\4\5\0]\0\0\x80\0\xff"),
        (zipfile.ZIP_BZIP2, "a.csv", b"1AY&SY", b"1AY&SZ"),
        (zipfile.ZIP_STORED, "é.csv", "é".encode(), b"\xff\xff"),
    ],
)
def test_damage_to_any_kind_of_zip_is_called_damage(tmp_path, method, name, old, new):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr(name, b"Lot\nA1\n")
    assert [member.read(99) for member in unpack.members(tmp_path / "a.zip")] == [b"Lot\nA1\n"]
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(old, new))
    with pytest.raises(InputError, match="it is damaged"):
        [member.read(99) for member in unpack.members(tmp_path / "a.zip")]


def test_an_entry_with_no_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("Xname", b"text")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"Xname", b"\0name"))
    assert [member.read(9) for member in unpack.members(tmp_path / "a.zip")] == [b"text"]


def test_many_joined_streams_are_not_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "PIECE_BYTES", 1000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 500) * 1000)
    (member,) = unpack.members(tmp_path / "a.gz")
    assert member.read(10_000) == b"a" * 10_000
    assert member.position()[0] <= 2000
