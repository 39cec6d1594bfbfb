"""The words that questions are known to use, which tell a name from a word and mend slips."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fabsleuth.agent.workflows.workflow import Workflow

COMMON_WORDS = Path(__file__).with_name("common_words.txt")
_ENDINGS = ("s", "es", "ed", "ing", "ly", "er", "est")
# A slip is mended only towards a word that the examples use this often.
_FAMILIAR = 2


class Vocabulary:
    """Three sets of words, each within the next: everyday ones, those of questions on test data, and all."""

    def __init__(self, workflows: Collection[Workflow]) -> None:
        self._everyday = set(COMMON_WORDS.read_text("utf-8").split())
        on_test_data = (flow for flow in workflows if flow.intent == "test_data")
        self._ordinary = self._everyday | set(_words_of(on_test_data))
        self._uses = Counter(_words_of(workflows))
        self._known = self._everyday | self._uses.keys()
        self._familiar = [word for word, uses in self._uses.items() if uses >= _FAMILIAR]

    def is_everyday(self, word: str) -> bool:
        return _is_form_of(word, self._everyday)

    def is_ordinary(self, word: str) -> bool:
        """Whether a question on test data may hold the word without naming anything."""
        return _is_form_of(word, self._ordinary)

    def is_known(self, word: str) -> bool:
        return _is_form_of(word, self._known)

    def mended(self, word: str, also: Collection[str] = ()) -> str:
        """The familiar word that is one slip away from an unknown one, else the word itself."""
        if self.is_known(word):
            return word
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        typed = word.casefold()
        slips = 1 + (len(typed) > 4)
        familiar = [*self._familiar, *filter(str.isalpha, also)]
        close = process.extract(typed, familiar, scorer=OSA.distance, score_cutoff=slips, limit=20)
        # Two letters swapped are the likeliest slip. Short words with a letter changed are mostly real words.
        options = [
            (distance, sorted(other) != sorted(typed), -self._uses[other], other)
            for other, distance, _ in close
            if other[0] == typed[0]
            and (len(typed) > 4 or set(typed) <= set(other))
            and (distance == 1 or sorted(other) == sorted(typed))
        ]
        return min(options)[-1] if options else word


def _words_of(workflows: Iterable[Workflow]) -> list[str]:
    text = " ".join(example for workflow in workflows for example in workflow.examples)
    return re.findall(r"[a-z]+", text.casefold())


def _is_form_of(word: str, words: Collection[str]) -> bool:
    word = word.casefold()
    stems = (word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending))
    return word in words or any(len(stem) > 2 and (stem in words or f"{stem}e" in words) for stem in stems)
