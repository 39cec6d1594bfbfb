"""A question as weighted terms, and how well a text answers it."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from rapidfuzz import process
from rapidfuzz.distance import OSA

from fabsleuth.knowledge import negation, terms, words
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.terms import CONCEPT, DENIED, ID, Word

Strength = Literal["close", "partial", "weak"]

MOST_CHARACTERS = 10_000
MOST_TERMS = 40
# Weights beside 1 for a plain word or a concept.
SPELLING, PART, IDENTIFIER, DENIAL = 0.3, 0.5, 2.0, 0.3
# The shares of the question that make a match close or partial, by words alone or with a likeness of meaning.
CLOSE, CLOSE_IF_ALIKE, PARTIAL = 0.7, 0.4, 0.3
ALIKE = 0.6


@dataclass(frozen=True)
class Match:
    """How a text answers a query.

    Attributes:
        share: The part of the query's words that the text holds, each weighed by its rarity.
        opposite: Whether it denies a defect that the query affirms, and affirms none of them.
    """

    strength: Strength
    share: float
    matched: list[str]
    opposite: bool


class Query:
    """
    Attributes:
        weights: The terms to rank by.
        words: The affirmed words that say what is wanted.
        denied: The words of what the query says is absent.
        meaning: The text to embed, which is empty if ids or denials are all there is.
    """

    def __init__(self, text: str, glossary: Glossary, keywords: KeywordIndex) -> None:
        text = text[:MOST_CHARACTERS]
        self._keywords = keywords
        affirmed, denied = (
            [word for span in spans for word in terms.query_words(span.text, glossary)]
            for spans in ([s for s in negation.split(text) if s.negated == side] for side in (False, True))
        )
        telling = [w for w in affirmed if w.concepts or w.term not in words.listed_stems("framing")]
        unique = {word.term: word for word in (telling if telling or denied else affirmed)}
        self.words = [self._known_spelling(word) for word in unique.values()]
        self.denied = [_as_denied(word) for word in denied]

        defects = set(map(terms.concept_term, glossary.defects))
        self._defects = {concept for word in self.words for concept in word.concepts} & defects
        self._absent = ({concept for word in denied for concept in word.concepts} & defects) - self._defects
        self._english = text.isascii() and not any(word.parts for word in self.words)
        self.meaning = terms.meaning(text, glossary) if any(ID not in w.term for w in self.words) else ""

        weights: dict[str, float] = {}
        for word in [*self.words, *self.denied]:
            scale = DENIAL if word.term.startswith(DENIED) else 1
            own = IDENTIFIER if ID in word.term else SPELLING if word.concepts else 1
            for term, weight in [
                (word.term, own),
                *((c, 1) for c in word.concepts),
                *((p, PART) for p in word.parts),
            ]:
                if keywords.frequency(term):
                    weights[term] = max(weights.get(term, 0), scale * weight)
        rarest = sorted(weights, key=lambda term: -weights[term] * self.rarity(term))[:MOST_TERMS]
        self.weights = {term: weights[term] for term in rarest}

        specific = [word for word in self.words if word.term not in words.listed_stems("general")]
        self.required = [*(specific or self.words), *self.denied]
        self._importance = [self._weigh(word) for word in self.required]

    @property
    def unknown(self) -> list[str]:
        """The ids and technical terms of the query that no text affirms."""
        named = [word for word in self.words if ID in word.term or word.concepts]
        return [word.text for word in named if not self._frequency(word) and not words.is_chinese(word.text)]

    def rarity(self, term: str) -> float:
        return rarity(self._keywords.frequency(term), len(self._keywords))

    def match(self, held: Set[str], likeness: float) -> Match:
        """Judge a text by its terms, and by the cosine of its embedding with the query's."""
        found = [word.is_in(held) for word in self.required]
        share = sum(weight for weight, has in zip(self._importance, found, strict=True) if has)
        share /= sum(self._importance) or 1
        shared = self._defects & held
        denies = any(DENIED + defect in held for defect in self._defects - shared)
        # The default embedder finds any two Chinese or German texts alike.
        alike = likeness >= ALIKE and (self._english or bool(shared))
        same_defects = bool(shared) and shared == self._defects
        strength: Strength = "weak"
        if share >= CLOSE or (share >= CLOSE_IF_ALIKE and (alike or same_defects)):
            strength = "close"
        elif share >= PARTIAL or alike or same_defects:
            strength = "partial"
        if self._defects and not shared:
            strength = "partial" if strength == "close" or alike else "weak"
        if strength == "close" and (denies or self._absent & held):
            strength = "partial"
        matched = [w.text for w, has in zip(self.required, found, strict=True) if has and w in self.words]
        return Match(strength, share, matched, opposite=denies and not shared)

    def contradicts(self, held: Set[str]) -> bool:
        """Whether a text affirms a defect that the query denies."""
        return bool(self._absent & held)

    def _frequency(self, word: Word) -> int:
        return max(min(map(self._keywords.frequency, option)) for option in word.options)

    def _weigh(self, word: Word) -> float:
        frequency = self._frequency(word)
        # A small lab's few jobs make no word common, and a large one's must not make its own subject so.
        weight = 1 + rarity(max(frequency, 1), len(self._keywords))
        if word.term.startswith(DENIED):
            return weight * DENIAL
        if any(concept.startswith(CONCEPT) and concept in self._defects for concept in word.concepts):
            return weight * 2
        # A pair of Chinese characters that nothing holds most likely straddles two words.
        return weight / 4 if not frequency and words.is_chinese(word.text) and not word.concepts else weight

    def _known_spelling(self, word: Word) -> Word:
        """For a word that no text holds, a compound that ends or starts with it, or its one-letter neighbour."""
        if len(word.term) < 6 or not word.term.isalpha() or word.concepts or self._frequency(word):
            return word
        vocabulary = self._keywords.vocabulary
        if DENIED + word.term in vocabulary:
            return word
        longer = [term for term in vocabulary if word.term in term and len(term) >= len(word.term) + 4]
        near = [term for term in longer if term.isalpha()]
        if not near and len(word.term) >= 7:
            found = process.extract(word.term, list(vocabulary), scorer=OSA.distance, score_cutoff=1)
            near = [term for term, _, _ in found if term[0] == word.term[0] and term.isalpha()]
        return word._replace(term=max(near, key=vocabulary.__getitem__)) if near else word


def rarity(frequency: int, entries: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (max(entries - frequency, 0) + 0.5) / (frequency + 0.5))


def _as_denied(word: Word) -> Word:
    return Word(word.text, DENIED + word.term, tuple(DENIED + c for c in word.concepts), ())
