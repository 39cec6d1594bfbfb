"""Has a model write a query from the live schema, sample values and the lab's confirmed queries."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from fabsleuth.agent.data.graph import HasGraph, graph_schema
from fabsleuth.agent.link import link
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import refuse_invented_values
from fabsleuth.agent.names import lab_names
from fabsleuth.agent.planners.observations import clip
from fabsleuth.agent.planners.offers import is_small
from fabsleuth.agent.teaching.likeness import nearest, stems, step_text
from fabsleuth.agent.teaching.parameters import filled_query, in_query, named, refuse_unknown_names
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.errors import CannotAnswer, Unavailable, UsageError
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.run import Step
from fabsleuth.core.tool import find_tool
from fabsleuth.lab import Lab
from fabsleuth.models.messages import Message, json_object
from fabsleuth.models.prompts import prompt
from fabsleuth.testdata.tools.sql import CONTEXT_TABLES, query_rows

REPAIRS = 2
EXAMPLES = 3
_MAIN_TABLES = ("parts", "tests", "results", "failures")
_SAMPLED = {"lots": "lot", "products": "product", "testers": "tester", "revisions": "revision"}


class Reply(BaseModel):
    query: str = Field(max_length=4000)


@dataclass
class Written:
    """A query that passed the guard, with what it found. `language` is also the tool that runs it."""

    language: str
    query: str
    finding: Finding


def write_query(lab: Lab, question: str, linked: Linked | None = None) -> Written:
    """Raises CannotAnswer if the question names a lot that does not exist, or if no query works."""
    chat = lab.chat("query_writer")
    if chat is None:
        raise Unavailable("Writing a query needs a model. Set FABSLEUTH_MODEL.")
    language, linked = "cypher" if HasGraph.met(lab) else "sql", linked or link(lab, question)
    if language == "sql":
        refuse_unknown_names(linked)
    schema = _graph(lab) if language == "cypher" else _warehouse(lab, question, is_small(chat))
    instructions = prompt(lab.root, f"query_{language}", schema=clip(schema, chat.endpoint.window // 3))
    names = [f"{slot} = {in_query(slot, value)}" for slot, value in named(linked).items() if slot != "by"]
    lines = [*_examples(lab, language, question), f"Question: {question}"]
    history = [Message("user", "\n".join([*lines, *([f"It names: {'; '.join(names)}"] if names else [])]))]
    shape = Reply.model_json_schema()
    shape["properties"]["query"]["maxLength"] = 600 if is_small(chat) else 4000

    problem = ""
    for _ in range(1 + REPAIRS):
        reply = chat.send_for_json(instructions, history, shape)
        try:
            query = Reply.model_validate(json_object(reply.text)).query.strip()
            if not query:
                raise CannotAnswer("The model finds nothing in the data's schema that answers this.")
            query = filled_query(query, language, linked)
            refuse_invented_values(language, {"query": query})
            _refuse_widening(query, linked)
            return Written(language, query, find_tool(language).call(lab, {"query": query}))
        except ValidationError:
            problem = 'The reply is not JSON of the form {"query": "..."}.'
        except UsageError as error:
            problem = str(error)
        lab.record(Step(kind="stage", title=f"Query: {clip(reply.text, 200)}", error=problem))
        mend = f"{clip(problem, 150)} Send the query again, mended."
        history = [history[0], Message("assistant", clip(reply.text, 400)), Message("user", mend)]
    raise CannotAnswer(f"The model wrote no query that works in {1 + REPAIRS} tries.")


def _refuse_widening(query: str, linked: Linked) -> None:
    """An answer about all the lots must never pass for one about the lot that was named."""
    for lot in linked.slots.get("lots", []):
        if lot not in query and lot.replace("'", "''") not in query:
            raise UsageError(f"The question is about lot '{lot}', and the query does not select it.")


def _examples(lab: Lab, language: str, question: str) -> list[str]:
    workflows = library(lab)
    confirmed = [
        (step_text(step) if step.task else workflow.examples[0], step.arguments["query"])
        for workflow in workflows.workflows.values()
        for step in workflow.steps
        if workflow.taught and step.tool == language
    ]
    order = nearest(workflows.embedder, question, [text for text, _ in confirmed])[:EXAMPLES]
    return [f"Example: {confirmed[n][0]}\n{clip(confirmed[n][1], 250)}" for n in order]


def _warehouse(lab: Lab, question: str, small: bool) -> str:
    """The tables that have rows. A small model sees a table of context only if the question is near it."""
    samples = " UNION ALL ".join(
        f"SELECT '{name}' AS name, to_json(t) AS sample FROM (SELECT * FROM {name} LIMIT 1) AS t"
        for name in (*_MAIN_TABLES, *CONTEXT_TABLES)
    )
    tables = {row["name"]: json.loads(row["sample"]) for row in query_rows(lab, samples)}
    if not tables:
        raise CannotAnswer("No test data is loaded. Load datalogs with `fabsleuth ingest`.")
    usual = set(stems(" ".join(column for name in _MAIN_TABLES for column in tables.get(name, ()))))
    asked = set(stems(question.replace("e-test", "etest"))) - usual
    lines = [
        f"{name}({_cells(tables[name])})"
        for name in (*_MAIN_TABLES, *CONTEXT_TABLES)
        if name in tables
        and (name in _MAIN_TABLES or not small or asked & set(stems(" ".join([name, *tables[name]]))))
    ]
    names, most = lab_names(lab), 3 if small else 20
    values = {column: names.choices[slot] for slot, column in _SAMPLED.items()} | {
        "tests.name": names.of("test")
    }
    return "\n".join([*lines, *(f"Some values of {k}: {v[:most]}" for k, v in values.items() if len(v) > 1)])


def _graph(lab: Lab) -> str:
    return "\n".join(f"{pattern} {_cells(sample)}".strip() for pattern, sample in graph_schema(lab).items())


def _cells(row: Row) -> str:
    def sample(value: Any) -> str:
        return (
            f"{value:.4g}"
            if isinstance(value, float)
            else repr(value[:24] if isinstance(value, str) else value)
        )

    return ", ".join(name if value is None else f"{name}={sample(value)}" for name, value in row.items())
