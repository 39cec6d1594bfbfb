import csv
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from mcp import Client

from fabsleuth.agent.answering import CANCELLED
from fabsleuth.core.run import Run
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.web import asking
from fabsleuth.web.choices import chosen
from fabsleuth.workspace import Workspace
from tests.standin import Call, ModelServer
from tests.web.served import client_of, doubtful_image, served

QUESTION = "What is the yield of lot A102?"
DATALOG = "Lot,Wafer,X,Y,Hard Bin,VDD\nL1,1,3,5,1,1.0\nL1,1,4,5,7,1.4\nL1,1,4,6,1,1.1\n"


def events(response):
    blocks = (
        dict(line.split(": ", 1) for line in block.splitlines()) for block in response.text.split("\n\n")
    )
    return [(block["event"], json.loads(block["data"])) for block in blocks if "event" in block]


def load(client, name, text):
    path = client.put(f"/api/uploads/{name}", content=text).json()["path"]
    return events(client.post("/api/ingest/events", json={"paths": [path]}))[-1][1]["files"][0]


def test_ask_returns_a_run_that_lasts_and_exports(client, small_lab):
    run = Run(**client.post("/api/ask", json={"question": QUESTION}).json())
    (row,) = small_lab.sql("SELECT 100 * avg(passed::int) AS y FROM parts WHERE lot = 'A102' AND is_final")
    assert run.status == "answered" and f"{row['y']:.1f} %" in run.answer
    assert Run(**client.get(f"/api/runs/{run.id}").json()) == run
    (exported,) = csv.DictReader(io.StringIO(client.get(f"/api/runs/{run.id}/evidence/E1/rows").text))
    assert float(exported["yield_pct"]) == pytest.approx(row["y"])
    assert QUESTION in client.get(f"/api/runs/{run.id}/report").text


def test_questions_asked_at_once_are_not_mixed_up(client):
    lots = ["A101", "A102", "A103", "A104"] * 3
    with ThreadPoolExecutor(len(lots)) as pool:
        runs = pool.map(lambda lot: client.post("/api/ask", json={"question": f"Yield of lot {lot}?"}), lots)
    assert [run.json()["evidence"][0]["arguments"]["lots"] for run in runs] == [[lot] for lot in lots]


def test_events_give_each_step_once_and_then_the_run(client):
    started = client.post("/api/runs", json={"question": QUESTION}).json()
    *steps, (last, run) = events(client.get(f"/api/runs/{started['id']}/events"))
    assert (started["status"], last, run["status"]) == ("running", "run", "answered")
    assert [step for _, step in steps] == client.get(f"/api/runs/{run['id']}/steps").json()
    assert (
        events(client.get(f"/api/runs/{run['id']}/events", headers={"Last-Event-ID": "1"}))[:-1] == steps[1:]
    )


def test_a_slow_model_blocks_nobody_and_its_run_can_be_cancelled(small_lab, monkeypatch):
    reached, released = threading.Event(), threading.Event()

    def slow(_body):
        reached.set()
        released.wait(30)
        return Call("bin_pareto", {})

    with ModelServer(slow) as model, ThreadPoolExecutor() as pool:
        client = client_of(small_lab.using(**model.settings))
        waiting = pool.submit(client.post, "/api/ask", json={"question": "Why is lot A101 low?"})
        assert reached.wait(30)
        run = client.get("/api/runs").json()[0]
        assert (
            client.post("/api/ask", json={"question": QUESTION, "model": "none"}).json()["status"]
            == "answered"
        )
        assert client.post(f"/api/runs/{run['id']}/cancel").json()["answer"] == CANCELLED
        assert events(client.get(f"/api/runs/{run['id']}/events"))[-1][1]["status"] == "failed"
        released.set()
        ended = waiting.result().json()
    assert (ended["answer"], len(model.requests)) == (CANCELLED, 1)
    assert "bin_pareto" not in [item["tool"] for item in ended["evidence"]]


def test_past_the_limit_a_question_is_refused(empty, monkeypatch):
    monkeypatch.setattr(asking, "MOST_AT_ONCE", 0)
    assert client_of(empty).post("/api/ask", json={"question": QUESTION}).status_code == 429


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        ({}, 422, "question"),
        ([], 422, "JSON object"),
        ({"question": "\ud800"}, 400, "Unicode"),
        ({"question": " "}, 400, "1 to 4,000"),
        ({"question": QUESTION, "planner": "guess"}, 400, "no planner"),
        ({"question": QUESTION, "model": "openai:other"}, 400, "not configured"),
        ({"question": QUESTION, "model_url": "anywhere"}, 422, "model_url"),
    ],
)
def test_a_bad_question_is_explained(client, body, status, says):
    reply = client.post("/api/ask", content=json.dumps(body), headers={"Content-Type": "application/json"})
    assert reply.status_code == status and says in reply.json()["error"]


