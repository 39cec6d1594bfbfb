"""Finding the vocabulary's phrases in free text, whatever the word order, inflection or a slip of the keys.

A phrase is terms separated by spaces, which must stand close together in one sentence, in any order.
Terms joined by " > " must come in that order, and closer. A term is alternatives separated by "|":
a word, words-in-a-row, an @group, or # for any number.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import Stemmer
from rapidfuzz import process
from rapidfuzz.distance import OSA

from fabsleuth.knowledge import negation

_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?|\d+|#|\+(?=\d+ ?%)|(?<![\w%])[-−](?=\d+ ?°?C\b)")
# As in "+15 %" and "-40 °C".
_SYMBOLS = {"+": "up", "-": "minus", "−": "minus"}
_SENTENCE_END = re.compile(r"[;!?\n]|\.\s")
_PAUSE = re.compile(r"[,()]| [-–—] ")
# Distances are in words that carry meaning. A comma parts things more than a word does.
_PAUSE_DISTANCE = 2
_NEXT, _NEAR, _FAR = 2, 3, 10
# Shorter words are too often one letter away from another real word.
_SHORTEST_MISSPELT = 6

Places = tuple[int, ...]


class Word(NamedTuple):
    """`position` counts meaningful words and pauses before this one; `clause` counts pauses and sentences."""

    stem: str
    start: int
    end: int
    sentence: int
    clause: int
    position: int
    filler: bool
    negated: bool


class Match(NamedTuple):
    """A phrase of `key` stands at `places` among the words. `denies` if it has a negation of its own."""

    key: str
    places: Places
    denies: bool


class Language:
    """Turns text into stems, and knows the word groups."""

    def __init__(self, groups: Mapping[str, Sequence[str]], literal: Iterable[str], fillers: Iterable[str]):
        self.groups = groups
        self._stems = {word: word for word in literal}
        self._stemmer = Stemmer.Stemmer("english")
        self._lock = threading.Lock()
        self._fillers = {self._stem(word) for word in fillers}
        self._known: set[str] = set()
        self._groups_of: dict[str, list[str]] = defaultdict(list)
        for group, members in groups.items():
            for stem in {self._stem(word) for word in members if word.isalpha()}:
                self._groups_of[stem].append(f"@{group}")

    def learn(self, text: str) -> tuple[str, ...]:
        """The stems of a text of the knowledge base, whose words become known spellings."""
        words = [_plain(word) for word in _WORD.findall(text)]
        self._stems.update({word: self._stem(word) for word in words})
        stems = tuple(self._stems[word] for word in words)
        self._known.update(stems)
        return stems

    def concepts(self, stems: Iterable[str]) -> list[str]:
        """The stems that carry meaning, each with the groups that it belongs to, so that synonyms match."""
        meaningful = [stem for stem in stems if stem not in self._fillers and not stem.isdecimal()]
        return meaningful + [group for stem in meaningful for group in self._groups_of.get(stem, ())]

    def read(self, text: str) -> list[Word]:
        denied = [(span.start, span.start + len(span.text)) for span in negation.split(text) if span.negated]
        words = []
        sentence = clause = position = end = 0
        for found in _WORD.finditer(text):
            between = text[end : found.start()]
            if _SENTENCE_END.search(between):
                sentence, clause = sentence + 1, clause + 1
            elif _PAUSE.search(between):
                clause, position = clause + 1, position + _PAUSE_DISTANCE
            start, end = found.span()
            stem = self._corrected(_plain(found[0]))
            filler = stem in self._fillers
            negated = any(first <= start < last for first, last in denied)
            words.append(Word(stem, start, end, sentence, clause, position, filler, negated))
            position += not filler
        return words

    def _stem(self, word: str) -> str:
        if word in self._stems or len(word) <= 3:
            return self._stems.get(word, word)
        with self._lock:
            return str(self._stemmer.stemWord(word))

    def _corrected(self, word: str) -> str:
        stem = self._stem(word)
        if stem not in self._known and word.endswith("s") and word[:-1] in self._known and len(word) > 2:
            return word[:-1]  # The plural of an abbreviation, which the stemmer leaves alone.
        if stem in self._known or len(word) < _SHORTEST_MISSPELT:
            return stem
        # A wrong letter is allowed only in long words: "shorten" is not a slip for "shorted".
        spellings = [
            known
            for known in self._stems
            if known[:2] == word[:2]
            and (len(word) > _SHORTEST_MISSPELT or (len(known) > len(word) and known[-1] == word[-1]))
            and (len(known) != len(word) or len(word) > 8 or sorted(known) == sorted(word))
        ]
        nearest = process.extractOne(word, spellings, scorer=OSA.distance, score_cutoff=1)
        return self._stems[nearest[0]] if nearest else stem


def _plain(word: str) -> str:
    word = word.lower().replace("’", "'")
    if word in _SYMBOLS:
        return _SYMBOLS[word]
    return "not" if word.endswith("n't") else word.partition("'")[0]


class Phrasebook:
    """Phrases by key, with the `vocabulary` of stems and groups that each key uses.

    Raises ValueError for a phrase that is empty or names an unknown group.
    """

    def __init__(self, language: Language, phrases: Mapping[str, Iterable[str]]) -> None:
        self._language = language
        self._starts: dict[str, list[tuple[tuple[str, ...], str]]] = defaultdict(list)
        self._phrases: dict[str, list[tuple[str, list[str], bool]]] = defaultdict(list)
        self._denials = {language.learn(word) for word in self._alternatives("@no")}
        self.vocabulary: dict[str, set[str]] = defaultdict(set)
        seen: set[str] = set()
        for key, listed in phrases.items():
            for phrase in listed:
                terms = phrase.replace(">", " ").split()
                if not terms:
                    raise ValueError(f"{key} has an empty phrase")
                self._phrases[terms[0]].append((key, terms, ">" in phrase))
                for alternative in phrase.replace(">", " ").replace("|", " ").split():
                    self.vocabulary[key].update(
                        [alternative] if alternative[0] == "@" else language.learn(alternative)
                    )
                for term in set(terms) - seen:
                    seen.add(term)
                    self._index(term)

    def _index(self, term: str) -> None:
        spellings = set()
        for alternative in self._alternatives(term):
            spellings.add(self._language.learn(alternative))
            # "cross-section" is also written as one word. Short ones would make other words: "g-s", "i-o".
            if alternative.count("-") == 1 and len(alternative) > 6:
                spellings.add(self._language.learn(alternative.replace("-", "")))
        if () in spellings:
            raise ValueError(f'"{term}" has an alternative with no word in it')
        for stems in sorted(spellings):
            self._starts[stems[0]].append((stems, term))

    def _alternatives(self, term: str, within: tuple[str, ...] = ()) -> Iterator[str]:
        for alternative in term.split("|"):
            if not alternative.startswith("@"):
                yield alternative
            elif alternative[1:] not in self._language.groups or alternative in within:
                raise ValueError(f"{alternative} is not a word group, or contains itself")
            else:
                members = "|".join(self._language.groups[alternative[1:]])
                yield from self._alternatives(members, (*within, alternative))

    def find(self, words: Sequence[Word], loosely: bool = False) -> list[Match]:
        """Every match, in the order of the text. `loosely` lets terms stand much further apart."""
        stems = tuple(word.stem for word in words)
        found: dict[str, dict[int, list[Places]]] = defaultdict(lambda: defaultdict(list))
        for place, word in enumerate(words):
            if word.stem.isdecimal():
                for _, term in self._starts.get("#", ()):
                    found[term][word.sentence].append((place,))
            for wanted, term in self._starts.get(word.stem, ()):
                end = place + len(wanted)
                # A comma parts "die, edge", but may stand inside a long name.
                if stems[place:end] == wanted and (len(wanted) > 3 or words[end - 1].clause == word.clause):
                    found[term][word.sentence].append(tuple(range(place, end)))
        matches = []
        for first, sentences in found.items():
            for key, terms, ordered in self._phrases.get(first, ()):
                if not all(term in found for term in terms):
                    continue
                for sentence, anchors in sentences.items():
                    others = [found[term].get(sentence, []) for term in terms[1:]]
                    for anchor in anchors:
                        if places := _gather(words, anchor, others, ordered, loosely):
                            denies = any((stems[place],) in self._denials for place in places)
                            matches.append(Match(key, places, denies))
        return sorted(matches, key=lambda match: (match.places[0], -len(match.places)))


def _gather(
    words: Sequence[Word], anchor: Places, others: list[list[Places]], ordered: bool, loosely: bool
) -> Places:
    """The anchor with the nearest occurrence of each other term, or nothing if one is too far."""

    def distance(one: Places, other: Places) -> int:
        (*_, last), (first, *_) = sorted((one, other))
        return words[first].position - words[last].position - (not words[last].filler)

    chosen = [anchor]
    for occurrences in others:
        taken = {place for places in chosen for place in places}
        free = [o for o in occurrences if taken.isdisjoint(o) and (not ordered or o > chosen[-1])]
        if not free:
            return ()
        chosen.append(min(free, key=lambda places: min(distance(places, each) for each in chosen)))
    reach = _NEXT if ordered else _FAR if loosely else _NEAR
    if any(distance(*pair) > reach for pair in pairwise(sorted(chosen))):
        return ()
    return tuple(sorted(place for places in chosen for place in places))


def denied(words: Sequence[Word], match: Match) -> bool:
    return not match.denies and any(words[place].negated for place in match.places)


def longest(matches: Sequence[Match]) -> list[Match]:
    """The matches that do not lie inside a longer one: "pad cratering" hides "cratering"."""
    covering: dict[int, list[set[int]]] = defaultdict(list)
    for match in matches:
        for place in match.places:
            covering[place].append(set(match.places))
    return [m for m in matches if not any(set(m.places) < other for other in covering[m.places[0]])]


def as_phrase(name: str) -> str:
    """The phrase that matches exactly these words."""
    return "-".join(_WORD.findall(name))
