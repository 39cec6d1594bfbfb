"""The web app in process and on loopback, a real browser, and data to show."""

import shutil
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from starlette.testclient import TestClient

from fabsleuth.web.app import web_app
from tests.imaging.drawn import case, pad_mask

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = "<img src=x onerror=alert(1)>"
PASSWORD = "correct horse"
HTML = {"Accept": "text/html"}


def client_of(workspace):
    return TestClient(web_app(workspace, "127.0.0.1"), base_url="http://localhost", follow_redirects=False)


def with_logins(workspace):
    """Naming a host makes every caller log in."""
    return workspace.using(access={"hosts": ["localhost"]})


def doubtful_image(workspace, folder, height):
    """The ticket of a pad with `height` / 4 % of voids, which is near its limit from 92 to 108."""
    arguments = case(folder, f"pad-{height}", pad_mask((100, 100, 100, height)))
    workspace.ingest(arguments["image"])
    workspace.tool("inspect_image", **arguments)
    return workspace.reviews.tickets()[-1]


@contextmanager
def served(workspace):
    """The server's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(web_app(workspace, "127.0.0.1"), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "Chromium must be on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
