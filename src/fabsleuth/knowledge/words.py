"""Text as a sequence of word stems, in English, German and Chinese."""

import re
import threading
import tomllib
import unicodedata
from functools import cache, lru_cache
from importlib import resources
from typing import Any

import Stemmer

from fabsleuth.knowledge.ids import fold

_HAN = "\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W_{_HAN}]+(?:[-_./][^\W_{_HAN}]+)*|[{_HAN}]+")
_PIECE = re.compile(r"[^\W_]+(?:(?<=\d)\.\d[^\W_]*)*")
_GERMAN_LOOK = re.compile(r"[äöü]|...(?:ung|heit|keit)(?:en)?$|sch[lmnrw]|[^aeiouy]cht|ungs\w")
_SHORTEST_PART = 4

# PyStemmer's objects are not safe across threads.
_stemming = threading.Lock()
_english, _german = Stemmer.Stemmer("english"), Stemmer.Stemmer("german")


@cache
def word_lists() -> dict[str, Any]:
    return tomllib.loads((resources.files("fabsleuth.knowledge") / "data" / "words.toml").read_text("utf-8"))


@cache
def listed_stems(name: str) -> frozenset[str]:
    """The stems of one of the lists in data/words.toml."""
    return frozenset(text_stems(word_lists()[name]))


def tokens(text: str) -> list[str]:
    """Folded words, with "burn-in", "a123.1" and runs of Chinese whole."""
    return _TOKEN.findall(fold(text))


def is_chinese(token: str) -> bool:
    return "\u3400" <= token[0] <= "\u9fff"


def is_stop_word(word: str) -> bool:
    return word in _stop_words()


def pieces(token: str) -> list[str]:
    """The words of a hyphenated token."""
    return _PIECE.findall(token)


def stems(token: str) -> tuple[str, ...]:
    """A token's stems in order. A stop word has none, unless joined to others. Chinese has characters."""
    if is_chinese(token):
        return tuple(token)
    return () if is_stop_word(token) else tuple(map(stem, pieces(token)))


def text_stems(text: str) -> tuple[str, ...]:
    return tuple(stem for token in tokens(text) for stem in stems(token))


def bigrams(run: str) -> list[str]:
    """Chinese has no spaces, so it is matched by each pair of neighbouring characters."""
    phrases = re.split("|".join(word_lists()["stop_chinese"]), run)
    return [phrase[at : at + 2] for phrase in phrases if phrase for at in range(max(1, len(phrase) - 1))]


def parts(word: str) -> list[str]:
    """The stems inside a German compound ("bond", "draht", "abriss"), or the name inside "qfn48"."""
    if not word.isalpha():
        return [stem(run) for run in re.findall(r"[^\W\d_]{3,}", word)]
    plain = _plain(word)
    if not _part_pattern().search(plain):
        return []
    gaps = [re.sub("^(?:ungs?|ens?|s(?!ch|[pt]))", "", gap) for gap in _part_pattern().split(plain)]
    inside = [part for part in _parts() if part in plain] + [
        gap for gap in gaps if len(gap) >= _SHORTEST_PART
    ]
    return [found for found in dict.fromkeys(map(stem, inside)) if found != stem(word)]


def whole_parts(word: str) -> list[str]:
    """A compound's parts, without those inside another: "durchbruch" is a breakdown, and no "bruch"."""
    outer = _part_pattern().findall(_plain(word))
    inner = {stem(part) for part in _parts() if part not in outer and any(part in other for other in outer)}
    return [part for part in parts(word) if part not in inner]


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    if not word.isalpha():
        return word
    if irregular := word_lists()["stems"].get(word):
        return str(irregular)
    plain = _plain(word)
    with _stemming:
        if _part_pattern().search(plain) or _GERMAN_LOOK.search(word):
            return str(_german.stemWord(plain))
        return _plain(_english.stemWord(word))


def _plain(word: str) -> str:
    """A word without accents, so that "löten", "loeten" and "loten" are one spelling."""
    if not word.isascii():
        word = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    return re.sub(r"(?<=[aou])e(?=\w\w)", "", word)


@cache
def _stop_words() -> frozenset[str]:
    return frozenset(word_lists()["stop"].split())


@cache
def _parts() -> list[str]:
    return sorted(map(_plain, word_lists()["german_parts"].split()), key=len, reverse=True)


@cache
def _part_pattern() -> re.Pattern[str]:
    return re.compile("|".join(_parts()))
