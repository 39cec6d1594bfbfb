"""Writes simulated insertions as little-endian STDF V4."""

import struct
from collections import Counter
from dataclasses import dataclass
from datetime import UTC
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from fabsleuth.evaluation.simulator.plan import LotPlan
from fabsleuth.evaluation.simulator.products import HARD_BINS, SITES, Measurement
from fabsleuth.evaluation.simulator.testing import Insertions, Integers, program_of

_HEADER = [("length", "<u2"), ("type", "u1"), ("sub", "u1")]
_PIR = np.dtype([*_HEADER, ("head", "u1"), ("site", "u1")])
_BYTES = [(name, "u1") for name in ("head", "site", "flags", "parameter_flags")]
_PTR = np.dtype([*_HEADER, ("number", "<u4"), *_BYTES, ("value", "<f4")])
_PRR = [
    *_HEADER,
    *[(name, "u1") for name in ("head", "site", "flags")],
    *[(name, "<u2") for name in ("tests", "hard_bin", "soft_bin")],
    ("x", "<i2"),
    ("y", "<i2"),
    ("milliseconds", "<u4"),
    ("id_length", "u1"),
    ("id", "S7"),
    ("text_length", "u1"),
]
_NO_COORDINATE = -32768
_FAILED, _PART_FAILED, _SAME_DIE = 0x80, 0x08, 0x02


