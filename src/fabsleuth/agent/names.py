"""Every name in the workspace that a question may use, indexed for look-up in any spelling."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import sqlalchemy as sa

from fabsleuth.lab import Lab
from fabsleuth.store.tables.sources import sources

_FILE_ENDING = re.compile(r"(\.(stdf?|atdf?|csv|xlsx?|txt|gz|bz2|zip|jpe?g|png|tiff?|bmp))+$", re.IGNORECASE)
_SCOPE_LISTS = (
    "lots products testers probe_cards load_boards facilities revisions modes temperatures sites files"
)


def name_key(text: str) -> str:
    """ "VDD_Leak", "vdd leak" and "vddleak" are one name; "A1.1" and "A11" are two."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", re.sub(r"[\W_]+", "-", text.casefold()))


@dataclass
class LabNames:
    """
    Attributes:
        choices: The values that each `Scope` field can take.
        index: From a name's key to the slots and values that it may stand for, the likeliest first.
        test_words: From each word of a test's name to the names that hold it.
        wafers: By lot.
    """

    choices: dict[str, list[Any]] = field(default_factory=dict)
    index: dict[str, list[tuple[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    test_words: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    wafers: dict[str | None, list[str]] = field(default_factory=dict)
    identifiers: set[str] = field(default_factory=set)
    last_tested: date | None = None

    def add(self, slot: str, name: str, value: Any = None) -> None:
        entry = (slot, name if value is None else value)
        if (key := name_key(name)) and entry not in self.index[key]:
            self.index[key].append(entry)

    def of(self, slot: str) -> list[Any]:
        return list(
            dict.fromkeys(value for entries in self.index.values() for kind, value in entries if kind == slot)
        )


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


def _cache(_lab: Lab) -> dict[tuple[Any, ...], LabNames]:
    return {}


def _build(lab: Lab) -> LabNames:
    from fabsleuth.imaging import library
    from fabsleuth.testdata import context
    from fabsleuth.testdata.catalogue import catalogue

    loaded, around = catalogue(lab), context.names(lab)
    names = LabNames(
        wafers=loaded.wafers, last_tested=loaded.last_tested.date() if loaded.last_tested else None
    )
    names.choices = {slot: getattr(loaded, slot) for slot in _SCOPE_LISTS.split()}
    names.choices["wafers"] = [wafer for wafers in loaded.wafers.values() for wafer in wafers]
    for lot in [*loaded.lots, *around.lots]:
        names.add("lots", lot)
    for of_lot, wafers in loaded.wafers.items():
        for wafer in wafers:
            if not re.fullmatch(r"(?i)w?\d+", wafer):
                names.add("wafers", wafer, f"{of_lot}/{wafer}" if of_lot else wafer)
    for slot in ("products", "testers", "probe_cards", "load_boards", "facilities", "revisions"):
        for name in names.choices[slot]:
            names.add(slot, name)
    for slot, files in (("files", loaded.files), ("image", library.names(lab))):
        for name in files:
            names.add(slot, name)
            names.add(slot, _FILE_ENDING.sub("", name), name)
    for test in {test.name for test in loaded.tests if test.name}:
        names.add("test", test)
        for word in re.findall(r"[^\W_]+", test.casefold()):
            names.test_words[word].add(test)
    for slot, known in (("parameter", around.parameters), ("tool", around.tools), ("step", around.steps)):
        for name in known:
            names.add(slot, name)
    for number, bin_name in loaded.bins:
        if bin_name:
            names.add("bin", bin_name, number)
    named = (entry for entries in names.index.values() for entry in entries)
    names.identifiers = {
        value.casefold() for slot, value in named if slot not in ("bin", "step", "revisions")
    }
    return names
