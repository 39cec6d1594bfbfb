"""Stand-ins on loopback for a lab's systems, in the shapes that their vendors document."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from fabsleuth.core.tool import find_tool

HANG, DROP = object(), object()


@dataclass
class Request:
    method: str
    path: str
    params: dict
    headers: dict
    body: object


@dataclass
class Answer:
    status: int
    content: object = b""
    headers: dict = field(default_factory=dict)


class System:
    """Answers by the next item of a script, and then by the last: JSON, an `Answer`, or a function."""

    def __init__(self, *script):
        self.script, self.requests = script, []
        self.closing = threading.Event()
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.system = self
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.http.shutdown()
        self.http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        system, parts = self.server.system, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = Request(self.command, parts.path, dict(parse_qsl(parts.query)), dict(self.headers), body)
        system.requests.append(request)
        answer = system.script[min(len(system.requests), len(system.script)) - 1]
        answer = answer(request) if callable(answer) else answer
        if answer is HANG:
            system.closing.wait(30)
        if answer in (HANG, DROP):
            return
        answer = answer if isinstance(answer, Answer) else Answer(200, answer)
        data = answer.content if isinstance(answer.content, bytes) else json.dumps(answer.content).encode()
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def configure(lab, table, **values):
    lab.settings = lab.settings.override(connectors={table: values})


def call(lab, tool, **arguments):
    return find_tool(tool).call(lab, arguments)


def elasticsearch(mapping, documents):
    """Elasticsearch 8's replies. It reads no query: every search finds every document."""

    def answer(request):
        if request.path == "/jobs/_mapping":
            return {"jobs-000001": {"mappings": mapping}}
        if request.path != "/jobs/_search":
            cause = {"type": "index_not_found_exception", "reason": "no such index [other]"}
            return Answer(404, {"error": {"root_cause": [cause], **cause}, "status": 404})
        hits = [
            {"_index": "jobs-000001", "_id": f"doc{number}", "_score": 1.0, "_source": document}
            for number, document in enumerate(documents)
        ]
        return {
            "took": 2,
            "timed_out": False,
            "_shards": {"total": 1, "successful": 1, "skipped": 0, "failed": 0},
            "hits": {
                "total": {"value": len(hits), "relation": "eq"},
                "max_score": 1.0,
                "hits": hits[: request.body["size"]],
            },
        }

    return answer


def page(number, title, html, space="FA", ancestors=()):
    return {
        "id": str(number),
        "type": "page",
        "title": title,
        "space": {"key": space},
        "version": {"when": "2025-03-04T10:00:00.000Z"},
        "ancestors": [{"id": str(above), "title": f"Page {above}"} for above in ancestors],
        "body": {"view": {"value": html, "representation": "view"}},
        "_links": {"webui": f"/spaces/{space}/pages/{number}"},
    }


_STRING = r'"(?:[^"\\]|\\.)*"'
_CLAUSE = rf"text ~ ({_STRING})|space (in|not in) \(((?:{_STRING}(?:, )?)+)\)|type in \(page, blogpost\)"


def confluence(pages, cloud=True, most=25):
    """Content search under /wiki. Cloud pages by cursor, and Data Center by start."""

    def selects(cql, content):
        def truth(clause):
            if clause[1]:
                text = f"{content['title']} {content['body']['view']['value']}".lower()
                return str(json.loads(clause[1]).strip('"') in text)
            if clause[2]:
                return str((content["space"]["key"] in json.loads(f"[{clause[3]}]")) == (clause[2] == "in"))
            return "True"

        logic = re.sub(_CLAUSE, truth, cql)
        assert re.fullmatch(r"(True|False|AND|OR|[ ()])+", logic), f"Could not parse cql : {cql}"
        return eval(logic.replace("AND", "and").replace("OR", "or"))

    def answer(request):
        if request.path == "/wiki/rest/api/user/current":
            known = "Authorization" in request.headers and "bad" not in request.headers["Authorization"]
            return {"type": "known", "displayName": "FA reader"} if known else {"type": "anonymous"}
        assert request.path == "/wiki/rest/api/content/search"
        asked = request.params
        found = [content for content in pages if selects(asked["cql"], content)]
        start = int(asked.get("cursor", "at0")[2:] if cloud else asked.get("start", 0))
        end = start + min(int(asked["limit"]), most)
        links = {"base": "https://wiki.invalid/wiki", "context": "/wiki"}
        if end < len(found):
            position = {"cursor": f"at{end}"} if cloud else {"start": end}
            links["next"] = f"/rest/api/content/search?{urlencode({'cql': asked['cql']} | position)}"
        hidden = {"body", "space", "version", "ancestors"} - set(re.split("[.,]", asked.get("expand", "")))
        results = [
            {key: value for key, value in one.items() if key not in hidden} for one in found[start:end]
        ]
        return {"results": results, "start": start, "limit": most, "size": len(results), "_links": links}

    return answer
