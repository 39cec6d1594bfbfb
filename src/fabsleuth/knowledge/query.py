"""A question as weighted terms, and how well a text answers it."""

import math
import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.knowledge import asking, negation, terms, words
from fabsleuth.knowledge.glossary import Glossary
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.terms import DENIED, ID, Word

Strength = Literal["close", "partial", "weak"]
STRENGTHS = ("close", "partial", "weak")

MOST_CHARACTERS = 10_000
MOST_TERMS = 32
# Weights beside 1 for a plain word or a concept.
SPELLING, PART, IDENTIFIER, DENIAL, TALK = 0.3, 0.5, 2.0, 0.3, 0.3
# The shares of a query that make a match close or partial, alone or with other signs of likeness.
WHOLE, CLOSE, CLOSE_IF_ALIKE, PARTIAL, PARTIAL_IF_ALIKE = 0.99, 0.7, 0.45, 0.35, 0.15
# The cosine from which two embeddings are alike.
ALIKE = 0.6
# Two accounts of one failure share a smaller part of their words the longer they are.
SHORT_QUERY_WORDS, LENGTH_ALLOWANCE = 6, 0.45
# A query is about its defects when they make up this share of it.
CENTRAL = 0.2
# Two words that at most this share of the texts hold are a sign of likeness.
RARE = 0.01
# Talk is set aside only beside a description of this many words.
LEAST_DESCRIPTION = 3


@dataclass(frozen=True)
class Match:
    """How a text answers a query.

    Attributes:
        share: The part of the query's words that the text holds, each weighed by its rarity.
        opposite: Whether it denies a defect that the query is about, and affirms none of them.
        contrary: Whether it affirms a defect that the query denies.
        standing: What outranks any score: it holds every word, it is close and has one of the query's ids,
            and it has a defect that the query is about.
    """

    strength: Strength
    share: float
    matched: list[str]
    opposite: bool
    contrary: bool
    standing: tuple[bool, ...]


