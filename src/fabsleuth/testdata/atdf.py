"""Reads ATDF, the text form of STDF V4, by turning it into STDF as it streams.

Only the fields that the warehouse keeps are carried over. Field positions count from 0, after the colon.
"""

import codecs
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded
from fabsleuth.core.unpack import CutOff, Member
from fabsleuth.lab import Lab
from fabsleuth.testdata import stdf
from fabsleuth.testdata.stdf import records
from fabsleuth.testdata.units import base_unit

_START = b"FAR:A"
_RECORDS_A_PIECE = 20_000
_MOST_FIELDS = 40
_MOST_REMEMBERED = 200_000
LONGEST_RECORD = 4_000_000
_ALL = 255
_PTR = struct.Struct("<HBBIBBHf")
_LARGEST_REAL = 3.4028234e38

# For each STDF field in order: its form, its position in ATDF, and after a colon what stands for "missing".
# Beside `struct`'s letters, "n" is counted text, "t" a time and "k" a list of sites.
_PLAIN = {
    b"MIR": "t5 t6 B9 c8 c12 c16 H18:65535 c17 n0 n1 n3 n4 n2 n13 n10 n7 n14 n15 "
    "n11 n19 n20 n21 n22 n23 n24 n25",
    b"MRR": "t0",
    b"PCR": "B0:255 B1 I2",
    b"HBR": "B0:255 B1 H2 I3 c4 n5",
    b"SBR": "B0:255 B1 H2 I3 c4 n5",
    b"PMR": "H0 H39 n2 n3 n4",
    b"SDR": "B0:1 B1 k2 n3 n4 n5 n6 n7 n8 n9 n10",
    b"WIR": "B0:1 B2:255 t1 n3",
    b"WRR": "B0:1 B4:255 t1 I2 I5:4294967295 I6:4294967295 I7:4294967295 I8:4294967295 n3",
    b"TSR": "B0:255 B1 c4 I2 I39 I39 I39 n3",
    b"PRR": "H3 H5:65535 H6:65535 h7:-32768 h8:-32768 I11 n2 n12",
}
_UNUSED = {b"FAR", b"ATR", b"VUR", b"PGR", b"PLR", b"RDR", b"WCR", b"BPS", b"EPS", b"GDR"}
_UNUSED |= {b"PSR", b"NMR", b"CNR", b"SSR", b"CDR", b"SCR", b"STR"}
# The bit of TEST_FLG, and above it of PARM_FLG, for each letter.
_ALARMS = dict(
    zip(b"AUTNXSDOHL", [0x01, 0x04, 0x08, 0x10, 0x20, 0x100, 0x200, 0x400, 0x800, 0x1000], strict=True)
)
_VERDICTS = {b"P": 0, b"F": 0x80, b"A": 0x2000, b"": 0x40}
_COMPARISONS = dict(zip(b"LH", [0x4000, 0x8000], strict=True))
_NO_RESULT = 0x02
_PART_FLAGS = {4: {b"P": 0, b"F": 0x08, b"": 0x10}, 9: {b"": 0, b"I": 0x01, b"C": 0x02}}


def load(lab: Lab, path: Path) -> Loaded | None:
    """Load a file, or each ATDF file in a zip. None means that nothing in it is ATDF."""
    return stdf.load(lab, path, load_member)


def load_member(lab: Lab, member: Member) -> Loaded | None:
    if (
        not member.read(256)
        .replace(b"\0", b"")
        .lstrip(b"\xef\xbb\xbf\xff\xfe\r\n")
        .upper()
        .startswith(_START)
    ):
        return None
    return stdf.load_member(lab, Member(member.path, member.name, partial(as_stdf, member)), kind="atdf")


def as_stdf(member: Member) -> Iterator[bytes]:
    """The content as little-endian STDF."""
    lines = _records(_lines(member.pieces(), member.name), member.name)
    _, first, _ = next(lines)
    separator = first[len(_START) : len(_START) + 1] or b"|"
    converter = _Converter(separator, unscaled=first.strip().upper().split(separator)[3:4] == [b"U"])
    piece = [_record(records.FAR, bytes([2, 4]))]
    try:
        for number, line, whole in lines:
            try:
                piece.append(converter.convert(line, whole))
            except (ValueError, KeyError, OverflowError, struct.error):
                shown = line[:80].decode(errors="replace")
                raise InputError(
                    f'{member.name}, line {number}: "{shown}" is not a valid ATDF record.'
                ) from None
            if len(piece) == _RECORDS_A_PIECE:
                yield b"".join(piece)
                piece = []
    except CutOff:
        yield b"".join(piece)
        raise
    yield b"".join(piece)


