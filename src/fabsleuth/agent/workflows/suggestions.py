"""Questions that can be answered here, made from the workflows' examples and the loaded names."""

import re
from collections.abc import Iterable

from fabsleuth.agent.names import lab_names
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.tool import all_tools
from fabsleuth.lab import Lab


def example_questions(lab: Lab, workflows: Iterable[Workflow], most: int) -> list[str]:
    """One question from each of the first workflows whose tools work in this lab."""
    names = lab_names(lab)
    lots, tests = names.choices["lots"], names.of("test")
    fillers = ({"<lot>": f"lot {lots[-1]}"} if lots else {}) | (
        {"<test>": " ".join(min(tests).split())} if tests else {}
    )
    questions = []
    for workflow in workflows:
        needed = [step for step in workflow.steps if not (step.optional or step.retrieval)]
        tools = [all_tools().get(step.tool or "") for step in needed]
        if not tools or any(tool is None or tool.missing(lab) for tool in tools):
            continue
        filled = (
            re.sub(r"<\w+>", lambda mask: fillers.get(mask[0], mask[0]), text)
            for text in workflow.examples
            if all(text.count(mask) < 2 for mask in fillers)
        )
        questions += [text for text in filled if not re.search(r"<\w+>", text)][:1]
        if len(questions) == most:
            break
    return questions
