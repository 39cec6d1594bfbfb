"""Times `fabsleuth serve`: 50 users, a slow model, 100 million results, and a 50,000-die map.

The users run on the server's machine. The large lab is analytics.py's. The map needs Chromium on PATH.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
from analytics import build
from bs4 import BeautifulSoup
from stdf_inputs import report

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab

sys.path.append(str(Path(__file__).parents[1]))
from tests.standin import HANG, ModelServer
from tests.web.served import chromium

USERS = 50
QUESTIONS = (
    "What is the yield of lot {}?",
    "Show the bin Pareto of lot {}.",
    "Which tests fail most in lot {}?",
    "What is the yield by site for lot {}?",
    "What is the Cpk of IDDQ in lot {}?",
    "Why is lot {} low?",
)


@contextmanager
def serve(workspace, **environment):
    """The address and the process of a server that has answered once."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "fabsleuth", "serve", "-w", str(workspace), "--port", str(port)]
    process = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
    address = f"http://127.0.0.1:{port}"
    try:
        while process.poll() is None and not answers(f"{address}/static/vega.js"):
            time.sleep(0.2)
        yield address, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def answers(address):
    try:
        return httpx.get(address, timeout=60).is_success
    except httpx.TransportError:
        return False


async def crowd(address, questions, pause=0.0):
    """Each user's questions in turn, after a random pause. Returns the waits, and how many went wrong."""
    waits, wrong, rng = [], [], random.Random(0)

    async def user(own):
        for question, lot in own:
            await asyncio.sleep(rng.uniform(0, 2 * pause))
            start = time.perf_counter()
            reply = await client.post("/api/ask", json={"question": question, "model": "none"})
            waits.append(time.perf_counter() - start)
            run = reply.json()
            asked = [item["arguments"].get("lots") for item in run.get("evidence", [])]
            if run.get("status") != "answered" or run["question"] != question or [lot] not in asked:
                wrong.append(question)

    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=address, timeout=120, limits=limits) as client:
        await asyncio.gather(*map(user, questions))
    return waits, len(wrong)


def many_users(folder):
    truth = write_lab(folder / "files")
    with Workspace(folder / "lab") as workspace:
        workspace.ingest(truth.folder)
    lots = [lot for lot in truth.lots if lot.startswith("A")]
    pairs = [(QUESTIONS[n % len(QUESTIONS)], n // len(QUESTIONS)) for n in range(len(QUESTIONS) * len(lots))]
    fresh = ([(text.format(lots[n]), lots[n])] for text, n in pairs)

    def run(what, users, each=1, pause=0.0):
        """No question is ever asked twice."""
        questions = [[pair for _ in range(each) for pair in next(fresh)] for _ in range(users)]
        before = sum(server.cpu_times()[:2])
        waits, wrong = asyncio.run(crowd(address, questions, pause))
        if what:
            p95, cpu = np.percentile(waits, 95), (sum(server.cpu_times()[:2]) - before) / len(waits)
            figure = f"p95 {p95:.2f} s, {wrong} wrong, {1000 * cpu:.0f} ms CPU each"
            report(what, figure, "p95 under 2 s", p95 < 2 and not wrong)

    with (
        ModelServer(HANG) as model,
        serve(folder / "lab", FABSLEUTH_MODEL="openai:slow", FABSLEUTH_MODEL_URL=model.url) as (
            address,
            server,
        ),
    ):
        run("", 2 * len(QUESTIONS))
        run(f"{USERS} users, all in the same instant", USERS)
        run(f"{USERS} users, each asking every 5 s or so", USERS, each=2, pause=5)
        with httpx.Client(base_url=address, timeout=60) as client:
            slow = [client.post("/api/runs", json={"question": "What is loaded?"}) for _ in range(USERS)]
            deadline = time.monotonic() + 25
            while len(model.requests) < USERS and time.monotonic() < deadline:
                time.sleep(0.1)
            run(f"5 users, while {len(model.requests)} questions wait for a model", 5, each=3)
            for started in slow:
                client.post(f"/api/runs/{started.json()['id']}/cancel")


def load_page(client, path):
    """Seconds to the page itself, and to the last of the parts that it fetches, which go at once."""
    start = time.perf_counter()
    html = client.get(path).raise_for_status().text
    shell = time.perf_counter() - start
    calls = []
    for box in BeautifulSoup(html, "html.parser").select("[data-load], [data-maps], [data-tool][data-panel]"):
        if box.get("data-panel"):
            calls.append(("POST", f"/panels/{box['data-tool']}", json.loads(box["data-panel"])))
        else:
            calls.append(("GET", box.get("data-load") or box["data-maps"], None))
    start = time.perf_counter()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda call: client.request(call[0], call[1], json=call[2]).raise_for_status(), calls))
    return shell, shell + time.perf_counter() - start


