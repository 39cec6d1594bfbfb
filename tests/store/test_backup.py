import json
import os
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from fabsleuth import Workspace
from fabsleuth.cli.app import run as command
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.store import backup_archive, leftovers
from fabsleuth.store.backup import with_servers_of
from fabsleuth.store.database import FORMAT_VERSION
from fabsleuth.store.restore import relocate
from fabsleuth.testdata.datalog.writer import DatalogWriter
from tests.stdf_records import query
from tests.store import holdings, small_lab


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup of the small lab."""
    folder = tmp_path_factory.mktemp("saved")
    with Workspace(small_lab.unpack(FORMAT_VERSION, folder / "läb")) as workspace:
        with workspace.lab.database.write() as connection:
            relocate(connection, f"{small_lab.MADE_IN}/workspace/", f"{workspace.lab.root}{os.sep}")
        (workspace.lab.root / "prompts").mkdir()
        (workspace.lab.root / "prompts" / "plan.md").write_text("Our own prompt")
        return workspace.backup(folder / "saved.zip").path


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path / "workspace") as opened:
        yield opened


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("empty") / "workspace") as opened:
        yield opened


def load(workspace, lot, test="T0"):
    path = workspace.lab.root.parent / f"{lot}.stdf"
    path.write_bytes(small_lab.r.file(small_lab.r.part(small_lab.r.ptr(9, 2, test)), lot=lot))
    (file,) = workspace.ingest(path).files
    return file


def lots(workspace):
    return [row["lot"] for row in workspace.tool("loaded_data").rows]


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    contents = json.loads(members.pop(backup_archive.CONTENTS))
    change(members, contents)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {backup_archive.CONTENTS: json.dumps(contents)}).items():
            archive.writestr(name, content)
    return path


def test_a_backup_restores_into_another_folder_on_either_database(saved, either_database):
    servers = (either_database / "fabsleuth.toml").read_text()
    (either_database / "fabsleuth.toml").chmod(0o600)
    with Workspace(either_database) as workspace:
        assert workspace.restore(saved).replaced is None
        small_lab.check(workspace)
        inspected = workspace.runs.get(workspace.runs.recent()[-1].id)
        assert Path(inspected.evidence[0].finding.artifacts[0].path).parent == either_database / "artifacts"
        assert (either_database / "prompts" / "plan.md").read_text() == "Our own prompt"
        assert servers.strip() in (either_database / "fabsleuth.toml").read_text()
        assert os.name == "nt" or (either_database / "fabsleuth.toml").stat().st_mode & 0o077 == 0

        load(workspace, "Z9")
        later = workspace.restore(saved, replace=True).replaced
        assert sorted(lots(workspace)) == ["A1", "B2", "C3"]
        assert load(workspace, "Y8").status == "added"
    with Workspace(either_database.with_name("copy")) as copy:
        copy.restore(later)
        assert sorted(lots(copy)) == ["A1", "B2", "C3", "Z9"]
        assert (copy.lab.root / "fabsleuth.toml").read_text().strip() == small_lab.SETTINGS.strip()


def test_an_open_workspace_serves_another_ones_backup_though_ids_and_names_clash(saved, workspace, tmp_path):
    for number in range(3):
        load(workspace, f"Z{number}", test="Other")
    (tmp_path / "jobs.csv").write_text(small_lab.JOBS.replace("J-", "X-"))
    workspace.ingest(tmp_path / "jobs.csv")
    (workspace.lab.root / "raw.stdf").touch()
    workspace.workflows.add(small_lab.WORKFLOW, "later_flow", by="bo")
    before = holdings.by_file(workspace), holdings.answers(workspace)
    with Workspace(workspace.lab.root) as other:
        with pytest.raises(UsageError, match=r"holds data.*--replace"):
            other.restore(saved)
        assert holdings.by_file(workspace) == before[0]
        kept = other.restore(saved, replace=True).replaced
        small_lab.check(workspace)
        assert (workspace.lab.root / "raw.stdf").exists()
        load(workspace, "N1", test="Other")
        assert query(
            workspace.lab,
            "SELECT name, count(*) FROM results JOIN tests USING (test_id) GROUP BY 1 ORDER BY 1",
        ) == [("IDD", 4), ("Other", 1), ("T", 15)]
        other.restore(kept, replace=True)
    assert (holdings.by_file(workspace), holdings.answers(workspace)) == before


def test_a_load_that_a_restore_overtakes_starts_again(saved, workspace, monkeypatch):
    commit = DatalogWriter.commit

    def restore_first(*arguments, **named):
        monkeypatch.undo()
        with Workspace(workspace.lab.root) as other:
            other.restore(saved, replace=True)
        return commit(*arguments, **named)

    monkeypatch.setattr(DatalogWriter, "commit", restore_first)
    assert load(workspace, "Z9").status == "added"
    names = "SELECT DISTINCT lot, name FROM parts JOIN results USING (part_id) JOIN tests USING (test_id)"
    assert sorted(query(workspace.lab, names)) == [("A1", "T"), ("B2", "T"), ("C3", "IDD"), ("Z9", "T0")]


def test_a_backup_holds_one_state_while_files_come_and_go(workspace, tmp_path, monkeypatch):
    load(workspace, "A")
    monkeypatch.setattr(leftovers, "GRACE_SECONDS", -60)

    def meanwhile(_what, done, _total):
        if done == 0:
            workspace.remove_sources("A.stdf")
            load(workspace, "B")

    made = workspace.backup(tmp_path, progress=meanwhile)
    with zipfile.ZipFile(made.path) as archive:
        names = {"fabsleuth.db", "warehouse/parts/1.parquet", "warehouse/results/1.parquet"}
        assert set(archive.namelist()) == names | {backup_archive.CONTENTS}
    assert os.name == "nt" or made.path.stat().st_mode & 0o077 == 0
    with Workspace(tmp_path / "copy") as copy:
        copy.restore(made.path)
        assert query(copy.lab, "SELECT lot, value FROM parts JOIN results USING (part_id)") == [("A", 2)]


def test_a_backup_of_an_older_format_is_brought_up_to_date(workspace, tmp_path):
    old = small_lab.unpack(1, tmp_path / "old")
    shutil.rmtree(old / "index")
    with backup_archive.new_archive(tmp_path / "old.zip", old) as archive:
        archive.contents.format = 1
        for path in small_lab.files_in(old):
            archive.add(path.relative_to(old).as_posix(), path)
    assert workspace.restore(tmp_path / "old.zip").format == 1
    small_lab.check(workspace)


PARTS = "warehouse/parts/2.parquet"


def adding(name):
    def change(members, contents):
        members[name], contents["files"][name] = members[PARTS], contents["files"][PARTS]

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda members, _: members.update({PARTS: members[PARTS][:-1] + b"2"}),
            "does not match its checksum",
        ),
        (lambda members, _: members.pop(PARTS), "damaged"),
        (lambda _, contents: contents["files"].pop(PARTS), f"lacks {PARTS}"),
        (lambda _, contents: contents["files"].pop("fabsleuth.db"), "holds no database"),
        (lambda _, contents: contents.update(format=FORMAT_VERSION + 1, files=0), "Upgrade fabsleuth"),
        *(
            (adding(name), "no place in a workspace")
            for name in (
                "../../../out",
                "/out",
                "a/../../../../out",
                "a\\..\\..\\out",
                "postgresql.id",
            )
        ),
    ],
)
def test_a_faulty_backup_changes_nothing(saved, empty, tmp_path, change, message):
    workspace, around = empty, empty.lab.root.parent
    faulty = rewritten(saved, tmp_path / "faulty.zip", change)
    before = small_lab.files_in(around).keys()
    with pytest.raises((InputError, UsageError), match=message):
        workspace.restore(faulty, replace=True)
    assert {path.name for path in small_lab.files_in(around).keys() - before} <= {".files.lock"}
    assert workspace.sources() == []


def test_a_cut_backup_is_refused(saved, empty, tmp_path):
    (tmp_path / "cut.zip").write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut\.zip is damaged or is no backup"):
        empty.restore(tmp_path / "cut.zip")


def test_the_commands(saved, tmp_path, capsys):
    here = ["--workspace", str(tmp_path / "lab"), "--json"]

    def says(*arguments):
        return command([*map(str, arguments), *here]), json.loads(capsys.readouterr().out)

    assert "is empty" in says("backup")[1]["error"]
    assert says("restore", saved)[0] == 0
    made = [Path(says("backup")[1]["path"]) for _ in range(2)]
    assert sorted((tmp_path / "lab" / "backups").iterdir()) == sorted(made)
    assert "exists" in says("backup", saved)[1]["error"]
    assert "inside the workspace" in says("backup", tmp_path / "lab" / "x.zip")[1]["error"]
    (tmp_path / "lab" / PARTS).unlink()
    assert f"has lost {PARTS}" in says("backup")[1]["error"]
    assert says("restore", saved, "--replace")[0] == says("backup")[0] == 0


def test_a_restored_copy_keeps_its_own_servers_and_index():
    ours = b'[search]\nindex_folder = "here"\n[database]\nurl = "ours"\n'
    theirs = b'model = "m"\n[trino]\nurl = "t"\n[search]\nindex_folder = "/there"\nembedder = "e"\n'
    kept = {"model": "m", "search": {"embedder": "e"}}
    assert tomllib.loads(with_servers_of(b"", theirs).decode()) == kept
    assert tomllib.loads(with_servers_of(ours, b"").decode()) == tomllib.loads(ours.decode())
    both = kept | {"database": {"url": "ours"}, "search": {"embedder": "e", "index_folder": "here"}}
    assert tomllib.loads(with_servers_of(ours, theirs).decode()) == both