class Query:
    """A question, read against one state of the keyword index.

    Attributes:
        weights: The terms to rank by.
        required: The words that say what is wanted, the denied ones too.
        literal: The same with the words of conversation, any of which may be a condition of a count.
        slips: The misspelt words, each with how it was read.
        allowance: What a share of the query is multiplied by, for the query's length.
        meaning: The text to embed, which is empty if ids or denials are all there is.
    """

    def __init__(
        self,
        text: str,
        glossary: Glossary,
        keywords: KeywordIndex,
        optional: Set[str] = frozenset(),
        by_topic: bool = False,
    ) -> None:
        """Read a question.

        Args:
            optional: Terms that rank texts, and that a close one need not hold.
            by_topic: Whether it asks what documents say, where only a defect can be denied.
        """
        text, self.slips = mended(text, glossary, keywords)
        text = text if by_topic else asking.without_requests(text)
        defects = set(map(terms.concept_term, glossary.defects))
        self._glossary, self._keywords = glossary, keywords
        read = [(w, s.negated) for s in negation.split(text) for w in terms.query_words(s.text, glossary)]
        read = [(w, negated and not (by_topic and defects.isdisjoint(w.concepts))) for w, negated in read]
        affirmed = list({word.term: word for word, negated in read if not negated}.values())
        denied = list({word.term: word for word, negated in read if negated}.values())
        self._english = not (re.search("[äöüß\u3400-\u9fff]", text) or any(word.parts for word in affirmed))
        if not self._english:
            # In German "die" is an article, unless it begins a term such as "die attach".
            affirmed = [word for word in affirmed if word.text != "die" or len(word.concepts) > 1]
        telling = [
            word for word in affirmed if word.concepts or word.term not in words.listed_stems("framing")
        ]
        if not telling and not denied and len(words.tokens(text)) > 1:
            raise CannotAnswer("The question names no symptom, finding or id. Say what to look for.")
        others = asking.other_wordings(text)
        self._words = [
            word._replace(otherwise=(*word.otherwise, *others.get(word.term, []), *asking.halves(word.text)))
            for word in map(self._within_compound, telling if telling or denied else affirmed)
        ]
        self.meaning = terms.meaning(text, glossary) if any(ID not in w.term for w in self._words) else ""

        self._defects = {concept for word in self._words for concept in word.concepts} & defects
        self._absent = {concept for word in denied for concept in word.concepts} & (defects - self._defects)
        denials = [_as_denied(word) for word in denied]
        talk = self._talk(text)
        self.weights = self._term_weights([*self._words, *denials], talk)
        literal = [word for word in self._words if word.term not in words.listed_stems("general")]
        self.literal = [*(literal or self._words), *denials]
        specific = [word for word in literal if word.term not in talk and word.term not in optional]
        specific = specific or [word for word in self._words if word.term not in talk] or self._words
        self.required = [*specific, *(word for word in denials if word.term[1:] not in talk)] or denials

        importance = [self._importance(word, len(specific) > 2 * SHORT_QUERY_WORDS) for word in self.required]
        self._shares = [weight / sum(importance) for weight in importance]
        self.allowance = max(1.0, len(specific) / SHORT_QUERY_WORDS) ** LENGTH_ALLOWANCE
        of_defects = (share for word, share in self._weighed() if self._defects.intersection(word.concepts))
        self._about_defects = sum(of_defects) >= CENTRAL
        self._ids = {word.term for word in self._words if ID in word.term and not word.concepts}
        # "Delamination in a BGA" asks for both. A new lot's number is in no earlier job, and so is excused.
        named = [word for word in specific if word.concepts or (ID in word.term and self._frequency(word))]
        most = RARE * len(keywords)
        self._rare = {word.term for word in specific if 0 < self._frequency(word) <= most}
        self._essential = named if len(specific) <= SHORT_QUERY_WORDS else []

    @property
    def unknown(self) -> list[str]:
        """The ids and defects of the query that no text affirms."""
        named = [w for w in self._words if w.term in self._ids or self._defects.intersection(w.concepts)]
        return [word.text for word in named if not self._frequency(word) and not words.is_chinese(word.text)]

    @property
    def unmatched(self) -> list[str]:
        """The literal words that no text holds."""
        return [word.text for word in self.literal if not self._frequency(word)]

    def rarity(self, term: str) -> float:
        return self._rarity(self._keywords.frequency(term))

    def match(self, held: Set[str], likeness: float) -> Match:
        """Judge a text by its terms, and by the cosine of its embedding with the query's."""
        found = [(word, share) for word, share in self._weighed() if word.is_in(held)]
        share = sum(share for _, share in found)
        shared = {defect for defect in self._defects if defect in held}
        denies = any(DENIED + defect in held for defect in self._defects - shared)
        contrary = any(defect in held for defect in self._absent)
        # The default embedder finds any two Chinese or German texts alike.
        alike = likeness >= ALIKE and (self._english or bool(shared))
        same_defects = self._about_defects and shared == self._defects
        distinctive = sum(word.term in self._rare for word, _ in found) > 1
        strength = _strength(share * self.allowance, alike, same_defects or distinctive)
        if self._about_defects and not shared:
            strength = "partial" if strength == "close" or alike else "weak"
        elif strength == "close" and (denies or contrary or not all(w.is_in(held) for w in self._essential)):
            strength = "partial"
        has_id = strength == "close" and any(term in held for term in self._ids)
        return Match(
            strength,
            share,
            matched=list(dict.fromkeys(word.text for word, _ in found if not word.term.startswith(DENIED))),
            opposite=self._about_defects and denies and not shared,
            contrary=contrary,
            standing=(share >= WHOLE and not contrary, has_id, self._about_defects and bool(shared)),
        )

    def _weighed(self) -> "zip[tuple[Word, float]]":
        return zip(self.required, self._shares, strict=True)

    def _talk(self, text: str) -> set[str]:
        """Everyday words, and the words that no text holds in a sentence that is mostly everyday ones."""
        plain = {word.term: word for word in self._words if not word.concepts and ID not in word.term}
        technical = {word.term for word in self._words} - plain.keys()
        everyday = asking.stems_of("everyday") - technical
        asides: set[str] = set()
        for sentence in re.split(r"(?<=[.!?])\s", text):
            stems = [stem for stem in words.text_stems(sentence) if stem in plain or stem in technical]
            if technical.isdisjoint(stems) and 2 * sum(stem in everyday for stem in stems) >= len(stems):
                asides.update(stem for stem in stems if not self._frequency(plain[stem]))
        described = (plain.keys() | technical) - everyday - asides
        return set(everyday) | (asides if self._defects or len(described) >= LEAST_DESCRIPTION else set())

    def _term_weights(self, asked: list[Word], talk: Set[str]) -> dict[str, float]:
        weights: dict[str, float] = {}
        for word in asked:
            scale = DENIAL if word.term.startswith(DENIED) else TALK if word.term in talk else 1
            own = IDENTIFIER if ID in word.term else SPELLING if word.concepts else 1
            reworded = [] if self._keywords.frequency(word.term) else [t for o in word.otherwise for t in o]
            each = (
                dict.fromkeys([*word.parts, *reworded], PART)
                | dict.fromkeys(word.concepts, 1)
                | {word.term: own}
            )
            for term in filter(self._keywords.frequency, each):
                weights[term] = max(weights.get(term, 0), scale * each[term])
        strongest = sorted(weights, key=lambda term: -weights[term] * self.rarity(term))[:MOST_TERMS]
        return {term: weights[term] for term in strongest}

    def _rarity(self, frequency: int) -> float:
        """BM25's inverse document frequency."""
        return math.log(1 + (max(len(self._keywords) - frequency, 0) + 0.5) / (frequency + 0.5))

    def _frequency(self, word: Word) -> int:
        return max(min(map(self._keywords.frequency, option)) for option in word.options)

    def _importance(self, word: Word, is_account: bool) -> float:
        frequency = self._frequency(word)
        # The 1 keeps a word that most of a lab's jobs hold from counting for nothing.
        weight = 1 + self._rarity(max(frequency, 1))
        if word.term.startswith(DENIED):
            return weight * DENIAL
        if self._defects.intersection(word.concepts):
            return weight * 2
        # A long account is full of particulars that no other job shares, however alike the failure.
        if is_account and frequency <= 1 and not word.concepts:
            return weight / 4
        # A pair of Chinese characters that nothing holds most likely straddles two words.
        return weight / 4 if not frequency and words.is_chinese(word.text) and not word.concepts else weight

    def _within_compound(self, word: Word) -> Word:
        """For a long word that no text holds, a compound that contains it."""
        if len(word.term) < 6 or not word.term.isalpha() or word.concepts or self._frequency(word):
            return word
        vocabulary = self._keywords.vocabulary
        if DENIED + word.term in vocabulary:
            return word
        plain = self._keywords.plain_words
        near = [term for term in plain if word.term in term and len(term) >= len(word.term) + 4]
        if not near:
            return word
        term = max(near, key=vocabulary.__getitem__)
        return Word.naming(
            word.text, term, (terms.concept_term(c) for c, _, _ in self._glossary.find([term]))
        )


def mended(text: str, glossary: Glossary, keywords: KeywordIndex) -> tuple[str, dict[str, str]]:
    """A question of bounded length, without fillers and with its slips mended, and what they were."""
    text = asking.without_fillers(text[:MOST_CHARACTERS])
    if not len(keywords):
        return text, {}
    lists = [glossary.stems, words.listed_stems("framing"), asking.known_stems()]

    def commonness(stem: str) -> int:
        held = keywords.frequency(stem) + keywords.frequency(DENIED + stem)
        return held + any(stem in listed for listed in lists)

    return asking.mend(text, commonness)


def _strength(share: float, alike: bool, same_defects: bool) -> Strength:
    if share >= CLOSE or (share >= CLOSE_IF_ALIKE and (alike or same_defects)):
        return "close"
    return "partial" if share >= PARTIAL or alike or (same_defects and share >= PARTIAL_IF_ALIKE) else "weak"


def _as_denied(word: Word) -> Word:
    return Word.naming(word.text, DENIED + word.term, (DENIED + concept for concept in word.concepts))
