"""A window on an STDF file's bytes, and the search for sound records past damage."""

import re
import struct
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from fabsleuth.core.unpack import PIECE_BYTES, CutOff
from fabsleuth.store.fingerprint import Fingerprint
from fabsleuth.testdata.stdf.records import (
    HEADER_BYTES,
    LENGTHS,
    LONGEST_RECORD,
    Order,
    constant_end,
    subject,
)

# This many plausible headers in a row do not come by chance.
CHAIN = 4
_LONG_RECORD = 300
# What the search for twins may take in one file, in records looked at. Later gaps cost the parts in test.
_TWIN_EFFORT, _EFFORT_A_SEARCH = 300_000, 200
_LOOKAHEAD = (CHAIN + 1) * (HEADER_BYTES + LONGEST_RECORD)
_KNOWN_TYPE = re.compile(b"(?=%s)" % b"|".join(re.escape(code.to_bytes(2)) for code in LENGTHS))


@dataclass(frozen=True)
class Gap:
    """Bytes that are no records."""

    start: int
    size: int
    zeros: bool
    at_end: bool


class Stream:
    """`data` holds the content from byte `offset` on. `last` says that it reaches the end."""

    def __init__(self, pieces: Iterator[bytes], order: Order) -> None:
        self.data = b""
        self.offset = 0
        self.last = False
        self.cut_off = False
        self.content = Fingerprint()
        self._pieces = pieces
        self._effort = 0
        self._order = order
        self._thread = ThreadPoolExecutor(1)
        self._next: Future[bytes] | None = None
        self._lengths = dict(LENGTHS)
        self._length = struct.Struct(f"{order}H")

    def advance(self, used: int, wanted: int = 1) -> None:
        """Drop the first `used` bytes, and read at least `wanted` more."""
        kept = [self.data[used:]]
        self.offset += used
        while wanted > 0 and not self.last:
            piece = self._next.result() if self._next else self._read()
            self._next = None
            self.last = not piece
            kept.append(piece)
            wanted -= len(piece)
        # Unpacking and hashing release the GIL, so in a long file they run beside the scan.
        if self.offset > PIECE_BYTES and not (self.last or self._next):
            self._next = self._thread.submit(self._read)
        self.data = b"".join(kept)

    def close(self) -> None:
        self._thread.shutdown()

    def _read(self) -> bytes:
        try:
            piece = next(self._pieces, b"")
        except CutOff:
            self.cut_off = True
            return b""
        self.content.update(piece)
        return piece

    def header(self, at: int) -> tuple[int, int]:
        """The type of the record at `at`, and where it ends."""
        length: int = self._length.unpack_from(self.data, at)[0]
        return self.data[at + 2] << 8 | self.data[at + 3], at + HEADER_BYTES + length

    def look_ahead(self, at: int) -> int:
        """Read far enough past `at` to follow a chain of records, and return where `at` is then."""
        if len(self.data) - at >= 2 * _LOOKAHEAD or self.last:
            return at
        self.advance(at, 2 * _LOOKAHEAD)
        return 0

    def vendor_types(self, at: int) -> set[int]:
        """The unknown types from `at` on, if they are a vendor's own records and not damage.

        Their lengths must lead to known records, or to more of their kind, without passing over any.
        """
        found: set[int] = set()
        links = 0
        while links < CHAIN and at + HEADER_BYTES <= len(self.data):
            code, end = self.header(at)
            if self._plausible(at):
                links += 1
            elif code in LENGTHS or code >> 8 == code & 0xFF or self._next_chain(at + 1, end) is not None:
                return set()
            else:
                links += code in found
                found.add(code)
            at = end
        if links < CHAIN and not (links and self.last and at == len(self.data)):
            return set()
        self._lengths |= dict.fromkeys(found, (0, LONGEST_RECORD))
        return found

    def skip_gap(self, at: int) -> tuple[Gap, int]:
        """The gap that starts at `at`, and the place in `data`, which may have moved on, where it ends."""
        start = self.offset + at
        zeros = True
        while True:
            at = self.look_ahead(at)
            limit = len(self.data) if self.last else len(self.data) - _LOOKAHEAD
            is_blank = not any(self.data[at : at + 64]) and self.data.endswith(bytes(len(self.data) - at))
            found = None if is_blank else self._next_chain(at, limit)
            end = limit if found is None else found
            zeros = zeros and (is_blank or self.data.count(0, at, end) == end - at)
            if found is not None or self.last:
                return Gap(start, self.offset + end - start, zeros, found is None), end
            at = end

    def twins(self, record: bytes, following: int) -> dict[int, bytes]:
        """Such records elsewhere, by their place, that come straight before one like that at `following`."""
        self._effort += _EFFORT_A_SEARCH
        if self._effort > _TWIN_EFFORT:
            return {}
        after = self._record(following)
        pairs = {}
        for match in re.compile(re.escape(subject(record))).finditer(self.data, 2):
            self._effort += 1
            twin = self._record(at := match.start() - 2)
            if self.data.startswith(subject(after), at + len(twin) + 2):
                pairs[at] = twin, self._record(at + len(twin))
        ending, next_ending = (constant_end(one, self._order) for one in (record, after))
        alike = {at: pair for at, pair in pairs.items() if constant_end(pair[0], self._order) == ending}
        if alike:
            # Tests may share a number, so their names must agree too.
            pairs = {
                at: pair for at, pair in alike.items() if constant_end(pair[1], self._order) == next_ending
            }
        elif len({len(twin) for twin, _ in pairs.values()} | {len(record)}) != 2:
            # Only a test's first record, which alone has its limits, may differ from all the others.
            pairs = {}
        return {at: twin for at, (twin, _) in pairs.items()}

    def _record(self, at: int) -> bytes:
        return self.data[at : self.header(at)[1]]

    def _plausible(self, at: int) -> bool:
        code, end = self.header(at)
        least, most = self._lengths.get(code, (1, 0))
        return least <= end - at - HEADER_BYTES <= most

    def _next_chain(self, start: int, limit: int) -> int | None:
        for match in _KNOWN_TYPE.finditer(self.data, start + 2, limit + 3):
            at = match.start() - 2
            # Garbage can look like a long record that happens to end where a real one does.
            if self._starts_chain(at) and not self._hides_chain(at):
                return at
        return None

    def _hides_chain(self, at: int) -> bool:
        _, end = self.header(at)
        inside = _KNOWN_TYPE.finditer(self.data, at + HEADER_BYTES + 2, end)
        return end - at > _LONG_RECORD and any(self._starts_chain(match.start() - 2) for match in inside)

    def _starts_chain(self, at: int) -> bool:
        for links in range(CHAIN):
            if at + HEADER_BYTES > len(self.data):
                return at == len(self.data) or links > 1
            if not self._plausible(at):
                return False
            _, at = self.header(at)
        return True


def order_past_damage(start: bytes) -> Order | None:
    """The byte order in which records are found soonest, for content whose own start is lost."""
    orders: tuple[Order, ...] = ("<", ">")
    gaps = {order: Stream(iter([start]), order).skip_gap(0)[0] for order in orders}
    order = min(orders, key=lambda order: gaps[order].size)
    return None if gaps[order].at_end else order
