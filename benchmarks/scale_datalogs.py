"""Test data for `scale.py`: eight simulated lots, a file a wafer, copied with other names and dates."""

import re
import struct
from datetime import date, timedelta
from functools import cache

LOTS, WAFERS, DIES, TESTS = 8, 25, 1100, 50
DAYS_A_COPY = 32
_LETTERS = "ABCDEGHJKMNP"
_MIR, _MRR, _WIR, _WRR, _PTR, _PCR = b"\1\12", b"\1\24", b"\2\12", b"\2\24", b"\17\12", b"\1\36"
# Where each record's times are, from the start of its header.
_TIMES = {_MIR: (4, 8), _MRR: (4,), _WIR: (6,), _WRR: (6,)}
_BARE_PTR = 16


def records(content, start=0):
    while start < len(content):
        end = start + 4 + int.from_bytes(content[start : start + 2], "little")
        yield content[start:end]
        start = end


def wafer_files(content):
    """A lot's datalog as one for each wafer: (its records before the parts, the parts, its records after)."""
    starts = [found.start() for found in re.finditer(rb"(?s)\x0f\0\x02\x0a\x01\xff.{4}\x08A1\d\d-W", content)]
    ends = [found.start() for found in re.finditer(rb"(?s)\x23\0\x02\x14\x01\xff.{24}\x08A1\d\d-W", content)]
    head = list(records(content[: starts[0]]))
    tail = [record for record in records(content, ends[-1]) if record[2:4] not in (_WRR, _PCR)]
    definitions = {}
    for start, end in zip(starts, ends, strict=True):
        walk = records(content, start)
        opening, parts, defined = next(walk), [], set()
        done = start + len(opening)
        # Only a file's first result of each test has its name and limits.
        while len(defined) < TESTS:
            done += len(record := next(walk))
            if record[2:4] == _PTR and (number := record[4:8]) not in defined:
                defined.add(number)
                body = record[2:_BARE_PTR] + definitions.setdefault(number, record[_BARE_PTR:])
                record = struct.pack("<H", len(body) - 2) + body
            parts.append(record)
        yield [*head, opening], b"".join(parts) + content[done:end], [next(records(content, end)), *tail]


class Copier:
    """Copy 0 has the simulated lots A101 to A108. Each further one is a month older."""

    def __init__(self, simulated):
        self._sort = {path.stem: list(wafer_files(path.read_bytes())) for path in simulated.glob("sort/*")}
        self._final = {path.name: list(records(path.read_bytes())) for path in simulated.glob("final/*")}
        self._tables = {path.name: path.read_text("utf-8") for path in simulated.glob("*.csv")}

    def write(self, folder, copy):
        folder.mkdir(parents=True, exist_ok=True)
        prefix = f"{_LETTERS[copy // 9]}{1 + copy % 9}0"
        final = "F10" if copy == 0 else f"F{prefix}"
        earlier = timedelta(days=DAYS_A_COPY * copy)

        def moved(record):
            record = bytearray(record.replace(b"A10", prefix.encode()))
            for place in _TIMES.get(bytes(record[2:4]), ()):
                (seconds,) = struct.unpack_from("<I", record, place)
                struct.pack_into("<I", record, place, seconds - int(earlier.total_seconds()))
            return record

        def renamed(text):
            return re.sub(r"(?<![A-Z])([AF])10(?=\d)", lambda m: prefix if m[1] == "A" else final, text)

        for name, wafers in self._sort.items():
            for number, (head, parts, tail) in enumerate(wafers, 1):
                content = b"".join([*map(moved, head), parts, *map(moved, tail)])
                (folder / f"{renamed(name)}_{number:02d}.stdf").write_bytes(content)
        for name, (first, mir, *rest) in self._final.items():
            lot = renamed(mir[20:24].decode()).encode()
            body = mir[2:19] + bytes([len(lot)]) + lot + mir[24:]
            middle = b"".join(rest[:-1]).replace(b"ECID=A10", b"ECID=" + prefix.encode())
            content = first + moved(struct.pack("<H", len(body) - 2) + body) + middle + moved(rest[-1])
            (folder / renamed(name)).write_bytes(content)
        redated = cache(lambda day: str(date.fromisoformat(day) - earlier))
        for name, text in self._tables.items():
            text = re.sub(r"\d{4}-\d\d-\d\d", lambda found: redated(found[0]), renamed(text))
            (folder / f"{prefix}_{name}").write_text(text, "utf-8")
