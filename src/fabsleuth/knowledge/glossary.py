"""The field's abbreviations and synonyms: the package's own, and those of the workspace's glossary.toml."""

import tomllib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path

from pydantic import ValidationError

from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import Section
from fabsleuth.core.tool import describe_invalid
from fabsleuth.knowledge.words import text_stems

FILE_NAME = "glossary.toml"


class _Entries(Section):
    defects: dict[str, list[str]] = {}
    terms: dict[str, list[str]] = {}


class Glossary:
    """Concepts, each known by its first name, and the phrases that mean them.

    Attributes:
        defects: The concepts that are something found wrong.
        texts: The files that it was read from.
    """

    def __init__(self, *texts: str) -> None:
        self.texts = texts
        self.defects: set[str] = set()
        self._concepts: dict[tuple[str, ...], str] = {}
        for text in texts:
            entries = _Entries.model_validate(tomllib.loads(text))
            for name, synonyms in entries.terms.items():
                self._add(name, synonyms)
            self.defects |= {self._add(name, synonyms) for name, synonyms in entries.defects.items()}
        lengths: dict[str, set[int]] = {}
        for phrase in self._concepts:
            lengths.setdefault(phrase[0], set()).add(len(phrase))
        self._lengths = {stem: sorted(known, reverse=True) for stem, known in lengths.items()}
        self._implied = {name: [name] for name in self._concepts.values()}
        # A die crack is a crack of the die, whatever the text calls it.
        self._implied |= {
            name: sorted({name} | {c for c, _, _ in self.find(text_stems(name))}) for name in self.defects
        }

    def find(self, stems: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """Each concept in a sequence of stems, with where its phrase starts and ends."""
        inside_term_until = 0
        for start in [place for place, stem in enumerate(stems) if stem in self._lengths]:
            for length in self._lengths[stems[start]]:
                end = start + length
                concept = self._concepts.get(tuple(stems[start:end])) if end <= len(stems) else None
                # "Burn-in" is no burn.
                if concept is None or (concept in self.defects and end <= inside_term_until):
                    continue
                if concept not in self.defects:
                    inside_term_until = max(inside_term_until, end)
                for implied in self._implied[concept]:
                    yield implied, start, end

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(stem for phrase in self._concepts for stem in phrase)

    def canonical(self, name: str) -> str | None:
        """The concept that this whole phrase names: "ESD" gives "electrostatic discharge"."""
        return self._concepts.get(text_stems(name))

    def _add(self, name: str, synonyms: list[str]) -> str:
        phrases = [text_stems(text) for text in (name, *synonyms)]
        # "Head-in-pillow" is also written with spaces, and then its stop word is dropped.
        spaced = [text_stems(text.replace("-", " ")) for text in (name, *synonyms)]
        concept = next((self._concepts[phrase] for phrase in phrases if phrase in self._concepts), name)
        self._concepts |= dict.fromkeys([*filter(None, phrases), *(p for p in spaced if len(p) > 1)], concept)
        return concept


def load_glossary(workspace: Path) -> Glossary:
    """The glossary as the workspace's file has it now."""
    file = workspace / FILE_NAME
    try:
        return _parse(file.read_text("utf-8-sig") if file.is_file() else "")
    except ValidationError as error:
        raise UsageError(
            f"{file}: {describe_invalid(error)}. Entries go under [defects] or [terms]."
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None


@lru_cache(maxsize=4)
def _parse(own: str) -> Glossary:
    return Glossary((resources.files("fabsleuth.knowledge") / "data" / FILE_NAME).read_text("utf-8"), own)
