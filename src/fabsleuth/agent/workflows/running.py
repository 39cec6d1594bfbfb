"""Runs a workflow's steps, with arguments from the linked names and from earlier steps' rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import QUERY_TOOLS, refuse_invented_values
from fabsleuth.agent.teaching.parameters import bound
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.errors import CannotAnswer, FabsleuthError, UnknownName, UsageError
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import Tool, choices, find_tool, takes_list
from fabsleuth.lab import Lab

MOST_FROM_ROWS = 500
MOST_FURTHER = 4
_TAUGHT_LEADS = 3


@dataclass
class Outcome:
    """
    Attributes:
        leading: The evidence that answers the question.
        refusal: Why a step that the answer needs could not run.
        unknown_name: Whether that is a name that does not exist, which no planner can mend.
        applied: The slots that some step was given, or was meant to go without.
        gaps: The tasks of steps that no tool covers.
    """

    evidence: list[Evidence] = field(default_factory=list)
    leading: list[Evidence] = field(default_factory=list)
    refusal: str | None = None
    unknown_name: bool = False
    applied: set[str] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)

    def add(self, evidence: Evidence, leads: bool) -> None:
        self.leading += [evidence] if (leads or not self.evidence) and evidence not in self.leading else []
        self.evidence += [] if evidence in self.evidence else [evidence]


def run_workflow(
    executor: Executor, workflow: Workflow, linked: Linked, question: str, by_model: bool = False
) -> Outcome:
    if lacking := [slot for slot in workflow.requires if slot not in linked.stated]:
        return Outcome(refusal=next(iter(linked.unknown.values()), _which(lacking[0])))
    try:
        workflow = bound(workflow, linked) if workflow.taught else workflow
    except CannotAnswer as error:
        return Outcome(refusal=str(error), unknown_name=str(error) in linked.unknown.values())
    outcome = Outcome(refusal=workflow.refusal)
    done: dict[int, Evidence] = {}
    for number, step in enumerate(workflow.steps, 1):
        is_off = step.retrieval and not executor.settings.retrieval
        if is_off or not step.applies(linked.stated) or (outcome.refusal and not step.stands_in):
            continue
        if step.tool is None:
            outcome.gaps.append(step.task)
            continue
        try:
            tool = find_tool(step.tool)
            if reason := tool.missing(executor.lab):
                raise CannotAnswer(reason)
            given = _given(workflow, step, linked)
            _check_names(tool, workflow, step, linked)
            arguments, applied = _arguments(tool, step, given, _values(linked, question), done)
            done[number] = executor.call(tool.name, arguments, by_model=by_model)
        except FabsleuthError as error:
            if not (step.optional or step.stands_in or step.retrieval):
                outcome.refusal, outcome.unknown_name = str(error), isinstance(error, UnknownName)
            continue
        if outcome.refusal and all(row.get("strength") == "weak" for row in done[number].finding.rows):
            continue
        outcome.refusal, outcome.unknown_name = None, False
        outcome.add(done[number], step.leads or (workflow.taught and len(outcome.leading) < _TAUGHT_LEADS))
        outcome.applied |= {*applied, *step.ignore}
        for further in _further_calls(arguments, linked, applied):
            _call_too(executor, outcome, tool, further)
    return outcome


def _call_too(executor: Executor, outcome: Outcome, tool: Tool, arguments: dict[str, Any]) -> None:
    try:
        outcome.add(executor.call(tool.name, arguments), leads=True)
    except FabsleuthError as error:
        outcome.refusal, outcome.unknown_name = str(error), isinstance(error, UnknownName)


def _further_calls(
    arguments: dict[str, Any], linked: Linked, applied: dict[str, str]
) -> list[dict[str, Any]]:
    """The same call for the second bin or test of a question, where the tool takes only one."""
    return [
        arguments | {applied[slot]: value}
        for slot, values in linked.further.items()
        if slot in applied and f"other_{slot}" not in applied
        for value in values[:MOST_FURTHER]
    ]


def check_steps(lab: Lab, steps: Sequence[WorkflowStep]) -> None:
    """Raise `UsageError` for the first step that a model wrote and that could not run."""
    for number, step in enumerate(steps, 1):
        if step.tool is None:
            continue
        try:
            tool = find_tool(step.tool)
            if reason := tool.missing(lab):
                raise UsageError(reason)
            references = {tool.argument_named(k): v for k, v in step.arguments.items() if _is_reference(v)}
            if late := [
                v for v in references.values() if v[1].isdigit() and not 0 < int(v[1:].split(".")[0]) < number
            ]:
                raise UsageError(f"{late[0]} does not refer to an earlier step.")
            values = {name: value for name, value in step.arguments.items() if not _is_reference(value)}
            if not any(tool.arguments.model_fields[name].is_required() for name in references):
                tool.validate(values)
                refuse_invented_values(tool.name, values)
        except UsageError as error:
            raise UsageError(f"Step {number}: {error}") from None


def fitted(tool: Tool, name: str, value: Any) -> Any:
    """A slot's value as the tool's argument takes it, or None if it cannot."""
    if name not in tool.arguments.model_fields:
        return None
    annotation = tool.arguments.model_fields[name].annotation
    values = value if isinstance(value, list) else [value]
    if options := choices(annotation):
        values = [item for item in values if item in options]
    return None if not values else values if takes_list(annotation) else values[0]


def _given(workflow: Workflow, step: WorkflowStep, linked: Linked) -> dict[str, Any]:
    """The slots that a step is offered. The names and numbers in a description are no filters."""
    return {
        slot: value
        for slot, value in linked.slots.items()
        if slot not in step.ignore and (slot == "job" or not workflow.free_text)
    }


def _values(linked: Linked, question: str) -> dict[str, Any]:
    return linked.hints | linked.slots | {"question": question}


def _check_names(tool: Tool, workflow: Workflow, step: WorkflowStep, linked: Linked) -> None:
    """A name that does not exist is a filter that cannot be applied. A test matters where one is taken."""
    for slot, message in linked.unknown.items():
        matters = slot != "test" or slot in tool.arguments.model_fields
        if matters and slot not in step.ignore and not workflow.free_text and tool.name not in QUERY_TOOLS:
            raise UnknownName(message)


def _arguments(
    tool: Tool, step: WorkflowStep, slots: dict[str, Any], values: dict[str, Any], done: dict[int, Evidence]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The call's arguments, and for each slot that is held in full, the argument that holds it."""
    fields = tool.arguments.model_fields
    arguments, from_rows, applied = {}, {}, {}
    for key, value in step.arguments.items():
        name = tool.argument_named(key)
        if not _is_reference(value):
            arguments[name] = value
        elif value[1].isdigit():
            number, _, column = value[1:].partition(".")
            from_rows[name] = fitted(tool, name, _column(done.get(int(number)), column))
        elif value[1:] in values:
            arguments[name] = fitted(tool, name, values[value[1:]])
            applied[value[1:]] = name
    for slot, value in slots.items():
        name = slot if slot in fields else slot.removesuffix("s")
        if (given := fitted(tool, name, value)) is not None:
            arguments[name] = given
            applied |= {slot: name} if value in (given, [given]) or [value] == given else {}
    arguments |= from_rows
    for name, about in fields.items():
        if about.is_required() and arguments.get(name) is None:
            raise CannotAnswer(_which(name))
    return arguments, applied


def _which(slot: str) -> str:
    return f"Which {slot.replace('_', ' ')} do you mean? Name it in the question."


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\$(\d+\.)?[a-z_]+", value))


def _column(evidence: Evidence | None, column: str) -> list[Any]:
    rows = evidence.finding.rows if evidence else []
    values = [
        f"{row['lot']}/{row[column]}" if column == "wafer" and row.get("lot") else row[column]
        for row in rows
        if row.get(column) is not None
    ]
    if not values:
        raise CannotAnswer(f"The step before found no {column.replace('_', ' ')} to go on with.")
    return list(dict.fromkeys(values))[:MOST_FROM_ROWS]
