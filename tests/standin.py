"""A scripted chat-completions server on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = object()


@dataclass
class Call:
    """A native tool call. `arguments` as a string is sent as it is."""

    name: str
    arguments: dict | str


@dataclass
class Status:
    code: int
    message: str = "refused"


class ModelServer:
    """Answers each request with the next reply of a script, and then repeats the last.

    A reply is text, a dict (sent as JSON text), a `Call` or a list of them, a `Status`, `HANG`, or a function
    from the request's body to one of those.

        with ModelServer({"hypotheses": []}) as server:
            lab.settings = lab.settings.override(**server.settings)
    """

    def __init__(self, *script):
        self.script = script
        self.requests = []
        self.closing = threading.Event()
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.standin = self
        self.url = f"http://127.0.0.1:{self.http.server_port}/v1"
        self.settings = {"model": "openai:standin", "model_url": self.url}

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.http.shutdown()
        self.http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.standin
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body | {"headers": dict(self.headers), "path": self.path})
        reply = server.script[min(len(server.requests), len(server.script)) - 1]
        reply = reply(body) if callable(reply) else reply
        if reply is HANG:
            server.closing.wait(30)
        elif isinstance(reply, Status):
            self._send(reply.code, {"error": {"message": reply.message}})
        elif self.path.startswith("/v1/messages"):
            self._send(200, _anthropic_message(reply))
        else:
            self._send(200, _completion(reply, len(server.requests)))

    def _send(self, code, payload):
        data = json.dumps(payload).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _completion(reply, turn):
    calls = [reply] if isinstance(reply, Call) else reply if isinstance(reply, list) else []
    message = {"role": "assistant", "content": None if calls else _text(reply)}
    if calls:
        functions = [{"name": call.name, "arguments": _text(call.arguments)} for call in calls]
        message["tool_calls"] = [
            {"id": f"call_{turn}_{i}", "type": "function", "function": function}
            for i, function in enumerate(functions)
        ]
    return {
        "id": f"reply-{turn}",
        "object": "chat.completion",
        "created": 1,
        "model": "standin",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _anthropic_message(reply):
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": "toolu_1", "name": reply.name, "input": reply.arguments}
    else:
        block = {"type": "text", "text": _text(reply)}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "standin",
        "content": [block],
        "stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }
