"""What has been done to the sample, and what a text only proposes to do."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.phrases import Match, Word, denied, longest
from fabsleuth.diagnosis.reading import Reading, only_setting

_CUE_REACH = 3
# "Moisture can dissolve the pad" describes, and "you can dissolve the plastic" advises.
_DESCRIBING = re.compile(
    r"\b(?:(?<!\bi )(?<!\bwe )(?<!\byou )(?:can|may|might|could|will|would)"
    r"|is|are|was|were|the|an?|of|after|during|enough to) $",
    re.IGNORECASE,
)
_INFLECTED = re.compile(r"ed$|[^s]s$|^ground$|^sawn$", re.IGNORECASE)
_PASSIVE_ORDER = re.compile(r"\b(?:should|must|(?:needs?|has|have|ought) to) (?:\w+ )?be $", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    """Methods by id. The text may say that the package is unopened, the site in view, or nothing done yet."""

    done: tuple[str, ...] = ()
    proposed: tuple[str, ...] = ()
    said_sealed: bool = False
    said_exposed: bool = False
    said_untouched: bool = False


def read_sample(base: KnowledgeBase, reading: Reading, recorded: Iterable[str] = ()) -> Sample:
    """The sample's state from the findings, and from the methods of a job's `recorded` steps."""
    words = reading.words
    cues = base.cues.find(words)
    sealed = any(cue.key == "sealed" and not denied(words, cue) for cue in cues)
    done: list[str] = []
    proposed: list[str] = []
    named = base.method_phrases.find(words)
    acts = _acts(base, reading.text, words, cues)
    for match in longest(named + acts):
        reported = any(cue.key == "results" and cue.places[0] == match.places[-1] + 1 for cue in cues)
        if _refused(words, match) and not reported:
            continue
        if any(_plans(words, cue, match) for cue in cues) or _asked(reading, match):
            proposed.append(match.key)
        elif match in named:
            done.append(match.key)
    if sealed:
        done = [key for key in done if base.methods[key].access in ("outside", "unopened", "surface")]
    done += [method.id for text in recorded for method in base.methods_in(text)]
    exposed = not sealed and any(cue.key == "exposed" and not denied(words, cue) for cue in cues)
    untouched = not done and any(cue.key == "untouched" for cue in cues)
    return Sample(tuple(dict.fromkeys(done)), tuple(dict.fromkeys(proposed)), sealed, exposed, untouched)


def recommended(base: KnowledgeBase, text: str) -> list[str]:
    """The methods that a sentence says to do, in the order to do them, without those it warns against."""
    words = base.language.read(text)
    cues = base.cues.find(words)
    named = base.method_phrases.find(words)
    # "Open it by plasma decap" is one step, not two.
    meant = {key for m in named if not _refused(words, m) for key in base.methods[m.key].counts_as}
    acts = [match for match in _acts(base, text, words, cues) if match.key not in meant]
    matches = sorted(longest(named + acts), key=lambda match: match.places)
    warned = {
        next((m for m in matches if m.places[0] > cue.places[-1] and _reaches(words, cue, m)), None)
        for cue in cues
        if cue.key == "warnings" and not denied(words, cue)
    }

    def comes_first(match: Match) -> bool:
        sentence = words[match.places[0]].sentence
        earlier = [cue for cue in cues if cue.key == "first" and cue.places < match.places]
        return any(words[cue.places[0]].sentence == sentence for cue in earlier)

    wanted = [match for match in matches if match not in warned and not _refused(words, match)]
    return list(dict.fromkeys(match.key for match in sorted(wanted, key=lambda m: not comes_first(m))))


def _acts(base: KnowledgeBase, text: str, words: Sequence[Word], cues: Sequence[Match]) -> list[Match]:
    """The everyday verbs that tell someone to do a method, as in "grind it down"."""
    objects = {cue.places[0] for cue in cues if cue.key == "objects"}
    others = {cue.places[0] for cue in cues if cue.key == "other_objects"}

    def is_order(match: Match) -> bool:
        verb, after = words[match.places[0]], match.places[0] + 1
        if _PASSIVE_ORDER.search(text, 0, verb.start):
            return True
        if _INFLECTED.search(text[verb.start : verb.end]) or _DESCRIBING.search(text, 0, verb.start):
            return False
        if any(place >= after and words[place].position <= verb.position + 1 for place in others):
            return False
        has_object = len(match.places) > 1 or (after in objects and words[after].clause == verb.clause)
        return has_object or len(words) == 1

    return [match for match in base.act_phrases.find(words) if is_order(match)]


def _refused(words: Sequence[Word], match: Match) -> bool:
    return denied(words, match) and not only_setting(words, match)


def _reaches(words: Sequence[Word], earlier: Match, later: Match, reach: int = _CUE_REACH) -> bool:
    last, first = words[earlier.places[-1]], words[later.places[0]]
    return last.clause == first.clause and first.position - last.position <= reach


def _plans(words: Sequence[Word], cue: Match, method: Match) -> bool:
    if cue.key == "planned":
        return cue.places < method.places and words[cue.places[0]].clause == words[method.places[0]].clause
    if cue.key == "warnings":
        return cue.places < method.places and _reaches(words, cue, method, 1)
    return cue.key == "undone" and cue.places > method.places and _reaches(words, method, cue)


def _asked(reading: Reading, match: Match) -> bool:
    """Whether the method stands in the last clause of a question."""
    clause = reading.words[match.places[0]].clause
    last = [word for word in reading.words if word.clause == clause][-1]
    return reading.text[last.end :].lstrip().startswith("?")
