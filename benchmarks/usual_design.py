"""The usual designs that comparison.py measures fabsleuth against, built on LangChain.

They get every advantage that is not fabsleuth's own design: its parsed tables with a few notes and sample
rows, its hybrid search, a worked example of the format, and errors fed back to the model. Tools are called
natively where the server allows that, and else in the ReAct text format.
"""

import re

import duckdb
import openai
import pyarrow as pa
import sqlalchemy as sa
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.agents.format_scratchpad import format_log_to_messages
from langchain_classic.agents.output_parsers import ReActSingleInputOutputParser
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import Tool
from langchain_openai import ChatOpenAI

from fabsleuth import FabsleuthError
from fabsleuth.core.errors import Unavailable
from fabsleuth.core.run import Usage
from fabsleuth.evaluation.scoring import Answer
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.models.messages import json_object
from fabsleuth.store.tables.jobs import jobs

# LangChain's own limit is 15. A lower one saves it time and tokens on the questions where it goes in circles.
MOST_TURNS = 4
LONGEST_REPLY = 120
LONGEST_OBSERVATION = 700
TABLES = {
    "parts": "part_id, product, lot, wafer_key AS wafer, stage, x, y, site, hard_bin, passed, is_first, "
    "is_final, tester, probe_card, revision, tested_at",
    "tests": "test_id, name, unit",
    "results": "part_id, test_id, value, low, high, passed",
    "etest": "*",
    "history": "*",
    "changes": "*",
}
JOB_COLUMNS = ("job", "date", "product", "package", "customer", "failure_mode", "mechanism", "root_cause")
ROLE = (
    "You answer a semiconductor failure-analysis or yield engineer. Give the conclusion first, in one to "
    "three sentences. If the question cannot be answered, say that you cannot answer it."
)
NOTES = "parts has a row for each time that a die was tested. jobs holds past failure analyses."
YIELD = "100 * count_if(is_final AND passed) / count_if(is_first)"
TEXT_FORMAT = """To use a tool, reply with three lines and then stop:
Thought: what you need
Action: the tool's name
Action Input: its input

When an Observation answers the question, reply with two lines:
Thought: I know the answer.
Final Answer: the answer"""
GO_ON = "Give the Final Answer now, unless you need a different Action."
TRY_AGAIN = "That failed. Write a corrected Action and Action Input."
# The worked examples: a question, a thought, what the one tool call shows, and the answer.
EXAMPLES = [
    (
        "Have we seen a cracked lid?",
        "I will search past jobs.",
        "Job X-17: cracked lid.",
        "Yes, in job X-17.",
    ),
    ("What is the yield of lot X1?", "That is in the test data.", "yield\n91.2", "Lot X1 yields 91.2 %."),
    (
        "Top failing bin of lot X2?",
        "I will count its failures.",
        "bin | dies\n9 | 41",
        "Bin 9, with 41 dies.",
    ),
]


class _Counter(BaseCallbackHandler):
    def __init__(self):
        self.usage = Usage()

    def on_llm_end(self, response, **_):
        used = response.generations[0][0].message.usage_metadata
        self.usage.model_calls += 1
        self.usage.input_tokens += used["input_tokens"]
        self.usage.output_tokens += used["output_tokens"]


def endpoint(workspace):
    found = endpoint_for(workspace.lab.settings, "planner")
    if found is None or found.provider not in ("ollama", "openai"):
        raise SystemExit("Set FABSLEUTH_MODEL to a model on Ollama or another chat-completions server.")
    return found


def bare_model(workspace):
    prompt = ChatPromptTemplate([SystemMessage(ROLE), ("user", "{input}")])
    return _answering(prompt | _model(workspace) | (lambda reply: {"output": reply.text}))


