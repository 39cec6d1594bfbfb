"""Text as index terms: word stems, "#" ids and "§" concepts, each after "!" where the text denies it."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from typing import NamedTuple

from fabsleuth.knowledge import negation, words
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.ids import id_key, is_identifier

ID, CONCEPT, DENIED = "#", "§", "!"
_LONGEST_TOKEN = 80
_GAP = re.compile(r"[-_./]")


class Word(NamedTuple):
    """A word of a query.

    Attributes:
        concepts: The glossary's concepts that it, or a part of it, helps to name.
        parts: The stems inside a compound.
        otherwise: Sets of terms, any of which stands for the word in a text that lacks its own term.
    """

    text: str
    term: str
    concepts: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    otherwise: tuple[frozenset[str], ...] = ()

    @classmethod
    def naming(cls, text: str, term: str, concepts: Iterable[str]) -> "Word":
        named = tuple(dict.fromkeys(concepts))
        return cls(text, term, named, (), (frozenset(named),) if named else ())

    @property
    def options(self) -> list[frozenset[str]]:
        return [frozenset([self.term]), *self.otherwise]

    def is_in(self, held: Set[str]) -> bool:
        return self.term in held or any(option <= held for option in self.otherwise)


class _Token(NamedTuple):
    stems: tuple[str, ...]
    terms: tuple[str, ...]


@lru_cache(maxsize=5_000)
def concept_term(name: str) -> str:
    return CONCEPT + "_".join(name.split())


def index_terms(text: str, glossary: Glossary) -> list[str]:
    """Every term of a text, as often as it occurs."""
    terms: list[str] = []
    for span in negation.split(text):
        found = plain_terms(span.text, glossary)
        terms += [DENIED + term for term in found] if span.negated else found
    return terms


def topics(held: Iterable[str], glossary: Glossary) -> set[str]:
    """What a text denies and is yet about, which is all but defects: "do not bake it" is about baking."""
    return {term[1:] for term in held if term.startswith(DENIED)} - set(map(concept_term, glossary.defects))


def plain_terms(text: str, glossary: Glossary) -> list[str]:
    """The terms of a name, or of a text that denies nothing."""
    terms: list[str] = []
    for line in text.splitlines():
        terms += _line_terms(line, glossary)
    return terms


# Most lines of a job, such as its package, customer and mechanism, are those of many others.
@lru_cache(maxsize=5_000)
def _line_terms(line: str, glossary: Glossary) -> tuple[str, ...]:
    terms: list[str] = []
    stems: list[str] = []
    for token in words.tokens(line):
        read = _read(token, glossary)
        stems += read.stems
        terms += read.terms
    return (*terms, *[concept_term(name) for name, _, _ in glossary.find(stems)])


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
            terms += _concepts_of_parts(piece, glossary) if parts else []
    return _Token(words.stems(token), tuple(terms))


def _ids(token: str) -> list[str]:
    """The id itself, and those inside it: lot A123 is found in "a123.1" and in "a123/b456"."""
    if not is_identifier(token):
        return []
    heads = [token[: gap.start()] for gap in _GAP.finditer(token)]
    inside = filter(is_identifier, dict.fromkeys([token, *heads, *_GAP.split(token), *token.split("/")]))
    return list(dict.fromkeys(ID + id_key(name) for name in inside))


def _concepts_of_parts(word: str, glossary: Glossary) -> list[str]:
    return [concept_term(name) for part in words.whole_parts(word) for name, _, _ in glossary.find([part])]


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
                found.append(Word.naming(pair, pair, within))
            found += [Word.naming(token, term, [term]) for term in _single(phrases, place, length)]
        elif is_identifier(token):
            inside = [name for piece in words.pieces(token) for name in _concepts_of_parts(piece, glossary)]
            found.append(Word.naming(token, ID + id_key(token), concepts(place, place + length - 1) + inside))
        elif length:
            for at, piece in enumerate(words.pieces(token), place):
                if not words.is_stop_word(piece):
                    found.append(
                        _with_parts(Word.naming(piece, words.stem(piece), concepts(at, at)), glossary)
                    )
        place += length
    return found


def _with_parts(word: Word, glossary: Glossary) -> Word:
    """A compound is also matched by all its parts, as they are or by their concepts."""
    parts = words.whole_parts(word.text) if word.text.isalpha() else []
    if not parts:
        return word
    named = {part: [concept_term(name) for name, _, _ in glossary.find([part])] for part in parts}
    translated = frozenset(term for part in parts for term in named[part] or [part])
    return word._replace(
        concepts=tuple(dict.fromkeys([*word.concepts, *(term for part in parts for term in named[part])])),
        parts=tuple(words.parts(word.text)),
        otherwise=(*word.otherwise, *([frozenset(parts), translated] if len(parts) > 1 else [])),
    )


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
