import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from fabsleuth import Workspace
from fabsleuth.core.errors import UsageError
from fabsleuth.store import migrations
from fabsleuth.store.database import FORMAT_VERSION, Database, DatabaseSettings, workspace_format
from tests.store import small_lab

VERSIONS = range(1, FORMAT_VERSION + 1)
POSTGRESQL_SCHEMA = (
    """SELECT table_name, column_name, data_type, is_nullable, coalesce(column_default, '')
    FROM information_schema.columns WHERE table_schema = 'public'""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
)


def schema(database):
    with closing(database), database.read() as connection:
        assert connection.scalar(sa.select(workspace_format.c.version)) == FORMAT_VERSION
        if database.shared:
            return [sorted(map(tuple, connection.exec_driver_sql(query))) for query in POSTGRESQL_SCHEMA]
        found = sa.inspect(connection)
        aspects = (found.get_indexes, found.get_foreign_keys, found.get_unique_constraints, found.get_columns)
        return {
            table: [sorted(map(repr, aspect(table))) for aspect in aspects] + [found.get_pk_constraint(table)]
            for table in found.get_table_names()
        }


def dump(folder):
    with closing(sqlite3.connect(folder / "fabsleuth.db")) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_workspace_of_each_format_has_lost_nothing(tmp_path, version):
    assert (small_lab.STORED / f"format-{version}.zip").exists(), "Run `python -m tests.store.small_lab`."
    assert f'INSERT INTO "workspace_format" VALUES({version});' in dump(small_lab.unpack(version, tmp_path))
    with Workspace(tmp_path) as workspace:
        small_lab.check(workspace)
        (ticket,) = workspace.reviews.tickets()
        assert [run.status for run in workspace.resolve(ticket.id, "approve", by="ana")] == ["answered"]
        assert [row["id"] for row in workspace.tool("search_cases", query="copper tree").rows] == ["J-2"]
        files = tmp_path / "again"
        files.mkdir()
        small_lab.write_datalogs(files)
        assert {file.status for file in workspace.ingest(files).files} == {"unchanged"}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_migrated_schema_is_a_fresh_one(tmp_path, version):
    """With today's format it fails when the tables change without a new format."""
    assert schema(Database(small_lab.unpack(version, tmp_path / "old"))) == schema(Database(tmp_path))


@pytest.mark.server
def test_the_revisions_run_on_postgresql_too(tmp_path, postgres):
    fresh, old = (DatabaseSettings(url=postgres.new_database()) for _ in range(2))
    with closing(Database(tmp_path, old, bound=False)) as database, database.write() as connection:
        for undo in ("DROP TABLE calls, claims", "ALTER TABLE runs DROP provenance"):
            connection.exec_driver_sql(undo)
        connection.execute(workspace_format.update().values(version=1))
    with ThreadPoolExecutor(2) as threads:
        migrated = list(threads.map(lambda _: schema(Database(tmp_path, old, bound=False)), range(2)))
    assert migrated == [schema(Database(tmp_path, fresh, bound=False))] * 2


def test_many_may_open_an_old_workspace_at_once(tmp_path):
    small_lab.unpack(1, tmp_path)
    with ThreadPoolExecutor(4) as threads:
        assert all("claims" in found for found in threads.map(lambda _: schema(Database(tmp_path)), range(4)))


def test_a_migration_that_fails_at_its_end_changes_nothing(tmp_path, monkeypatch):
    before, upgrade = dump(small_lab.unpack(1, tmp_path)), migrations.upgrade
    monkeypatch.setattr(migrations, "upgrade", lambda *given: upgrade(*given) / 0)
    with pytest.raises(ZeroDivisionError):
        Database(tmp_path)
    assert dump(tmp_path) == before


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    small_lab.unpack(FORMAT_VERSION, tmp_path)
    with closing(sqlite3.connect(tmp_path / "fabsleuth.db")) as connection, connection:
        connection.execute("UPDATE workspace_format SET version = version + 1")
    before = small_lab.files_in(tmp_path)
    with pytest.raises(UsageError, match=f"format {FORMAT_VERSION + 1}, .* up to {FORMAT_VERSION}. Upgrade"):
        Workspace(tmp_path)
    assert small_lab.files_in(tmp_path) == before
