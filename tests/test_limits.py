import gzip
import zipfile

import pytest
import xlsxwriter

from fabsleuth import Workspace
from fabsleuth.core import unpack
from fabsleuth.core.errors import UsageError
from fabsleuth.core.table import read_tables
from fabsleuth.testdata.stdf import reader
from tests.past_limits import QUICK, claiming, r, written, zipped


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("limits")) as opened:
        yield opened


@pytest.mark.parametrize(("name", "make", "words"), QUICK, ids=[case[0] for case in QUICK])
def test_a_file_past_a_limit_is_refused_by_name(workspace, tmp_path, name, make, words):
    (loaded,) = workspace.ingest(written(tmp_path, name, make)).files
    assert loaded.status in ("failed", "skipped") and words in loaded.message


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda content: zipped([("a.stdf.gz", gzip.compress(content))]),
        lambda content: claiming(zipped([("a.stdf", content)], zipfile.ZIP_BZIP2), 9),
    ],
)
def test_expansion_is_counted_as_it_happens(workspace, tmp_path, monkeypatch, pack):
    monkeypatch.setattr(unpack, "ANY_ARCHIVE_BYTES", 1000)
    (tmp_path / "a").write_bytes(pack(r.start() + r.part() + bytes(2_000_000)))
    assert "500 times its size" in workspace.ingest(tmp_path / "a").files[0].message


def test_damage_in_very_many_places(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_GAPS", 5)
    (tmp_path / "a").write_bytes(r.start() + (r.part() * 3 + b"\xff" * 9) * 7)
    assert "damaged in over 5 places" in workspace.ingest(tmp_path / "a").files[0].message


def test_cells_that_are_only_formatted_do_not_count(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["Lot", "A1"])
        sheet.write_blank(1_000_000, 16_000, None, book.add_format({"bold": True}))
    assert list(read_tables(tmp_path / "a.xlsx")[0].rows()) == [("A1",)]


def test_links_that_loop_are_reported(workspace, tmp_path):
    try:
        (tmp_path / "again").symlink_to(tmp_path, target_is_directory=True)
    except OSError:
        pytest.skip("this user may not make links")
    (tmp_path / "self").symlink_to(tmp_path / "self")
    messages = [file.message for file in workspace.ingest(tmp_path).files]
    assert "not followed" in messages[0] and "or a link to one" in messages[1]


def test_a_long_question_or_query(workspace):
    with pytest.raises(UsageError, match="4,000 characters"):
        workspace.ask("a" * 4001)
    with pytest.raises(UsageError, match="100,000 characters"):
        workspace.sql("SELECT 1" + " " * 100_000)
