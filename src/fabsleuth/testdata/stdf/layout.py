"""The arrays in which the compiled loop keeps its state, and how they grow."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fabsleuth.testdata.stdf.machine_code import compiled_scan
from fabsleuth.testdata.stdf.records import DECODED, LENGTHS, LONGEST_RECORD, STR

# Why the loop stopped.
NEEDS_DATA, NEEDS_ROOM, SUSPECT = range(3)
# A part's fate. A doubted part seems whole despite damage, and the file's summary decides.
OPEN, KEPT, DROPPED, DOUBTED = range(4)
# Marks that are not records.
NEW_TEST, NEW_UNIT = -1, -2
# A pin is a PMR index, this, or this less its position (from 1) among the record's values.
NO_PIN = -1

BATCH_ROWS = 1 << 18
BUCKETS = 1 << 15


def _fields(**names_by_type: str) -> np.dtype[Any]:
    return np.dtype(
        [(name, kind) for kind, names in names_by_type.items() for name in names.split()], align=True
    )


# `at` is the next record. `rows` to `lots` count what is in use; `unclosed` to `broken`, what was dropped.
# `counts_hold` is 1 if the last PRR's NUM_TEST was the number of its part's result records, and -1 if not.
STATE = _fields(int64="at rows marks tests sites parts pins lots unclosed strays broken counts_hold")
# A head and site. Its part is `announced` by a PIR, `broken` by a gap that may hide its records, `padded`
# by one that seems to hide none, and `doubted` if a gap is long enough to hide its end.
SITE = _fields(int64="part records executed test", bool="open announced broken padded doubted")
# Tests are chained in two hash tables, by name and by number. Those of one number are a family.
TEST = _fields(
    int64="key family_key",
    float64="low high",
    int32="next_named next_family eldest youngest sibling unit_of first_pin pin_count",
    bool="has_defaults has_unit differ",
)
SIZES = _fields(int64="data sites tests pins fates rows marks", bool="big_endian last")
MARK = _fields(int64="code start end number")
TYPE = _fields(int32="least beyond", bool="marked")


@cache
def _record_types() -> NDArray[Any]:
    table = np.zeros(1 << 16, TYPE)
    for code, (least, most) in LENGTHS.items():
        table[code] = (least, most + 1, code in DECODED or code == STR)
    return table


class Arrays:
    """The loop's memory.

    Attributes:
        runs: By test and site: the part that ran it last (plus 1), and how often.
        integers: A column a result: part, test, pin, occurrence, and 1, 0 or -1 for pass, fail or neither.
        reals: A column a result: value, low and high limit.
    """

    def __init__(self) -> None:
        self.types = _record_types()
        self.states = np.zeros(1, STATE)
        self.state = self.states[0]
        self.site_of = np.zeros(1 << 16, np.int32)
        self.sites = np.zeros(6, SITE)
        self.buckets = np.zeros((2, BUCKETS), np.int32)
        self.tests = np.zeros(1024, TEST)
        self.runs = np.zeros((len(self.tests), len(self.sites), 2), np.int32)
        self.pins = np.zeros(1024, np.int32)
        self.fates = np.zeros(4096, np.int8)
        self.integers = np.empty((5, 1 << 14), np.int32)
        self.reals = np.empty((3, 1 << 14))
        self.marks = np.empty(4096, MARK)

    def scan(self, data: bytes, big_endian: bool, last: bool) -> int:
        """Run the compiled loop over `data`, which may be the file's `last`, and say why it stopped."""
        lengths = map(len, (data, self.sites, self.tests, self.pins, self.fates, self.reals[0], self.marks))
        sizes = np.array([(*lengths, big_endian, last)], SIZES)
        arrays = (self.types, self.states, self.site_of, self.sites, self.buckets, self.tests, self.runs)
        more = (self.pins, self.fates, self.integers, self.reals, self.marks)
        return compiled_scan()(sizes.ctypes.data, data, *(array.ctypes.data for array in (*arrays, *more)))

    def skip_types(self, codes: set[int]) -> None:
        """Pass over a vendor's own records from now on."""
        self.types = self.types.copy()
        self.types[list(codes)] = (0, LONGEST_RECORD + 1, False)

    def cells(self) -> int:
        return int(self.state["tests"] * self.state["sites"])

    def grow(self) -> None:
        """Make room for one more record in every array but the results'."""
        self.sites = _with_room(self.sites, self.state["sites"] + 2)
        self.tests = _with_room(self.tests, self.state["tests"] + 2)
        self.fates = _with_room(self.fates, self.state["parts"] + 1)
        self.pins = _with_room(self.pins, self.state["pins"] + LONGEST_RECORD)
        tests, sites, _ = self.runs.shape
        if (tests, sites) != (len(self.tests), len(self.sites)):
            runs = np.zeros((len(self.tests), len(self.sites), 2), np.int32)
            runs[:tests, :sites] = self.runs
            self.runs = runs

    def waiting(self) -> int:
        """How many results belong to parts whose fate is not yet known."""
        undecided = (self.fates == OPEN) | (self.fates == DOUBTED)
        return int(np.count_nonzero(undecided[self.integers[0, : self.state["rows"]]]))

    def take_results(self) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Remove and return the results of closed parts. An open part's wait, as it may never close."""
        rows = int(self.state["rows"])
        integers, reals = self.integers[:, :rows], self.reals[:, :rows]
        # Parts are numbered as they open, so the rows before the first unkept part's need no look.
        oldest = int(integers[0].min(initial=self.state["parts"]))
        kept = np.append(self.fates[oldest : self.state["parts"]] == KEPT, False)
        later = integers[0] >= oldest + int(kept.argmin())
        cut = int(later.argmax()) if later.any() else rows
        taken: Any = slice(cut)
        waiting: Any = slice(cut, rows)
        if cut * 2 < rows:
            fate = self.fates.take(integers[0])
            taken, waiting = fate == KEPT, (fate == OPEN) | (fate == DOUBTED)
        left = integers[:, waiting]
        self.state["rows"] = size = left.shape[1]
        room = max(BATCH_ROWS, 2 * size + LONGEST_RECORD + 1)
        self.integers, self.reals = _pooled(5, room, np.int32), _pooled(3, room, np.float64)
        self.integers[:, :size], self.reals[:, :size] = left, reals[:, waiting]
        return integers[:, taken], reals[:, taken]


def _pooled(columns: int, rows: int, kind: type) -> NDArray[Any]:
    """Arrow's pool hands back the last batch's pages, where NumPy would have the system clear new ones."""
    memory = pa.allocate_buffer(columns * rows * np.dtype(kind).itemsize)
    return np.frombuffer(memory, kind).reshape(columns, rows)


def _with_room(array: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger
