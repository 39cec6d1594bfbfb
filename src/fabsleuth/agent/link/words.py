"""The word lists by which questions are read, with a lab's additions."""

import re
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

from fabsleuth.core.errors import InputError
from fabsleuth.core.wording import unknown

BUILT_IN = Path(__file__).with_name("words.toml")
OWN_FILE = "question_words.toml"
# Tables whose keys the code knows by name.
_CLOSED = ("labels", "groupings", "lists")
# Tables whose words may also be parts of names.
_UNSPOKEN = ("test_words", "cues", "idioms", "hints")
Phrases = dict[str, list[str]]


class Words:
    """Each table gives a regular expression for each of its keys. `words[name]` is that of a list."""

    def __init__(self, files: list[Path]) -> None:
        self.phrases: dict[str, Phrases] = {}
        for file in files:
            try:
                self._add(tomllib.loads(file.read_text("utf-8-sig")), is_own=file != BUILT_IN)
            except ValueError as error:
                raise InputError(f"{file}: {error}") from None
        self.labels = self._patterns("labels", ending="(?:e?s)?")
        self.groupings = self._patterns("groupings", ending="(?:e?s)?")
        self.details = self._patterns("details")
        self.cues = self._patterns("cues")
        self.idioms = self._patterns("idioms")
        self.hints = self._patterns("hints")
        self.choices = {
            name.removeprefix("choices."): self._patterns(name)
            for name in self.phrases
            if name.startswith("choices.")
        }
        self._lists = self._patterns("lists")
        tables = (table for name, table in self.phrases.items() if name not in _UNSPOKEN)
        listed = (phrase for table in tables for phrases in table.values() for phrase in phrases)
        self.vocabulary = set(" ".join(listed).casefold().split())

    def __getitem__(self, name: str) -> str:
        return self._lists[name]

    def holds(self, name: str, text: str) -> bool:
        """Whether a phrase of the list stands in the text."""
        return stands_in(self[name], text)

    def has(self, name: str, phrase: str) -> bool:
        """Whether the phrase is one of the list."""
        return bool(compiled(self[name]).fullmatch(phrase))

    def _add(self, tables: dict[str, Any], is_own: bool) -> None:
        choices = tables.pop("choices", {})
        named = choices.items() if isinstance(choices, dict) else [("", choices)]
        for name, table in (tables | {f"choices.{slot}": values for slot, values in named}).items():
            if is_own and name not in self.phrases and not name.startswith("choices."):
                raise ValueError(unknown("table", name, list(self.phrases)))
            if not isinstance(table, dict) or not all(isinstance(text, str) for text in table.values()):
                raise ValueError(f'[{name}] takes phrases with commas between, as key = "one, two".')
            known = self.phrases.setdefault(name, {})
            for key, text in table.items():
                if is_own and name in _CLOSED and key not in known:
                    raise ValueError(unknown(f"[{name}] key", key, list(known)))
                known.setdefault(key, []).extend(filter(None, map(str.strip, text.split(","))))

    def _patterns(self, table: str, ending: str = "") -> dict[str, str]:
        return {key: _any_of(phrases) + ending for key, phrases in self.phrases[table].items()}


@lru_cache(maxsize=2048)
def compiled(pattern: str) -> re.Pattern[str]:
    """There are more patterns than `re` keeps."""
    return re.compile(pattern, re.IGNORECASE)


def stands_in(pattern: str, text: str) -> bool:
    return bool(compiled(rf"(?<!\w)(?:{pattern})(?!\w)").search(text))


def _any_of(phrases: list[str]) -> str:
    options = (
        "[ _-]?".join(map(re.escape, phrase.split())).replace(r"\*", r"\w*")
        for phrase in sorted(phrases, key=len, reverse=True)
    )
    return f"(?:{'|'.join(options) or '(?!)'})"


def load_words(root: Path) -> Words:
    own = root / OWN_FILE
    return _load(own, own.stat().st_mtime_ns) if own.is_file() else _load(None, 0)


@lru_cache(maxsize=4)
def _load(own: Path | None, _modified: int) -> Words:
    return Words([BUILT_IN, own] if own else [BUILT_IN])
