"""Tools as a model sees them: compact schemas, with real names as the choices where they are few."""

import json
from collections.abc import Sequence
from typing import Any

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.literals import DATA_AGENT
from fabsleuth.agent.names import lab_names
from fabsleuth.core.tool import Tool, all_tools
from fabsleuth.models.chat import Chat
from fabsleuth.models.messages import ToolOffer, tokens

MOST_CHOICES = 12
MOST_IN_A_GRAMMAR = 8
NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
ALWAYS_OFFERED = ("sql", DATA_AGENT, "calculate")
RECALL = ToolOffer(
    "recall",
    "Show earlier evidence again, from a given row on.",
    {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "Such as E1."},
            "first_row": {"type": "integer"},
        },
        "required": ["id"],
    },
)


def working_tools(executor: Executor, first: Sequence[str] = ()) -> list[Tool]:
    """The tools whose needs are met, those named in `first` leading."""
    tools = all_tools()
    names = dict.fromkeys([*(name for name in first if name in tools), *tools])
    offered = (tools[name] for name in names if name not in executor.settings.without_tools)
    return [tool for tool in offered if tool.missing(executor.lab) is None]


def is_small(chat: Chat) -> bool:
    return chat.endpoint.window <= 8192


def shortlist(tools: Sequence[Tool], chat: Chat, more: int = 0) -> list[Tool]:
    """A small model picks badly from many tools, and reads their descriptions slowly."""
    return list(tools[: 3 + more] if is_small(chat) else tools)


def headlines(tools: Sequence[Tool]) -> str:
    return "\n".join(f"- {tool.name}: {tool.headline}" for tool in tools)


def signatures(
    executor: Executor, tools: Sequence[Tool], narrow: bool = False, everything: bool = False
) -> str:
    """The tools as Python stubs: with the arguments of use here, those of the question, or every one."""
    stubs = []
    for tool in tools:
        offered = narrow_parameters if narrow else parameters
        schema = _compact(tool.arguments.model_json_schema()) if everything else offered(executor, tool)
        arguments = [
            f"{name}: {_python_type(about)}{'' if name in schema.get('required', []) else ' | None = None'}"
            for name, about in schema["properties"].items()
        ]
        listed = f"*, {', '.join(arguments)}" if arguments else ""
        stubs.append(f"def {tool.name}({listed}) -> Finding: ...  # {tool.headline}")
    return "\n".join(stubs)


def call_schema(executor: Executor, tools: Sequence[Tool], narrow: bool = True) -> dict[str, Any]:
    """The schema of a call of any one of the tools."""
    if narrow:
        return {"anyOf": [action(tool.name, narrow_parameters(executor, tool)) for tool in tools]}
    return action([tool.name for tool in tools], {"type": "object", "additionalProperties": True})


def action(names: str | list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    choice = {"type": "string", "enum": [names] if isinstance(names, str) else names}
    return {
        "type": "object",
        "properties": {"tool": choice, "arguments": arguments},
        "required": ["tool", "arguments"],
        "additionalProperties": False,
    }


def native_offers(executor: Executor, tools: Sequence[Tool], allowance: int) -> list[ToolOffer]:
    """As many of the tools as fit, in order. The rest can be asked for by name."""
    always = [tool for tool in tools if tool.name in ALWAYS_OFFERED]
    ordered = list({tool.name: tool for tool in [*tools[:1], *always, *tools]}.values())
    offers: list[ToolOffer] = []
    for tool in ordered:
        offers.append(ToolOffer(tool.name, tool.description, parameters(executor, tool)))
        if len(offers) > len(always) + 2 and size(offers) > allowance:
            offers.pop()
            break
    if rest := [tool.name for tool in ordered[len(offers) :]]:
        choice = {"type": "array", "items": {"type": "string", "enum": rest}}
        schema = {"type": "object", "properties": {"names": choice}, "required": ["names"]}
        offers.append(ToolOffer("more_tools", "Get other tools by name, to call in your next turn.", schema))
    return [*offers, RECALL]


def size(offers: Sequence[ToolOffer]) -> int:
    # Schemas are regular, and take fewer tokens than data of the same length.
    return tokens(json.dumps([(offer.description, offer.parameters) for offer in offers])) * 3 // 4


def parameters(executor: Executor, tool: Tool) -> dict[str, Any]:
    """The tool's schema, without the filters that could select nothing new in this workspace."""
    schema = _compact(tool.arguments.model_json_schema())
    known = lab_names(executor.lab).choices
    shared = {name for group in tool.groups.values() for name in group.model_fields}
    for name in shared & known.keys():
        if len(known[name]) < 2 and name not in executor.state.linked.slots:
            del schema["properties"][name]
        elif len(known[name]) <= MOST_CHOICES and name != "wafers":
            _restrict(schema["properties"][name], known[name])
    return schema


def narrow_parameters(executor: Executor, tool: Tool) -> dict[str, Any]:
    """A schema for a grammar to hold a small model to.

    Such a model fills every field that it is shown. So it is shown what the tool requires and what the
    question speaks of, with the names and numbers of the question or the evidence as the only choices.
    """
    schema = _compact(tool.arguments.model_json_schema())
    slots = executor.state.linked.slots
    required = schema.get("required", [])
    if "job" not in slots:
        # Findings are the asker's own words, so that a model cannot add an observation of its own.
        slots = slots | {"findings": executor.run.question}
        required = [*required, "query"] if tool.name.startswith("search") else required
    properties = {}
    for name, about in schema["properties"].items():
        values = slots.get(name, [])
        values = values if isinstance(values, list) else [values]
        if not values and name in ("lots", "wafers", "test", "job"):
            column = name.removesuffix("s")
            rows = [row for item in executor.run.evidence for row in item.finding.rows[:MOST_CHOICES]]
            values = list(dict.fromkeys(row[column] for row in rows if row.get(column) is not None))
        if values and "enum" not in about.get("items", about):
            _restrict(about, values)
        if values or name in required:
            bounded = {"maxLength": 400} if about.get("type") == "string" and "enum" not in about else {}
            counted = {"minItems": 1, "maxItems": max(1, len(values))} if "items" in about else {}
            properties[name] = {k: v for k, v in about.items() if k != "description"} | bounded | counted
    needed = [name for name in properties if name in required or name in slots]
    return {"type": "object", "properties": properties, "required": needed, "additionalProperties": False}


def _python_type(schema: dict[str, Any]) -> str:
    if "items" in schema:
        return f"list[{_python_type(schema['items'])}]"
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    return {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}.get(
        schema.get("type", ""), "Any"
    )


def _restrict(schema: dict[str, Any], values: Sequence[Any]) -> None:
    target = schema.get("items", schema)
    target["enum"] = [str(value) for value in values] if target.get("type") == "string" else list(values)


def _compact(schema: dict[str, Any]) -> dict[str, Any]:
    definitions = schema.pop("$defs", {})

    def compact(node: dict[str, Any]) -> dict[str, Any]:
        node = dict(node)
        node.pop("title", None)
        if node.get("default") in (None, [], ""):
            node.pop("default", None)
        options = [option for option in node.pop("anyOf", []) if option.get("type") != "null"]
        if len(options) == 1:
            return compact(options[0] | node)
        if reference := node.pop("$ref", None):
            return compact(definitions[reference.rpartition("/")[2]] | node)
        if options:
            node["anyOf"] = [compact(option) for option in options]
        if "items" in node:
            node["items"] = compact(node["items"])
        if "properties" in node:
            node["properties"] = {name: compact(about) for name, about in node["properties"].items()}
        return node

    return compact(schema)
