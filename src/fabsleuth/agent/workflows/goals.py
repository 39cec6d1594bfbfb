"""Splits a question into its goals, and finds a choice of lots or wafers inside one."""

import re

from fabsleuth.agent.linked import Linked

_OPENS_A_GOAL = (
    "show|give|list|find|check|tell|plot|draw|stack|compare|run|rank|export|draft|explain|rule|confirm|look|see|add|pick"
    "|flag|get|break|work|make|map|say|identify|classify|correlate|split|search|calculate|compute|name"
    "|what|which|why|how|where|when|whether|is|are|was|were|did|does|do|has|have|any|their|its"
)
_BETWEEN_GOALS = re.compile(
    rf"(?<=[.?!;])\s+(?=[^\W\d])|,?\s+(?:and\s+)?then\s+|(?:,\s*(?:and\s+)?|\s+and\s+)(?:also\s+)?(?=(?:{_OPENS_A_GOAL}|for (?:each|those|that|the worst))\b)",
    re.IGNORECASE,
)
MOST_GOALS = 5
SELECTING = ("by", "below", "above", "top", "order")


def split_goals(question: str) -> list[str]:
    """Parts too short to be a goal stay with the one before."""
    goals: list[str] = []
    for part in _BETWEEN_GOALS.split(question):
        if goals and (len(part.split()) < 2 or len(goals) == MOST_GOALS):
            goals[-1] += f" {part}"
        elif part.strip():
            goals.append(part.strip())
    return goals


def chooses_by_yield(linked: Linked) -> bool:
    """Whether the question is about lots or wafers that it picks by yield: "the bins of the worst lot"."""
    rank = r"(?:worst|lowest|best|highest|poorest|bottom)(?:[ -]yield(?:ing)?)?(?: \w+)? (?:lot|wafer)s?"
    bound = r"(?:lots|wafers) (?:\w+ ){0,3}(?:below|under|above|over|less than|<) ?\d|sub-?\d+ ?%? (?:lots|wafers)"
    having = r"(?:lot|wafer)s? with the (?:worst|lowest|best|highest) yield"
    is_asked_for = re.match(r"(?i)\W*(which|what|any) (\w+ )?(lots?|wafers?)\b", linked.masked)
    found = re.search(rf"(?i)\b(?:{rank}|{bound}|{having})", linked.masked)
    return bool(found and not is_asked_for and set(linked.slots.get("by", [])) & {"lot", "wafer"})
