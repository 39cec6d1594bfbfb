"""What a file's MIR, SDR, wafer and bin records say about its parts, and the parts' own PRRs."""

import re
from array import array
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fabsleuth.core.wording import count
from fabsleuth.testdata.datalog import arrays
from fabsleuth.testdata.datalog.copies import UNNAMED
from fabsleuth.testdata.datalog.identity import SAME_PLACE, SAME_SERIAL
from fabsleuth.testdata.datalog.parts import EPOCH, Parts, Setup
from fabsleuth.testdata.names import stage_name
from fabsleuth.testdata.stdf import records
from fabsleuth.testdata.stdf.records import HBR, MIR, MRR, PCR, RDR, SBR, SDR, WIR, WRR, Order

Fields = dict[str, Any]

_MODES = {
    "A": "automatic edge lock",
    "C": "checker",
    "D": "development",
    "E": "engineering",
    "M": "maintenance",
    "P": "production",
    "Q": "quality control",
}
_ALL_HEADS = 255
_NO_COUNT = 0xFFFFFFFF
# PART_FLG
_FAILED, _NO_VERDICT = 0x08, 0x10
# The PRR's fixed fields, and what the specification writes for one that is missing.
_PRR = {
    "head": ("u1", None),
    "site": ("u1", None),
    "flags": ("u1", None),
    "tests": ("u2", None),
    "hard_bin": ("u2", None),
    "soft_bin": ("u2", 65535),
    "x": ("i2", -32768),
    "y": ("i2", -32768),
    "milliseconds": ("u4", 0),
}
_PRR_BYTES = 17
# STDF has no field for a chip id. PART_TXT is free text, often a time, so only a labelled id counts.
_CHIP_ID = re.compile(rb"\b(?:ECID|(?:CHIP|DIE)[ _]?ID) *[=:] *([^\s;,\0]+)", re.IGNORECASE)


@dataclass
class _Wafer:
    head: int
    first: int
    name: str = ""
    started: int | None = None
    finished: int | None = None
    beyond: int | None = None
    gap: int | None = None


@dataclass
class _Lot:
    """One MIR and the records under it. `first` and `beyond` are positions among the file's parts."""

    first: int
    mir: Fields
    finished: int | None = None
    equipment: list[Fields] = field(default_factory=list)
    wafers: list[_Wafer] = field(default_factory=list)
    bins: dict[int, dict[int, Fields]] = field(default_factory=lambda: {HBR: {}, SBR: {}})


