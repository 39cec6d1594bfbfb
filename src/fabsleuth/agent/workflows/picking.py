"""Finds a choice of lots or wafers by yield inside a question: "the bins of the worst lot"."""

import re

from fabsleuth.agent.link.text import COUNT
from fabsleuth.agent.link.words import Words, stands_in
from fabsleuth.agent.linked import Linked
from fabsleuth.testdata.scope import Scope

PICKING = ("by", "below", "above", "top", "order")
_BY_DEFAULT = 3


def picking(linked: Linked, words: Words) -> Linked | None:
    """The part of the question that picks, as a question on yield."""
    rank = rf"(?P<rank>{words['lowest']}|best|highest)"
    noun = r"(?P<noun>lot|wafer)(?P<plural>s?)"
    ranked = _first(
        linked.masked,
        rf"{rank}(?:[ -]yield(?:ing)?|[ -]performing)?(?: (?:{COUNT}|sort|<product>))? {noun}",
        rf"{noun} (?:with|that has|that had|having) the {rank} (?:final |sort )?yield",
        rf"{noun} (?:that |which )?(?:yielded|yields|did|came out|performed) (?:the )?{rank}",
    )
    bound = rf"(?:{words['below']}|{words['above']}) ?\d+(?:\.\d+)? ?%?"
    bounded = _first(linked.masked, rf"{noun} (?:\S+ ){{0,3}}{bound}", rf"sub-?\d+ ?%? {noun}")
    is_asked_for = re.match(r"(?i)\W*(which|what|any) (\w+ )?(lots?|wafers?)\b", linked.masked)
    if is_asked_for or not (found := ranked or bounded):
        return None
    slots = {slot: value for slot, value in linked.slots.items() if slot in Scope.model_fields}
    slots["by"] = [found["noun"].lower()]
    if bounded:
        slots |= {slot: linked.slots[slot] for slot in ("below", "above") if slot in linked.slots}
    else:
        slots["order"] = "lowest" if stands_in(words["lowest"], found["rank"]) else "highest"
        slots["top"] = linked.slots.get("top", _BY_DEFAULT) if found["plural"] else 1
    return Linked(slots=slots, unknown=linked.unknown)


def _first(text: str, *patterns: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(rf"(?i)\b{pattern}(?!\w)", text) for pattern in patterns)), None)
