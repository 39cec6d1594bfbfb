"""Runs a workflow's steps, with arguments from the linked names and from earlier steps' rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import refuse_invented_values
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.errors import CannotAnswer, FabsleuthError, UsageError
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import Tool, choices, find_tool, takes_list
from fabsleuth.lab import Lab

MOST_FROM_ROWS = 500


@dataclass
class Outcome:
    """
    Attributes:
        refusal: Why a step that the answer needs could not run.
        unknown_name: Whether that is a name that does not exist, which no planner can mend.
        applied: The slots that some step was given.
        gaps: The tasks of steps that no tool covers.
    """

    evidence: list[Evidence] = field(default_factory=list)
    refusal: str | None = None
    unknown_name: bool = False
    applied: set[str] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)


class _UnknownName(CannotAnswer):
    pass


def run_workflow(
    executor: Executor, workflow: Workflow, linked: Linked, question: str, by_model: bool = False
) -> Outcome:
    outcome = Outcome(refusal=workflow.refusal)
    named = linked.slots.keys() | linked.unknown.keys()
    done: dict[int, Evidence] = {}
    for number, step in enumerate(workflow.steps, 1):
        if (step.when and not named & set(step.when)) or named & set(step.unless):
            continue
        if step.tool is None:
            outcome.gaps.append(step.task)
            continue
        try:
            tool = find_tool(step.tool)
            if reason := tool.missing(executor.lab):
                raise CannotAnswer(reason)
            arguments = _arguments(tool, step, linked, {"question": question}, done, outcome.applied)
            done[number] = executor.call(tool.name, arguments, by_model=by_model)
        except FabsleuthError as error:
            if not step.optional:
                outcome.refusal = str(error)
                outcome.unknown_name = isinstance(error, _UnknownName) or str(error).startswith(
                    "There is no "
                )
                break
    outcome.evidence = list({item.id: item for item in done.values()}.values())
    return outcome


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


def _arguments(
    tool: Tool,
    step: WorkflowStep,
    linked: Linked,
    texts: dict[str, str],
    done: dict[int, Evidence],
    applied: set[str],
) -> dict[str, Any]:
    fields = tool.arguments.model_fields
    for slot, message in linked.unknown.items():
        # An unknown name in any place of a test-data question is a filter that cannot be applied.
        if slot not in step.ignore and (slot in fields or f"${slot}" in step.arguments.values()):
            raise _UnknownName(message)

    arguments: dict[str, Any] = {}
    references = {name: value for name, value in step.arguments.items() if _is_reference(value)}
    arguments |= {name: value for name, value in step.arguments.items() if name not in references}
    for slot, value in linked.slots.items():
        if slot not in step.ignore and (given := fitted(tool, slot, value)) is not None:
            arguments[slot] = given
            if not isinstance(value, list) or value in (given, [given]):
                applied.add(slot)
    for name, reference in references.items():
        source, _, column = reference[1:].partition(".")
        if source.isdigit():
            value = _column(done.get(int(source)), column)
        else:
            value = (linked.slots | texts).get(source)
            applied.add(source)
        if value is not None:
            arguments[tool.argument_named(name)] = fitted(tool, tool.argument_named(name), value)

    if missing := [
        name for name, about in fields.items() if about.is_required() and arguments.get(name) is None
    ]:
        raise CannotAnswer(f"Which {missing[0].replace('_', ' ')} do you mean? Name it in the question.")
    return arguments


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
