"""Turns the names in a workflow written for one question into parameters, and fills them for another.

In a written query, `$lots` stands for all the lots that a question names and `$lots.2` for the second.
"""

import json
import re
from typing import Any

from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import QUERY_TOOLS
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.errors import CannotAnswer, UnknownName, UsageError
from fabsleuth.core.tool import all_tools
from fabsleuth.core.wording import count
from fabsleuth.store.warehouse import literal
from fabsleuth.testdata.names import wafer_key

_TEXT = {"sql": r"'(?:[^']|'')*'", "cypher": r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""}
_LIST = {"sql": "IN ({})", "cypher": "IN [{}]"}
_NUMBER = r"(?<![\w.$])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w.])"
_PARAMETER = r"\$([a-z_]+)(?:\.([1-9]\d*))?"
# Slots that say how to present an answer. A step keeps its own value for these.
_FORM = {"by", "order", "first_pass", "bin_kind", "top"}
_SHAPING = {*_FORM, "below", "above", "bin", "test"}
_SUBJECTS = ("$lots", "$job", "$image")
_FREE_TEXT = ("query", "findings", "question")
# A number or a wafer's key is a parameter only after the words that compare it.
_CONTEXT = {
    "bin": "bin",
    "sites": "site",
    "wafers": "wafer",
    "temperatures": "temp",
    "test": "number",
    "x": r"\bx\b",
    "y": r"\by\b",
    "below": "<",
    "above": ">",
    "top": "limit",
    "last_lots": "limit",
}


def generalised(workflow: Workflow, linked: Linked, question: str) -> Workflow:
    """The workflow with what the question named replaced by parameters. Doing it twice changes nothing."""
    steps = [_step(step, linked, question) for step in workflow.steps]
    # What was taught for one lot or job must not run on all of them when a question names none.
    subjects = {value[1:] for step in steps for value in step.arguments.values() if value in _SUBJECTS}
    return workflow.model_copy(update={"steps": steps, "requires": sorted({*workflow.requires, *subjects})})


def fixed_names(workflow: Workflow, linked: Linked) -> list[str]:
    """Names from the question that a step still holds, so that it would always answer about them."""
    held = (
        value
        for step in workflow.steps
        for name, value in step.arguments.items()
        if name not in linked.slots or name in step.ignore
    )
    written = json.dumps(list(held), ensure_ascii=False, default=str)
    return [
        value
        for slot, values in named(linked).items()
        for value in _listed(values)
        if slot not in (*_FORM, "stage", "wafers")
        and isinstance(value, str)
        and not value.isdecimal()
        and re.search(rf"(?i)(?<![^\W_]){re.escape(value)}(?![^\W_])", written)
    ]


def bound(workflow: Workflow, linked: Linked) -> Workflow:
    """The workflow with its parameters filled from a question. Raises CannotAnswer if they cannot be."""
    used: dict[str, set[int]] = {}
    steps, names = [_filled(step, linked, used) for step in workflow.steps], named(linked)
    for slot, places in used.items():
        if 0 not in places and len(_listed(names[slot])) > max(places):
            raise CannotAnswer(
                f"The workflow {workflow.name} takes {count(max(places), _noun(slot))} at a time."
            )
    if any(step.tool in QUERY_TOOLS for step in steps):
        refuse_unknown_names(linked)
        _refuse_what_is_fixed(workflow, linked, {*used})
    return workflow.model_copy(update={"steps": steps})


def named(linked: Linked) -> dict[str, Any]:
    """The slots, with the second bin or test of a question beside the first."""
    return linked.slots | {
        slot: [linked.slots[slot], *more] for slot, more in linked.further.items() if slot in linked.slots
    }


def refuse_unknown_names(linked: Linked) -> None:
    """A query checks no names: it would count nothing, or leave the filter out."""
    for slot, message in linked.unknown.items():
        if slot != "test":
            raise UnknownName(message)