def test_a_chosen_model_keeps_its_own_address_and_key(tmp_path, monkeypatch):
    monkeypatch.setenv("FABSLEUTH_MODEL_KEY", "main key")
    roles = {
        "planner": {"model": "ollama:small"},
        "judge": {"model": "openai:big", "url": "http://big.invalid"},
    }
    with Workspace(tmp_path, model="openai:main", model_url="http://main.invalid", roles=roles) as workspace:
        offered = client_of(workspace).get("/api/choices").json()["models"]
        _, big, main, none = (
            endpoint_for(chosen(workspace, name, None).lab.settings, "planner") for name in offered
        )
    assert offered == ["ollama:small", "openai:big", "openai:main", "none"]
    assert [(big.url, big.key), (main.url, main.key)] == [
        ("http://big.invalid", None),
        ("http://main.invalid", "main key"),
    ]
    assert none is None


def test_a_rating_keeps_the_configuration(client):
    run = client.post("/api/ask", json={"question": QUESTION, "retrieval": False}).json()
    assert client.post(f"/api/runs/{run['id']}/ratings", json={"score": 6}).status_code == 422
    client.post(f"/api/runs/{run['id']}/ratings", json={"score": 2, "comment": "Too short"})
    rating = client.get("/api/ratings").json()[0]
    assert (rating["run_id"], rating["score"], rating["comment"]) == (run["id"], 2, "Too short")
    assert (
        rating["configuration"].items()
        >= {"planner": "playbook", "model": "none", "retrieval": False}.items()
    )


def test_an_upload_is_loaded_mapped_and_removed(empty):
    client = client_of(empty)
    assert load(client, "notes.xyz", "nothing")["status"] == "skipped"
    assert load(client, "log.csv", DATALOG)["status"] == "added"
    (grid,) = client.get("/api/maps").json()
    assert (grid["x"], grid["y"], grid["cells"]) == (3, 5, [[1, 2], [0, 1]])
    assert [(item["bin"], item["passed"], item["dies"]) for item in grid["outcomes"]] == [
        (1, True, 2),
        (7, False, 1),
    ]

    assert load(client, "log.csv", DATALOG.replace("L1", "L2"))["status"] == "added"
    assert [grid["lot"] for grid in client.get("/api/maps").json()] == ["L1", "L2"]
    client.delete(f"/api/sources/{client.get('/api/sources').json()[-1]['id']}")
    assert [grid["lot"] for grid in client.get("/api/maps").json()] == ["L2"]


def test_a_decision_settles_the_inspection_once(client, small_lab, tmp_path):
    ticket = doubtful_image(small_lab, tmp_path, 96)
    decided = client.post(f"/api/reviews/{ticket.id}", json={"decision": "reject", "note": "Measured again"})
    assert decided.json()["ticket"]["note"] == "Measured again"
    assert client.get("/api/inspections").json()[0]["verdict"] == "fail"
    assert (
        "already decided"
        in client.post(f"/api/reviews/{ticket.id}", json={"decision": "approve"}).json()["error"]
    )


def test_a_workflow_is_imported_edited_rerun_and_distilled(client):
    source = 'examples = ["Morning check of <lot>"]\n[[steps]]\ntask = "Rank the bins"\ntool = "bin_pareto"\n'
    assert (
        client.post("/api/workflows", json={"name": "morning", "toml": source}).json()["status"]
        == "confirmed"
    )
    assert "TOML" in client.put("/api/workflows/morning", json={"toml": "["}).json()["error"]
    client.put("/api/workflows/morning", json={"toml": source.replace("bin_pareto", "test_pareto")})
    (evidence,) = client.post("/api/workflows/morning/run", json={"about": "lot A103"}).json()["evidence"]
    assert (evidence["tool"], evidence["arguments"]) == ("test_pareto", {"lots": ["A103"]})
    assert [function["served_by"] for function in client.post("/api/distilled").json()["functions"]] == [
        "test_pareto"
    ]
    assert "test_pareto" in client.get("/distilled").text
    assert client.post("/api/workflows/morning/reject").json()["status"] == "rejected"


def test_mcp_is_served_beside_the_pages(small_lab):
    async def ask(address):
        async with Client(f"{address}/mcp") as assistant:
            return await assistant.call_tool("ask", {"question": QUESTION})

    with served(small_lab) as address:
        assert anyio.run(ask, address).structured_content["status"] == "answered"


def test_examples_come_from_what_is_loaded(client):
    examples = " ".join(client.get("/api/examples").json())
    assert "lot A104" in examples and "seen" in examples