class Headers:
    """Collects records as they come, since bin names and wafer ids may follow their parts."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.closed = False
        self._counts = dict.fromkeys(["lot", "sites", "wafers"], 0)
        self.notes: list[str] = []
        self._lots = [_Lot(0, records.decode(MIR, b"", order))]
        self._numbers = array("i")
        self._lengths = array("i")
        self._fixed = bytearray()
        self._serials = bytearray()
        self._serial_ends = array("i", [0])
        self._chip_ids: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def counted(self) -> int:
        """The parts that the file's own summary counts, or 0 if it has none."""
        return next(filter(None, self._counts.values()), 0) if self.closed else 0

    def add_gap(self) -> None:
        for wafer in self._lots[-1].wafers:
            if wafer.beyond is None:
                wafer.gap = len(self)

    def add_part(self, number: int, body: bytes) -> None:
        self._numbers.append(number)
        self._lengths.append(len(body))
        self._fixed += body[:_PRR_BYTES].ljust(_PRR_BYTES, b"\0")
        size = body[_PRR_BYTES] if len(body) > _PRR_BYTES else 0
        note = _PRR_BYTES + 1 + size
        self._serials += records.text(body[_PRR_BYTES + 1 : note]).encode()
        self._serial_ends.append(len(self._serials))
        if note < len(body) and (chip := _CHIP_ID.search(body[note + 1 : note + 1 + body[note]])):
            self._chip_ids[len(self) - 1] = records.text(chip[1])

    def add(self, code: int, fields: Fields) -> None:
        lot = self._lots[-1]
        if code in (PCR, WRR) and fields["parts"] not in (None, _NO_COUNT):
            scope = "wafers" if code == WRR else "lot" if fields["head"] == _ALL_HEADS else "sites"
            self._counts[scope] += fields["parts"]
        if code == MIR:
            if self.closed or (len(self) > lot.first and lot.mir["lot"] != fields["lot"]):
                self._lots.append(_Lot(len(self), fields))
            elif len(self) == lot.first:
                lot.mir = fields
            self.closed = False
        elif code == MRR:
            self.closed, lot.finished = True, fields["finish_time"]
        elif code == RDR and fields["bins"] and not lot.mir["retest"]:
            lot.mir["retest"] = "Y"
        elif code == SDR:
            lot.equipment.append(fields)
        elif code in (WIR, WRR):
            self._add_wafer_record(lot, code, fields)
        elif code in (HBR, SBR):
            known = lot.bins[code].setdefault(fields["number"], fields)
            for name in ("name", "verdict"):
                if fields[name] and (not known[name] or fields["head"] == _ALL_HEADS):
                    known[name] = fields[name]

    def _add_wafer_record(self, lot: _Lot, code: int, fields: Fields) -> None:
        of_head = [wafer for wafer in lot.wafers if wafer.head == fields["head"]]
        if code == WRR and not of_head:
            of_head = [
                wafer for wafer in lot.wafers if wafer.beyond is None and fields["head"] in (0, _ALL_HEADS)
            ]
        wafer = of_head[-1] if of_head else None
        if code == WIR:
            if wafer and wafer.beyond is None:
                wafer.beyond = len(self)
            lot.wafers.append(_Wafer(fields["head"], len(self), fields["wafer"], fields["time"]))
            return
        if wafer and wafer.beyond is None and wafer.gap is not None and wafer.name:
            # The gap hid this wafer's end and the start of the one that ends here.
            wafer.beyond = wafer.gap if fields["wafer"] not in ("", wafer.name) else None
        if wafer is None or wafer.beyond is not None:
            wafer = _Wafer(fields["head"], (wafer.beyond or 0) if wafer else lot.first)
            lot.wafers.append(wafer)
        # The specification lets the WRR's id supersede the WIR's.
        wafer.name, wafer.finished, wafer.beyond = fields["wafer"] or wafer.name, fields["time"], len(self)

    def parts(self) -> Parts:
        fields = np.frombuffer(self._fixed, [(name, self.order + form) for name, (form, _) in _PRR.items()])
        lengths = np.frombuffer(self._lengths, np.int32)
        value: dict[str, NDArray[Any]] = {}
        given: dict[str, NDArray[np.bool_]] = {}
        end = 0
        for name, (form, missing) in _PRR.items():
            end += int(form[1])
            value[name] = fields[name].astype(np.uint32 if form == "u4" else np.int32)
            given[name] = (lengths >= end) & (value[name] != missing if missing is not None else True)
        columns = {
            name: arrays.column(value[name], given[name])
            for name in ("head", "site", "hard_bin", "soft_bin", "x", "y")
        }
        columns["test_time"] = arrays.column(value["milliseconds"] / 1000, given["milliseconds"])
        columns["serial"] = arrays.texts(self._serials, np.frombuffer(self._serial_ends, np.int32))
        if self._chip_ids:
            columns["chip_id"] = pa.array(map(self._chip_ids.get, range(len(self))), pa.string())

        setups: list[Setup] = []
        started: list[int] = []
        setup = np.zeros(len(self), np.int32)
        lot_index = np.zeros(len(self), np.int64)
        bounds = [*(lot.first for lot in self._lots), len(self)]
        for index, lot in enumerate(self._lots):
            rows = slice(bounds[index], bounds[index + 1])
            lot_index[rows] = index
            head, site = value["head"][rows], value["site"][rows]
            places, setup[rows] = _distinct(_wafer_index(lot, head) << 16 | head << 8 | site)
            distinct: dict[tuple[Setup, int], int] = {}
            ids = [distinct.setdefault(_setup(lot, place), len(distinct)) for place in places.tolist()]
            setup[rows] = np.array(ids, np.int64)[setup[rows]] + len(setups)
            setups += [described for described, _ in distinct]
            started += [time for _, time in distinct]
        seconds = np.array(started, np.int64)[setup]
        columns["tested_at"] = arrays.column((seconds * 1_000_000).view("M8[us]"), seconds > 0)

        verdicts = []
        for name, code in (("hard_bin", HBR), ("soft_bin", SBR)):
            keys, of_part = _distinct(lot_index << 16 | np.where(given[name], value[name], 65535))
            bins = [self._lots[key >> 16].bins[code].get(key & 0xFFFF, {}) for key in keys.tolist()]
            columns[f"{name}_name"] = arrays.chosen([found.get("name") for found in bins], of_part)
            verdicts.append(np.array([found.get("verdict", "") for found in bins], "U1")[of_part])
        columns["passed"] = arrays.column(self._passed(value, given, verdicts))
        supersedes = value["flags"] & (SAME_SERIAL | SAME_PLACE)
        return Parts(np.frombuffer(self._numbers, np.int32), setups, setup, supersedes, columns)

    def _passed(
        self, value: dict[str, NDArray[Any]], given: dict[str, NDArray[Any]], verdicts: list[NDArray[Any]]
    ) -> NDArray[np.bool_]:
        """By the part's own flag, else by its hard bin's, else its soft bin's, else by bin 1 being good."""
        passed: NDArray[np.bool_] = value["flags"] & _FAILED == 0
        undecided = ~given["flags"] | (value["flags"] & _NO_VERDICT != 0)
        for verdict in verdicts:
            decided = undecided & ((verdict == "P") | (verdict == "F"))
            passed[decided] = verdict[decided] == "P"
            undecided &= ~decided
        if undecided.any():
            passed[undecided] = value["hard_bin"][undecided] == 1
            parts = count(int(undecided.sum()), "part")
            self.notes.append(
                f"The file gives no pass or fail for {parts}, so hard bin 1 was taken as the pass."
            )
        return passed


