import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from tests.knowledge.connectors.indexed_jobs import DOCUMENTS, FIELDS, MAPPING, fill
from tests.knowledge.connectors.systems import System, configure, elasticsearch

START_SECONDS = 150


@pytest.fixture
def system():
    """Starts a stand-in with a script."""
    started = []

    def start(*script):
        started.append(System(*script))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture(params=["stand-in", pytest.param("OpenSearch", marks=pytest.mark.server)])
def indexed(request, lab, system):
    """A lab with no loaded jobs and a job index."""
    real = request.param == "OpenSearch"
    url = request.getfixturevalue("opensearch") if real else system(elasticsearch(MAPPING, DOCUMENTS)).url
    configure(lab, "job_index", url=url, index="jobs", fields=FIELDS)
    return lab


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.fixture(scope="session")
def opensearch():
    """The address of a real OpenSearch from the conda folder OPENSEARCH_PREFIX, with an index "jobs"."""
    prefix = Path(os.environ.get("OPENSEARCH_PREFIX", ".servers/opensearch")).resolve()
    home = prefix / "libexec" / "opensearch"
    assert home.is_dir(), f"There is no OpenSearch in {prefix}. Run `make test-all`."
    # The package lacks these empty folders, and the server's user may not make them.
    for needed in ("plugins", "extensions"):
        (home / needed).mkdir(exist_ok=True)
    port = _free_port()
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="fabsleuth-opensearch-") as name:
        folder = Path(name)
        config = shutil.copytree(home / "config", folder / "config")
        options = (config / "jvm.options").read_text()
        (config / "jvm.options").write_text(options.replace("logs/", f"{folder}/"))
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": _free_port(),
            "path.data": folder / "data",
            "path.logs": folder / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        (config / "opensearch.yml").write_text(
            "".join(f"{key}: {value}\n" for key, value in settings.items())
        )
        environment = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib" / "jvm"),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": name,
            "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        }
        # OpenSearch refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        for path in [folder, *folder.rglob("*")] if user else []:
            shutil.chown(path, user)
        with (folder / "output").open("wb") as output:
            server = subprocess.Popen(
                [home / "bin" / "opensearch"],
                env=environment,
                cwd=folder,
                user=user,
                stdout=output,
                stderr=output,
            )
        try:
            url = f"http://127.0.0.1:{port}"
            _wait(server, url, folder / "output")
            fill(url, "jobs", MAPPING, DOCUMENTS)
            yield url
        finally:
            server.kill()
            server.wait()


def _wait(server, url, output):
    end = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < end:
        try:
            if httpx.get(f"{url}/_cluster/health?wait_for_status=yellow").is_success:
                return
        except httpx.TransportError:
            time.sleep(0.3)
    pytest.fail(f"OpenSearch did not start:\n{output.read_text()[-3000:]}")