def _lines(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Lines with their endings."""
    rest = b""
    for piece in _as_ascii(pieces):
        *lines, rest = (rest + piece).splitlines(keepends=True) or [b""]
        _check_length(len(rest), name)
        yield from lines
    yield rest


def _check_length(size: int, name: str) -> None:
    if size > LONGEST_RECORD:
        raise InputError(f"{name} has a record of over {LONGEST_RECORD // 10**6} MB, the limit for ATDF.")


def _as_ascii(pieces: Iterator[bytes]) -> Iterable[bytes]:
    first = next(pieces, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return map(str.encode, codecs.iterdecode(chain([first], pieces), "utf-16", "replace"))
    return chain([first.removeprefix(codecs.BOM_UTF8)], pieces)


def _records(lines: Iterator[bytes], name: str) -> Iterator[tuple[int, bytes, bool]]:
    """Each record's first line number, its text, and whether it ends in a line break."""
    start, record, line, more = 0, b"", b"", bytearray()
    for number, line in enumerate(lines, 1):
        text = line.rstrip(b"\r\n\x1a")
        if text.startswith(b" "):
            more += text[1:]
            _check_length(len(more), name)
        elif text:
            if more:
                record, more = record + more, bytearray()
            if record:
                yield start, record, True
            start, record = number, text
    yield start, record + more, line != line.rstrip(b"\r\n")


class _Converter:
    def __init__(self, separator: bytes, unscaled: bool) -> None:
        self.separator, self.unscaled = separator, unscaled
        self.open: set[tuple[int, int]] = set()
        self.powers: dict[tuple[int, bytes], int] = {}
        self.ptrs: dict[tuple[bytes, bytes], tuple[int, int, int, bytes]] = {}
        self.widths: dict[bytes, int] = {}
        self.bodies: dict[bytes, Callable[[list[bytes]], bytes]] = {
            b"PIR": self._pir,
            b"PRR": self._prr,
            b"MPR": self._mpr,
            b"FTR": self._ftr,
            **{name: partial(_plain, name) for name in _PLAIN if name != b"PRR"},
        }

    def convert(self, line: bytes, whole: bool) -> bytes:
        if whole and line[:4].upper() == b"PTR:":
            return self._ptr(line)
        name, fields = line[:3].upper(), line[4:].split(self.separator)
        # A last line with fewer fields than its type had was cut off.
        if (
            not whole
            and name != b"MRR"
            and name not in _UNUSED
            and len(fields) < self.widths.get(name, _MOST_FIELDS)
        ):
            raise CutOff("The last record is cut off.")
        self.widths[name] = len(fields)
        if line[3:4] != b":":
            raise ValueError(line)
        if name == b"DTR":
            return _record(records.DTR, _text(line[4:]))
        if name in _UNUSED:
            return b""
        return _record(getattr(records, name.decode(), 0), self.bodies[name](fields + [b""] * _MOST_FIELDS))

    def _place(self, head: bytes, site: bytes) -> tuple[int, int]:
        """A site that is blank, or written as 0 or 255 for blank, is that of the only open part."""
        place = int(head.strip() or 1), int(site.strip() or 0)
        lost = (
            place not in self.open
            and len(self.open) == 1
            and (place[1] in (0, _ALL) or self.open == {(1, 0)})
        )
        return next(iter(self.open)) if lost else place

    def _pir(self, fields: list[bytes]) -> bytes:
        place = int(fields[0].strip() or 1), int(fields[1].strip() or 0)
        self.open.add(place)
        return bytes(place)

    def _prr(self, fields: list[bytes]) -> bytes:
        place = self._place(fields[0], fields[1])
        self.open.discard(place)
        flags = sum(bits[fields[at].strip().upper()] for at, bits in _PART_FLAGS.items())
        return bytes([*place, flags | 0x04 * (fields[10].strip().upper() == b"Y")]) + _plain(b"PRR", fields)

    def _ptr(self, line: bytes) -> bytes:
        """Most of a file is PTRs that differ only in site and value, so the rest of each is remembered."""
        number, head, site, value, rest = [*line[4:].split(self.separator, 4), b"", b""][:5]
        if (known := self.ptrs.get((number, rest))) is None:
            fields = [b""] * 4 + rest.split(self.separator) + [b""] * _MOST_FIELDS
            name = fields[6].strip()
            repeated = (int(number), name) in self.powers
            power, limits, unit = self._limits(int(number), name, fields[9:12])
            ending = _text(name) + b"\0" + (limits + unit if limits else b"")
            known = int(number), _flags(fields[4], fields[5], fields[8]), power, ending
            if repeated and len(self.ptrs) < _MOST_REMEMBERED:
                self.ptrs[number, rest] = known
        test, flags, power, ending = known
        value = value.strip()
        flags |= 0 if value else _NO_RESULT
        start = _PTR.pack(
            12 + len(ending), 15, 10, test, *self._place(head, site), flags, _real(value, power)
        )
        return start + ending

    def _mpr(self, fields: list[bytes]) -> bytes:
        number, name, values, pins = int(fields[0]), fields[7].strip(), _items(fields[4]), _items(fields[16])
        power, limits, unit = self._limits(number, name, fields[10:13], always=bool(pins))
        flags = _flags(fields[5], fields[6], fields[9])
        body = struct.pack(
            "<IBBHHH", number, *self._place(fields[1], fields[2]), flags, len(pins), len(values)
        )
        body += bytes((len(pins) + 1) // 2) + struct.pack(
            f"<{len(values)}f", *(_real(v, power) for v in values)
        )
        body += _text(name) + b"\0"
        return (
            body + limits + bytes(8) + struct.pack(f"<{len(pins)}H", *map(int, pins)) + unit
            if limits
            else body
        )

    def _ftr(self, fields: list[bytes]) -> bytes:
        flags = _flags(fields[3], fields[4], b"") & 0xFF
        start = struct.pack("<IBBBB", int(fields[0]), *self._place(fields[1], fields[2]), flags, 0xFF)
        return start + bytes(32) + b"".join(_text(fields[at]) for at in (5, 6, 19, 20))

    def _limits(
        self, number: int, name: bytes, stated: list[bytes], always: bool = False
    ) -> tuple[int, bytes, bytes]:
        """The unit's power of ten, the STDF fields from OPT_FLAG to the limits, and the unit.

        A field that is empty in a test's first record is absent; in a later one, it is the first's.
        """
        unit, low, high = stated
        known = self.powers.get((number, name))
        if not (unit or low or high or always):
            return self.powers.get((number, b""), 0) if known is None else known, b"", b""
        if known is None and not name:
            known = self.powers.get((number, b""))
        power, fields, unit = _optional(unit.strip(), low.strip(), high.strip(), known, self.unscaled)
        if known is None:
            self.powers[number, name] = power
            self.powers.setdefault((number, b""), power)
        return power, fields, unit


@lru_cache(maxsize=1 << 16)
def _optional(
    unit: bytes, low: bytes, high: bytes, known: int | None, unscaled: bool
) -> tuple[int, bytes, bytes]:
    power, base = base_unit(records.text(unit)) if unscaled and unit else (known or 0, None)
    missing = (0x40, 0x80) if known is None else (0x10, 0x20)
    flags = 0x0F | missing[0] * (not low) | missing[1] * (not high)
    fields = struct.pack("<B3xff", flags, _real(low, power), _real(high, power))
    return power, fields, _text(base.encode() if base and power else unit)


@lru_cache(maxsize=256)
def _flags(verdict: bytes, alarms: bytes, comparisons: bytes) -> int:
    bits = [_ALARMS[letter] for letter in set(alarms.strip().upper())]
    bits += [_COMPARISONS[letter] for letter in set(comparisons.strip().upper())]
    return _VERDICTS[verdict.strip().upper()] | sum(bits)


def _real(text: bytes, power: int) -> float:
    value = float(text or 0) * 10.0**power
    return value if abs(value) <= _LARGEST_REAL else math.nan


def _items(text: bytes) -> list[bytes]:
    return text.split(b",") if text.strip() else []


def _text(text: bytes) -> bytes:
    return bytes([min(len(text), 255)]) + text[:255]


def _seconds(text: bytes) -> int:
    from dateutil import parser

    with suppress(ValueError, OverflowError):
        if text:
            time = parser.parse(text.decode(), ignoretz=True)
            return max(int((time - datetime(1970, 1, 1)).total_seconds()), 0)
    return 0


def _plain(name: bytes, fields: list[bytes]) -> bytes:
    body = b""
    for form, at, missing in _layout(name):
        text = fields[at].strip()
        if form == "n":
            body += _text(text)
        elif form == "c":
            body += text[:1] or b" "
        elif form == "k":
            body += _text(bytes(map(int, _items(text))))
        elif form == "t":
            body += struct.pack("<I", _seconds(text))
        else:
            body += struct.pack(f"<{form}", int(text) if text else missing)
    return body


@lru_cache
def _layout(name: bytes) -> list[tuple[str, int, int]]:
    parts = ((field[0], *field[1:].partition(":")) for field in _PLAIN[name].split())
    return [(form, int(at), int(missing or 0)) for form, at, _, missing in parts]


def _record(code: int, body: bytes) -> bytes:
    return struct.pack("<HBB", len(body), code >> 8, code & 0xFF) + body
