"""Trino reads the files that the manifest names, and no others."""

import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.lab import Lab
from fabsleuth.store import warehouse as folder
from fabsleuth.store.sources import remove_source
from fabsleuth.store.trino import server
from fabsleuth.testdata import on_trino, warehouse
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.tools import sql
from tests.stdf_records import START, Records, load, query
from tests.testdata.on_trino.engines import on

pytestmark = pytest.mark.server
r = Records()
COUNTS = "SELECT count(*), count_if(is_final), sum(value) FROM parts JOIN results USING (part_id)"


def test_packed_retested_and_removed_lots(lab, trino, monkeypatch):
    monkeypatch.setattr(warehouse, "MOST_LOOSE_FILES", 0)
    remote = on(lab, trino)
    for lot in ("L1", "L'2"):
        load(remote, r.wafer({(1, 1): 5, (1, 2): 1}, lot=lot), lot)
    warehouse.sweep(lab)
    assert query(remote, COUNTS) == [(4, 4, 12)]
    load(remote, r.wafer({(1, 1): 1}, time=START + 60), "retest")
    assert query(remote, COUNTS) == [(5, 4, 13)]
    with lab.database.write() as connection:
        remove_source(connection, 2)
    assert query(remote, COUNTS) == [(3, 2, 7)]


def test_a_question_about_one_lot_opens_no_other_lots_files(lab, trino):
    for lot in ("L1", "L2"):
        load(lab, r.wafer({(1, 1): 5}, lot=lot), lot)
    for table in ("parts", "results"):
        folder.Folder(lab.root).path(table, 1).write_bytes(b"unreadable")
    assert select(on(lab, trino), Scope(lots=["L2"])).rows("SELECT value FROM results") == [{"value": 5}]


def test_prepare_keeps_the_rows_and_later_files_need_no_rewriting(lab, trino):
    load(on(lab, None), r.wafer({(1, 1): 5, (1, 2): 1}))
    first, second = (folder.Folder(lab.root).path("results", key) for key in (1, 2))
    before = pq.read_table(first)
    assert "the same 2 parts and 2 results as DuckDB" in on_trino.prepare(on(lab, trino))
    assert pq.read_table(first) == before
    load(on(lab, trino), r.wafer({(1, 1): 5}, lot="L2"), "b")
    written = second.stat().st_ino
    assert "3 results" in on_trino.prepare(on(lab, trino))
    assert second.stat().st_ino == written


def test_workspaces_do_not_collide_even_when_one_takes_anothers_path(tmp_path, trino):
    for name, bin in (("a", 2), ("b", 3), ("a", 4)):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        lab = on(Lab.open(Settings.load(tmp_path / name)), trino)
        load(lab, r.wafer({(1, 1): bin}))
        assert query(lab, COUNTS) == [(1, 1, bin)]
        lab.close()


def test_a_workspace_that_trino_mounts_elsewhere(lab, trino, tmp_path):
    mounted = tmp_path / "mount #1 50%"
    with pytest.raises(Unavailable, match=r"\[trino\] workspace"):
        on_trino.check(on(lab, trino, workspace=str(mounted)))
    mounted.symlink_to(lab.root)
    assert "reads the workspace's files" in on_trino.check(on(lab, trino, workspace=str(mounted)))


def test_unused_links_and_their_tables_go(lab, trino, monkeypatch):
    remote = on(lab, trino)
    load(lab, r.wafer({(1, 1): 5}))
    assert query(remote, "SELECT count(*) FROM results") == [1]
    monkeypatch.setattr(folder, "_LINKS_KEPT_SECONDS", -60)
    warehouse.sweep(lab)
    assert folder.Folder(lab.root).path("results", 1).stat().st_nlink == 1
    monkeypatch.undo()
    engine = select(remote, Scope()).trino
    assert engine.rows("SELECT count(*) AS n FROM parts", {}) == [{"n": 1}]
    schema, _, name = engine.used[0].name.rpartition(".")
    assert list(server.stream(engine.tables.settings, f"SHOW TABLES FROM {schema}")) == [[name]]


@pytest.mark.parametrize("expression", ["bit_count(y)", "x / x", "sum(passed)"])
def test_sql_that_trino_cannot_answer_alike_runs_here_and_says_so(lab, trino, expression):
    load(lab, r.wafer({(0, 3): 1}))
    remote, asked = on(lab, trino), f"SELECT {expression} FROM parts"
    assert sql.query_rows(remote, asked) == sql.query_rows(on(lab, None), asked)
    assert remote.notices[0].startswith("This query ran on this machine")


def test_sql_keeps_its_limits(lab, trino):
    load(lab, r.wafer({(x, y): 1 for x in range(40) for y in range(40)}))
    remote = on(lab, trino)
    assert len(sql.sql(remote, "SELECT a.x FROM parts a, parts b").rows) == sql.FINDING_ROWS
    hasty = replace(remote, settings=remote.settings.override(sql={"seconds": 4}))
    with pytest.raises(UsageError, match="limit of 4 s"):
        sql.sql(hasty, "SELECT sum(a.x * b.x * c.y * d.y) FROM parts a, parts b, parts c, parts d")
    for refused in ("SELECT * FROM parts, system.runtime.nodes", "DROP TABLE parts"):
        with pytest.raises(UsageError, match=r"no table|Only one SELECT"):
            sql.sql(remote, refused)
    assert remote.notices == []
