"""Adds the analyses that a question asks for by name, where the router chose only a count or nothing."""

import re
from dataclasses import replace

from fabsleuth.agent.link.words import load_words, stands_in
from fabsleuth.agent.workflows.goals import CLOSE, Goal
from fabsleuth.agent.workflows.library import library
from fabsleuth.lab import Lab

_MOST_CUED = 3
_GENERAL = ("lot_details", "overview")


def with_cued(lab: Lab, goals: list[Goal]) -> list[Goal]:
    words, workflows = load_words(lab.root), library(lab).workflows
    covered = {flow.first_tool(goal.linked.stated) for goal in goals for flow in goal.chosen}
    result = []
    for goal in goals:
        # "Before retest" asks nothing about retests.
        text = re.sub(rf"(?i)\b(?:{words['first_pass']}|{words['last_pass']})", "", goal.linked.masked)
        text = re.sub("[,:]", " and", text)
        cued = [
            workflows[name]
            for name, phrases in words.cues.items()
            if _is_open(goal)
            and name in workflows
            and stands_in(phrases, text)
            and workflows[name].first_tool(goal.linked.stated) not in covered
        ][:_MOST_CUED]
        if not (goal.chosen or cued) and _is_open(goal) and _picks_by_yield(goal):
            cued = [workflows["yield"]]
        covered |= {flow.first_tool(goal.linked.stated) for flow in cued}
        result.append(replace(goal, chosen=[*goal.chosen, *cued]))
    return result


def _picks_by_yield(goal: Goal) -> bool:
    slots = goal.linked.slots.keys()
    is_likely = "yield" in (flow.name for flow, _ in goal.ranked[:2])
    return is_likely and bool(slots & {"below", "above"}) and not slots & {"test", "bin", "parameter"}


def _is_open(goal: Goal) -> bool:
    """Whether the goal is about test data, and may ask for more than was chosen."""
    if not goal.chosen:
        on_test_data = sum(chance for flow, chance in goal.ranked if flow.intent == "test_data")
        return on_test_data >= CLOSE and bool(goal.linked.slots)
    best = goal.chosen[0]
    return best.intent == "test_data" and not best.taught and (best.exact or best.name in _GENERAL)
