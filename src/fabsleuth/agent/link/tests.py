"""Finds a test by some words of its name: "the Idd mean" is about IDD_ACTIVE."""

import re
from collections.abc import Iterator

from fabsleuth.agent.link.text import Reading, Span
from fabsleuth.agent.names import WORD
from fabsleuth.core.wording import unknown

_LONGEST_PHRASE = 8
_MOST_DIGITS = 11
Phrase = list[re.Match[str]]


def read_tests_by_word(reading: Reading) -> None:
    for phrase in _phrases(reading):
        if _link_phrase(reading, phrase):
            continue
        telling = [word for word in phrase if _is_telling(reading, word[0])]
        span = (phrase[0].start(), phrase[-1].end())
        if telling and "test" not in reading.slots and _is_measured(reading, span):
            written = reading.rest[slice(*span)]
            reading.unknown.setdefault("test", unknown("test", written, reading.names.of("test")))
            reading.take(span, "test")


def _phrases(reading: Reading) -> Iterator[Phrase]:
    """Runs of words that are strange or stand in tests' names."""
    phrase: Phrase = []
    for word in WORD.finditer(reading.rest):
        fits = _is_in_code(word) or _may_be_of_a_test(reading, word[0])
        if phrase and not (fits and reading.rest[phrase[-1].end() : word.start()] in (" ", "_", "-")):
            yield phrase
            phrase = []
        phrase += [word] if fits else []
    if phrase:
        yield phrase


def _link_phrase(reading: Reading, phrase: Phrase) -> bool:
    """Ordinary words at either end may be left out. Where several tests fit, the tool sorts them out."""
    is_measured = _is_measured(reading, (phrase[0].start(), phrase[-1].end()))
    if is_measured and len(phrase) == 1 and phrase[0][0].isdecimal() and len(phrase[0][0]) > 2:
        return _link_number(reading, phrase[0])
    telling = {word.start() for word in phrase if _is_telling(reading, word[0]) or _is_in_code(word)}
    if not (telling or is_measured):
        return False
    for length in range(min(len(phrase), _LONGEST_PHRASE), 0, -1):
        for part in (phrase[first : first + length] for first in range(len(phrase) - length + 1)):
            tests = set.intersection(*(_holding(reading, word[0]) for word in part))
            if tests and telling <= {word.start() for word in part}:
                spelt = " ".join(_spelling(reading, word[0]) for word in part)
                span = (part[0].start(), part[-1].end())
                written = reading.rest[slice(*span)]
                shared = written if spelt == " ".join(WORD.findall(written.casefold())) else spelt
                reading.link("test", [min(tests) if len(tests) == 1 else shared], span)
                return True
    return False


def _link_number(reading: Reading, word: re.Match[str]) -> bool:
    if is_test := int(word[0]) in reading.names.test_numbers and not reading.after(word.end(), r"\.\d+"):
        reading.link("test", [word[0]], word.span())
    return is_test


def _may_be_of_a_test(reading: Reading, word: str) -> bool:
    is_reserved = reading.words.has("not_tests", word) or reading.words.has("statistics", word)
    is_a_number = word.isdecimal() and len(word) < _MOST_DIGITS and int(word) in reading.names.test_numbers
    return is_a_number or (not is_reserved and (_is_telling(reading, word) or bool(_holding(reading, word))))


def _is_in_code(word: re.Match[str]) -> bool:
    """VREF_X is not the test VREF."""
    return "_" in word.string[max(0, word.start() - 1) : word.end() + 1]


def _is_telling(reading: Reading, word: str) -> bool:
    return len(word) > 1 and not word[0].isdigit() and not reading.is_ordinary(word)


def _spelling(reading: Reading, word: str) -> str:
    """The word as tests' names have it, which may be its abbreviation."""
    word = word.casefold()
    forms = [word, *reading.words.phrases["test_words"].get(word, [])]
    return next((form for form in forms if form in reading.names.test_words), word)


def _holding(reading: Reading, word: str) -> set[str]:
    return reading.names.test_words.get(_spelling(reading, word), set())


def _is_measured(reading: Reading, span: Span) -> bool:
    """Whether the words around say that this is a test: "Cpk of …", "the … test", "… histogram"."""
    statistics = reading.words["statistics"]
    return bool(
        reading.before(span[0], rf"{statistics}\s+(?:(?:of|for|on)\s+)?(?:the\s+)?")
        or reading.after(span[1], rf"\s+(?:test(?!\s+(?:time|house|program))|{statistics})")
    )
