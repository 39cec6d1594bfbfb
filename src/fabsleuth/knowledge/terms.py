"""Text as index terms: word stems, "#" ids and "§" concepts, each after "!" where the text denies it."""

import re
from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

from fabsleuth.knowledge import negation, words
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key, is_identifier

ID, CONCEPT, DENIED = "#", "§", "!"
_LONGEST_TOKEN = 80


class Word(NamedTuple):
    """A word of a query, with the glossary's concepts that it helps to name, and a compound's parts."""

    text: str
    term: str
    concepts: tuple[str, ...]
    parts: tuple[str, ...]

    @property
    def options(self) -> list[tuple[str, ...]]:
        """A text matches the word if it holds all the terms of one of these."""
        return [(self.term,), *filter(None, [self.concepts, self.parts if len(self.parts) > 1 else ()])]

    def is_in(self, held: Set[str]) -> bool:
        return any(held >= set(option) for option in self.options)


class _Token(NamedTuple):
    stems: tuple[str, ...]
    terms: tuple[str, ...]


def concept_term(name: str) -> str:
    return CONCEPT + "_".join(name.split())


def index_terms(text: str, glossary: Glossary) -> list[str]:
    """Every term of a text, as often as it occurs."""
    terms: list[str] = []
    for span in negation.split(text):
        found = plain_terms(span.text, glossary)
        terms += [DENIED + term for term in found] if span.negated else found
    return terms


def plain_terms(text: str, glossary: Glossary) -> list[str]:
    """The terms of a name, or of a text that denies nothing."""
    terms: list[str] = []
    stems: list[str] = []
    for line in text.splitlines():
        for token in words.tokens(line):
            read = _read(token, glossary)
            stems += read.stems
            terms += read.terms
        stems.append("\n")
    return terms + [concept_term(name) for name, _, _ in glossary.find(stems)]


@lru_cache(maxsize=100_000)
def _read(token: str, glossary: Glossary) -> _Token:
    if words.is_chinese(token):
        return _Token(words.stems(token), tuple(words.bigrams(token)))
    if len(token) > _LONGEST_TOKEN:
        return _Token((), ())
    terms = _ids(token)
    for piece in words.pieces(token):
        if not words.is_stop_word(piece):
            parts = words.parts(piece)
            terms += [*([] if is_identifier(piece) else [words.stem(piece)]), *parts]
            terms += _concepts_of_parts(parts, glossary)
    return _Token(words.stems(token), tuple(terms))


def _ids(token: str) -> list[str]:
    """The id itself, and those inside it: lot A123 is found in "a123.1" and in "a123/b456"."""
    if not is_identifier(token):
        return []
    heads = [token[: gap.start()] for gap in re.finditer(r"[-_./]", token)]
    inside = filter(is_identifier, [token, *heads, *re.split(r"[-_./]", token), *token.split("/")])
    return list(dict.fromkeys(ID + id_key(name) for name in inside))


def _concepts_of_parts(parts: list[str], glossary: Glossary) -> list[str]:
    return [concept_term(name) for part in parts for name, _, _ in glossary.find([part])]


def query_words(text: str, glossary: Glossary) -> list[Word]:
    """The words of a text that denies nothing, each with the concepts whose phrases it is part of."""
    tokens = [
        token for token in words.tokens(text) if len(token) <= _LONGEST_TOKEN or words.is_chinese(token)
    ]
    stems = [stem for token in tokens for stem in words.stems(token)]
    phrases = list(glossary.find(stems))

    def concepts(first: int, last: int) -> list[str]:
        return [concept_term(name) for name, start, end in phrases if start <= last and first < end]

    found = []
    place = 0
    for token in tokens:
        length = len(words.stems(token))
        if words.is_chinese(token):
            for pair in words.bigrams(token):
                first = place + token.index(pair)
                within = [c for c in concepts(first, first) if c in concepts(first + 1, first + 1)]
                found.append(Word(pair, pair, tuple(within), ()))
            found += [Word(token, term, (term,), ()) for term in _single(phrases, place, length)]
        elif is_identifier(token):
            parts = [part for piece in words.pieces(token) for part in words.parts(piece)]
            named = concepts(place, place + length - 1) + _concepts_of_parts(parts, glossary)
            found.append(Word(token, ID + id_key(token), tuple(dict.fromkeys(named)), ()))
        elif length:
            for offset, piece in enumerate(words.pieces(token)):
                if not words.is_stop_word(piece):
                    parts = words.parts(piece) if piece.isalpha() else []
                    named = concepts(place + offset, place + offset) + _concepts_of_parts(parts, glossary)
                    found.append(Word(piece, words.stem(piece), tuple(dict.fromkeys(named)), tuple(parts)))
        place += length
    return found


def _single(phrases: list[tuple[str, int, int]], place: int, length: int) -> list[str]:
    """The concepts that one Chinese character names, which no pair of characters stands for."""
    return [concept_term(n) for n, start, end in phrases if end - start == 1 and 0 <= start - place < length]


def meaning(text: str, glossary: Glossary) -> str:
    """What to embed: the text without what it denies, and its abbreviations and foreign terms in English."""
    affirmed = negation.affirmed(text)
    stems = [stem for token in words.tokens(affirmed) for stem in _read(token, glossary).stems]
    present = set(stems)
    names = dict.fromkeys(name for name, _, _ in glossary.find(stems) if name in glossary.defects)
    unsaid = [name for name in names if not present.issuperset(words.text_stems(name))]
    return f"{', '.join(unsaid)}: {affirmed}" if unsaid else affirmed