def _refuse_what_is_fixed(workflow: Workflow, linked: Linked, used: set[str]) -> None:
    """A query cannot take a number or a kind of name that its example did not have."""
    examples, names = " ".join(workflow.examples), named(linked)
    for step in workflow.steps:
        if step.tool not in QUERY_TOOLS and (tool := all_tools().get(step.tool or "")):
            used |= (names.keys() & tool.arguments.model_fields.keys() & _SHAPING) - {*step.ignore}
    taken = " ".join(str(value) for slot in used for value in _listed(names[slot]))
    stray = [f"{number:g}" for number in sorted(_numbers(linked.masked) - _numbers(f"{examples} {taken}"))]
    if any(mask not in examples for mask in re.findall(r"<\w+>", linked.masked)):
        stray += [f"the {_noun(slot)}" for slot in names if slot not in (*used, *_FORM)]
    if stray:
        raise CannotAnswer(
            f"The query of the workflow {workflow.name} has no parameter for {stray[0]}. "
            f'It was written for "{workflow.examples[0]}".'
        )


def filled_query(query: str, language: str, linked: Linked) -> str:
    """A query with its parameters filled, for a model that copies them from an example."""
    try:
        return str(
            _filled(WorkflowStep(tool=language, arguments={"query": query}), linked, {}).arguments["query"]
        )
    except CannotAnswer:
        raise UsageError(
            "The query has a $parameter that the question does not give. Write values."
        ) from None


def _step(step: WorkflowStep, linked: Linked, question: str) -> WorkflowStep:
    tool = all_tools().get(step.tool or "")
    if tool is None:
        return step
    arguments = {tool.argument_named(name): value for name, value in step.arguments.items()}
    ignore = set(step.ignore)
    if tool.name in QUERY_TOOLS:
        arguments["query"] = _parameterised(str(arguments["query"]), tool.name, linked)
        return step.model_copy(update={"arguments": arguments})
    # Evidence is numbered anew in each run.
    arguments.pop("evidence", None)
    for name, value in arguments.items():
        given, asked_for = _keys(value), _keys(named(linked).get(name))
        if str(value).startswith("$"):
            continue
        if name in _FREE_TEXT:
            own, asked = (set(re.findall(r"\w+", text.casefold())) for text in (str(value), question))
            arguments[name] = "$question" if len(own & asked) > len(own) / 2 else value
        elif name in _FORM:
            ignore |= {name} if given != asked_for and (asked_for or name == "by") else set()
        elif asked_for and given == asked_for:
            # A test or a threshold stays as the default, which a question's own outranks.
            arguments[name] = value if name in _SHAPING else f"${name}"
        elif len(given) == 1 and given[0] in asked_for:
            arguments[name] = f"${name}.{asked_for.index(given[0]) + 1}"
            ignore.add(name)
        elif source := next((slot for slot in _kin(name) if given == _keys(linked.slots.get(slot))), None):
            arguments[name] = f"${source}"
        elif asked_for:
            ignore.add(name)
    # What one step asked for, such as a grouping or a threshold, must not reach the others.
    ignore |= (_SHAPING & linked.slots.keys() & tool.arguments.model_fields.keys()) - arguments.keys()
    return step.model_copy(update={"arguments": arguments, "ignore": sorted(ignore)})


