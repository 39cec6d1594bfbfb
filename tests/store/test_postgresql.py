import shutil
import socket
import subprocess
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from fabsleuth.core.errors import FabsleuthError, Unavailable, UsageError
from fabsleuth.store import postgresql
from fabsleuth.workspace import Workspace
from tests.postgres_server import PASSWORD, running_postgres

JOBS = "Job ID,Package,Summary\nFA-1,QFN,Open pin\n"


def refusal(folder, url, **more):
    with pytest.raises(FabsleuthError) as raised:
        Workspace(folder, database={"url": url, **more})
    assert "h0rse" not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (f"lab:{PASSWORD}@127.0.0.1/lab", "cannot be read"),
        (f"mysql://lab:{PASSWORD}@127.0.0.1/lab", "must have the form"),
        (f"postgresql://lab:{PASSWORD}@127.0.0.1", "must have the form"),
        (f"postgresql://lab:{PASSWORD}/lab", "cannot be read"),
        (f"postgresql://lab:x@{PASSWORD}@127.0.0.1/lab", "%40"),
        (f"postgresql://lab@127.0.0.1/lab?password={PASSWORD}", "no parameters but"),
        (f"postgresql://lab:{PASSWORD}@127.0.0.1/lab?sslmode=yes", "sslmode is"),
    ],
)
def test_a_bad_url_is_explained_and_never_repeated(tmp_path, url, said):
    assert said in refusal(tmp_path, url)


def test_a_server_that_is_down_is_named(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}/lab"
        assert f"{place} cannot be reached" in refusal(tmp_path, f"postgresql://lab:{PASSWORD}@{place}")


def test_a_port_that_says_nothing_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(postgresql, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "timed out" in refusal(tmp_path, f"postgresql://lab@127.0.0.1:{silent.getsockname()[1]}/lab")


@pytest.mark.server
def test_what_the_server_refuses_is_explained(postgres, postgres_url, tmp_path):
    bare = postgres_url.replace(f":{PASSWORD}", "")
    assert "refused the login" in refusal(tmp_path, bare, password="wr0ng-h0rse")
    assert "FABSLEUTH_DATABASE__PASSWORD" in refusal(tmp_path, bare)
    assert "createdb" in refusal(tmp_path, postgres.url("absent"))
    assert "Create the schema" in refusal(tmp_path, f"{postgres_url}?options=-csearch_path%3Dabsent")
    assert "SSL" in refusal(tmp_path, f"{postgres_url}?sslmode=require")
    assert "LATIN1" in refusal(tmp_path, postgres.new_database("ENCODING LATIN1 TEMPLATE template0"))
    postgres.run("CREATE SCHEMA mes CREATE TABLE lots (name text)")
    assert "other tables: lots" in refusal(
        tmp_path, f"{postgres.url('postgres')}?options=-csearch_path%3Dmes"
    )
    with Workspace(tmp_path, database={"url": bare, "password": PASSWORD}) as workspace:
        assert "without TLS" in workspace.lab.database.check()
        assert PASSWORD not in repr(workspace.lab.settings) + workspace.ask("Hello").model_dump_json()


@pytest.mark.server
def test_a_folder_and_its_database_cannot_be_mixed_up(postgres, postgres_url, tmp_path):
    (jobs := tmp_path / "jobs.csv").write_text(JOBS)
    with Workspace(tmp_path / "shared", database={"url": postgres_url}) as shared:
        shared.ingest(jobs)
    with Workspace(tmp_path / "embedded") as embedded:
        embedded.ingest(jobs)
    assert "belongs to another folder" in refusal(tmp_path / "unshared", postgres_url)
    assert "belongs to another database" in refusal(tmp_path / "shared", postgres.new_database())
    assert "fabsleuth move" in refusal(tmp_path / "embedded", postgres.new_database())
    with pytest.raises(UsageError, match="keeps its state in PostgreSQL"):
        Workspace(tmp_path / "shared")
    assert not (tmp_path / "shared" / "fabsleuth.db").exists()


@pytest.mark.server
def test_many_first_openings_and_threads_share_few_connections(postgres, postgres_url, tmp_path):
    with ThreadPoolExecutor(150) as pool:
        opened = list(pool.map(lambda _: Workspace(tmp_path, database={"url": postgres_url}), range(4)))
        database = opened[0].lab.database

        def nested(_):
            with database.read() as connection:
                connection.execute(sa.select(sa.func.pg_sleep(0.02)))
                return opened[0].sources()

        # The server takes 100 connections.
        assert list(pool.map(nested, range(150))) == [[]] * 150
    for workspace in opened:
        workspace.close()


@pytest.mark.server
def test_a_stalled_writer_loses_the_lock(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr(
        postgresql, "_WRITE", postgresql._WRITE.replace(f"'{postgresql.STALL_SECONDS}s'", "'1s'")
    )
    settings = {"database": {"url": postgres_url}}
    with Workspace(tmp_path, **settings) as stalled, Workspace(tmp_path, **settings) as other:
        with pytest.raises(Unavailable, match="dropped the connection"), stalled.lab.database.write():
            other.accounts.put("kim", "admin", None)
        assert [user.name for user in stalled.accounts.users()] == ["kim"]


@pytest.mark.server
def test_a_restart_gives_a_clear_error_and_the_run_is_then_carried_on(tmp_path):
    (jobs := tmp_path / "jobs.csv").write_text(JOBS)
    with running_postgres() as server:
        settings = {"url": server.new_database(), "lease_seconds": 0.5}
        with Workspace(tmp_path / "lab", database=settings) as workspace:
            workspace.ingest(jobs)
            with (
                pytest.raises(Unavailable, match="dropped the connection"),
                workspace.lab.database.write() as lost,
            ):
                server.stop()
                lost.execute(sa.select(1))
            with pytest.raises(Unavailable, match="cannot be reached"):
                workspace.sources()
            server.start()
            with pytest.raises(Unavailable, match="is left for a server or a worker"):
                workspace.ask("Show job FA-1", on_step=lambda step: server.stop())
            server.start()
            while not (taken := workspace.take_over()):
                threading.Event().wait(0.1)
            assert [row["status"] for row in taken] == ["answered"]
            # A restart while it is idle is not noticed at all.
            server.stop()
            server.start()
            assert "Open pin" in workspace.runs.recent()[0].answer


@pytest.mark.server
def test_tls_is_used_and_verified(tmp_path):
    with running_postgres() as server:
        data = server.folder / "data"
        request = "req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -subj /CN=lab"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [server.programs / "openssl", *request.split(), *names], cwd=data, check=True, capture_output=True
        )
        shutil.chown(data / "server.key", data.owner())
        server.stop()
        server.start("ssl=on")
        url = server.new_database()
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(tmp_path, f"{url}?sslmode=verify-full")
        for query in ("", "?sslmode=require", f"?sslmode=verify-full&sslrootcert={data / 'server.crt'}"):
            with Workspace(tmp_path, database={"url": url + query}) as workspace:
                assert "with TLS" in workspace.lab.database.check()
