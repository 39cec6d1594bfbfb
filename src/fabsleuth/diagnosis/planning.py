"""Choosing the methods that best separate the hypotheses for their cost, and putting them in a safe order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fabsleuth.diagnosis.entries import Mechanism, Method
from fabsleuth.diagnosis.ranking import Hypothesis
from fabsleuth.diagnosis.safety import OPENER, Guard

_CONSIDERED = 6
_CHOSEN = 5
# However sure the ranking is, a finding still has to be confirmed against the unexpected.
_LEAST_DOUBT = 0.3
# The chance that a mechanism's first confirming method shows it, and the fall from each method to the next.
_FIRST_SHOWS, _FALL = 0.9, 0.85
_COST_POWER = 0.3
# A method is worth planning while it has this share of the best one's value.
_WORTHWHILE = 0.2
# The same for a harmless method that would hold up a destructive best one.
_WORTH_WAITING = 0.6
_OVERTAKEN = 0.15
_COSTLY = 3
_DELAYER, _RECORD, _RECORD_INSIDE = "delayer", "visual", "optical"
_SECTIONS = ("xsection", "lap")
_USUAL_START = ("visual", "curve", "xray", "sam")
_SEEING_IN = (*_USUAL_START, "ct", "irmicro")


@dataclass
class PlannedStep:
    """`bits` is what the step is expected to tell. `needed_by` are the steps that wait for it.

    `shows` is what the user asked to find, if this step finds it.
    """

    method: Method
    tests: list[Mechanism] = field(default_factory=list)
    bits: float = 0.0
    shows: str = ""
    after: list[Method] = field(default_factory=list)
    needed_by: list[Method] = field(default_factory=list)


def plan(guard: Guard, hypotheses: Sequence[Hypothesis], sought: Method | None = None) -> list[PlannedStep]:
    """The steps in the order to do them. The first one never harms the sample.

    Args:
        sought: A method that was asked for, which comes as early as is safe.
    """
    leading = hypotheses[:_CONSIDERED]
    steps: dict[str, PlannedStep] = {}
    chosen = _choose(guard, leading)
    if sought:
        chosen = [sought, *(method for method in chosen if method is not sought)]
    for method in chosen:
        _add(guard, method, steps, ())
    ordered = _order(guard, steps, chosen)
    if sought:
        path = [*lead_up(guard, sought), sought]
        if all(method.harm == "none" for method in path):
            ordered.sort(key=lambda step: step.method not in path)
    if not ordered or ordered[0].method.harm != "none" or (guard.sample.said_untouched and not guard.exposed):
        record = guard.base.methods[_RECORD_INSIDE if guard.opened else _RECORD]
        ordered = [step for step in ordered if step.method is not record]
        ordered.insert(0, PlannedStep(record, needed_by=[step.method for step in ordered[:1]]))
    beliefs = _beliefs(leading)
    for step in ordered:
        step.tests = [m for m in guard.plausible if step.method.id in m.confirm]
        step.bits = information(beliefs, _shows(step.method, leading))
    return ordered


def lead_up(guard: Guard, method: Method) -> list[Method]:
    """All that must be done before a method, in order."""
    steps: dict[str, PlannedStep] = {}
    if guard.sample.said_untouched and not guard.exposed:
        _add(guard, guard.base.methods[_RECORD], steps, ())
    last = _add(guard, method, steps, ())
    return [step.method for step in _order(guard, steps, [method]) if step.method is not last]


def information(beliefs: Mapping[str, float], shows: Mapping[str, float]) -> float:
    """The mutual information, in bits, between the mechanism and a method's result.

    The method shows the signature of the true mechanism with the chance in `shows`, and otherwise nothing.
    """

    def surprise(chance: float) -> float:
        return -chance * math.log2(chance) if chance > 0 else 0.0

    seen = [beliefs[key] * chance for key, chance in shows.items()]
    noise = sum(beliefs[key] * (surprise(chance) + surprise(1 - chance)) for key, chance in shows.items())
    return sum(map(surprise, seen)) + surprise(1 - sum(seen)) - noise


def _beliefs(leading: Sequence[Hypothesis]) -> dict[str, float]:
    total = sum(hypothesis.probability for hypothesis in leading)
    return {h.mechanism.id: (1 - _LEAST_DOUBT) * h.probability / total for h in leading}


def _shows(method: Method, leading: Sequence[Hypothesis]) -> dict[str, float]:
    return {
        h.mechanism.id: _FIRST_SHOWS * _FALL ** h.mechanism.confirm.index(method.id)
        for h in leading
        if method.id in h.mechanism.confirm
    }


def _choose(guard: Guard, leading: Sequence[Hypothesis]) -> list[Method]:
    """The most telling methods for their cost, best first. What checks for a test artefact leads."""
    methods = guard.base.methods

    def usable(keys: Sequence[str]) -> list[Method]:
        listed = [methods[key] for key in dict.fromkeys(keys) if key not in guard.sample.done]
        return [
            m
            for m in listed
            if guard.possible(m) and not (m.access == "opens" and (guard.opened or guard.seen_inside))
        ]

    beliefs = _beliefs(leading)
    candidates = usable([key for mechanism in guard.plausible for key in mechanism.confirm])
    value = {m.id: information(beliefs, _shows(m, leading)) / m.cost**_COST_POWER for m in candidates}
    for method in candidates:
        if method.id in guard.covered() and method.access != "surface":
            value[method.id] = 0
        elif _overtaken(guard, method):
            value[method.id] *= _OVERTAKEN
    candidates.sort(key=lambda method: -value[method.id])
    worthwhile = [m for m in candidates[:_CHOSEN] if value[m.id] >= _WORTHWHILE * value[candidates[0].id]]
    worthwhile = [m for m in worthwhile if not _only_delays(m, worthwhile[0], value)]
    artefacts = [m for m in guard.plausible if guard.base.families[m.family].artefact]
    checks = usable(artefacts[0].confirm)[:1] if artefacts else []
    return checks + [m for m in worthwhile if m not in checks] or usable(_USUAL_START)


def _only_delays(method: Method, best: Method, value: Mapping[str, float]) -> bool:
    """Whether a harmless method, which would go ahead of the decisive one, adds too little to wait for."""
    ahead = best.harm == "destroys" and method.harm == "none"
    return ahead and value[method.id] < _WORTH_WAITING * value[best.id]


def _overtaken(guard: Guard, method: Method) -> bool:
    """Whether the analysis is past the method: the site is found, or it is in plain view."""
    in_view = guard.seen_inside or guard.cut or guard.opened
    return (method.locates and guard.located) or (in_view and method.id in _SEEING_IN)


def _add(guard: Guard, method: Method, steps: dict[str, PlannedStep], waiting: tuple[str, ...]) -> Method:
    """Put a method in the plan with all that it waits for, and return the one that went in."""
    method = guard.replacement(method)
    if method.access == "opens":
        method = next((step.method for step in steps.values() if step.method.access == "opens"), method)
    if method.id not in steps:
        step = steps[method.id] = PlannedStep(method)
        for earlier in _access(guard, method, steps):
            if earlier.id not in waiting:
                step.after.append(_add(guard, earlier, steps, (*waiting, method.id)))
        for key in [earlier.id for earlier in guard.waits_for(method)]:
            # A planned method that does the same job saves a step.
            same = [s.method for s in steps.values() if key in (s.method.id, *s.method.counts_as)]
            usable = [m for m in same if m.id not in (*waiting, method.id) and m.access != "layers"]
            if key not in waiting:
                earlier = usable[0] if usable else guard.base.methods[key]
                step.after.append(_add(guard, earlier, steps, (*waiting, method.id)))
        step.after = list({earlier.id: earlier for earlier in step.after}.values())
        for earlier in step.after:
            steps[earlier.id].needed_by.append(method)
    return method


def _access(guard: Guard, method: Method, steps: Mapping[str, PlannedStep]) -> list[Method]:
    """What must be removed before the method can see its site."""
    methods = guard.base.methods
    if method.access == "layers" and not guard.delayered:
        return [methods[_DELAYER]]
    if not guard.closed():
        return []
    cuts = [methods[key] for key in _SECTIONS if key in steps]
    if method.access == "surface" and cuts and not any(s.method.access == "opens" for s in steps.values()):
        return cuts[:1]
    return [methods[OPENER]] if method.access in ("surface", "inside") else []


def _order(guard: Guard, steps: Mapping[str, PlannedStep], chosen: Sequence[Method]) -> list[PlannedStep]:
    """Each step after those that it waits for; among those that are free, the gentlest, then the best."""
    ranks: dict[str, float] = {guard.replacement(method).id: place for place, method in enumerate(chosen)}
    # The part is photographed before it goes into water or a vacuum.
    for key in ranks.keys() & {"sam", "sem", "eds"}:
        if key == "sam" or not guard.buried:
            ranks[_RECORD] = min(ranks.get(_RECORD, math.inf), ranks[key] - 0.5)

    ordered: list[PlannedStep] = []
    left = dict(steps)

    def priority(step: PlannedStep) -> tuple[bool, int, float]:
        rank = ranks.get(step.method.id, len(ranks))
        # A costly experiment on other parts is designed from what the better steps show.
        costly = not step.method.uses_sample and step.method.cost >= _COSTLY
        early = costly and not guard.located and any(ranks.get(key, rank) < rank for key in left)
        return early, _severity(step), rank

    while left:
        free = [step for step in left.values() if not any(earlier.id in left for earlier in step.after)]
        ordered.append(left.pop(min(free, key=priority).method.id))
    return ordered


def _severity(step: PlannedStep) -> int:
    """Opening leaves the part working, work on the die spends one site, and a cut from outside ends it."""
    method = step.method
    if method.harm != "destroys":
        return 0 if method.harm == "none" else 1
    if method.access == "outside":
        return 10
    return 2 if method.access == "opens" or step.needed_by else 2 + method.cost
