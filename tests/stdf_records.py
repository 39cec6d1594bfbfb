"""STDF records byte by byte, written from the V4 specification, for tests of the reader."""

import struct

from fabsleuth.testdata import stdf
from fabsleuth.testdata.selection import everything

START = 1_700_000_000


def cn(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return bytes([len(raw)]) + raw


class Records:
    def __init__(self, order="<"):
        self.order = order

    def pack(self, form, *values):
        return struct.pack(self.order + form, *values)

    def record(self, kind, sub, body=b""):
        return self.pack("HBB", len(body), kind, sub) + body

    def start(
        self, lot="L1", time=START, retest="N", mode="P", product="P1", tester="T1", code="", celsius=""
    ):
        fixed = self.pack("IIB3sHc", time, time, 1, f"{mode}{retest} ".encode(), 65535, b" ")
        texts = [lot, product, tester, "type", "job", "A", "", "op", "", "", code, celsius]
        far = self.record(0, 10, bytes([2 if self.order == "<" else 1, 4]))
        return far + self.record(1, 10, fixed + b"".join(map(cn, texts)))

    def mrr(self):
        return self.record(1, 20, self.pack("I", START + 600))

    def wir(self, wafer, head=1, time=0):
        return self.record(2, 10, self.pack("BBI", head, 255, time) + cn(wafer))

    def wrr(self, wafer="", head=1):
        return self.record(2, 20, self.pack("BBI5I", head, 255, 0, *[0] * 5) + cn(wafer))

    def pir(self, site=0, head=1):
        return self.record(5, 10, bytes([head, site]))

    def prr(self, bin=1, xy=(-32768, -32768), site=0, head=1, flags=None, serial="", tests=0, note=""):
        flags = 8 * (bin != 1) if flags is None else flags
        fixed = self.pack("BBBHHHhhI", head, site, flags, tests, bin, bin, *xy, 250)
        return self.record(5, 20, fixed + cn(serial) + (cn(note) if note else b""))

    def _limits(self, options, limits):
        return b"\0" + self.pack("Bbbbff", options, 3, 3, 3, *limits)

    def ptr(self, number, value, name="", limits=None, unit="V", site=0, head=1, flags=0, options=0x0E):
        body = self.pack("IBBBBf", number, head, site, flags, 0, value)
        body += cn(name) if name or limits else b""
        return self.record(15, 10, body + (self._limits(options, limits) + cn(unit) if limits else b""))

    def mpr(self, number, values, name="", limits=None, pins=(), flags=0, parm=0, states=None):
        states = len(pins) if states is None else states
        body = self.pack("IBBBBHH", number, 1, 0, flags, parm, states, len(values)) + bytes((states + 1) // 2)
        body += self.pack(f"{len(values)}f", *values) + cn(name)
        if limits:
            body += self._limits(0x0E, limits) + bytes(8) + self.pack(f"{len(pins)}H", *pins) + cn("A")
        return self.record(15, 15, body)

    def ftr(self, number, name, flags=0, returned=0, programmed=0, failing_bits=0):
        body = (
            self.pack("IBBBB", number, 1, 0, flags, 0xFF) + bytes(26) + self.pack("HH", returned, programmed)
        )
        for size in (returned, programmed):
            body += b"\7" * (2 * size + (size + 1) // 2)
        body += self.pack("H", failing_bits) + b"\7" * ((failing_bits + 7) // 8)
        return self.record(15, 20, body + cn("pattern") + cn("timing") + cn("") + cn(name))

    def pmr(self, index, channel, logical=""):
        return self.record(1, 60, self.pack("HH", index, 0) + cn(channel) + cn("") + cn(logical))

    def hbr(self, number, name, verdict="F", head=255, sub=40):
        return self.record(1, sub, self.pack("BBHIc", head, 0, number, 0, verdict.encode()) + cn(name))

    def tsr(self, number, name, kind="P"):
        return self.record(10, 30, self.pack("BBcI3I", 255, 0, kind.encode(), number, 0, 0, 0) + cn(name))

    def part(self, *results, **prr):
        return self.pir(prr.get("site", 0), prr.get("head", 1)) + b"".join(results) + self.prr(**prr)

    def file(self, *records, **mir):
        return self.start(**mir) + b"".join(records) + self.mrr()

    def wafer(self, bins, wafer="1", **mir):
        """A wafer file from {(x, y): bin}, with one test that fails where the bin does."""
        parts = (
            self.part(self.ptr(1, bin, "T", (0, 1.5), flags=0x80 * (bin != 1)), bin=bin, xy=xy)
            for xy, bin in bins.items()
        )
        return self.file(self.wir(wafer), *parts, self.wrr(wafer), **mir)


def load(lab, content, name="a.stdf"):
    path = lab.root.parent / name
    path.write_bytes(content)
    return stdf.load(lab, path)


def query(lab, sql):
    """The rows as tuples, or as values if there is one column."""
    rows = [tuple(row.values()) for row in everything(lab).rows(sql)]
    return [row[0] for row in rows] if rows and len(rows[0]) == 1 else rows


def results(lab, columns):
    joined = "results r JOIN tests USING (test_id) JOIN parts p USING (part_id)"
    return query(lab, f"SELECT {columns} FROM {joined} ORDER BY part_id, number, name, occurrence, pin")
