"""The four ways in which `scale.py` makes a call. Each runs fabsleuth in a process of its own."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import httpx
import psutil

from fabsleuth import FabsleuthError, Workspace

MOST_BYTES = 6e9


class Interface:
    """Subclasses give `methods`, `start` (which sets `process`) and `make` (which returns any refusal)."""

    def __init__(self, home):
        self.home, self.process, self.opened = home, None, ExitStack()

    def close(self):
        if self.process:
            with suppress(psutil.Error):
                for process in [*self.process.children(recursive=True), self.process]:
                    process.kill()
        with suppress(Exception):
            self.opened.close()
        self.process = None

    def time(self, call, limit):
        """Seconds, seconds of CPU and the peak memory. Past either limit the process is ended."""
        if self.process is None:
            self.start()
        before = self.usage()[0]
        used, peak, started = before, 0, time.perf_counter()
        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(lambda: (self.make(call), time.perf_counter()))
            while True:
                finished = wait([job], 0.02).done
                cpu, memory = self.usage()
                used, peak, taken = max(used, cpu), max(peak, memory), time.perf_counter() - started
                figures = {"seconds": taken, "cpu": used - before, "bytes": peak}
                if finished:
                    refusal, ended = job.result()
                    return figures | {"seconds": ended - started, "refusal": refusal}
                # On a busy machine a call may take long and yet have done little.
                if min(taken, used - before) > limit or taken > 10 * limit or peak > MOST_BYTES:
                    self.close()
                    return figures | {"stopped": True}

    def usage(self):
        cpu = memory = 0
        with suppress(psutil.Error, AttributeError):
            for process in [self.process, *self.process.children()]:
                cpu, memory = cpu + sum(process.cpu_times()[:4]), memory + process.memory_info().rss
        return cpu, memory


def _serve_python(home, pipe):
    with Workspace(home) as workspace:
        workspace.tools()
        pipe.send("")
        while True:
            method, words, arguments = pipe.recv()
            try:
                outcome = getattr(workspace, method)(*words, **arguments)
                pipe.send(outcome.answer if getattr(outcome, "status", "") == "failed" else "")
            except FabsleuthError as error:
                pipe.send(str(error))
            except Exception as error:
                pipe.send(f"CRASH {error!r}")


class Python(Interface):
    methods = ("tool", "ask", "ingest", "remove_sources")

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=_serve_python, args=(self.home, theirs))
        process.start()
        theirs.close()
        self.process = psutil.Process(process.pid)
        self.pipe.recv()

    def make(self, call):
        self.pipe.send((call.method, call.words, call.arguments))
        return self.pipe.recv()


class Cli(Interface):
    methods = ("tool", "ask", "command")

    def start(self):
        pass

    def make(self, call):
        words = [*([] if call.method == "command" else [call.method]), *call.words]
        for name, value in call.arguments.items():
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
        nothing = subprocess.DEVNULL
        with tempfile.TemporaryFile("w+", encoding="utf-8") as errors:
            command = [sys.executable, "-m", "fabsleuth", *words, "--json", "-w", str(self.home)]
            self.process = process = psutil.Popen(command, stdin=nothing, stdout=nothing, stderr=errors)
            failed, self.process = process.wait(), None
            errors.seek(0)
            return errors.read()[-300:] or "It failed." if failed else ""


class Rest(Interface):
    methods = ("tool", "ask", "page")

    def start(self):
        from web import serve

        address, self.process = self.opened.enter_context(serve(self.home))
        self.client = self.opened.enter_context(
            httpx.Client(base_url=address, timeout=None, follow_redirects=True)
        )

    def make(self, call):
        if call.method == "page":
            reply = self.client.get(call.words[0])
        elif call.method == "ask":
            reply = self.client.post("/api/ask", json={"question": call.words[0]})
        else:
            reply = self.client.post(f"/api/tools/{call.words[0]}", json=call.arguments)
        return "" if reply.is_success else f"{reply.status_code} {reply.text[:300]}"


class Mcp(Interface):
    """Over stdio, as lines of JSON-RPC, so that no client library's time is counted."""

    methods = ("tool", "ask")

    def start(self):
        command = [sys.executable, "-m", "fabsleuth", "mcp", "-w", str(self.home)]
        pipe = subprocess.PIPE
        self.process = psutil.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.opened.enter_context(self.process)
        client = {"name": "scale", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **parameters):
        self.send(id=time.monotonic_ns(), method=method, params=parameters)
        return json.loads(self.process.stdout.readline())["result"]

    def make(self, call):
        asked = (
            ("ask", {"question": call.words[0]}) if call.method == "ask" else (call.words[0], call.arguments)
        )
        result = self.request("tools/call", name=asked[0], arguments=asked[1])
        return result["content"][0]["text"] if result.get("isError") else ""


# Python comes last, or `worker` would take over the long calls that were stopped.
INTERFACES = {"REST": Rest, "MCP": Mcp, "CLI": Cli, "Python": Python}
