"""Tries each limit in a process capped in memory and CPU time, and large inputs that must still get in.

python -m benchmarks.limits [NAME...]
"""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

from tests.past_limits import QUICK, SLOW, r, written

COMMAND = str(Path(sys.executable).with_name("fabsleuth"))
MEMORY_BYTES = 2 << 30
CPU_SECONDS = 10
LARGE_CPU_SECONDS = 120


def cap(seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))


def told(name: str, met: bool, detail: str) -> bool:
    print(f"{name}: {detail}: {'met' if met else 'missed'}", flush=True)
    return met


def command(name: str, words: list[str], expected: str, seconds: int = CPU_SECONDS) -> bool:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "said").open("w+") as said:
        line = [COMMAND, *words, "--json", "-w", f"{folder}/workspace"]
        child = subprocess.Popen(line, stdout=said, stderr=said, preexec_fn=partial(cap, seconds))
        peak = 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            peak = max(peak, psutil.Process(child.pid).memory_info().rss)
            time.sleep(0.1)
        child.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
        said.seek(0)
        text = said.read()
    met = child.returncode >= 0 and expected in text and "Traceback" not in text
    cost = f"{usage.ru_utime + usage.ru_stime:.1f} s, {peak / 1e6:,.0f} MB"
    return told(
        name, met, f'{cost}, "{expected}"' + ("" if met else f" (exit {child.returncode}: {text[-300:]})")
    )


def file(name: str, make, expected: str, seconds: int = CPU_SECONDS) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return command(name, ["ingest", str(written(Path(folder), name, make))], expected, seconds)


def large_stdf(path: Path) -> None:
    rng = np.random.default_rng(0)
    parts = (
        r.part(*(r.ptr(n, v, f"test {n:040}") for n, v in enumerate(rng.random(2000)))) for _ in range(9)
    )
    block = b"".join(parts)
    with path.open("wb") as out:
        out.writelines([r.start(), *[block] * (2_200_000_000 // len(block)), r.mrr()])


def large_scan(path: Path) -> None:
    Image.new("L", (10_000, 10_000), 128).save(path)


def requests() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        Path(folder, "fabsleuth.toml").write_text(
            "[access]\nupload_megabytes = 2\nrequests_per_minute = 120\n"
        )
        line = [COMMAND, "serve", "--port", str(port), "-w", folder]
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        with (
            subprocess.Popen(line, stderr=subprocess.DEVNULL, preexec_fn=partial(cap, 60)) as server,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}",
                headers=headers,
                timeout=120,
                transport=httpx.HTTPTransport(retries=10),
            ) as client,
        ):
            try:
                return all([*_requests(client)])
            finally:
                server.terminate()


def _requests(client: httpx.Client):
    deep, large = b"[" * 400_000, b" " * (3 << 20)
    for name, method, path, content, status in [
        ("long question", "POST", "/api/ask", json.dumps({"question": "a" * 4001}), 400),
        ("large body", "POST", "/api/ask", large, 413),
        ("large body in chunks", "POST", "/api/ask", iter([large]), 413),
        ("large form", "POST", "/login", large, 413),
        ("large MCP body", "POST", "/mcp", large, 413),
        ("large upload", "PUT", "/api/uploads/a.stdf", large, 413),
        ("deep JSON", "POST", "/api/ask", deep, 400),
        ("deep arguments", "POST", "/api/tools/sql", b'{"query":' + b"[" * 900 + b"]" * 900 + b"}", 400),
        ("deep MCP JSON", "POST", "/mcp", deep, 400),
    ]:
        reply = client.request(method, path, content=content)
        yield told(name, reply.status_code == status, f"{reply.status_code} {reply.text[:90]}")
    replies = (client.get("/api/runs") for _ in range(1000))
    refusal = next((reply for reply in replies if reply.status_code == 429), None)
    time.sleep(int(refusal.headers["Retry-After"]) if refusal else 0)
    recovered = client.get("/api/runs").is_success
    yield told("rate", bool(refusal) and recovered, f"{refusal and refusal.text}, and served again after it")


def main(*names: str) -> None:
    trials = {case[0]: partial(file, *case) for case in [*QUICK, *SLOW]}
    for name, words, expected in [
        ("question", ["ask", "a" * 4001], "4,000 characters"),
        ("query", ["sql", "SELECT 1" + " " * 100_000], "100,000 characters"),
        ("brackets", ["sql", f"SELECT {'(' * 40_000}1{')' * 40_000}"], "nested"),
        ("subqueries", ["sql", f"{'SELECT * FROM (' * 5000}SELECT 1{')' * 5000}"], "nested"),
        ("sums", ["sql", f"SELECT 1{'+1' * 40_000}"], "nested"),
    ]:
        trials[name] = partial(command, name, words, expected)
    trials["requests"] = requests
    for name, write in [("2.2GB.stdf", large_stdf), ("100MP.png", large_scan)]:
        trials[name] = partial(file, name, lambda write=write: write, "added", LARGE_CPU_SECONDS)
    met = [trials[name]() for name in names or trials]
    print(f"{sum(met)} of {len(met)} within {MEMORY_BYTES >> 30} GiB and {CPU_SECONDS} s of CPU; target all")
    sys.exit(not all(met))


if __name__ == "__main__":
    main(*sys.argv[1:])