def _parameterised(query: str, language: str, linked: Linked) -> str:
    def parameter(found: re.Match[str]) -> str:
        is_text = found[0][0] in "'\""
        value = found[0][1:-1].replace("''", "'") if is_text else found[0]
        before = re.split(r"(?i)\b(?:and|or|where|having|when|from)\b", query[: found.start()])[-1]
        if not is_text and not re.search(r"(?i)(?:[<>=:]|\blimit|\bin\s*[(\[][\d\s,]*)\s*$", before):
            return found[0]
        for slot, values in named(linked).items():
            keys = _keys(in_query(slot, values))
            if slot in _FORM - {"top"} or (key := _keys(value)[0]) not in keys:
                continue
            if (is_text and not value.isdecimal()) or re.search(
                _CONTEXT.get(slot, _noun(slot)), before[-40:], re.IGNORECASE
            ):
                return f"${slot}.{keys.index(key) + 1}" if isinstance(values, list) else f"${slot}"
        return found[0]

    query = re.sub(rf"{_TEXT[language]}|{_NUMBER}", parameter, query, flags=re.IGNORECASE)
    for slot, values in named(linked).items():
        if isinstance(linked.slots[slot], list):
            every = r"\s*,\s*".join(rf"\${slot}\.{n}" for n in range(1, len(values) + 1))
            alone = rf"|\s*(?<![<>!])=\s*{every}\b" if len(values) == 1 else ""
            whole = f" {_LIST[language].format(f'${slot}')}"
            query = re.sub(rf"(?i)\s+in\s*[(\[]\s*{every}\s*[)\]]{alone}", whole, query)
    return query


def _filled(step: WorkflowStep, linked: Linked, used: dict[str, set[int]]) -> WorkflowStep:
    slots: set[str] = set()

    def values_of(found: re.Match[str]) -> list[Any]:
        slot, place = found[1], int(found[2] or 0)
        values = _listed(named(linked).get(slot))
        # A bare `$bin` stands where one value does, so a second bin cannot join it.
        place = place or int(not isinstance(linked.slots.get(slot), list))
        if slot in linked.unknown or len(values) < max(1, place):
            which = f"Which {'other ' if values else ''}{_noun(slot)} do you mean? Name it in the question."
            raise CannotAnswer(linked.unknown.get(slot, which))
        used.setdefault(slot, set()).add(place)
        slots.add(slot)
        return values[place - 1 : place] if place else values

    def quoted(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return ", ".join(_constant(value, language) for value in in_query(found[1], values_of(found)))

    arguments, language = dict(step.arguments), step.tool or ""
    if language in QUERY_TOOLS:
        query = str(arguments.get("query", ""))
        arguments["query"] = re.sub(rf"{_TEXT[language]}|{_PARAMETER}", quoted, query)
        of_lots = {wafer.rpartition("/")[0] for wafer in linked.slots.get("wafers", [])} - {""}
        selected = set(linked.slots["lots"]) if "lots" in slots else set()
        if "wafers" in slots and of_lots and (len(of_lots) > 1 or of_lots != selected):
            raise CannotAnswer('The query takes wafers by their number. Name them as "lot A1 wafer 3".')
    for name, value in step.arguments.items():
        if (found := re.fullmatch(_PARAMETER, str(value))) and found[2]:
            arguments[name] = values_of(found)[0]
    return step.model_copy(update={"arguments": arguments, "ignore": sorted({*step.ignore, *slots})})


def _constant(value: Any, language: str) -> str:
    if isinstance(value, int | float):
        return f"({value!r})" if value < 0 else repr(value)
    if language == "sql":
        return literal(str(value))
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def in_query(slot: str, values: Any) -> list[Any]:
    """A query compares `wafer_key`, where a tool takes a wafer in any spelling."""
    if slot != "wafers":
        return _listed(values)
    return [wafer_key(wafer, lot) for lot, _, wafer in (str(v).rpartition("/") for v in _listed(values))]


def _kin(name: str) -> list[str]:
    return [f"{name}s", f"other_{name}", name.removeprefix("other_")]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _keys(value: Any) -> list[str]:
    """Values as they are compared: 85, 85.0 and "85" are one, and letter case does not count."""
    return [re.sub(r"^(-?\d+)\.0+$", r"\1", str(item).casefold()) for item in _listed(value)]


def _numbers(text: str) -> set[float]:
    return {float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d+)?", text)}


def _noun(slot: str) -> str:
    nouns = {"below": "upper bound", "above": "lower bound", "since": "period", "until": "period"}
    return nouns.get(slot) or slot.removesuffix("s").replace("_", " ")
