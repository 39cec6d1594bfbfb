import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import ladybug
import pytest

from fabsleuth.agent.literals import refuse_invented_values
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.tool import find_tool
from fabsleuth.store.guarded_cypher import checked
from fabsleuth.workspace import Workspace
from tests.standin import Call, ModelServer

QUESTION = "How many good dies has lot A102?"
GOOD = "SELECT count(*) AS good FROM parts WHERE lot = 'A102' AND is_final AND passed"
DIES = "MATCH (:Lot {id: 'G100'})-[:HAS]->(d:Die) WHERE d.bin <> 1 RETURN count(*) AS rejects"


def query_data(lab, server, question=QUESTION):
    return find_tool("query_data").call(
        replace(lab, settings=lab.settings.override(**server.settings)), {"question": question}
    )


def test_a_query_is_written_from_the_live_schema_and_repaired(small_lab):
    workspace, _ = small_lab
    with ModelServer({"query": GOOD.replace("passed", "pased")}, "no JSON", {"query": GOOD}) as server:
        finding = query_data(workspace.lab, server)
    assert finding.rows == workspace.sql(GOOD) and finding.sources[0].ref == GOOD
    first, second, _ = (json.dumps(body["messages"]) for body in server.requests)
    assert "probe_card='PC-" in first and "lots = ['A102']" in first and "pased" in second


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT * FROM parts WHERE lot = 'A102') TO '{folder}/out.csv'",
        "SELECT * FROM read_text('{folder}/secret') WHERE filename <> 'A102'",
        "SELECT 97.5 AS yield_pct FROM parts WHERE lot = 'A102'",
        "SELECT 'healthy' AS verdict FROM parts WHERE lot = 'A102'",
        "SELECT count(*) FROM parts",
    ],
)
def test_a_bad_query_gets_two_repairs_and_gives_nothing(small_lab, tmp_path, query):
    (tmp_path / "secret").write_text("hidden")
    with ModelServer({"query": query.format(folder=tmp_path)}) as server, pytest.raises(CannotAnswer):
        query_data(small_lab[0].lab, server)
    assert len(server.requests) == 3 and "hidden" not in json.dumps(server.requests)
    assert [file.name for file in tmp_path.iterdir()] == ["secret"]


def test_it_needs_a_model_and_a_lot_that_exists(small_lab):
    assert "needs a model" in find_tool("query_data").missing(small_lab[0].lab)
    with ModelServer({"query": GOOD}) as server, pytest.raises(CannotAnswer, match="no lot Z999"):
        query_data(small_lab[0].lab, server, "good dies of lot Z999")
    assert server.requests == []


def test_react_can_call_it_and_quote_it(ask, small_lab):
    sentence = f"Lot A102 has {small_lab[0].sql(GOOD)[0]['good']} good dies [E1]."
    with ModelServer(Call("query_data", {"question": QUESTION}), {"query": GOOD}, sentence) as server:
        run = ask(QUESTION, server, opening=False)
    assert run.answer.startswith(sentence)
    assert run.evidence[0].finding.sources[0].ref == GOOD and "A model wrote the query" in run.answer


@pytest.fixture(scope="module")
def graph_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("graph") / "lab.lbug"
    with (
        ladybug.Database(file, buffer_pool_size=2**27) as database,
        ladybug.Connection(database) as connection,
    ):
        connection.execute(
            "CREATE NODE TABLE Lot(id STRING PRIMARY KEY);"
            "CREATE NODE TABLE Die(id INT64 PRIMARY KEY, bin INT64);"
            "CREATE REL TABLE HAS(FROM Lot TO Die);"
            "CREATE (a:Lot {id: 'G100'}), (b:Lot {id: 'G200'}), (a)-[:HAS]->(:Die {id: 1, bin: 1}),"
            "(a)-[:HAS]->(:Die {id: 2, bin: 7}), (b)-[:HAS]->(:Die {id: 3, bin: 7}),"
            "(b)-[:HAS]->(:Die {id: 4, bin: 8})"
        )
    return file


@pytest.fixture
def graph(graph_file, tmp_path):
    with Workspace(tmp_path / "workspace", graph={"file": str(graph_file)}) as workspace:
        yield workspace


def test_cypher_is_written_for_ladybug_and_then_taught(graph):
    question = "Tally the scrapped dies in the graph for lot G100"
    with ModelServer({"query": DIES.replace("d.bin", "d.hard_bin")}, {"query": DIES}) as server:
        assert query_data(graph.lab, server, question).rows == [{"rejects": 1}]
    assert "(:Lot)-[:HAS]->(:Die)" in json.dumps(server.requests[0])
    assert "id='G100'" in json.dumps(server.requests[0]) and "hard_bin" in json.dumps(server.requests[1])

    graph.workflows.add(
        f'examples = ["{question}"]\n[[steps]]\ntool = "cypher"\narguments.query = "{DIES}"', "scrap"
    )
    assert "rejects = 2" in graph.ask("count lot G200's scrapped dies in the graph").answer
    with ModelServer({"query": DIES.replace("'G100'", "$lots.1")}) as server:
        assert query_data(graph.lab, server, "Rejects of lot G200?").rows == [{"rejects": 2}]
    assert "{id: $lots.1}" in json.dumps(server.requests[0])


