"""A real Trino for tests, from the conda folder TRINO_PREFIX, with the catalog that docs/trino.md gives."""

import hashlib
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

START_SECONDS = 240


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def running_trino(folder, password=None):
    """Gives the address of a server with a catalog "fabsleuth": TRINO_URL's, or else a new one's.

    With a password for the user "ana", it is a new one on HTTPS, whose certificate is `folder`/server.crt.
    """
    if "TRINO_URL" in os.environ and not password:
        yield os.environ["TRINO_URL"]
        return
    prefix = Path(os.environ.get("TRINO_PREFIX", ".servers/trino")).resolve()
    home = prefix / "opt" / "trino-server"
    assert home.is_dir(), f"There is no Trino in {prefix}. Run `make test-all`."
    port, secure_port = free_port(), free_port()
    url = f"http://127.0.0.1:{port}"
    for name in ("etc/catalog", "plugin", "metastore"):
        (folder / name).mkdir(parents=True)
    (folder / "plugin" / "hive").symlink_to(home / "plugin" / "hive")
    files = {
        "config": {
            "coordinator": "true",
            "node-scheduler.include-coordinator": "true",
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": url,
            "plugin.dir": folder / "plugin",
            "query.max-memory-per-node": "1GB",
            "memory.heap-headroom-per-node": "300MB",
            "query.max-history": 10,
            "query.min-expire-age": "5s",
        },
        "catalog/fabsleuth": {
            "connector.name": "hive",
            "hive.metastore": "file",
            "hive.metastore.catalog.dir": (folder / "metastore").as_uri(),
            "hive.security": "allow-all",
            "hive.timestamp-precision": "MICROSECONDS",
            "hive.parquet.time-zone": "UTC",
        },
    }
    if password:
        (folder / "plugin" / "login").symlink_to(home / "plugin" / "password-authenticators")
        _secure(files, folder, prefix / "bin" / "openssl", secure_port, password)
    for name, properties in files.items():
        lines = (f"{key}={value}\n" for key, value in properties.items())
        (folder / "etc" / f"{name}.properties").write_text("".join(lines))
    options = ["-Xmx1500m", "-XX:+UseParallelGC", "-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
    options += ["-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties"]
    command = [prefix / "bin" / "java", "-cp", home / "lib" / "*", *options, "io.trino.server.TrinoServer"]
    with (folder / "output").open("wb") as output:
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        _wait(server, url, folder / "output")
        yield f"https://127.0.0.1:{secure_port}" if password else url
    finally:
        server.kill()
        server.wait()


def _secure(files, folder, openssl, port, password):
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -keyout server.key -out server.crt -subj /CN=trino"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([openssl, *request.split(), *names], cwd=folder, check=True, capture_output=True)
    (folder / "server.pem").write_text(
        (folder / "server.key").read_text() + (folder / "server.crt").read_text()
    )
    salt = os.urandom(16)
    digest = hashlib.pbkdf2_hmac("sha1", password.encode(), salt, 1000, 64)
    (folder / "passwords").write_text(f"ana:1000:{salt.hex()}:{digest.hex()}\n")
    files["password-authenticator"] = {
        "password-authenticator.name": "file",
        "file.password-file": "passwords",
    }
    files["config"] |= {
        "http-server.https.enabled": "true",
        "http-server.https.port": port,
        "http-server.https.keystore.path": "server.pem",
        "http-server.authentication.type": "PASSWORD",
        "internal-communication.shared-secret": salt.hex(),
    }


def _wait(server, url, output):
    end = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < end:
        with suppress(httpx.HTTPError):
            if not httpx.get(f"{url}/v1/info").raise_for_status().json()["starting"]:
                return
        time.sleep(0.3)
    raise AssertionError(f"Trino did not start:\n{output.read_text()[-3000:]}")
