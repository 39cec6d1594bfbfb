"""Traces a miss to the first component on the question's path that went astray."""

import json
import re
from collections.abc import Sequence

from fabsleuth.core.run import Run, Step
from fabsleuth.core.tool import all_tools
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.scoring import Answer, Score, holds, lacking

COMPONENTS = ("link", "routing", "tool", "retrieval", "wording")


def outage(run: Run, steps: Sequence[Step]) -> str:
    """What was down during a run. A model that refuses a request, or a run out of time, is no outage."""
    if any("stopped at its limit" in notice for notice in run.notices):
        return ""
    return next((step.error or "" for step in steps if step.details.get("outage")), "")


def component(case: Case, answer: Answer, scored: Score) -> str:
    """Of an outside agent, only what it saw is known, so its misses are routing, tool or wording."""
    if answer.run is None:
        if not answer.observations and case.answerable:
            return "routing"
        return "tool" if lacking(case, "\n".join(answer.observations)) else "wording"

    evidence = answer.run.evidence
    used = {item.tool for item in evidence}
    tried = used | {step.title.partition("(")[0] for step in answer.steps if step.kind == "tool"}
    found = "\n".join(item.finding.summary for item in evidence)
    on_course = not case.tools or bool(used & set(case.tools))
    if case.answerable and not answer.refused and on_course and evidence and not lacking(case, found):
        return "wording"
    if _misread(case, answer):
        return "link"
    if not case.answerable or not tried or (case.tools and not tried & set(case.tools)):
        return "routing"
    if not answer.refused and not lacking(case, "\n".join(answer.observations)) and not scored.anywhere:
        return "wording"
    return "retrieval" if any(map(_retrieves, tried & set(case.tools) or tried)) else "tool"


def _misread(case: Case, answer: Answer) -> bool:
    """A name or condition was not understood, or an identifier in the question was passed over."""
    linked = next((step.details for step in answer.steps if step.kind == "link"), {})
    if case.answerable and (linked.get("unknown") or linked.get("unread")):
        return True
    calls = [step.title for step in answer.steps if step.kind == "tool"]
    taken = json.dumps([linked.get("slots"), linked.get("unknown"), calls], ensure_ascii=False)
    identifiers = re.findall(r"\b[A-Za-z]+-?\d{3,}\b", case.question)
    return any(not holds(taken, name) for name in identifiers)


def _retrieves(name: str) -> bool:
    declared = all_tools().get(name)
    return bool(declared and declared.function.__module__.startswith("fabsleuth.knowledge."))