@pytest.mark.parametrize(
    "query",
    [
        "LOAD FROM '{folder}/secret.csv' RETURN *",
        "WITH 1 AS a lOaD FROM '{folder}/secret.csv' RETURN *",
        "WITH 1e1LOAD FROM '{folder}/secret.csv' RETURN *",
        "WITH 1. LOAD FROM '{folder}/secret.csv' RETURN *",
        "WITH '\\\\' AS a LOAD FROM '{folder}/secret.csv' RETURN *",
        "WITH 1 AS a /* ' */ LOAD FROM \"{folder}/secret.csv\" RETURN * // '",
        "RETURN '\\u0027 LOAD'",
        "COPY (MATCH (n:Lot) RETURN n.id) TO '{folder}/out.csv'",
        "RETURN 1; EXPORT DATABASE '{folder}/out'",
        "ATTACH '{folder}/other' AS o (dbtype lbug)",
        "INSTALL json",
        "WITH 1 AS a CALL read_csv_serial('{folder}/secret.csv') RETURN *",
        "MATCH (n:Lot) SET n.id = 'x'",
        "MATCH (n) DETACH DELETE n",
        "RETURN apoc.cypher.runFirstColumnSingle('x', {{}})",
        "RETURN `apoc.text.join`([], '')",
        "",
    ],
)
def test_cypher_that_could_write_or_read_files_never_reaches_an_engine(graph, tmp_path, query, monkeypatch):
    monkeypatch.delattr("fabsleuth.store.guarded_cypher.start")
    with pytest.raises(UsageError):
        graph.tool("cypher", query=query.format(folder=tmp_path.as_posix()))


def test_ordinary_cypher_passes_the_guards():
    query = (
        "MATCH (l:Lot {id: \"A 7\"})-[:HAS*1..9]->(d) WHERE d.note CONTAINS 'load; // 42' "
        "AND d.set IN [17, 18] "
        "RETURN l.id, round(100.0 * count(*) / 2, 1) AS `share pct` ORDER BY l.id LIMIT 25"
    )
    assert checked(f"{query};") == query
    refuse_invented_values("cypher", {"query": query})
    for typed in ("MATCH (n) RETURN 97.5 AS y", "MATCH (n) WITH {y: 97.5} AS m RETURN m.y", "RETURN 1 + 1"):
        with pytest.raises(UsageError, match="computed from the data"):
            refuse_invented_values("cypher", {"query": typed})


def test_cypher_is_stopped_at_its_limit(graph):
    graph.lab.settings = graph.lab.settings.override(sql={"seconds": 0.7})
    endless = "UNWIND range(1, 90000) AS a UNWIND range(1, 90000) AS b RETURN sum(a * b % 7)"
    with pytest.raises(UsageError, match="stopped at its limit"):
        graph.tool("cypher", query=endless)


class Neo4j(BaseHTTPRequestHandler):
    """The Query API as Neo4j's manual describes it."""

    REPLIES = {
        "db.labels": (["label"], [["Lot"]]),
        "properties(n)": (["properties"], [[{"id": "G100"}]]),
        "type(r)": (["type", "target", "keys"], [["HAS", "Die", []]]),
        "lot.id": (["lot.id"], [["G100"]]),
        "d.bin": (["rejects"], [[1]]),
    }

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        found = [
            {"fields": f, "values": v} for key, (f, v) in self.REPLIES.items() if key in body["statement"]
        ]
        error = {"code": "Neo.ClientError.Statement.SyntaxError", "message": "Variable `e` not defined"}
        self.send_response(202 if found or "late" in body["statement"] else 400)
        self.end_headers()
        self.wfile.write(json.dumps({"data": found[0]} if found else {"errors": [error]}).encode())

    def log_message(self, *arguments):
        pass


def test_neo4j_is_asked_in_a_read_transaction(lab, monkeypatch):
    monkeypatch.setenv("GRAPH_PASSWORD", "verysecret")
    wrong = [{"query": DIES.replace("d.bin", name)} for name in ("e.early", "e.late")]
    with HTTPServer(("127.0.0.1", 0), Neo4j) as http, ModelServer(*wrong, {"query": DIES}) as server:
        http.seen = []
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        graph = {
            "url": f"http://127.0.0.1:{http.server_port}",
            "user": "neo4j",
            "key_variable": "GRAPH_PASSWORD",
        }
        lab.settings = lab.settings.override(graph=graph)
        try:
            assert query_data(lab, server, "Rejects of lot G100?").rows == [{"rejects": 1}]
        finally:
            http.shutdown()
    assert all("`e` not defined" in json.dumps(body) for body in server.requests[1:])
    assert "(:Lot)-[:HAS]->(:Die)" in json.dumps(server.requests[0])
    assert {(path, key, body["accessMode"], body["maxExecutionTime"]) for path, key, body in http.seen} == {
        ("/db/neo4j/query/v2", "Basic bmVvNGo6dmVyeXNlY3JldA==", "Read", 30)
    }
