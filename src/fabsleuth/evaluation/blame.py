"""Traces a miss to the first component on the question's path that went astray."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from fabsleuth.core.run import Run, Step
from fabsleuth.core.tool import all_tools
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.scoring import Answer, holds, lacking

COMPONENTS = ("link", "routing", "tool", "retrieval", "wording")


def outage(root: Path, run: Run, steps: Sequence[Step]) -> str:
    """What was down during a run. A model that refuses a request, or a run out of time, is no outage."""
    failures = [step.error for step in steps if step.details.get("outage")]
    # A search goes on without a connector that is down, and leaves only a notice of what its client noted.
    noted = [json.loads(file.read_bytes())[1] for file in root.glob("connectors/*.down")]
    return next(filter(None, [*failures, *(message for message in noted if message in run.notices)]), "")


def component(case: Case, answer: Answer) -> str:
    """Of an outside agent, only what it saw is known, so its misses are routing, tool or wording."""
    if answer.run is None:
        if not answer.observations and case.answerable:
            return "routing"
        return "tool" if lacking(case, "\n".join(answer.observations)) else "wording"

    calls = [step.title for step in answer.steps if step.kind in ("tool", "review")]
    tried = answer.tools | {call.partition("(")[0] for call in calls}
    linked = next((step.details for step in answer.steps if step.kind == "link"), {})
    identifiers = re.findall(r"\b[A-Za-z]+-?\d{3,}(?:-\d+)*\b", case.question)
    unread = [name for name in identifiers if not holds(json.dumps([linked, calls]), name)]
    on_course = bool(answer.tools) and (not case.tools or bool(answer.tools & set(case.tools)))
    summaries = "\n".join(item.finding.summary for item in answer.run.evidence) or answer.text
    was_found = case.answerable and on_course and not lacking(case, summaries)

    if was_found and not answer.refused:
        return "wording"
    # A refusal with the answer in hand comes of a condition that could not be read.
    if unread or was_found or (case.answerable and answer.refused and linked.get("unknown")):
        return "link"
    unplaced = any(step.kind == "route" and step.title.endswith("?") for step in answer.steps)
    dropped = any(not holds(" ".join(calls), name) for name in identifiers)
    if not case.answerable or not tried & set(case.tools or tried) or dropped:
        return "routing"
    if unplaced and not answer.usage.model_calls:
        return "routing"
    return "retrieval" if any(map(_retrieves, tried & set(case.tools) or tried)) else "tool"


def _retrieves(name: str) -> bool:
    declared = all_tools().get(name)
    return bool(declared and declared.function.__module__.startswith("fabsleuth.knowledge."))
