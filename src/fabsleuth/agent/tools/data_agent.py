"""Queries that a model writes, and Cypher on a lab's graph."""

from fabsleuth.agent.data.graph import HasGraph, query_graph
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import Need, tool
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.tools.sql import FINDING_ROWS, query_finding

QueryWriter = Need(
    lambda lab: endpoint_for(lab.settings, "query_writer") is not None,
    "Writing a query needs a model. Set FABSLEUTH_MODEL.",
)
Queryable = Need(lambda lab: HasGraph.met(lab) or TestData.met(lab), TestData.missing)
WRITTEN_BY_A_MODEL = "A model wrote the query behind this. Check it before you act on the result."


@tool(needs=[QueryWriter, Queryable])
def query_data(lab: Lab, question: str) -> Finding:
    """Count, list or average test data in a way that no other tool does, by a query written for it.

    Args:
        question: What to find, in words, with the lots, tests and bins that it is about.
    """
    from fabsleuth.agent.data.writer import write_query

    finding = write_query(lab, question).finding
    return finding.model_copy(update={"caveats": [*finding.caveats, WRITTEN_BY_A_MODEL]})


@tool(needs=[HasGraph])
def cypher(lab: Lab, query: str) -> Finding:
    """Run one read-only Cypher query on the lab's graph of test data.

    Args:
        query: One MATCH … RETURN statement.
    """
    return query_finding(query_graph(lab, query, FINDING_ROWS + 1), query)