def sql_and_retrieval(workspace):
    database = duckdb.connect(config={"enable_external_access": False})
    tables = {name: workspace.sql(f"SELECT {columns} FROM {name}") for name, columns in TABLES.items()}
    tables["jobs"] = workspace.lab.database.rows(sa.select(*(jobs.c[name] for name in JOB_COLUMNS)))
    for name, rows in tables.items():
        database.from_arrow(pa.Table.from_pylist(rows)).create(name)

    def sql(query):
        try:
            found = database.cursor().execute(re.sub(r"```(sql)?|^\s*`|`\s*$", "", query))
            return _clipped(_lines([column[0] for column in found.description], found.fetchmany(30)))
        except duckdb.Error as error:
            return _clipped(f"Error: {error}")

    def search(query):
        found = [workspace.tool(name, query=query, limit=2) for name in ("search_cases", "search_documents")]
        return "\n".join(
            " ".join(finding.summary.split())[: LONGEST_OBSERVATION * 2 // 3] for finding in found
        )

    schema = "\n".join(
        f"{name}({', '.join(f'{column}={_sample(value)}' for column, value in rows[0].items())})"
        for name, rows in tables.items()
    )
    tools = [
        Tool(
            "sql", sql, "Runs one DuckDB SQL query. Use it for lots, yield, bins, tests, testers and counts."
        ),
        Tool("search", search, "Searches past jobs, reports and procedures. The input is a few words."),
    ]
    failures = (
        "SELECT hard_bin AS bin, count(*) AS dies FROM parts WHERE lot = 'X2' AND is_final AND NOT passed"
    )
    calls = [
        ("search", "cracked lid"),
        ("sql", f"SELECT {YIELD} AS yield FROM parts WHERE lot = 'X1'"),
        ("sql", f"{failures} GROUP BY 1 ORDER BY 2 DESC LIMIT 1"),
    ]
    return _agent(workspace, tools, f"Tables, each with a sample row:\n{schema}\n{NOTES}", calls)


def fabsleuths_tools(workspace):
    def offered(tool):
        shared = {name for group in tool.groups.values() for name in group.model_fields}
        names = [name for name in tool.arguments.model_fields if name not in shared or name == "lots"]

        def call(text):
            plain = {names[0]: text.strip()} if names and text.strip() else {}
            arguments = json_object(text)
            return _call(workspace, tool.name, plain if arguments is None else arguments)

        return Tool(tool.name, call, f"{tool.headline} Keys: {', '.join(names) or 'none'}.")

    working = [tool for tool in workspace.tools() if not (tool.writes or tool.missing(workspace.lab))]
    calls = [
        ("search_cases", '{"query": "cracked lid"}'),
        ("yield_summary", '{"lots": ["X1"]}'),
        ("bin_pareto", '{"lots": ["X2"]}'),
    ]
    return _agent(workspace, list(map(offered, working)), "A tool's input is a JSON object.", calls)


def _agent(workspace, tools, notes, example_calls):
    model = _model(workspace)
    if _calls_natively(model, tools):
        turns = [
            SystemMessage(f"{ROLE}\n{notes}"),
            ("user", "{input}"),
            ("placeholder", "{agent_scratchpad}"),
        ]
        agent = create_tool_calling_agent(model, tools, ChatPromptTemplate(turns))
    else:
        agent = _text_agent(model, tools, notes, example_calls)
    executor = AgentExecutor(
        agent=agent,
        tools=tools,
        max_iterations=MOST_TURNS,
        handle_parsing_errors=True,
        return_intermediate_steps=True,
        stream_runnable=False,
    )
    return _answering(executor)


def _answering(chain):
    def answer(case):
        counter = _Counter()
        try:
            result = chain.invoke({"input": " ".join([*case.after, case.question])}, {"callbacks": [counter]})
        except openai.APIError as error:
            raise Unavailable(str(error)) from None
        seen = [observation for _, observation in result.get("intermediate_steps", [])]
        counter.usage.tool_calls = len(seen)
        gave_up = result["output"].startswith("Agent stopped due to")
        return Answer(text=result["output"], observations=seen, usage=counter.usage, failed=gave_up)

    return answer


def _text_agent(model, tools, notes, example_calls):
    """LangChain's ReAct agent, with its steps as chat turns, which a chat model follows best."""
    listed = "\n".join(f"{tool.name}: {tool.description}" for tool in tools)
    turns = [SystemMessage(f"{ROLE}\n{notes}\n\nTools:\n{listed}\n\n{TEXT_FORMAT}")]
    for (question, thought, seen, answer), (name, given) in zip(EXAMPLES, example_calls, strict=True):
        turns += [
            HumanMessage(f"Question: {question}"),
            AIMessage(f"Thought: {thought}\nAction: {name}\nAction Input: {given}"),
            HumanMessage(_observed(seen)),
            AIMessage(f"Thought: I know the answer.\nFinal Answer: {answer}"),
        ]
    prompt = ChatPromptTemplate([*turns, ("user", "Question: {input}"), ("placeholder", "{steps}")])
    steps = RunnablePassthrough.assign(
        steps=lambda state: format_log_to_messages(
            [(action, _observed(seen)) for action, seen in state["intermediate_steps"]]
        )
    )
    return steps | prompt | model.bind(stop=["\nObservation"]) | _PlainReplyIsFinal()


def _observed(seen):
    failed = seen.startswith(("Error", "Invalid")) or "is not a valid tool" in seen
    return f"Observation: {seen}\n\n{TRY_AGAIN if failed else GO_ON}"


class _PlainReplyIsFinal(ReActSingleInputOutputParser):
    """The stock parser turns down an answer that lacks its label, which would cost right answers."""

    def parse(self, text):
        is_labelled = "Action" in text or "Final Answer:" in text
        return super().parse(text if is_labelled else f"Final Answer: {text}")


def _model(workspace):
    server = endpoint(workspace)
    return ChatOpenAI(
        model=server.name,
        base_url=server.url,
        api_key=server.key or "none",
        temperature=0,
        extra_body={"max_tokens": LONGEST_REPLY if server.window <= 8192 else 4096},
    )


def _calls_natively(model, tools):
    try:
        model.bind_tools(tools[:1]).invoke("Say OK.")
    except openai.BadRequestError:
        return False
    return True


def _call(workspace, name, arguments):
    try:
        finding = workspace.confined().tool(name, **arguments)
    except FabsleuthError as error:
        return _clipped(f"Error: {error}")
    columns = list(finding.rows[0]) if finding.rows else []
    return _clipped(f"{finding.summary}\n{_lines(columns, [row.values() for row in finding.rows[:10]])}")


def _lines(columns, rows):
    return "\n".join(" | ".join(_sample(value, 200).strip("'") for value in row) for row in [columns, *rows])


def _sample(value, longest=24):
    if isinstance(value, float):
        return f"{value:.5g}"
    return str(value) if isinstance(value, int | None) else repr(str(value)[:longest])


def _clipped(text):
    return text[:LONGEST_OBSERVATION]
