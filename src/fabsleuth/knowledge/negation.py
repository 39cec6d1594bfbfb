"""What a note says was found, and what it says was not.

Cues and their reach follow the idea of NegEx (Chapman and others, 2001), with the cues of FA notes in
English, German and Chinese. The words are in data/negation.toml.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import NamedTuple

_SENTENCE_END = (
    r"[;!?。；！？\n]|(?<!e\.g)\.(?=\s|$)|(?:\|| [-–—] )(?! ?(?:none|not (?:\w+ed|seen|found))\b)|->|→"
)
_JOINER = re.compile(r"[,，(（)）:：]| (?:and|und|&) ", re.IGNORECASE)
_OR = re.compile(r"\b(?:n?or|oder|noch)\b|或", re.IGNORECASE)
_LONGEST_ITEM = 4


class Span(NamedTuple):
    """A stretch of a text, which starts at `start`. A negated span does not include its cue."""

    text: str
    negated: bool
    start: int


class _Patterns(NamedTuple):
    hint: re.Pattern[str]
    cue: re.Pattern[str]
    boundary: re.Pattern[str]
    clause_word: re.Pattern[str]
    observed: re.Pattern[str]
    noun_end: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    file = resources.files("fabsleuth.knowledge") / "data" / "negation.toml"
    listed = {key: "|".join(entries) for key, entries in tomllib.loads(file.read_text("utf-8")).items()}

    def words(key: str) -> str:
        return rf"\b(?:{listed[key]})\b"

    symptom = (
        r"\b(?:no|not|cannot|never|without|kein\w*|nicht|ohne|\w+n['’]t) "
        rf"(?:(?:be|fully|properly|electrical) )?{words('functions')}(?![ -]{words('defects')})"
    )
    cue = (
        rf"(?P<affirming>{words('affirming')}|{listed['affirming_chinese']}|{symptom})"
        rf"|(?P<after>{words('after')}|{listed['after_chinese']}"
        rf"|(?:[:：=]|\s[-–—|](?= none)) *(?:{listed['none']}) *(?=$|[,，.;。；\n|)]))"
        rf"|\b(?P<free>{listed['free']})[- ]?fre[ei]e?[mnrs]?\b(?! (?:of|from)\b)"
        rf"|(?P<before>{words('before')}:?|{listed['before_chinese']})|(?P<noun>{words('before_noun')})"
    )
    sources = (
        cue,
        rf"{_SENTENCE_END}|(?<!not ){words('turns')}|{listed['turns_chinese']}",
        words("clause_words"),
        rf"(?:\b(?:is|was|are|were|wurden?) )?{words('observed')}",
        r"(?<=\w) (?:\w+ed|is|was|are|were|has|had|fails?|shows?|after|during|at|in|on|nach|bei)\b",
    )
    return _Patterns(re.compile(listed["hints"]), *(re.compile(source, re.IGNORECASE) for source in sources))


def split(text: str) -> list[Span]:
    """The text's affirmed and negated spans, in order.

    "SAM: no voids or cracks, wire lifted" affirms "SAM:" and ", wire lifted", and negates "voids or cracks".
    The lack of something that a good part has ("no output", "not wetting") is a symptom, and is affirmed.
    """
    spans: list[Span] = []
    position = 0
    for first, start, end, last in _denials(text.replace("\xa0", " ").replace("\t", " ")):
        spans += [Span(text[position:first], False, position), Span(text[start:end], True, start)]
        position = last
    spans.append(Span(text[position:], False, position))
    return [
        Span(span.text.strip(), span.negated, span.start + len(span.text) - len(span.text.lstrip()))
        for span in spans
        if any(map(str.isalnum, span.text))
    ]


def affirmed(text: str) -> str:
    """The text without what it denies."""
    return " ".join(span.text for span in split(text) if not span.negated)


def negated(text: str) -> list[str]:
    """What the text denies."""
    return [span.text for span in split(text) if span.negated]


def _denials(text: str) -> Iterator[tuple[int, int, int, int]]:
    """Each denial as (first, start, end, last): it lies in start:end, and with its cue in first:last."""
    patterns = _patterns()
    clause_start = 0
    if not patterns.hint.search(text.lower()):
        return
    for clause_end, next_start in [*(end.span() for end in patterns.boundary.finditer(text)), (len(text), 0)]:
        if not patterns.hint.search(text[clause_start:clause_end].lower()):
            clause_start = next_start
            continue
        found = patterns.cue.finditer(text, clause_start, clause_end)
        cues = [cue for cue in found if not _affirms(text, cue)]
        done = clause_start
        for cue, following in zip(cues, [*cues[1:], None], strict=False):
            if cue.start() < done:
                continue
            if cue.lastgroup == "free":
                denial = (cue.start(), *cue.span("free"), cue.end())
            elif cue.lastgroup == "after":
                start = _reach_back(text, done, cue.start())
                denial = (start, start, cue.start(), cue.end())
            else:
                limit = following.start() if following else clause_end
                end = _reach_forward(text, cue.end(), limit, noun=cue.lastgroup == "noun")
                denial = (cue.start(), cue.end(), end, end)
            yield denial
            done = denial[3]
        clause_start = next_start


def _affirms(text: str, cue: re.Match[str]) -> bool:
    """Whether a cue denies nothing, seen with what follows its clause: "no. 5", "not only"."""
    whole = _patterns().cue.match(text, cue.start())
    return cue.lastgroup == "affirming" or (whole is not None and whole.lastgroup == "affirming")


def _reach_forward(text: str, start: int, limit: int, noun: bool) -> int:
    """Where a cue's reach ends: at the next comma or "and", unless what follows goes on with a list."""
    patterns = _patterns()
    if noun and (verb := patterns.noun_end.search(text, start, limit)):
        limit = verb.start()
    if symptom := next((c for c in patterns.cue.finditer(text, start, limit) if c["affirming"]), None):
        limit = symptom.start()
    joiners = list(_JOINER.finditer(text, start, limit))
    if not joiners:
        return limit
    ends = [*(joiner.start() for joiner in joiners[1:]), limit]
    reach = joiners[0].start()
    # In "no visible damage" the word is an adjective, and ends nothing.
    if patterns.observed.search(text, start + 2, reach) or _OR.search(text, start, reach):
        return reach
    for place, (joiner, end) in enumerate(zip(joiners, ends, strict=True)):
        item = text[joiner.end() : end]
        either = _OR.search(item)
        head = item[: either.start()] if either else item
        if joiner[0] in "(（)）:：" or not item.strip() or not _is_item(head):
            break
        bare = len(item.split()) <= 2 and not re.search(r"ed\b|\d|[^\x00-\u024f]", item)
        if either or (bare and joiner[0] not in ",，"):
            return end
        if not bare and len(item.split()) > 2:
            break
        if bare and place and end == limit:
            return end
    return reach


def _reach_back(text: str, limit: int, end: int) -> int:
    """Where the reach of a cue that follows its subject starts: "voids, cracks and chips not seen"."""
    end = limit + len(text[limit:end].rstrip(" :："))
    joiners = list(_JOINER.finditer(text, limit, end))
    starts = [limit, *(joiner.end() for joiner in joiners)]
    reach = starts[-1]
    in_list = bool(_OR.search(text, reach, end))
    for joiner, start in zip(reversed(joiners), reversed(starts[:-1]), strict=True):
        in_list = in_list or joiner[0].startswith(" ")
        item = text[start : joiner.start()]
        if not in_list or joiner[0] in "(（)）:：" or not _is_item(item) or re.search(r"ed\s*$", item):
            break
        reach = start
    return reach


def _is_item(text: str) -> bool:
    patterns = _patterns()
    return len(text.split()) <= _LONGEST_ITEM and not (
        patterns.clause_word.search(text) or patterns.observed.search(text)
    )
