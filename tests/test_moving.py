import json
import shutil
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa

from fabsleuth.cli.app import run
from fabsleuth.core.errors import UsageError
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.store.claims import Claims
from fabsleuth.store.copying import copied_tables
from fabsleuth.workspace import Workspace
from tests.imaging.drawn import pad_mask, radiograph, save
from tests.postgres_server import PASSWORD
from tests.test_processes import DOOMED, QUESTION, TOTALS

pytestmark = pytest.mark.server

SETTINGS = "# Ours\n[agent]\nrounds = 3  # enough\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moving")
    write_lab(folder / "files", lots=3, wafers=2, dies=150, products=1, final_lots=0, jobs=5, causes=[])
    image = save(folder / "files" / "a.png", radiograph(pad_mask((100, 100, 25))))
    (folder / "files" / "note.md").write_text("Bake before reflow.")
    with Workspace(folder / "lab") as workspace:
        workspace.ingest(folder / "files")
        workspace.tool("inspect_image", image=str(image))
        workspace.accounts.put("kim", "admin", "kim's password")
        workspace.request("open_job", summary="Pin 4 is open")
        workspace.ask(QUESTION)
    (folder / "lab" / "fabsleuth.toml").write_text(SETTINGS)
    return folder / "lab"


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    monkeypatch.setenv("FABSLEUTH_DATABASE__PASSWORD", PASSWORD)
    return shutil.copytree(original, tmp_path / "lab")


@pytest.fixture
def move(folder, capsys):
    def command(*words):
        code = run(["move", *words, "--json", "-w", str(folder)])
        printed = capsys.readouterr()
        assert PASSWORD not in printed.out + printed.err
        return code, json.loads(printed.out)

    return command


def contents(folder):
    with Workspace(folder) as workspace:
        rows = {table.name: workspace.lab.database.rows(sa.select(table)) for table in copied_tables()}
    return {name: sorted(map(repr, held)) for name, held in rows.items()}


def test_everything_moves_and_goes_on(folder, move, postgres_url, tmp_path):
    before, file = contents(folder), (folder / "fabsleuth.db").read_bytes()
    code, printed = move("--database", postgres_url)
    assert (code, printed["rows"]) == (0, {name: len(rows) for name, rows in before.items()})
    assert contents(folder) == before and (folder / "fabsleuth.db").read_bytes() == file
    settings = (folder / "fabsleuth.toml").read_text()
    assert settings.startswith(SETTINGS) and "postgresql://lab@" in settings
    with Workspace(folder) as workspace:
        (earlier, waiting), totals = workspace.runs.recent(), workspace.sql(TOTALS)
        assert workspace.ask(QUESTION).answer == earlier.answer
        assert "FS-" in workspace.resolve(waiting.ticket, "approve", by="Kim")[0].answer
        (tmp_path / "z.csv").write_text("Lot,Wafer,X,Y,Bin,VTH\nZ9,1,0,0,1,0.5\n")
        assert workspace.ingest(tmp_path / "z.csv").files[0].status == "added"
        assert workspace.sql(TOTALS) == [*totals, {"lot": "Z9", "parts": 1, "bins": 1}]
    assert "already" in move()[1]["messages"][0]


def test_a_url_that_is_in_the_settings_already_is_used_and_left_alone(folder, move, postgres_url):
    (folder / "fabsleuth.toml").write_text(settings := f'[database]\nurl = "{postgres_url}"\n')
    assert move()[1]["rows"]["accounts"] == 1
    assert (folder / "fabsleuth.toml").read_text() == settings


def test_a_used_target_or_a_busy_workspace_changes_nothing(folder, move, postgres, postgres_url, tmp_path):
    with Workspace(tmp_path / "other", database={"url": postgres_url}) as other:
        other.accounts.put("lee", "admin", None)
        assert "is not empty" in move("--database", postgres_url)[1]["error"]
        assert [user.name for user in other.accounts.users()] == ["lee"]
    with Workspace(folder) as workspace, Claims(workspace.lab.database).take("load", "a", {}):
        assert "middle of a load" in move("--database", postgres.new_database())[1]["error"]
    assert move()[0] == 2
    assert (folder / "fabsleuth.toml").read_text() == SETTINGS


def test_a_process_from_before_the_move_can_no_longer_write(folder, move, postgres_url):
    with Workspace(folder) as old:
        move("--database", postgres_url)
        with pytest.raises(UsageError, match="keeps its state in PostgreSQL"):
            old.accounts.put("lee", "admin", None)


@pytest.mark.parametrize(
    ("owner", "name", "nth"),
    [
        ("fabsleuth.store.copying", "_set_counter", 2),
        ("fabsleuth.store.postgresql:Dialect", "do_commit", 3),
        ("fabsleuth.moving", "_copy", 1),
    ],
    ids=["while copying", "after the commit", "before the settings"],
)
def test_a_killed_move_is_run_again(folder, move, postgres_url, owner, name, nth):
    before = contents(folder)
    words = [owner, name, str(nth), "SIGKILL", "move", "--database", postgres_url, "-w", folder]
    assert subprocess.run([sys.executable, "-c", DOOMED, *words]).returncode == -signal.SIGKILL
    assert (folder / "fabsleuth.toml").read_text() == SETTINGS
    assert (folder / "postgresql.moving").exists() != (folder / "postgresql.id").exists()
    assert move("--database", postgres_url)[0] == 0
    assert contents(folder) == before