@dataclass
class Datalog:
    """One file: `start`, then `wafer` or `parts` as often as needed, then `finish`."""

    file: BinaryIO
    lot: LotPlan

    def __post_init__(self) -> None:
        self._program = program_of(self.lot)
        self._clock = self.lot.tested_at.replace(tzinfo=UTC).timestamp()
        self._defined = np.zeros(len(self._program), dtype=bool)
        self._stops: Counter[int] = Counter()

    def start(self, name: str, test_code: str, rescreen: bool = False) -> None:
        lot, cell, now = self.lot, self.lot.equipment, int(self._clock)
        self._record(0, 10, struct.pack("<BB", 2, 4))
        codes = struct.pack("<IIBcccHc", now, now, 1, b"P", b"Y" if rescreen else b"N", b" ", 65535, b" ")
        job = f"{lot.product.name}_{test_code}"
        names = [name, lot.product.name, cell["tester"], "SIMULATED", job, lot.revision, "", "synthetic"]
        notes = ["fabsleuth", "", test_code, "25", "Synthetic data", "", "", "", "", cell["facility"]]
        self._record(1, 10, codes, *names, *notes)
        sites = bytes([1, 1, SITES, *range(1, SITES + 1)])
        self._record(1, 80, sites, "", "", "", cell.get("probe_card", ""), "", cell["load_board"])
        self._record(50, 30, "Synthetic data from fabsleuth's simulator. No real part was tested.")

    def wafer(self, number: int, passes: list[Insertions]) -> None:
        name = f"{self.lot.name}-W{number:02d}"
        self._record(2, 10, struct.pack("<BBI", 1, 255, int(self._clock)), name)
        for retest, insertions in enumerate(passes):
            x, y = self.lot.product.x[insertions.units], self.lot.product.y[insertions.units]
            self.parts(insertions, x=x, y=y, retest=bool(retest))
        counts = struct.pack("<5I", sum(len(one.units) for one in passes), *[0xFFFFFFFF] * 4)
        self._record(2, 20, struct.pack("<BBI", 1, 255, int(self._clock)), counts, name)
        self._clock += 300

    def parts(
        self,
        parts: Insertions,
        *,
        x: Integers | int = _NO_COORDINATE,
        y: Integers | int = _NO_COORDINATE,
        chip_ids: NDArray[np.bytes_] | None = None,
        retest: bool = False,
    ) -> None:
        """A touchdown opens its parts, runs each test on the sites still passing, and closes them."""
        if not len(parts.units):
            return
        tests = len(self._program)
        ran = np.where(parts.stop < 0, tests, parts.stop + 1)
        seconds = (
            0.2 + 0.03 * ran * (1.1 if self.lot.revision == "A" else 1.0) + 0.01 * parts.z[:, 0].clip(-3, 3)
        )
        text = [("text", chip_ids.dtype.str)] if chip_ids is not None else []
        prr = _records(np.dtype(_PRR + text), 5, 20, parts.site)
        prr["flags"] = np.where(parts.stop < 0, 0, _PART_FAILED) | (_SAME_DIE if retest else 0)
        prr["tests"], prr["hard_bin"], prr["x"], prr["y"] = ran, parts.hard_bin, x, y
        prr["soft_bin"] = np.where(parts.stop < 0, 1, _soft_bin(parts.stop))
        prr["milliseconds"], prr["id_length"] = 1000 * seconds, 7
        prr["id"] = np.strings.zfill((self._stops.total() + 1 + np.arange(len(ran))).astype("S7"), 7)
        if chip_ids is not None:
            prr["text_length"], prr["text"] = chip_ids.itemsize, chip_ids

        ptr = _records(_PTR, 15, 10, np.broadcast_to(parts.site[:, None], parts.z.shape))
        ptr["number"] = 1000 + 10 * np.arange(tests)
        ptr["flags"] = np.where(np.arange(tests) == parts.stop[:, None], _FAILED, 0)
        ptr["value"] = np.stack(
            [test.reading(z) for test, z in zip(self._program, parts.z.T, strict=True)], 1
        )
        self._interleave(parts, ran, _records(_PIR, 5, 10, parts.site), ptr, prr)
        self._stops.update(parts.stop.tolist())
        self._clock += (parts.touchdown.max() + 1) * (seconds.max() + 0.3)

    def finish(self) -> None:
        hard: Counter[int] = Counter()
        for stop, parts in sorted(self._stops.items()):
            test = self._program[stop]
            hard[1 if stop < 0 else test.hard_bin] += parts
            number, name = (1, "PASS") if stop < 0 else (_soft_bin(stop), f"FAIL_{test.name}")
            self._record(
                1, 50, struct.pack("<BBHIc", 255, 0, number, parts, b"P" if stop < 0 else b"F"), name
            )
        for number, parts in sorted(hard.items()):
            verdict = b"P" if number == 1 else b"F"
            self._record(1, 40, struct.pack("<BBHIc", 255, 0, number, parts, verdict), HARD_BINS[number])
        self._record(1, 30, struct.pack("<BBI", 255, 0, self._stops.total()))
        self._record(1, 20, struct.pack("<I", int(self._clock)))

    def _interleave(
        self,
        parts: Insertions,
        ran: Integers,
        pir: NDArray[np.void],
        ptr: NDArray[np.void],
        prr: NDArray[np.void],
    ) -> None:
        part, test = np.nonzero(np.arange(ptr.shape[1]) < ran[:, None])
        order = np.argsort(parts.touchdown[part] * ptr.shape[1] + test, kind="stable")
        part, test = part[order], test[order]
        results = ptr[part, test]

        # As on many testers, only a test's first record carries its name, limits and unit.
        seen, first = np.unique(test, return_index=True)
        new = ~self._defined[seen]
        tails = {
            int(at): _definition(self._program[index])
            for index, at in zip(seen[new], first[new], strict=True)
        }
        self._defined[seen] = True
        for at, tail in tails.items():
            results["length"][at] += len(tail)
        pending = sorted(tails, reverse=True)

        steps = np.arange(parts.touchdown.max() + 2)
        opens = np.searchsorted(parts.touchdown, steps).tolist()
        starts = np.searchsorted(parts.touchdown[part], steps).tolist()
        for low, high, start, end in zip(opens, opens[1:], starts, starts[1:], strict=False):
            self.file.write(pir[low:high].tobytes())
            while pending and pending[-1] < end:
                at = pending.pop()
                self.file.write(results[start : at + 1].tobytes() + tails[at])
                start = at + 1
            self.file.write(results[start:end].tobytes() + prr[low:high].tobytes())

    def _record(self, kind: int, sub: int, *fields: bytes | str) -> None:
        body = b"".join(_text(field) if isinstance(field, str) else field for field in fields)
        self.file.write(struct.pack("<HBB", len(body), kind, sub) + body)


def _soft_bin(stop: Integers | int) -> Integers | int:
    return 100 + stop


def _records(layout: np.dtype[np.void], kind: int, sub: int, site: Integers) -> NDArray[np.void]:
    records = np.zeros(site.shape, layout)
    records["length"], records["type"], records["sub"] = layout.itemsize - 4, kind, sub
    records["head"], records["site"] = 1, site
    return records


def _text(text: str) -> bytes:
    return bytes([len(text)]) + text.encode("ascii")


def _definition(test: Measurement) -> bytes:
    """A PTR's fields from TEST_TXT to UNITS. OPT_FLAG's bits 6 and 7 mean no low and no high limit."""
    flags = 0x0E | (0x40 if test.low is None else 0) | (0x80 if test.high is None else 0)
    limits = [0.0 if limit is None else float(test.reading(limit)) for limit in (test.low, test.high)]
    return _text(test.name) + _text("") + struct.pack("<Bbbbff", flags, 0, 0, 0, *limits) + _text(test.unit)