def large_lab():
    workspace, planted = build("large")
    workspace.close()
    print("Each page: until it shows, until it is filled, and until it is filled on a second visit")
    first, lot = list(planted.values())[:2]
    pages = {
        "Ask": "/",
        "Yield": "/yield",
        "Yield, not worked out ahead": "/yield?product=SYN100",
        "Lot": "/lot?lot={}",
        "Wafer": "/wafer?lot={}&wafer=3",
        "Test in a lot": "/test?test=IDDQ&lot={}",
        "Test in all lots": "/test?test=IDDQ",
        "Data": "/data",
        "Status": "/status",
    }
    with (
        serve(workspace.lab.root) as (address, server),
        httpx.Client(base_url=address, timeout=120) as client,
    ):
        while server.cpu_percent(0.5) > 10:
            pass
        # Another lot's pages go first, so that the times are not those of importing libraries.
        for path in pages.values():
            load_page(client, path.format(first) if "{}" in path else "/")
        for name, path in pages.items():
            (shell, whole), (_, again) = (load_page(client, path.format(lot)) for _ in range(2))
            figure = f"{1000 * shell:.0f}, {1000 * whole:.0f}, {1000 * again:.0f} ms"
            report(f"100 M results, {name}", figure, "under 300 ms", whole < 0.3)


def large_map(folder):
    y, x = np.mgrid[:253, :253]
    inside = np.hypot(x - 126, y - 126) <= 126.4
    rng = np.random.default_rng(0)
    lines = [
        f"BIG,1,{column},{row},{1 if rng.random() < 0.9 else rng.integers(2, 9)},{rng.normal(1, 0.1):.4f}"
        for column, row in zip(x[inside], y[inside], strict=True)
    ]
    (folder / "big.csv").write_text("\n".join(["Lot,Wafer,X,Y,Hard Bin,VDD", *lines]))
    with Workspace(folder / "big") as workspace:
        workspace.ingest(folder / "big.csv")
    with serve(folder / "big") as (address, _), chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        page.goto(f"{address}/yield", wait_until="networkidle")

        def timed(what, act, shown, target):
            start = time.perf_counter()
            act()
            page.wait_for_function(f"() => document.querySelector('{shown}')")
            seconds = time.perf_counter() - start
            report(f"{len(lines):,} dies: {what}", f"{seconds:.2f} s", f"under {target} s", seconds < target)

        timed("open the map", lambda: page.goto(f"{address}/wafer?lot=BIG&wafer=1"), "canvas", 1)
        page.wait_for_load_state("networkidle")
        timed("click to readings", lambda: page.mouse.click(330, 420), "#die table", 1)
        frames = page.evaluate("""async () => {
            const controls = [...document.querySelectorAll("[data-zoom=in], .legend button")], times = [];
            for (const control of [...controls, ...controls, ...controls]) {
                const start = performance.now();
                control.click();
                await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
                times.push(performance.now() - start);
            }
            return times;
        }""")
        what = f"{len(lines):,} dies: slowest zoom or change of bin"
        report(what, f"{max(frames):.0f} ms", "under 100 ms", max(frames) < 100)


def main():
    os.environ["FABSLEUTH_SEARCH__EMBEDDER"] = "none"
    with tempfile.TemporaryDirectory() as folder:
        many_users(Path(folder))
        large_lab()
        large_map(Path(folder))


if __name__ == "__main__":
    main()
