"""Turns what a reader knows of its parts into the rows of the warehouse and of the manifest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fabsleuth.core.finding import Row
from fabsleuth.store.tables.warehouse import setups as manifest
from fabsleuth.testdata.datalog import arrays, copies, identity, schema
from fabsleuth.testdata.names import celsius, lot_key, stage_name, wafer_key

EPOCH = datetime(1970, 1, 1)
_BATCH_PARTS = 65_536
_NUMPY = {"temperature": "f8", "retest": "i4", "finished_at": "M8[us]"}
_NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Setup:
    """The lot, wafer, equipment and conditions that a run of parts shares.

    Attributes:
        stage: The stage's whole name. If absent, it comes from `wafer`, `test_code` and `temperature`.
        retest: How many times the lot was tested before, by the file's own account.
    """

    product: str | None = None
    lot: str | None = None
    sublot: str | None = None
    wafer: str | None = None
    stage: str | None = None
    test_code: str | None = None
    temperature: str | float | None = None
    tester: str | None = None
    probe_card: str | None = None
    load_board: str | None = None
    handler: str | None = None
    facility: str | None = None
    operator: str | None = None
    program: str | None = None
    revision: str | None = None
    mode: str | None = None
    retest: int | None = None
    finished_at: datetime | None = None


@dataclass(frozen=True)
class Parts:
    """A datalog's parts, in the order in which they were tested.

    Attributes:
        number: Each part's number in the datalog, as its results give it.
        setup: Each part's index in `setups`.
        supersedes: Each part's `identity.SAME_SERIAL` and `identity.SAME_PLACE` flags.
        columns: Any of `schema.PART`.
    """

    number: NDArray[Any]
    setups: Sequence[Setup]
    setup: NDArray[Any]
    supersedes: NDArray[Any]
    columns: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.number)

    def where(self, keep: NDArray[np.bool_]) -> "Parts":
        columns = {name: values.filter(arrays.column(keep)) for name, values in self.columns.items()}
        return Parts(self.number[keep], self.setups, self.setup[keep], self.supersedes[keep], columns)

    def integers(self, name: str, missing: int = -1) -> NDArray[np.int64]:
        given = self.columns.get(name)
        return np.full(len(self), missing) if given is None else arrays.numbers(given, missing)

    def by_setup(self) -> Iterator[tuple[int, NDArray[np.intp]]]:
        return _groups(self.setup)

    def sites(self) -> list[int]:
        return [site for site, _ in _groups(self.integers("site")) if site >= 0]

    def bins(self) -> list[tuple[str, int, str]]:
        """The kind, number and name of each bin that holds a part."""
        found = []
        for kind in ("hard", "soft"):
            names = self.columns.get(f"{kind}_bin_name")
            for number, rows in _groups(self.integers(f"{kind}_bin")):
                if number >= 0:
                    found.append((kind, number, "" if names is None else names[rows[0]].as_py() or ""))
        return found


def _groups(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = (ordered[1:] != ordered[:-1]).nonzero()[0] + 1
    for start, end in pairwise([0, *starts.tolist(), len(keys)]):
        yield int(ordered[start]), order[start:end]


def describe(setup: Setup, file: str, digest: str, has_mir: bool) -> Row:
    """The `schema.SETUP` columns of a setup. `has_mir` says that the file's format does."""
    row = {name: (v.strip() or None) if isinstance(v, str) else v for name, v in vars(setup).items()}
    lot, wafer = row["lot"], row["wafer"]
    lost_mir = has_mir and not any(row[name] for name in ("product", "tester", "program"))
    return row | {
        "file": file,
        "digest": digest,
        # Nothing ties a file without a lot id to any other file.
        "lot_key": lot_key(lot) if lot else (copies.HEADLESS if lost_mir else "file ") + digest,
        "wafer_key": wafer_key(wafer, lot) if wafer else None,
        "stage": row["stage"] or stage_name(bool(wafer), setup.test_code, setup.temperature),
        "temperature": celsius(setup.temperature),
        "retest": setup.retest or 0,
    }


def manifest_rows(parts: Parts, setups: Sequence[Row], datalog_id: int) -> list[Row]:
    times = parts.integers("tested_at", _NO_TIME)
    rows = []
    for index, members in parts.by_setup():
        known = times[members][times[members] != _NO_TIME]
        span = [
            EPOCH + timedelta(microseconds=int(f(known))) if known.size else None for f in (np.min, np.max)
        ]
        row = {name: value for name, value in setups[index].items() if name in manifest.c}
        counted = {"parts": len(members), "first_tested": span[0], "last_tested": span[1]}
        rows.append(row | counted | {"datalog_id": datalog_id})
    return rows


def parts_tables(
    parts: Parts, setups: Sequence[Row], datalog_id: int, failed_tests: pa.Array
) -> Iterator[pa.Table]:
    """The parts as `schema.PARTS`, a batch at a time, with repeated text as dictionaries."""
    located, origin = _identities(parts, setups)
    first_id = datalog_id * schema.PART_IDS_PER_DATALOG
    for start in range(0, len(parts), _BATCH_PARTS):
        rows = slice(start, start + _BATCH_PARTS)
        size = len(parts.number[rows])
        columns = {
            "part_id": arrays.column(parts.number[rows].astype(np.int64) + first_id),
            "datalog_id": arrays.column(np.full(size, datalog_id, np.int32)),
            "sequence": arrays.column(np.arange(start + 1, start + size + 1, dtype=np.int32)),
            "located": arrays.column(located[rows]),
            "origin": arrays.column(parts.number[origin[rows]].astype(np.int64) + first_id),
            "flagged": arrays.column(parts.supersedes[rows] != 0),
            "failed_tests": failed_tests[rows],
        }
        for field in schema.SETUP:
            columns[field.name] = _spread([setup[field.name] for setup in setups], parts.setup[rows], field)
        for field in schema.PART:
            given = parts.columns.get(field.name)
            columns[field.name] = pa.nulls(size, field.type) if given is None else given[rows]
        yield pa.Table.from_arrays(list(columns.values()), list(columns))


def _spread(values: Sequence[Any], index: NDArray[Any], field: pa.Field) -> pa.Array:
    if all(value is None for value in values):
        return pa.nulls(len(index), field.type)
    if field.type == pa.string():
        return arrays.chosen(values, index)
    given = np.array([value is not None for value in values])
    return arrays.column(np.array([value or 0 for value in values], _NUMPY[field.name])[index], given[index])


def _identities(parts: Parts, setups: Sequence[Row]) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    keys = [(s["product"], s["lot_key"], s["wafer_key"], s["stage"]) for s in setups]
    last_of = {key: index for index, key in enumerate(keys)}
    group = np.array([last_of[key] for key in keys], np.int32)[parts.setup]
    x, y = (parts.integers(axis, identity.NO_COORDINATE) for axis in "xy")
    site = parts.integers("head") << 16 ^ parts.integers("site")
    located = np.zeros(len(parts), bool)
    for index, rows in _groups(group):
        on_wafer = setups[index]["wafer"] is not None
        located[rows] = identity.located(x[rows], y[rows], site[rows], parts.supersedes[rows], on_wafer)
    if "serial" in parts.columns and (parts.supersedes & identity.SAME_SERIAL).any():
        return located, identity.origins(parts.columns["serial"].to_pylist(), parts.supersedes, group)
    return located, np.arange(len(parts))
