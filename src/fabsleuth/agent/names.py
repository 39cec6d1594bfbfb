"""Every name in the workspace that a question may use, indexed for look-up in any spelling."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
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


@dataclass
class LabNames:
    """
    Attributes:
        choices: The values that each `Scope` field can take.
        index: From a name's key to the slots and values that it may stand for, the likeliest first.
        test_words: From each word of a test's name to the names that hold it.
        test_numbers: The names of the tests with each number.
        wafers: By lot.
        wordy: The names that read as statements, which an answer must quote.
    """

    choices: dict[str, list[Any]] = field(default_factory=dict)
    index: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)
    test_words: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    test_numbers: dict[int | None, set[str | None]] = field(default_factory=lambda: defaultdict(set))
    wafers: dict[str | None, list[str]] = field(default_factory=dict)
    last_tested: date | None = None
    wordy: set[str] = field(default_factory=set)
    _values: dict[str, dict[Any, None]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, slot: str, name: str, value: Any = None) -> None:
        entry = (slot, name if value is None else value)
        self._values[slot][entry[1]] = None
        if reads_as_statement(name):
            self.wordy.add(name)
        if (key := name_key(name)) and entry not in self.index.setdefault(key, []):
            self.index[key].append(entry)

    def add_short_forms(self, slot: str, forms: Iterable[tuple[str, str]]) -> None:
        """Add each (short form, name) whose short form fits no other name."""
        pairs = dict.fromkeys(forms)
        uses = Counter(short for short, _ in pairs)
        for short, name in pairs:
            if uses[short] == 1:
                self.add(slot, short, name)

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
    for lot, wafers in loaded.wafers.items():
        for wafer in wafers:
            if not wafer.lstrip("wW").isdigit():
                names.add("wafers", wafer, f"{lot}/{wafer}" if lot else wafer)
    _add_all(names, **{slot: names.choices[slot] for slot in _EQUIPMENT})
    _add_tests(names, loaded)
    _add_files(names, "files", loaded.files)
    _add_files(names, "image", library.names(lab))
    _add_all(names, parameter=around.parameters, tool=around.tools, step=around.steps)
    # "Vth" stands for both VTH_N and VTH_P.
    for name in around.parameters:
        names.add("parameter", name.partition("_")[0], name)
    _add_all(names, machines=inspected["machine"], products=inspected["product"])
    for number, bin_name in loaded.bins:
        names.add("bin", bin_name or "", number)
    # The test code of "sort CP2 125C".
    codes = ((word, stage) for stage in loaded.stages for word in stage.split()[1:2])
    names.add_short_forms("stage", (pair for pair in codes if re.fullmatch(r"[A-Z]+\d+", pair[0])))
    _add_job_fields(names, lab)
    return names


def _add_all(names: LabNames, **slots: Iterable[str]) -> None:
    for slot, known in slots.items():
        for name in known:
            names.add(slot, name)


def _add_tests(names: LabNames, loaded: Catalogue) -> None:
    for test in loaded.tests:
        names.test_numbers[test.number].add(test.name)
    tests = list(dict.fromkeys(test.name for test in loaded.tests if test.name))
    for name in tests:
        names.add("test", name)
        for word in WORD.findall(name.casefold()):
            names.test_words[word].add(name)
    # Teradyne testers write "Rds on <> RDS_ON", and people use either half.
    halves = ((half.strip(), name) for name in tests if "<>" in name for half in name.split("<>"))
    names.add_short_forms("test", halves)


def _add_files(names: LabNames, slot: str, files: list[str]) -> None:
    stems = {name: _FILE_ENDING.sub("", name) for name in files}
    for name, stem in stems.items():
        names.add(slot, name)
        names.add(slot, stem, name)
    if slot == "files" and len(files) <= _FEW_FILES:
        words = ((word, name) for name, stem in stems.items() for word in WORD.findall(stem.casefold()))
        names.add_short_forms(slot, (pair for pair in words if len(pair[0]) > 3))


def _add_job_fields(names: LabNames, lab: Lab) -> None:
    def recorded(column: str) -> list[str]:
        query = sa.select(jobs.c[column]).where(jobs.c[column] != "").distinct().limit(_MOST_VALUES)
        return [row[column] for row in lab.database.rows(query)]

    packages, customers, mechanisms = map(recorded, ("package", "customer", "mechanism"))
    _add_all(names, products=recorded("product"), packages=packages, customers=customers)
    _add_all(names, packages={family[0] for name in packages if (family := re.match(r"[A-Z]{3,}", name))})
    names.add_short_forms("customers", ((name.split()[0], name) for name in customers if name.strip()))
    _add_all(names, mechanisms=mechanisms)
    # "Electrical overstress (EOS)" goes by either part, and "ESD damage" by its abbreviation.
    parts = ((part, name) for name in mechanisms for part in re.findall(r"^[^(]+(?= \()|[A-Z]{3,}", name))
    names.add_short_forms("mechanisms", parts)
