"""What findings in free text report, deny and name."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fabsleuth.core.errors import UsageError
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.phrases import Match, Places, Word, denied, longest

LONGEST_FINDINGS = 20_000
_LONGEST_SUBJECT = 3
# As stems: "dure" is "during".
_PREPOSITIONS = {"on", "in", "by", "under", "at", "with", "from", "after", "dure"}


@dataclass
class Reading:
    """Signs and mechanisms by id. `present` and `named` give the places of the words that say so.

    A `hinted` sign has its words in one sentence, but too far apart to be sure of, or is only
    somebody's opinion.
    """

    text: str
    words: list[Word]
    present: dict[str, Places] = field(default_factory=dict)
    hinted: dict[str, Places] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    named: dict[str, Places] = field(default_factory=dict)
    ruled_out: set[str] = field(default_factory=set)
    stems: set[str] = field(default_factory=set)


def read(base: KnowledgeBase, text: str) -> Reading:
    if len(text) > LONGEST_FINDINGS:
        raise UsageError(
            f"The findings run to {len(text):,} characters, and the limit is {LONGEST_FINDINGS:,}. "
            "Give the observations only."
        )
    words = base.language.read(text)
    reading = Reading(text, words)
    cues = base.cues.find(words)
    normal = _called_normal(cues, words)
    opinions = _opinions(cues, words)
    idioms = [set(cue.places) for cue in cues if cue.key == "idioms"]

    def meant(matches: list[Match]) -> list[Match]:
        return [match for match in matches if not any(set(match.places) < idiom for idiom in idioms)]

    for match in meant(base.sign_phrases.find(words)):
        sign = base.signs[match.key]
        is_normal = sign.kind in ("electrical", "physical") and normal.issuperset(match.places)
        setting = sign.kind in ("part", "stress", "pattern") and only_setting(words, match)
        if is_normal or (denied(words, match) and not setting):
            # "Not" reaches far in a sentence, so a phrase that it only touches says nothing either way.
            if is_normal or _compact(words, match) or all(words[place].negated for place in match.places):
                reading.absent.add(sign.id)
        elif not opinions.issuperset(match.places):
            for key in (sign.id, *sign.implies):
                reading.present.setdefault(key, match.places)
            reading.absent.update(sign.excludes)
    # One place may be clean and another not, and what was seen outweighs what was not.
    reading.absent -= reading.present.keys()
    for match in meant(base.sign_phrases.find(words, loosely=True)):
        settled = match.key in reading.present or match.key in reading.absent
        if not (settled or denied(words, match) or normal.intersection(match.places)):
            reading.hinted.setdefault(match.key, match.places)

    for match in longest(meant(base.mechanism_phrases.find(words))):
        if denied(words, match):
            reading.ruled_out.add(match.key)
        elif not opinions.issuperset(match.places):
            reading.named.setdefault(match.key, match.places)
    reading.ruled_out -= reading.named.keys()
    reading.stems = {
        word.stem for place, word in enumerate(words) if not (word.negated or word.filler or place in normal)
    }
    return reading


def only_setting(words: Sequence[Word], match: Match) -> bool:
    """In "no voids on X-ray after reflow", neither the method nor the stress is denied."""
    place = match.places[0] - 1
    while place >= 0 and words[place].negated:
        if words[place].stem in _PREPOSITIONS:
            return True
        place -= 1
    return False


def _compact(words: Sequence[Word], match: Match) -> bool:
    first, last = words[match.places[0]], words[match.places[-1]]
    return last.position - first.position <= len(match.places)


def _opinions(cues: Sequence[Match], words: Sequence[Word]) -> set[int]:
    """The places of X in "the customer blames X"."""
    return {
        place
        for cue in cues
        if cue.key == "opinions"
        for place in range(cue.places[-1] + 1, len(words))
        if words[place].clause == words[cue.places[-1]].clause
    }


def _called_normal(cues: Sequence[Match], words: Sequence[Word]) -> set[int]:
    """The places of X in "X looks normal", where the verdict ends its clause."""
    places = set()
    for match in cues:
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
