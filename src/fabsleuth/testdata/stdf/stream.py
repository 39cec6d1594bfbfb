"""A window on an STDF file's bytes, and the search for sound records past damage."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from fabsleuth.core.unpack import CutOff
from fabsleuth.store.fingerprint import Fingerprint
from fabsleuth.testdata.stdf.records import HEADER_BYTES, LENGTHS, LONGEST_RECORD, Order

# This many plausible headers in a row do not come by chance.
CHAIN = 4
_LOOKAHEAD = (CHAIN + 1) * (HEADER_BYTES + LONGEST_RECORD)
_KNOWN_TYPE = re.compile(b"(?=%s)" % b"|".join(re.escape(code.to_bytes(2)) for code in LENGTHS))


@dataclass(frozen=True)
class Gap:
    """Bytes that are no standard records. `vendor_types` is set if they are whole records all the same."""

    start: int
    size: int
    zeros: bool
    at_end: bool
    vendor_types: frozenset[int]


class Stream:
    """`data` holds the content from byte `offset` on. `last` says that it reaches the end."""

    def __init__(self, pieces: Iterator[bytes], order: Order) -> None:
        self.data = b""
        self.offset = 0
        self.last = False
        self.cut_off = False
        self.content = Fingerprint()
        self._pieces = pieces
        self._length = struct.Struct(f"{order}H")

    def advance(self, used: int, wanted: int = 1) -> None:
        """Drop the first `used` bytes, and read at least `wanted` more."""
        kept = [self.data[used:]]
        self.offset += used
        while wanted > 0 and not self.last:
            try:
                kept.append(next(self._pieces))
            except (StopIteration, CutOff) as end:
                self.last, self.cut_off = True, isinstance(end, CutOff)
            else:
                self.content.update(kept[-1])
                wanted -= len(kept[-1])
        self.data = b"".join(kept)

    def header(self, at: int) -> tuple[int, int]:
        """The type of the record at `at`, and where it ends."""
        length: int = self._length.unpack_from(self.data, at)[0]
        return self.data[at + 2] << 8 | self.data[at + 3], at + HEADER_BYTES + length

    def skip_gap(self, at: int) -> tuple[Gap, int]:
        """The gap that starts at `at`, and the place in `data`, which may have moved on, where it ends."""
        start = walker = self.offset + at
        zeros = True
        vendor_types = set()
        while True:
            if len(self.data) - at < 2 * _LOOKAHEAD and not self.last:
                self.advance(at, 2 * _LOOKAHEAD)
                at = 0
            limit = len(self.data) if self.last else len(self.data) - _LOOKAHEAD
            found = self._next_chain(at, limit)
            end = limit if found is None else found
            zeros = zeros and self.data.count(0, at, end) == end - at
            # A vendor's records, unlike damage, lead from the gap's start exactly to its end.
            while at <= walker - self.offset < min(end, len(self.data) - HEADER_BYTES + 1):
                code, following = self.header(walker - self.offset)
                vendor_types.add(code)
                walker = -1 if code == 0 or code in LENGTHS else self.offset + following
            if found is not None or self.last:
                whole = walker == self.offset + end and len(vendor_types) <= CHAIN * 2
                types = frozenset(vendor_types if whole else ())
                return Gap(start, self.offset + end - start, zeros, found is None, types), end
            at = end

    def _next_chain(self, start: int, limit: int) -> int | None:
        for match in _KNOWN_TYPE.finditer(self.data, start + 2, limit + 3):
            if self._starts_chain(match.start() - 2):
                return match.start() - 2
        return None

    def _starts_chain(self, at: int) -> bool:
        for links in range(CHAIN):
            if at + HEADER_BYTES > len(self.data):
                return at == len(self.data) or links > 1
            code, end = self.header(at)
            least, most = LENGTHS.get(code, (1, 0))
            if not least <= end - at - HEADER_BYTES <= most:
                return False
            at = end
        return True
