"""Whether a document's passage answers a question, and in which of its sentences."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fabsleuth.core.finding import Source
from fabsleuth.knowledge import asking, terms, words
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key, is_identifier
from fabsleuth.knowledge.job_wording import shorten
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.query import Match, Query, mended

_MOST_PARTS = 4
_EXCERPT_CHARACTERS, _TITLE_CHARACTERS = 300, 120
# A question has one answer where a failure has many likenesses, so a passage must hold more of it.
_LEAST_SHARE, _LEAST_SHARE_IF_CITED = 0.7, 0.55


class Judgement(NamedTuple):
    """`given` counts the kinds of answer asked for, such as a duration or a person, that are there."""

    match: Match
    given: int
    quote: str


class Question:
    """One request, read for a search of documents."""

    def __init__(self, text: str, glossary: Glossary, keywords: KeywordIndex) -> None:
        text, slips = mended(text, glossary, keywords)
        self._glossary = glossary
        self._gives: list[re.Pattern[str]] = []
        stems = set(words.text_stems(text))
        optional = set(asking.stems_of("documents")) | set(words.text_stems("work"))
        for kind in asking.wording()["answers"].values():
            if asked := [found[0] for found in asking.whole_words(kind["asks"]).finditer(text)]:
                self._gives.append(re.compile(kind["gives"], re.IGNORECASE))
                optional.update(words.text_stems(" ".join(asked)))
        self.cites = not stems.isdisjoint(asking.stems_of("documents"))
        self._asks_a_rule = not stems.isdisjoint(asking.stems_of("rules"))
        self._counts_data = bool(asking.whole_words(asking.wording()["counts_data"]).search(text))
        # A rule is applied to a lot, and does not name it.
        applied = _subject_ids(text) if self._asks_a_rule else set()
        self.query = Query(text, glossary, keywords, optional=optional | applied, by_topic=True)
        self.query.slips |= slips
        names = words.text_stems(" ".join(re.findall(r"(?<=[a-z,] )[A-Z][a-z]{2,}", text)))
        self._named = [w for w in self.query.required if terms.ID in w.term or w.term in names]

    def judge(self, passage: Source, title: str, likeness: float, of_a_job: bool) -> Judgement:
        """Judge a passage together with its heading, its file's name and its document's first line."""
        name = passage.ref.rpartition(".")[0]
        around = [name.replace("_", " "), *re.findall(r"[^_\s]+_\d+", name), _heading(passage)]
        around.append(title if len(title) <= _TITLE_CHARACTERS else "")
        held = set(terms.index_terms(passage.passage, self._glossary))
        held.update(terms.plain_terms("\n".join(around), self._glossary))
        match = self.query.match(held | terms.topics(held, self._glossary), likeness)
        given = sum(bool(gives.search(passage.passage)) for gives in self._gives)
        shared = [word for word in match.matched if not (self._gives and _subject_ids(word))]
        is_about_data = self._counts_data or set(words.text_stems(" ".join(shared))) <= asking.stems_of(
            "test_data"
        )
        falls_short = (
            given < len(self._gives)
            or match.share * self.query.allowance < (_LEAST_SHARE_IF_CITED if self.cites else _LEAST_SHARE)
            or not all(word.term in held if "." in word.text else word.is_in(held) for word in self._named)
            or (of_a_job and self._asks_a_rule)
            or (is_about_data and not self.cites)
        )
        if match.strength == "close" and falls_short:
            match = replace(match, strength="partial")
        return Judgement(match, given, excerpt(passage, match.matched, self._gives))


def requests(text: str) -> list[str]:
    """The whole question, then each of its requests if it has several."""
    split = re.split(asking.wording()["second_request"], asking.without_fillers(text), flags=re.IGNORECASE)
    parts = [part for part in split if part.strip()]
    cited = [part for part in parts if not asking.stems_of("documents").isdisjoint(words.text_stems(part))]
    return [text, *((cited or parts)[:_MOST_PARTS] if len(parts) > 1 else [])]


def is_heading(passage: Source) -> bool:
    return passage.passage == _heading(passage)


def excerpt(passage: Source, matched: Sequence[str], gives: Sequence[re.Pattern[str]] = ()) -> str:
    """The passage from the sentence that has the kind of answer asked for, and most of the matched words."""
    heading = _heading(passage)
    body = passage.passage.removeprefix(f"{heading}\n")
    sentences = re.split(r"(?<=[.!?])\s+|(?<=。)|\n", body)
    wanted = set(words.text_stems(" ".join(matched))) - set(words.text_stems(heading))
    merits = [
        (
            sum(bool(kind.search(sentence)) for kind in gives),
            len(wanted.intersection(words.text_stems(sentence))),
        )
        for sentence in sentences
    ]
    best = merits.index(max(merits))
    told = [s for s, merit in zip(sentences, merits, strict=True) if merit == merits[best]]
    return shorten(" ".join(told if merits[best][0] else sentences[best:]), _EXCERPT_CHARACTERS)


def _heading(passage: Source) -> str:
    found = re.fullmatch(r'section ["“](.*)["”]', passage.location)
    return found[1] if found else ""


def _subject_ids(text: str) -> set[str]:
    """The terms of the ids that are not a document's own number."""
    tokens = words.tokens(text)
    return {
        terms.ID + id_key(token)
        for before, token in zip(["", *tokens], tokens, strict=False)
        if is_identifier(token)
        and not re.match(asking.wording()["document_id"], token)
        and words.stem(before) not in asking.stems_of("documents")
    }
