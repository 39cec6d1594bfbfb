"""How questions are worded: what is request, what is conversation, and what is a slip of the keys."""

import re
import string
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources
from typing import Any

from fabsleuth.knowledge import words

_SHORTEST_MISSPELT = 5
_MOST_MENDED = 12
_VOWELS = "aeiouy"
_PREFIXES = ("re", "de", "un", "non", "pre", "over", "under", "micro", "sub")


@cache
def wording() -> dict[str, Any]:
    file = resources.files("fabsleuth.knowledge") / "data" / "questions.toml"
    return tomllib.loads(file.read_text("utf-8"))


@cache
def stems_of(name: str) -> frozenset[str]:
    """The stems of one of the lists in data/questions.toml."""
    return frozenset(words.text_stems(wording()[name]))


@cache
def known_stems() -> frozenset[str]:
    """The stems of every word that data/questions.toml knows."""
    listed = stems_of("everyday") | stems_of("documents") | stems_of("test_data")
    alike = {stem for group in _alike() for phrase in group for stem in phrase}
    return listed | alike | stems_of("asking")


def whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE)


def without_fillers(text: str) -> str:
    return _without(wording()["fillers"], text)


def without_requests(text: str) -> str:
    """A question about past jobs without what it asks to be told, unless that is all there is."""
    return _without("|".join(wording()["requests"]), text)


def other_wordings(text: str) -> dict[str, list[frozenset[str]]]:
    """For the stems of a text's everyday phrases, the stems of the phrases that say the same."""
    said = f" {' '.join(words.text_stems(text))} "
    found: dict[str, list[frozenset[str]]] = {}
    for group in _alike():
        for phrase in (phrase for phrase in group if f" {' '.join(phrase)} " in said):
            for stem in phrase:
                found.setdefault(stem, []).extend(map(_indexed, group))
    return found


def halves(word: str) -> Iterator[frozenset[str]]:
    """The stems that a word has where it is written with a hyphen: "remarked" and "re-marked"."""
    for prefix in _PREFIXES:
        if word.startswith(prefix) and len(word) >= len(prefix) + 4:
            yield _indexed((prefix, words.stem(word.removeprefix(prefix))))


def mend(text: str, commonness: Callable[[str], int]) -> tuple[str, dict[str, str]]:
    """The text with each unknown word that is one slip from a known one replaced, and the replacements.

    Args:
        commonness: How well known a stem is, with 0 for not at all.
    """

    def known(word: str) -> int:
        return words.is_stop_word(word) or commonness(words.stem(word))

    plain = re.compile(rf"(?<![\w-])[A-Za-z]{{{_SHORTEST_MISSPELT},30}}(?![\w-])")
    spelt = wording()["spelt"].split()
    candidates = dict.fromkeys(word.lower() for word in plain.findall(text) if not word.isupper())
    unknown = [word for word in candidates if not known(word) and word not in spelt]
    nearest = {word: max(_slips(word), key=known, default=word) for word in unknown[:_MOST_MENDED]}
    mended = {word: right for word, right in nearest.items() if known(right)}
    return plain.sub(lambda found: mended.get(found[0].lower(), found[0]), text), mended


def _without(pattern: str, text: str) -> str:
    rest = whole_words(pattern).sub(" ", text)
    return rest if words.text_stems(rest) else text


def _slips(word: str) -> Iterator[str]:
    """What the word may be a slip for. The shorter it is, the fewer kinds of slip are believed."""
    for at in range(1, len(word)):
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        yield from (head + dropped + letter + tail for dropped in string.ascii_lowercase)
        if tail:
            yield head + tail[0] + letter + tail[1:]
        if tail and (len(word) >= 8 or letter == head[-1]):
            yield head + tail
        if tail and len(word) >= 6 and (letter in _VOWELS or len(word) >= 9):
            others = string.ascii_lowercase if len(word) >= 9 else _VOWELS
            yield from (head + other + tail for other in others)


@cache
def _alike() -> list[list[tuple[str, ...]]]:
    return [[words.text_stems(phrase) for phrase in group] for group in wording()["alike"]]


def _indexed(stems: tuple[str, ...]) -> frozenset[str]:
    return frozenset(stem for stem in stems if not words.is_stop_word(stem))
