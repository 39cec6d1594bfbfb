"""Checks a workflow that a person edited, confirmed or imported, and puts it in the library."""

import re
from itertools import count

from fabsleuth.agent.link import link
from fabsleuth.agent.literals import QUERY_TOOLS, refuse_invented_values
from fabsleuth.agent.names import lab_names
from fabsleuth.agent.teaching.lessons import Lesson, Lessons
from fabsleuth.agent.teaching.likeness import content_words
from fabsleuth.agent.teaching.parameters import fixed_names, generalised
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import UsageError
from fabsleuth.core.tool import find_tool
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab

MOST_STEPS = 30


def revise(lab: Lab, lesson: Lesson, workflow: Workflow) -> Lesson:
    """Store an edit. A confirmed workflow keeps its name and takes effect at once."""
    if lesson.status == "confirmed":
        return confirm(lab, lesson, lesson.confirmed_by, lesson.workflow.name, workflow)
    return Lessons(lab).save(lesson.model_copy(update={"workflow": _checked(lab, workflow, lesson.question)}))


def confirm(lab: Lab, lesson: Lesson, by: str, name: str | None, workflow: Workflow) -> Lesson:
    store, taken = Lessons(lab), library(lab).workflows
    own = lesson.workflow.name if lesson.status == "confirmed" else None
    options = (f"{workflow.name}_{n}" if n > 1 else workflow.name for n in count(1))
    name = name or own or next(option for option in options if option not in taken)
    if name != own and (name in taken or store.path(name).exists()):
        raise UsageError(f"There is already a workflow {name}. Choose another name.")
    workflow = _checked(lab, workflow, lesson.question)
    if fixed := fixed_names(workflow, link(lab, lesson.question)):
        raise UsageError(
            f"A step holds {listing(fixed)} in a form that cannot become a parameter, so it would give the "
            "same answer to every question. Edit it to compare with a parameter, as in lot IN ($lots)."
        )
    written = set(re.findall(r"[\w.-]+", str([step.arguments for step in workflow.steps])))
    if lots := [lot for lot in lab_names(lab).of("lots") if lot in written and not lot.isdecimal()]:
        lab.notice(f"A step names {listing(lots)}, which its question does not. It will every time.")
    # A file with dozens of examples, written by hand for the router, stays the router's.
    workflow = workflow.model_copy(update={"name": name, "taught": not own or lesson.workflow.taught})
    confirmed = store.save(
        lesson.model_copy(update={"workflow": workflow, "status": "confirmed", "confirmed_by": by})
    )
    if own and own != name:
        store.path(own).unlink(missing_ok=True)
    return confirmed


def withdraw(lab: Lab, lesson: Lesson) -> Lesson:
    """Reject a question or a draft, or take a workflow out of the library. Its text stays in the store."""
    store = Lessons(lab)
    rejected = store.save(lesson.model_copy(update={"status": "rejected"}))
    if lesson.status == "confirmed":
        store.path(lesson.workflow.name).unlink(missing_ok=True)
    return rejected


def name_for(masked: str) -> str:
    words = [
        word for word in content_words(re.sub(r"<\w+>", " ", masked)) if word.isascii() and word.isalpha()
    ]
    return "_".join(list(dict.fromkeys(words))[:4])[:50] or "workflow"


def _checked(lab: Lab, workflow: Workflow, question: str) -> Workflow:
    """The workflow with its names masked or made parameters. Raises UsageError for a step that cannot run.

    A tool's data need not be loaded yet, so that a lab can import workflows first.
    """
    if not 0 < len(workflow.steps) <= MOST_STEPS or not workflow.examples:
        raise UsageError(f"A workflow has an example question and 1 to {MOST_STEPS} steps.")
    for number, step in enumerate(workflow.steps, 1):
        try:
            if step.tool is None:
                if not step.task:
                    raise UsageError("A step has a tool, or a task that says what no tool covers.")
                continue
            tool = find_tool(step.tool)
            given = {tool.argument_named(name): value for name, value in step.arguments.items()}
            later = {name: value for name, value in given.items() if re.fullmatch(r"\$[\w.]+", str(value))}
            for value in later.values():
                if (source := re.match(r"\$(\d+)", value)) and not 0 < int(source[1]) < number:
                    raise UsageError(f"{value} does not refer to an earlier step.")
            values = {name: value for name, value in given.items() if name not in later}
            required = {name for name, field in tool.arguments.model_fields.items() if field.is_required()}
            if tool.name in QUERY_TOOLS or required <= values.keys():
                tool.validate(values)
                refuse_invented_values(tool.name, values)
        except UsageError as error:
            raise UsageError(f"Step {number}: {error}") from None
    examples = [text if re.search(r"<\w+>", text) else link(lab, text).masked for text in workflow.examples]
    workflow = workflow.model_copy(update={"examples": list(dict.fromkeys(examples))})
    return generalised(workflow, link(lab, question), question)
