"""Which method shows what a question asks for, given the sample's state and the asker's conditions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from fabsleuth.diagnosis.case import Case
from fabsleuth.diagnosis.entries import Method, in_sentence
from fabsleuth.diagnosis.phrases import Match, denied, longest

# "What is it made of" says more about the method than "a particle" does.
_WEIGHTS = {"question": 2.5, "defect": 1.0, "trait": 0.5}
# Beside 1 for a purpose in the sentence that asks.
_BACKGROUND, _NOT_SEEN, _NAMED_MECHANISM = 0.7, 0.25, 0.4
# The fall from each of a purpose's methods to the next.
_FALL = 0.75
# What is left of a method's score when it breaks a condition, suits the sample badly, or needs preparation.
_BARRED, _UNSUITED, _UNPREPARED = 0.05, 0.5, 0.85
# An alternative has this share of the best method's score.
_WORTH_NAMING = 0.3
_MOST = 4


@dataclass(frozen=True)
class Choice:
    """`shows` is the purpose that it serves best. A `harmful` one breaks a wish to keep the sample."""

    method: Method
    shows: str
    score: float
    tried: bool
    harmful: bool


class _Use(NamedTuple):
    label: str
    methods: Sequence[str]
    weight: float
    is_trait: bool = False


def choose(case: Case) -> list[Choice]:
    """The methods that fit, best first."""
    base, guard = case.base, case.guard
    cues = base.cues.find(case.reading.words)
    fits: dict[str, list[tuple[float, str]]] = defaultdict(list)
    traits: dict[str, float] = defaultdict(float)
    for use in _uses(case, cues):
        for place, key in enumerate(use.methods):
            if use.is_trait:
                traits[key] += use.weight
            else:
                method = guard.replacement(base.methods[key])
                fits[method.id].append((use.weight * _FALL**place, use.label))

    said = {cue.key for cue in cues if not denied(case.reading.words, cue)}
    gentle = any(cue.key == "harmless" for cue in cues) or guard.sample.said_sealed
    tried = set(guard.sample.done) - _compared(case)
    choices = []
    for key, served in fits.items():
        method = base.methods[key]
        if not method.available or (method.access == "unopened" and guard.opened):
            continue
        spoils = method.harm == "destroys" and method.uses_sample and method.access != "opens"
        harmful = gentle and (spoils or not within_reach(case, method, assume_closed=True))
        score = sum(weight for weight, _ in served) * (1 + traits[key]) * _suitability(case, method)
        if harmful or key in tried:
            score *= _BARRED
        if "destructive" in said and not gentle and method.harm != "destroys":
            score *= _UNSUITED**2
        if "cheap" in said:
            score /= method.cost
        choices.append(Choice(method, max(served)[1], score, key in tried, harmful))
    choices.sort(key=lambda choice: -choice.score)
    return [choice for choice in choices[:_MOST] if choice.score >= _WORTH_NAMING * choices[0].score]


def sought(case: Case) -> Choice | None:
    """The method to use, if the findings also ask how to find something."""
    if not any(cue.key == "seeking" for cue in case.base.cues.find(case.reading.words)):
        return None
    return next((choice for choice in choose(case)[:1] if not choice.tried), None)


def within_reach(case: Case, method: Method, assume_closed: bool = False) -> bool:
    """Whether the method can see its site with nothing more removed."""
    guard = case.guard
    if method.access == "layers":
        return guard.delayered
    if method.access == "inside" and assume_closed:
        return guard.exposed
    return method.access not in ("inside", "surface") or not guard.closed()


def _uses(case: Case, cues: Sequence[Match]) -> Iterator[_Use]:
    base, words = case.base, case.reading.words
    asking = {words[cue.places[0]].sentence for cue in cues if cue.key == "seeking"}
    idioms = [set(cue.places) for cue in cues if cue.key in ("idioms", "harmless")]
    found = [m for m in base.purpose_phrases.find(words) if not any(set(m.places) < each for each in idioms)]
    traits = [match for match in found if base.purposes[match.key].kind == "trait"]
    weights: dict[str, float] = defaultdict(float)
    for match in longest([match for match in found if match not in traits]) + traits:
        focus = 1 if not asking or words[match.places[0]].sentence in asking else _BACKGROUND
        weights[match.key] = max(weights[match.key], _NOT_SEEN if denied(words, match) else focus)
    for key, weight in weights.items():
        purpose = base.purposes[key]
        yield _Use(purpose.label, purpose.methods, weight * _WEIGHTS[purpose.kind], purpose.kind == "trait")
    suspected = [base.mechanisms[key] for key in case.reading.named]
    if not (found or suspected) and case.hypotheses and case.confidence != "open":
        suspected = [case.hypotheses[0].mechanism]
    for mechanism in suspected:
        yield _Use(in_sentence(mechanism.short_name), mechanism.confirm, _NAMED_MECHANISM)


def _compared(case: Case) -> set[str]:
    """The methods in "X-ray or SAM for a void?", which are offered and have not been done."""
    words = case.reading.words
    named = longest(case.base.method_phrases.find(words))
    return {
        match.key
        for one, other in pairwise(named)
        if [word.stem for word in words[one.places[-1] + 1 : other.places[0]]] in (["or"], ["vs"], ["versus"])
        and not denied(words, one)
        and not any(word.stem in ("in", "on", "by") for word in words[: one.places[0]][-1:])
        for match in (one, other)
    }


def _suitability(case: Case, method: Method) -> float:
    guard = case.guard
    if not case.reading.present.keys().isdisjoint(method.not_for):
        return _UNSUITED
    # Once the die is in view, the methods that look through a package resolve too little.
    is_blunt = method.access == "unopened" or (method.access == "outside" and method.locates)
    if (guard.opened or guard.sample.said_exposed) and (is_blunt or method.id in ("xray", "ct")):
        return _UNSUITED**2 if guard.delayered else _UNSUITED
    if guard.delayered and method.access == "inside" and method.locates:
        return _UNSUITED
    return 1 if within_reach(case, method) else _UNPREPARED
