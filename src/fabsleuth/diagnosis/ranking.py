"""Ranking mechanisms against what was read: naive Bayes over signs, with a text match for other wording."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from fabsleuth.diagnosis.entries import Mechanism, Sign
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.phrases import Places
from fabsleuth.diagnosis.reading import Reading

# How often a write-up of a mechanism reports each kind of its signs, and any sign by chance.
_RATES = {"signs": 0.15, "stresses": 0.2, "found_in": 0.4, "hallmarks": 0.6}
_CHANCE = 0.01
# What was seen tells more than the circumstances, which many failures share.
_TRUST = {"physical": 1.2, "pattern": 1.0, "electrical": 1.0, "stress": 1.0, "part": 0.8, "context": 0.5}
# Something that looks normal rules mechanisms out, but says little for any.
_NORMAL = 0.4
# The rest are natural logarithms of odds.
_NAMED = 3.0
_RULED_OUT = 4.0
_COUNTER_SIGN = 1.5
_DENIED = {"hallmarks": 1.2, "signs": 0.3, "stresses": 0.5}
_RIGHT_PART, _WRONG_PART = 1.5, 3.0
_PART_NOT_NAMED = 2.0
_NO_HALLMARK = 0.5
_TEXT_WEIGHT = 0.6
# A long report shares many words with everything, so only its most telling ones count.
_MOST_WORDS = 15
_HINT = 0.6
# With no sign for it, a mechanism is listed only if this many words match its text, with this BM25 score.
_ALIKE_WORDS, _ALIKE = 5, 14.0
# Signs are not independent, so their sum overstates the odds.
_TEMPERATURE = 2.8
# The evidence that a mechanism needs to be as likely as something that the base does not hold.
_UNKNOWN = 12.0
# Words alone never make a mechanism certain.
_SUREST = 0.95
# The base's own commonness counts as this many of the lab's jobs.
_PRIOR_JOBS = 150


@dataclass
class Hypothesis:
    """`supporting`, `opposing` and `denied` hold sign ids, the weightiest first.

    `alike` if the findings' wording is close to the mechanism's description.
    """

    mechanism: Mechanism
    score: float = 0.0
    probability: float = 0.0
    alike: bool = False
    supporting: list[str] = field(default_factory=list)
    opposing: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)


def _trust(sign: Sign) -> float:
    return _NORMAL if sign.excludes else _TRUST[sign.kind]


class _Weights:
    """What each sign and each word says for each mechanism."""

    def __init__(self, base: KnowledgeBase) -> None:
        rates = {
            m.id: {sign: rate for kind, rate in _RATES.items() for sign in getattr(m, kind)}
            for m in base.mechanisms.values()
        }
        usual: dict[str, float] = dict.fromkeys(base.signs, _CHANCE)
        for key, share in base.commonness.items():
            for sign, rate in rates[key].items():
                usual[sign] += share * rate
        self.signs = {
            key: {
                sign: _trust(base.signs[sign]) * math.log1p(rate / usual[sign]) for sign, rate in own.items()
            }
            for key, own in rates.items()
        }
        counts = {key: Counter(base.language.concepts(stems)) for key, stems in base.prose.items()}
        for key, counted in counts.items():
            for sign in base.mechanisms[key].hallmarks:
                counted.update(base.sign_phrases.vocabulary[sign])
        holding = Counter(stem for counted in counts.values() for stem in counted)
        mean_length = sum(counted.total() for counted in counts.values()) / len(counts)
        # BM25 with the usual k1 = 1.2 and b = 0.75.
        self.words = {
            key: {
                stem: math.log1p((len(counts) - holding[stem] + 0.5) / (holding[stem] + 0.5))
                * (times * 2.2 / (times + 0.3 + 0.9 * counted.total() / mean_length))
                for stem, times in counted.items()
            }
            for key, counted in counts.items()
        }


_weights = lru_cache(maxsize=4)(_Weights)


def rank(base: KnowledgeBase, reading: Reading, past: Mapping[str, float] | None = None) -> list[Hypothesis]:
    """The mechanisms that something speaks for, best first. `past` counts the lab's jobs by mechanism.

    The probabilities leave a share for mechanisms that are not listed.
    """
    weights = _weights(base)
    concepts = set(base.language.concepts(reading.stems))
    hypotheses = []
    for key, share in base.commonness.items():
        hypothesis = _weigh(base, reading, base.mechanisms[key], weights.signs[key])
        words = weights.words[key]
        shared = sorted(concepts & words.keys(), key=lambda stem: (-words[stem], stem))[:_MOST_WORDS]
        likeness = sum(words[stem] for stem in shared)
        hypothesis.score += _TEXT_WEIGHT * likeness
        hypothesis.alike = len(shared) >= _ALIKE_WORDS and likeness >= _ALIKE
        jobs = past or {}
        prior = (share * _PRIOR_JOBS + jobs.get(key, 0)) / (_PRIOR_JOBS + sum(jobs.values()))
        hypothesis.score += math.log(prior * len(base.commonness))
        hypotheses.append(hypothesis)
    top = max((hypothesis.score for hypothesis in hypotheses), default=0.0)
    total = math.exp((_UNKNOWN - top) / _TEMPERATURE)
    for hypothesis in hypotheses:
        hypothesis.probability = math.exp((hypothesis.score - top) / _TEMPERATURE)
        total += hypothesis.probability
    for hypothesis in hypotheses:
        hypothesis.probability *= _SUREST / total
    hypotheses.sort(key=lambda hypothesis: -hypothesis.score)
    return [h for h in hypotheses if h.supporting or h.alike or h.mechanism.id in reading.named]


def _weigh(
    base: KnowledgeBase, reading: Reading, mechanism: Mechanism, weights: Mapping[str, float]
) -> Hypothesis:
    hypothesis = Hypothesis(mechanism)
    seen = reading.present
    hypothesis.supporting = sorted(seen.keys() & weights.keys(), key=lambda sign: (-weights[sign], sign))
    clues: list[tuple[float, Places]] = [(weights[sign], seen[sign]) for sign in hypothesis.supporting]
    clues += [(_HINT * weights[sign], places) for sign, places in reading.hinted.items() if sign in weights]
    if mechanism.id in reading.named:
        clues.append((_NAMED, reading.named[mechanism.id]))
    # Words that two signs share are evidence once, and only a little more the second time.
    used: set[int] = set()
    for weight, places in sorted(clues, reverse=True):
        hypothesis.score += weight * (1 - 0.7 * len(used.intersection(places)) / len(places))
        used.update(places)

    hypothesis.opposing = [sign for sign in mechanism.against if sign in seen]
    hypothesis.score -= _COUNTER_SIGN * len(hypothesis.opposing)
    for kind, penalty in _DENIED.items():
        denied = [sign for sign in getattr(mechanism, kind) if sign in reading.absent]
        hypothesis.denied += denied
        hypothesis.score -= penalty * len(denied)
    family = base.families[mechanism.family]
    hypothesis.score += _RIGHT_PART * (not seen.keys().isdisjoint(family.likely_in))
    wrong_parts = [s for s in family.unlikely_in if s in seen and s not in weights]
    hypothesis.opposing += wrong_parts
    hypothesis.score -= _WRONG_PART * bool(wrong_parts)
    hypothesis.score -= _PART_NOT_NAMED * (
        bool(mechanism.found_in) and seen.keys().isdisjoint(mechanism.found_in)
    )
    hypothesis.score -= _NO_HALLMARK * seen.keys().isdisjoint(mechanism.hallmarks)
    hypothesis.score -= _RULED_OUT * (mechanism.id in reading.ruled_out)
    return hypothesis
