"""Every name in the workspace that a question may use, indexed for look-up in any spelling."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from fabsleuth.core.wording import reads_as_statement
from fabsleuth.lab import Lab
from fabsleuth.store.tables.jobs import job_lots, jobs
from fabsleuth.store.tables.sources import sources

if TYPE_CHECKING:
    from fabsleuth.testdata.catalogue import Catalogue

WORD = re.compile(r"[^\W_]+")
_FILE_ENDING = re.compile(r"(\.(stdf?|atdf?|csv|xlsx?|txt|gz|bz2|zip|jpe?g|png|tiff?|bmp))+$", re.IGNORECASE)
_NO_PUNCTUATION = {code: None for code in range(128) if not chr(code).isalnum() and chr(code) != "\n"}
_EQUIPMENT = ("products", "testers", "probe_cards", "load_boards", "facilities", "revisions")
_CHOICES = ("lots", *_EQUIPMENT, "modes", "temperatures", "sites", "files")
_IDENTIFYING = {*_CHOICES, "wafers", "image", "test", "parameter", "tool"} - {"revisions"}
# With more files than this, a word of a file's name does not stand for the file.
_FEW_FILES = 200
# A column of a job export with more values than this is free text.
_MOST_VALUES = 5000


def name_key(text: str) -> str:
    """ "VDD_Leak", "vdd leak" and "vddleak" are one name; "A1.1" and "A11" are two."""
    key = ""
    for word in WORD.findall(text.casefold()):
        key += f"-{word}" if key[-1:].isdigit() and word[0].isdigit() else word
    return key


_Shelf = dict[str, list[tuple[str, str, Any]]]


# A new file changes one list of names, and the others stay as they were filed.
@lru_cache(maxsize=32)
def _file(slot: str, names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[_Shelf, set[str]]:
    """The names by their letters and digits, and those that read as statements."""
    plain = (name if name.isascii() and "\n" not in name else name_key(name) for name in names)
    bare = "\n".join(plain).lower().translate(_NO_PUNCTUATION).split("\n")
    shelf: _Shelf = {}
    for letters, name, value in zip(bare, names, values, strict=False):
        shelf.setdefault(letters, []).append((name, slot, value))
    return shelf, set(filter(reads_as_statement, names))


class NameIndex:
    """From a name's key to the slots and values that it may stand for, the likeliest first.

    A large lab has 100,000 names. They are filed all at once by letters and digits, and only those that a
    question comes upon are given their exact key.
    """

    def __init__(self) -> None:
        self.shelves: list[_Shelf] = []

    def get(self, key: str, default: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        letters = key.replace("-", "").lower()
        filed = (entry for shelf in self.shelves for entry in shelf.get(letters, ())) if key else ()
        found = dict.fromkeys((slot, value) for name, slot, value in filed if name_key(name) == key)
        return list(found) or default

    def __contains__(self, key: str) -> bool:
        return bool(self.get(key, []))


@dataclass
class LabNames:
    """
    Attributes:
        choices: The values that each `Scope` field can take.
        test_words: From each word of a test's name to the names that hold it.
        test_numbers: The names of the tests with each number.
        wafers: By lot.
        wordy: The names that read as statements, which an answer must quote.
    """

    choices: dict[str, list[Any]] = field(default_factory=dict)
    index: NameIndex = field(default_factory=NameIndex)
    test_words: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    test_numbers: dict[int | None, set[str | None]] = field(default_factory=lambda: defaultdict(set))
    wafers: dict[str | None, list[str]] = field(default_factory=dict)
    last_tested: date | None = None
    wordy: set[str] = field(default_factory=set)
    _values: dict[str, dict[Any, None]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, slot: str, names: Iterable[str], values: Iterable[Any] | None = None) -> None:
        """Names, each of which stands for its value, or else for itself."""
        names = tuple(names)
        values = names if values is None else tuple(values)
        self._values[slot] |= dict.fromkeys(values)
        if names:
            shelf, wordy = _file(slot, names, values)
            self.index.shelves.append(shelf)
            self.wordy |= wordy

    def add_short_forms(self, slot: str, forms: Iterable[tuple[str, str]]) -> None:
        """Add each (short form, name) whose short form fits no other name."""
        pairs = dict.fromkeys(forms)
        uses = Counter(short for short, _ in pairs)
        unique = {short: name for short, name in pairs if uses[short] == 1}
        self.add(slot, unique, unique.values())

    def of(self, slot: str) -> list[Any]:
        return list(self._values.get(slot, ()))

    @cached_property
    def identifiers(self) -> set[str]:
        return {value.casefold() for slot in _IDENTIFYING for value in self.of(slot)}


def lab_names(lab: Lab) -> LabNames:
    """Built again only when a file is added or removed."""
    (version,) = lab.database.rows(sa.select(sa.func.count(), sa.func.max(sources.c.id)))
    cached = lab.shared(_cache)
    key = tuple(version.values())
    if (names := cached.get(key)) is None:
        names = _build(lab)
        cached.clear()
        cached[key] = names
    return names


def job_lot(lab: Lab, name: str) -> str | None:
    """A lot that only the jobs know. There are too many of those to index."""
    from fabsleuth.knowledge.ids import id_key

    rows = lab.database.rows(sa.select(job_lots.c.name).where(job_lots.c.lot == id_key(name)).limit(1))
    return rows[0]["name"] if rows else None


def _cache(_lab: Lab) -> dict[tuple[Any, ...], LabNames]:
    return {}


def _build(lab: Lab) -> LabNames:
    from fabsleuth.agent.data.graph import graph_lots
    from fabsleuth.imaging import library, trend
    from fabsleuth.testdata import context
    from fabsleuth.testdata.catalogue import catalogue

    loaded, around, inspected = catalogue(lab), context.names(lab), trend.labels(lab)
    names = LabNames(
        choices={slot: getattr(loaded, slot) for slot in _CHOICES},
        wafers=loaded.wafers,
        last_tested=loaded.last_tested.date() if loaded.last_tested else None,
    )
    names.choices["wafers"] = [wafer for wafers in loaded.wafers.values() for wafer in wafers]
    _add_all(names, lots=dict.fromkeys([*loaded.lots, *around.lots, *inspected["lot"], *graph_lots(lab)]))
    wafers = ((lot, wafer) for lot, own in loaded.wafers.items() for wafer in own)
    scribed = [(lot, wafer) for lot, wafer in wafers if not wafer.lstrip("wW").isdigit()]
    names.add("wafers", (w for _, w in scribed), (f"{lot}/{w}" if lot else w for lot, w in scribed))
    _add_all(names, **{slot: names.choices[slot] for slot in _EQUIPMENT})
    _add_tests(names, loaded)
    _add_files(names, "files", loaded.files)
    _add_files(names, "image", library.names(lab))
    _add_all(names, parameter=around.parameters, tool=around.tools, step=around.steps)
    # "Vth" stands for both VTH_N and VTH_P.
    names.add("parameter", (name.partition("_")[0] for name in around.parameters), around.parameters)
    _add_all(names, machines=inspected["machine"], products=inspected["product"])
    names.add("bin", (name or "" for _, name in loaded.bins), (number for number, _ in loaded.bins))
    # The test code of "sort CP2 125C".
    codes = ((word, stage) for stage in loaded.stages for word in stage.split()[1:2])
    names.add_short_forms("stage", (pair for pair in codes if re.fullmatch(r"[A-Z]+\d+", pair[0])))
    _add_job_fields(names, lab)
    return names


def _add_all(names: LabNames, **slots: Iterable[str]) -> None:
    for slot, known in slots.items():
        names.add(slot, known)


def _add_tests(names: LabNames, loaded: Catalogue) -> None:
    for test in loaded.tests:
        names.test_numbers[test.number].add(test.name)
    tests = list(dict.fromkeys(test.name for test in loaded.tests if test.name))
    names.add("test", tests)
    for name in tests:
        for word in WORD.findall(name.casefold()):
            names.test_words[word].add(name)
    # Teradyne testers write "Rds on <> RDS_ON", and people use either half.
    halves = ((half.strip(), name) for name in tests if "<>" in name for half in name.split("<>"))
    names.add_short_forms("test", halves)


def _add_files(names: LabNames, slot: str, files: list[str]) -> None:
    stems = {name: _FILE_ENDING.sub("", name) for name in files}
    names.add(slot, stems)
    names.add(slot, stems.values(), stems)
    if slot == "files" and len(files) <= _FEW_FILES:
        words = ((word, name) for name, stem in stems.items() for word in WORD.findall(stem.casefold()))
        names.add_short_forms(slot, (pair for pair in words if len(pair[0]) > 3))


def _add_job_fields(names: LabNames, lab: Lab) -> None:
    def recorded(column: str) -> list[str]:
        """Steps through the column's index from value to value, where DISTINCT would read every job."""
        values = jobs.c[column]
        found = sa.select(sa.func.min(values).label("value")).where(values > "").cte(recursive=True)
        following = sa.select(sa.func.min(values)).where(values > found.c.value).correlate(found)
        found = found.union_all(sa.select(following.scalar_subquery()).where(found.c.value.is_not(None)))
        query = sa.select(found.c.value).where(found.c.value.is_not(None)).limit(_MOST_VALUES)
        return [row["value"] for row in lab.database.rows(query)]

    packages, customers, mechanisms = map(recorded, ("package", "customer", "mechanism"))
    _add_all(names, products=recorded("product"), packages=packages, customers=customers)
    _add_all(names, packages={family[0] for name in packages if (family := re.match(r"[A-Z]{3,}", name))})
    names.add_short_forms("customers", ((name.split()[0], name) for name in customers if name.strip()))
    _add_all(names, mechanisms=mechanisms)
    # "Electrical overstress (EOS)" goes by either part, and "ESD damage" by its abbreviation.
    parts = ((part, name) for name in mechanisms for part in re.findall(r"^[^(]+(?= \()|[A-Z]{3,}", name))
    names.add_short_forms("mechanisms", parts)
