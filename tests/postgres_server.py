"""A real PostgreSQL for tests, from the conda folder POSTGRES_PREFIX.

With POSTGRES_TESTS=1, every workspace that a test opens keeps its state there, in a schema of its own.
"""

import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from fabsleuth.core.settings import FILE_NAME, Settings

EVERY_TEST = bool(os.environ.get("POSTGRES_TESTS"))
PASSWORD = "c0rrect-h0rse"
START_SECONDS = 60


class Server:
    """Its locale sorts as people do, and not by bytes, as most installations' does."""

    def __init__(self, folder):
        self.programs = Path(os.environ.get("POSTGRES_PREFIX", ".servers/postgresql")).resolve() / "bin"
        assert self.programs.is_dir(), (
            f"There is no PostgreSQL in {self.programs.parent}. Run `make test-all`."
        )
        # PostgreSQL refuses to run as root.
        self._as = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": folder}
        self.folder = folder
        (folder / "password").write_text(PASSWORD)
        if self._as["user"]:
            shutil.chown(folder, self._as["user"])
        options = "-D data -U lab --pwfile password -A scram-sha-256 -E UTF8 --no-sync --no-locale"
        options += " --locale-provider icu --icu-locale en-US"
        subprocess.run(
            [self.programs / "initdb", *options.split()], check=True, capture_output=True, **self._as
        )
        with socket.create_server(("127.0.0.1", 0)) as taken:
            self.port = taken.getsockname()[1]

    def start(self, *settings):
        import pg8000

        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", *settings]
        with (self.folder / "output").open("ab") as output:
            self._process = subprocess.Popen(
                [
                    self.programs / "postgres",
                    "-D",
                    "data",
                    "-p",
                    str(self.port),
                    *(f"--{s}" for s in settings),
                ],
                stdout=output,
                stderr=output,
                **self._as,
            )
        end = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < end:
            try:
                return self.run("SELECT 1")
            except pg8000.Error:
                time.sleep(0.05)
        pytest.fail(f"PostgreSQL did not start:\n{(self.folder / 'output').read_text()[-3000:]}")

    def stop(self):
        """As a crash does: connections drop, and the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def run(self, sql):
        import pg8000.native

        login = {"host": "127.0.0.1", "port": self.port, "database": "postgres", "password": PASSWORD}
        with closing(pg8000.native.Connection("lab", ssl_context=False, **login)) as connection:
            return connection.run(sql)

    def url(self, database):
        return f"postgresql://lab:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"lab_{secrets.token_hex(4)}"
        self.run(f"CREATE DATABASE {name} {options}")
        return self.url(name)


@contextmanager
def running_postgres(*settings):
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="fabsleuth-postgres-") as folder:
        server = Server(Path(folder))
        server.start(*settings)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    return postgres.new_database()


@pytest.fixture(params=["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.server)])
def either_database(request, tmp_path):
    """The folder of a new workspace, once on each database."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    url = f'url = "{request.getfixturevalue("postgres_url")}"' if request.param == "PostgreSQL" else ""
    (folder / FILE_NAME).write_text(f"[database]\n{url}\n")
    return folder


@pytest.fixture(scope="session", autouse=EVERY_TEST)
def _workspaces_on_postgres(postgres):
    load, lock = Settings.load.__func__, threading.Lock()

    def load_with_database(cls, workspace=None, **flags):
        settings = load(cls, workspace, **flags)
        root = settings.workspace
        if "url" in settings.database or (root / "fabsleuth.db").exists() or root.is_file():
            return settings
        schema = f"lab_{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
        url = f"{postgres.url('postgres')}?sslmode=disable&options=-csearch_path%3D{schema}"
        with lock:
            postgres.run(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            # Other processes learn of it from the file.
            if not (root / FILE_NAME).exists():
                root.mkdir(parents=True, exist_ok=True)
                (root / FILE_NAME).write_text(f'[database]\nurl = "{url}"\n')
        return settings.override(database={"url": url})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "load", classmethod(load_with_database))
        yield
