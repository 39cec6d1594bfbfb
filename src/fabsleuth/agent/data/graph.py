"""A lab's graph of test data: a Neo4j server through its Query API, or a Ladybug file."""

from __future__ import annotations

import math
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fabsleuth.core.errors import FabsleuthError, Unavailable, UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.settings import FILE_NAME, Section
from fabsleuth.core.tool import Need
from fabsleuth.knowledge.connectors.settings import Connection
from fabsleuth.lab import Lab
from fabsleuth.testdata.tools.sql import FINDING_MEGABYTES, SqlSettings

if TYPE_CHECKING:
    from fabsleuth.store.guarded_sql import Limits

MOST_LOTS = 100_000
_MOST_LABELS = 30
_SAMPLED_RELATIONSHIPS = 100_000

HasGraph = Need(lambda lab: bool(lab.settings.graph), f"No graph is configured. Add [graph] to {FILE_NAME}.")


class _Graph(Section):
    """`lots` is a query for the lot ids, so that questions can name them."""

    lots: str = "MATCH (lot:Lot) RETURN lot.id"


class LadybugSettings(_Graph):
    file: Path


class Neo4jSettings(_Graph, Connection):
    table = "graph"
    title = "graph database"

    database: str = "neo4j"


def query_graph(lab: Lab, query: str, most_rows: int) -> list[Row]:
    """The first rows of a query. A refusal, a fault in it or a passed limit is a UsageError."""
    settings = _settings(lab)
    if isinstance(settings, LadybugSettings):
        return _ladybug(lab, settings, query, most_rows)
    from fabsleuth.store.guarded_cypher import checked

    return _neo4j(lab, settings, checked(query))[:most_rows]


def graph_schema(lab: Lab) -> dict[str, Row]:
    """Each kind of node and relationship as a pattern, with its properties' values in a sample."""
    settings = _settings(lab)
    if isinstance(settings, LadybugSettings):
        return {row["pattern"]: row["properties"] for row in _ladybug(lab, settings, None, 0)}
    schema = {}
    for row in _neo4j(lab, settings, "CALL db.labels() YIELD label RETURN label")[:_MOST_LABELS]:
        label = row["label"].replace("`", "``")
        for sample in _neo4j(
            lab, settings, f"MATCH (n:`{label}`) RETURN properties(n) AS properties LIMIT 1"
        ):
            schema[f"(:{row['label']})"] = sample["properties"]
        links = (
            f"MATCH (:`{label}`)-[r]->(b) WITH r, b LIMIT {_SAMPLED_RELATIONSHIPS} "
            "RETURN DISTINCT type(r) AS type, labels(b)[0] AS target, keys(r) AS keys"
        )
        for link in _neo4j(lab, settings, links):
            schema[f"(:{row['label']})-[:{link['type']}]->(:{link['target']})"] = dict.fromkeys(link["keys"])
    return schema


def graph_lots(lab: Lab) -> list[str]:
    """The lots in the graph, if there is one. A graph that does not answer leaves a notice."""
    if not HasGraph.met(lab):
        return []
    try:
        return [
            str(value) for row in query_graph(lab, _settings(lab).lots, MOST_LOTS) for value in row.values()
        ]
    except FabsleuthError as error:
        lab.notice(f"The graph's lots could not be listed (see [graph] lots). {error}")
        return []


def _settings(lab: Lab) -> LadybugSettings | Neo4jSettings:
    if "file" in lab.settings.graph:
        return lab.settings.section("graph", LadybugSettings)
    return lab.settings.section("graph", Neo4jSettings)


def _limits(lab: Lab, rows: int) -> Limits:
    from fabsleuth.store.guarded_sql import Limits

    settings = lab.settings.section("sql", SqlSettings)
    return Limits(rows, FINDING_MEGABYTES, settings.seconds, settings.memory_megabytes)


def _ladybug(lab: Lab, settings: LadybugSettings, query: str | None, most_rows: int) -> list[Row]:
    from fabsleuth.store.guarded_cypher import run_on_file

    file = lab.root / settings.file.expanduser()
    if find_spec("ladybug") is None:
        raise Unavailable("A graph file needs Ladybug. Install fabsleuth[graph].")
    if not file.is_file():
        raise Unavailable(f"The graph file {file} does not exist.")
    return run_on_file(query, file, _limits(lab, most_rows))


def _neo4j(lab: Lab, settings: Neo4jSettings, query: str) -> list[Row]:
    from fabsleuth.knowledge.connectors.client import Client, Rejected, dig

    limits = _limits(lab, 0)
    # The server gets the time to stop a slow query itself, so that it is not taken to be down.
    client = Client(lab, settings.model_copy(update={"timeout": limits.seconds + settings.timeout}))
    body = {"statement": query, "accessMode": "Read", "maxExecutionTime": math.ceil(limits.seconds)}
    try:
        reply: Any = client.json(client.address(f"db/{quote(settings.database, safe='')}/query/v2"), body)
    except Rejected as error:
        if error.status != 400:
            raise
        raise UsageError(f"The query failed. {error.reason}") from None
    # A query that fails after its first rows still has the status 202.
    if message := dig(reply, "errors.0.message"):
        raise UsageError(f"The query failed. {str(message)[:1000]}")
    try:
        return [dict(zip(reply["data"]["fields"], row, strict=True)) for row in reply["data"]["values"]]
    except (KeyError, TypeError, ValueError):
        raise client.odd_reply("it is not a result of Neo4j's Query API") from None
