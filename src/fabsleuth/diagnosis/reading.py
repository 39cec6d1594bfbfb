"""What findings in free text report, deny and name."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fabsleuth.core.errors import UsageError
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.phrases import Match, Places, Word, denied, longest

LONGEST_FINDINGS = 20_000
_LONGEST_SUBJECT = 3


@dataclass
class Reading:
    """Signs and mechanisms by id. `present` and `named` give the places of the words that say so."""

    text: str
    words: list[Word]
    present: dict[str, Places] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    named: dict[str, Places] = field(default_factory=dict)
    ruled_out: set[str] = field(default_factory=set)
    stems: set[str] = field(default_factory=set)

    def quote(self, sign: str) -> str:
        places = self.present[sign]
        return " ".join(self.text[self.words[places[0]].start : self.words[places[-1]].end].split())


def read(base: KnowledgeBase, text: str) -> Reading:
    if len(text) > LONGEST_FINDINGS:
        raise UsageError(
            f"The findings run to {len(text):,} characters, and the limit is {LONGEST_FINDINGS:,}. "
            "Give the observations only."
        )
    words = base.language.read(text)
    reading = Reading(text, words)
    normal = _called_normal(base, words)
    for match in base.sign_phrases.find(words):
        sign = base.signs[match.key]
        is_normal = sign.kind in ("electrical", "physical") and normal.issuperset(match.places)
        if is_normal or denied(words, match):
            # "Not" reaches far in a sentence, so a phrase that it only touches says nothing either way.
            if is_normal or _compact(words, match) or all(words[place].negated for place in match.places):
                reading.absent.add(sign.id)
        else:
            for key in (sign.id, *sign.implies):
                reading.present.setdefault(key, match.places)
            reading.absent.update(sign.excludes)
    # One place may be clean and another not, and what was seen outweighs what was not.
    reading.absent -= reading.present.keys()

    for match in longest(base.mechanism_phrases.find(words)):
        if denied(words, match):
            reading.ruled_out.add(match.key)
        else:
            reading.named.setdefault(match.key, match.places)
    reading.ruled_out -= reading.named.keys()
    reading.stems = {
        word.stem for place, word in enumerate(words) if not (word.negated or word.filler or place in normal)
    }
    return reading


def _compact(words: Sequence[Word], match: Match) -> bool:
    first, last = words[match.places[0]], words[match.places[-1]]
    return last.position - first.position <= len(match.places)


def _called_normal(base: KnowledgeBase, words: Sequence[Word]) -> set[int]:
    """The places of X in "X looks normal", where the verdict ends its clause."""
    places = set()
    for match in base.cues.find(words):
        first, after = match.places[0], match.places[-1] + 1
        verdict = words[first]
        ends = after == len(words) or words[after].clause != verdict.clause or words[after].stem == "and"
        if match.key != "ok" or verdict.negated or not ends:
            continue
        for place in range(first - 1, -1, -1):
            word = words[place]
            far = verdict.position - word.position > _LONGEST_SUBJECT
            if far or word.clause != verdict.clause or word.stem in ("but", "with", "while", "though", "and"):
                break
            places.add(place)
    return places
