"""The knowledge base: the package's TOML files, changed by those in the workspace's `diagnosis` folder."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fabsleuth.core.errors import InputError
from fabsleuth.core.tool import describe_invalid
from fabsleuth.core.wording import unknown
from fabsleuth.diagnosis.entries import Entry, Family, Hazard, Mechanism, Method, Purpose, Sign, Term
from fabsleuth.diagnosis.phrases import Language, Phrasebook, as_phrase, denied, longest

FOLDER = "diagnosis"
_DATA = Path(__file__).parent / "data"
_TABLES = ("signs", "families", "mechanisms", "methods", "purposes", "hazards", "terms")
_METHOD_CUES = ("planned", "undone", "warnings", "first", "sealed", "results", "objects", "other_objects")
_CHOICE_CUES = ("untouched", "exposed", "seeking", "harmless", "destructive", "cheap")
_CUES = (*_METHOD_CUES, *_CHOICE_CUES, "opinions", "idioms")
_WORD_LISTS = ("literal", "fillers", *_CUES)
_WORDS = TypeAdapter(dict[str, list[str]])

EntryT = TypeVar("EntryT", bound=Entry)


class KnowledgeBase:
    def __init__(self, own_files: Iterable[Path] = ()) -> None:
        self._tables: dict[str, dict[str, dict[str, Any]]] = {name: {} for name in _TABLES}
        self._lists: dict[str, list[str]] = {name: [] for name in _WORD_LISTS}
        self._groups: dict[str, list[str]] = {}
        for file in sorted(_DATA.rglob("*.toml")):
            self._merge(file, "")
        for file in own_files:
            self._merge(file, f"{FOLDER}/{file.name}")
        self.signs = self._entries("signs", Sign)
        self.families = self._entries("families", Family)
        self.methods = self._entries("methods", Method)
        self.purposes = self._entries("purposes", Purpose)
        self.hazards = self._entries("hazards", Hazard)
        self.mechanisms = self._entries("mechanisms", Mechanism)
        self.terms = self._entries("terms", Term)
        self._check_references()
        self._check_order()

        self.language = Language(self._groups, self._lists["literal"], self._lists["fillers"])
        names = {
            m.id: [as_phrase(name) for name in (m.name, m.short_name, *m.aliases)]
            for m in self.mechanisms.values()
        }
        methods = {
            m.id: [as_phrase(m.name), as_phrase(m.short_name), *m.phrases] for m in self.methods.values()
        }
        try:
            self.sign_phrases = Phrasebook(self.language, {s.id: s.phrases for s in self.signs.values()})
            self.mechanism_phrases = Phrasebook(self.language, names)
            self.method_phrases = Phrasebook(self.language, methods)
            self.act_phrases = Phrasebook(self.language, {m.id: m.acts for m in self.methods.values()})
            self.term_phrases = Phrasebook(self.language, {t.id: t.phrases for t in self.terms.values()})
            self.purpose_phrases = Phrasebook(
                self.language, {p.id: p.phrases for p in self.purposes.values()}
            )
            cues = {name: self._lists[name] for name in _CUES}
            self.cues = Phrasebook(self.language, cues | {"ok": ["@ok"]})
        except ValueError as error:
            raise InputError(f"A phrase in the workspace's {FOLDER} folder is wrong: {error}.") from None
        self.prose = {m.id: self.language.learn(self._prose(m)) for m in self.mechanisms.values()}

    def _prose(self, mechanism: Mechanism) -> str:
        labels = [self.signs[sign].label for sign in (*mechanism.hallmarks, *mechanism.found_in)]
        return " ".join(
            [
                mechanism.name,
                *mechanism.aliases,
                mechanism.description,
                mechanism.presents,
                *mechanism.root_causes,
                *labels,
            ]
        )

    @cached_property
    def commonness(self) -> dict[str, float]:
        """The mechanisms that can be diagnosed, with their share of all failures."""
        total = sum(m.commonness for m in self.mechanisms.values())
        return {m.id: m.commonness / total for m in self.mechanisms.values() if m.commonness}

    def mechanisms_in(self, text: str, denied_too: bool = True) -> list[Mechanism]:
        """The mechanisms that a text names, in its order."""
        words = self.language.read(text)
        matches = [
            m for m in longest(self.mechanism_phrases.find(words)) if denied_too or not denied(words, m)
        ]
        return [self.mechanisms[key] for key in dict.fromkeys(match.key for match in matches)]

    def methods_in(self, text: str) -> list[Method]:
        """The methods that a text names, denied or not, in its order."""
        matches = longest(self.method_phrases.find(self.language.read(text)))
        return [self.methods[key] for key in dict.fromkeys(match.key for match in matches)]

    def _merge(self, file: Path, own: str) -> None:
        """Add a file. A field replaces the earlier value, `add_FIELD` extends it, and word lists extend."""
        try:
            content = tomllib.loads(file.read_text("utf-8-sig"))
            lists = _WORDS.validate_python({key: content.pop(key) for key in _WORD_LISTS if key in content})
            groups = _WORDS.validate_python(content.pop("groups", {}))
        except ValidationError as error:
            raise InputError(f"{own}: {describe_invalid(error)}") from None
        except UnicodeDecodeError:
            raise InputError(f"{own} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{own}: {error}") from None
        for target, added in ((self._lists, lists), (self._groups, groups)):
            for name, words in added.items():
                target.setdefault(name, []).extend(words)
        for table, entries in content.items():
            if table not in _TABLES:
                raise InputError(f"{own}: {unknown('table', table, [*_TABLES, *_WORD_LISTS, 'groups'])}")
            if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
                raise InputError(f"{own}: write each entry of {table} under a heading [{table}.ID].")
            for key, fields in entries.items():
                entry = self._tables[table].setdefault(key, {})
                for field, value in fields.items():
                    extended = field.removeprefix("add_")
                    if extended == field:
                        entry[field] = value
                    elif isinstance(value, list) and isinstance(entry.get(extended, []), list):
                        entry[extended] = [*entry.get(extended, []), *value]
                    else:
                        raise InputError(f"{own}, [{table}.{key}]: {field} adds a list to a list.")
                entry.update(id=key, edited_in=own)

    def _entries(self, table: str, shape: type[EntryT]) -> dict[str, EntryT]:
        entries = {}
        for key, fields in self._tables[table].items():
            try:
                entries[key] = shape.model_validate(fields)
            except ValidationError as error:
                raise InputError(
                    f"{fields['edited_in']}, [{table}.{key}]: {describe_invalid(error)}"
                ) from None
        return entries

    def _check_references(self) -> None:
        references: list[tuple[str, Mapping[str, Entry], str, Mapping[str, Entry], str]] = [
            ("signs", self.signs, "sign", self.signs, "implies excludes"),
            ("families", self.families, "sign", self.signs, "likely_in unlikely_in"),
            ("families", self.families, "method", self.methods, "skip"),
            ("mechanisms", self.mechanisms, "sign", self.signs, "found_in hallmarks signs stresses against"),
            ("mechanisms", self.mechanisms, "family", self.families, "family"),
            ("mechanisms", self.mechanisms, "method", self.methods, "confirm"),
            ("methods", self.methods, "method", self.methods, "after counts_as"),
            ("methods", self.methods, "sign", self.signs, "only_for not_for"),
            ("purposes", self.purposes, "method", self.methods, "methods"),
            ("hazards", self.hazards, "method", self.methods, "methods until instead"),
            ("hazards", self.hazards, "mechanism", self.mechanisms, "mechanisms"),
            ("hazards", self.hazards, "sign", self.signs, "signs"),
        ]
        for table, entries, noun, known, fields in references:
            for entry in entries.values():
                for field in fields.split():
                    value = getattr(entry, field) or []
                    for name in [value] if isinstance(value, str) else value:
                        if name not in known:
                            place = f"{entry.edited_in}, [{table}.{entry.id}], {field}"
                            raise InputError(f"{place}: {unknown(noun, name, list(known))}")
        for method in self.methods.values():
            if method.harm != "none" and not method.destroys:
                raise InputError(f"{method.edited_in}, [methods.{method.id}]: say what it `destroys`.")

    def _check_order(self) -> None:
        """No method may wait for itself, or no plan could hold it."""
        waits = {method.id: set(method.after) for method in self.methods.values()}
        for hazard in self.hazards.values():
            for method in hazard.methods:
                waits[method].update(hazard.until)
        try:
            TopologicalSorter(waits).prepare()
        except CycleError as error:
            circle = " → ".join(error.args[1])
            raise InputError(f"In the {FOLDER} folder, methods wait for each other: {circle}.") from None


def load(root: Path) -> KnowledgeBase:
    """The workspace's knowledge base, read again whenever one of its files changes."""
    files = sorted((root / FOLDER).glob("*.toml"))
    return _load(tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files))


@lru_cache(maxsize=4)
def _load(files: tuple[tuple[Path, int, int], ...]) -> KnowledgeBase:
    return KnowledgeBase(file for file, _, _ in files)


def mechanisms_named(root: Path, text: str) -> set[str]:
    """The full names of the mechanisms that a text names, by any of their aliases."""
    return {mechanism.name for mechanism in load(root).mechanisms_in(text)}


def methods_named(root: Path, text: str) -> list[str]:
    """The full names of the methods that a text names, in its order."""
    return [method.name for method in load(root).methods_in(text)]
