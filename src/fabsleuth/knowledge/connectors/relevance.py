"""What to ask another system for, and how well its results answer, by the rules of local search."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.knowledge import ranking, terms, words
from fabsleuth.knowledge.glossary import Glossary, load_glossary
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.query import STRENGTHS, Match, Query
from fabsleuth.knowledge.search import Search, read_query
from fabsleuth.lab import Lab
from fabsleuth.models.embedder import load_embedder

MOST_WORDS = 10
EMBEDDED = 20


@dataclass(frozen=True)
class Wanted:
    """A word to look for. No spelling holds anything but letters, digits, spaces and `-_./`.

    Attributes:
        stem: How its other forms begin, or "" for an id.
        spellings: The word itself, then its synonyms.
    """

    stem: str
    spellings: list[str]
    is_defect: bool


class Judged(NamedTuple):
    place: int
    score: float
    match: Match


class _Fetched(KeywordIndex):
    """The term counts of fetched texts, which is all that a `Query` reads of an index."""

    def __init__(self, texts: Sequence[Counter[str]]) -> None:
        self._size = len(texts)
        self.vocabulary = Counter(term for text in texts for term in text)

    def __len__(self) -> int:
        return self._size

    def frequency(self, term: str) -> int:
        return self.vocabulary.get(term, 0)


def wanted_words(lab: Lab, text: str) -> list[Wanted]:
    """The telling words that the text affirms, with defects, ids and technical terms first."""
    glossary = load_glossary(lab.root)
    required = read_query(text, glossary, _Fetched([])).required
    affirmed = [word for word in required if not word.term.startswith(terms.DENIED)]
    if not affirmed:
        raise CannotAnswer(
            "The question names no symptom, finding or id that was seen. Say what to look for."
        )
    defects = set(map(terms.concept_term, glossary.defects))
    wanted = []
    for word in sorted(
        affirmed, key=lambda w: (defects.isdisjoint(w.concepts), terms.ID not in w.term, not w.concepts)
    ):
        synonyms = [other for concept in word.concepts for other in _spellings(glossary).get(concept, [])]
        others = [other for other in synonyms if word.term not in words.text_stems(other)]
        stem = word.term if word.term.isalpha() and word.text.startswith(word.term) else ""
        spellings = list(dict.fromkeys([word.text, *others]))
        wanted.append(Wanted(stem, spellings, bool(defects.intersection(word.concepts))))
    return wanted[:MOST_WORDS]


@lru_cache(maxsize=4)
def _spellings(glossary: Glossary) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    # The lab's own glossary comes first.
    for text in reversed(glossary.texts):
        for entries in tomllib.loads(text).values():
            for name, synonyms in entries.items():
                concept = terms.concept_term(glossary.canonical(name) or name)
                plain = (" ".join(words.tokens(phrase)) for phrase in (name, *synonyms))
                found.setdefault(concept, []).extend(phrase for phrase in plain if re.search(r"\w", phrase))
    return found


def judge(
    lab: Lab, question: str, texts: Sequence[tuple[str, str]], result: Search, by_topic: bool = False
) -> list[Judged]:
    """Order (text, names) pairs, without those that deny what is asked. The rest goes into `result`.

    Args:
        by_topic: Only a defect can be denied, as "do not bake the sample" is still about baking.
    """
    glossary = load_glossary(lab.root)
    held = [
        Counter(terms.index_terms(text, glossary) + list(dict.fromkeys(terms.plain_terms(names, glossary))))
        for text, names in texts
    ]
    for counts in held if by_topic else []:
        counts.update(terms.topics(counts, glossary))
    query = Query(question, glossary, _Fetched(held))
    result.unknown = query.unknown
    if not texts:
        return []
    weights = {term: weight * query.rarity(term) for term, weight in query.weights.items()}
    scores = ranking.first_scores(held, weights, None)
    likeness = np.zeros(len(texts), np.float32)
    with suppress(Unavailable):
        if query.meaning:
            best = np.argsort(-scores, kind="stable")[:EMBEDDED]
            meanings = [terms.meaning(texts[place][0], glossary) for place in best]
            vectors = load_embedder(lab.settings).embed([query.meaning, *meanings])
            likeness[best] = vectors[1:] @ vectors[0]
    scores += ranking.MEANING * likeness
    judged = [
        Judged(at, float(scores[at]), query.match(held[at].keys(), likeness[at])) for at in range(len(held))
    ]
    result.opposite = sum(item.match.opposite for item in judged)
    kept = [item for item in judged if not item.match.opposite]
    kept.sort(key=lambda item: (item.match.standing, item.score), reverse=True)
    return sorted(kept, key=lambda item: STRENGTHS.index(item.match.strength))
