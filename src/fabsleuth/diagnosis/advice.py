"""The choice of a method, worded for the engineer."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding
from fabsleuth.diagnosis.case import Case
from fabsleuth.diagnosis.choosing import Choice, choose, within_reach
from fabsleuth.diagnosis.entries import Method, in_sentence, names
from fabsleuth.diagnosis.planning import lead_up
from fabsleuth.diagnosis.results import MODEL_WRITTEN, harms, sources


def method_advice(case: Case) -> Finding:
    choices = choose(case)
    if not choices:
        raise CannotAnswer(
            "The knowledge base has no method for that. Say what is to be found or measured, "
            "such as a short, a void or the make-up of a residue."
        )
    best, *others = choices
    others = [other for other in others if not other.tried and other.harmful <= best.harmful]
    earlier = lead_up(case.guard, best.method)
    opening = [_verdict(best), *_care(case, best.method, earlier)]
    if others:
        opening.append(f"Other ways: {names(other.method for other in others)}.")
    methods = [choice.method for choice in (best, *others)]
    lines = [
        f"{method.name} shows {in_sentence(method.reveals)}. Needs: {in_sentence(method.needs)}."
        + (f" Take care: {harm}." if (harm := harms(case, method)) else "")
        for method in methods
    ]
    rows = [
        {
            "method": choice.method.name,
            "purpose": choice.shows,
            "reveals": choice.method.reveals,
            "needs": choice.method.needs,
            "cost": choice.method.cost,
            "destructive": choice.method.harm == "destroys",
            "destroys": harms(case, choice.method),
            "after": "; ".join(method.short_name for method in lead_up(case.guard, choice.method)),
        }
        for choice in (best, *others)
    ]
    return Finding(
        summary="\n\n".join([" ".join(opening), "\n".join(lines)]),
        rows=rows,
        sources=sources(methods),
        scope=f"already done: {names(case.base.methods[key] for key in case.guard.sample.done) or 'nothing'}",
        caveats=[MODEL_WRITTEN],
        steps=[method.name for method in (*earlier, best.method)],
    )


def _verdict(best: Choice) -> str:
    name = in_sentence(best.method.name)
    if best.tried:
        return f"The method for {best.shows} is {name}, which the question names as done."
    if best.harmful:
        return f"It takes {name} to show {best.shows}, and that may not leave the sample whole."
    return f"Use {name} to show {best.shows}."


def _care(case: Case, method: Method, earlier: list[Method]) -> list[str]:
    """What the method costs the sample, and what must come before it."""
    harm = harms(case, method)
    said = [f"Take care: {harm}."] if harm else []
    if not within_reach(case, method):
        said.append(f"If the site is still covered, exposing it destroys evidence: first do {_all(earlier)}.")
    elif earlier:
        said.append(f"First do {_all(earlier)}.")
    return said or ["It is non-destructive."]


def _all(methods: list[Method]) -> str:
    return ", then ".join(in_sentence(method.short_name) for method in methods)