def _distinct(keys: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """`np.unique` with its inverse, in a fraction of the memory and without importing `numpy.ma`."""
    ordered = np.sort(keys)
    found = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return found, np.searchsorted(found, keys).astype(np.int32)


def _wafer_index(lot: _Lot, head: NDArray[Any]) -> NDArray[np.int64]:
    """Each part's wafer, from 1. A wafer takes another head's parts only if that head has no wafers."""
    index = np.zeros(len(head), np.int64)
    without_wafers = ~np.isin(head, [wafer.head for wafer in lot.wafers])
    for number, wafer in enumerate(lot.wafers, 1):
        rows = slice(wafer.first - lot.first, None if wafer.beyond is None else wafer.beyond - lot.first)
        index[rows][(head[rows] == wafer.head) | (without_wafers[rows] & (index[rows] == 0))] = number
    return index


def _setup(lot: _Lot, place: int) -> tuple[Setup, int]:
    """The setup and start time of the parts of one wafer, head and site."""
    number, head, site = place >> 16, place >> 8 & 0xFF, place & 0xFF
    mir = lot.mir
    equipment = max(lot.equipment, key=lambda sdr: (sdr["head"] == head, site in sdr["sites"]), default={})
    copied = (
        "product",
        "lot",
        "sublot",
        "temperature",
        "tester",
        "facility",
        "operator",
        "program",
        "revision",
    )
    setup = Setup(
        **{name: mir[name] for name in copied},
        stage=stage_name(bool(lot.wafers), mir["test_code"], mir["temperature"]),
        probe_card=equipment.get("probe_card"),
        load_board=equipment.get("load_board") or equipment.get("dib"),
        handler=equipment.get("handler"),
        mode=_MODES.get(mir["mode"], mir["mode"]),
        retest=1 if mir["retest"] == "Y" else int(mir["retest"]) if mir["retest"].isdecimal() else 0,
        finished_at=_time(lot.finished),
    )
    started = _seconds(mir["start_time"]) or _seconds(mir["setup_time"])
    if not number:
        return setup, started
    wafer = lot.wafers[number - 1]
    started = max(_seconds(wafer.started), started)
    # A wafer without an id must not merge with another such wafer of its lot.
    name = wafer.name or f"{UNNAMED} {started}-{number}"
    return replace(setup, wafer=name, finished_at=_time(wafer.finished) or setup.finished_at), started


def _seconds(time: int | None) -> int:
    return 0 if time is None or time == _NO_COUNT else time


def _time(time: int | None) -> datetime | None:
    """STDF counts seconds in the tester's local time, so no zone applies."""
    return EPOCH + timedelta(seconds=_seconds(time)) if _seconds(time) else None
