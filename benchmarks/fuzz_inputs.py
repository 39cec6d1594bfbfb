"""Seeded mutations, which know each format's structure, of files from the project's own writers."""

import bz2
import csv
import gzip
import io
import json
import re
import struct
import zipfile
from pathlib import Path
from random import Random

import xlsxwriter

from fabsleuth.evaluation.simulator import write_lab
from tests.stdf_records import Records
from tests.testdata.tabular.test_datalogs import BARE, LIMITS, SHAPES
from tests.testdata.test_atdf import LOG

NUMBERS = [0, 1, 2, 7, 0x7F, 0x80, 0xFF, 0x100, 0x7FFF, 0x8000, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF]
REALS = [0x7FC00000, 0x7F800000, 0xFF800000, 0x7F7FFFFF, 0x7FA00000]
TYPES = [(0, 10), (0, 30), *((1, sub) for sub in (10, 20, 30, 40, 50, 60, 70, 80)), (2, 10), (2, 20), (2, 30)]
TYPES += [(5, 10), (5, 20), (10, 30), (15, 10), (15, 15), (15, 20), (15, 30), (50, 10), (50, 30), (180, 1)]
CELLS = [
    *["", " ", "-", "0", "-1", "-0", "255", "256", "32768", "65536", "2147483648", "-2147483649", "9" * 30],
    *[
        "1e308",
        "-1e308",
        "1e999",
        "1e-999",
        "nan",
        "inf",
        "-inf",
        "1.5",
        "1,5",
        "1,234",
        "1.2.3",
        "0x1F",
        "5%",
    ],
    *[
        "²",
        "٣",
        "１２",
        "½",
        "İ",
        "ß",
        "°C",
        "分层",
        "\U0001f600",
        "\0",
        "\x1e",
        "\ufeff",
        "\u2028",
        "x" * 300,
    ],
    *["'", '"', "\\", "%s", "{0}", "$1", "=1+1", "a,b", "a|b", "a\nb", "(", "[", "*", "../x", "NULL", "n/a"],
    *["P", "F", "PASS", "FAIL", "true", "Bin 7", "W99999999999", "S99999999999", "1 mA", "1 kV", "1e300 TV"],
    *["9999-12-31 23:59:60", "0001-01-01", "2024-02-30", "31/13/2024", "25:61", "2024-01-01T00:00+99:00"],
    *["Lot", "Wafer", "Bin", "X", "Site", "Time", "Date", "LSL", "USL", "Unit", "Test", "Value", "Temp"],
]


class Corpus:
    def __init__(self, folder: Path) -> None:
        write_lab(folder, lots=2, wafers=2, dies=12, products=1, final_lots=1, jobs=6, causes=[])
        self.stdf = [path.read_bytes() for path in sorted(folder.rglob("*.stdf"))]
        self.stdf += [_every_record(Records(order)) for order in "<><>"]
        texts = [path.read_text("utf-8") for path in sorted(folder.glob("*.csv"))]
        texts += [*SHAPES.values(), BARE, LIMITS, _WIDE]
        self.tables = [
            list(csv.reader(text.splitlines()[:30], delimiter=";" if ";" in text[:9] else ","))
            for text in texts
        ]

    def file(self, kind: str, seed: int) -> tuple[str, bytes]:
        """A file's name and content. The same kind and seed give the same."""
        rng = Random(f"{kind} {seed}")
        if kind == "stdf":
            suffix, content = ".stdf", mutated_stdf(rng, rng.choice(self.stdf))
        elif kind == "atdf":
            rows = _mutated_rows(rng, [re.split(r"(?<=^\w{3}):|\|", line) for line in LOG.splitlines()])
            lines = (f"{row[0]}:{'|'.join(row[1:])}" if row else "" for row in rows)
            suffix, content = ".atd", _encoded(rng, "\n".join(lines).replace(" :", " |") + "\n")
        else:
            suffix, content = _saved(rng, _mutated_rows(rng, rng.choice(self.tables)))
        if rng.random() < 0.25:
            content = _mutated_bytes(rng, content)
        return _packed(rng, f"{kind}{seed}{suffix}", content)


_WIDE = (
    "Lot,Wafer,X,Y,Stage,Temp,Date,Time,Test Time (ms),Site,SBin,ECID,SCAN,IDD (mA)\n"
    "A,A-W03,1,2,FT,125,13.02.2024,8:05,250,S2,Bin 7,AB1,FAIL,1\n"
    "A,03,1,3,Sort,25,12.02.2024,9:00,500,1,1,AB2,PASS,2\n"
)


def _every_record(w: Records) -> bytes:
    def results(n: int) -> list[bytes]:
        return [
            w.ptr(1, n, "IDD", (0, 5), flags=0x80 * (n > 5)),
            w.ptr(2, n),
            w.mpr(3, [n, 1, 2], "CONT", (0, 5), pins=(1, 2, 3), flags=0x80 * (n > 5)),
            w.mpr(3, [n, 1, 2]),
            w.ftr(4, "SCAN", returned=2, programmed=3, failing_bits=9),
            w.record(50, 30, b"\x04note"),
        ]

    parts = (w.part(*results(n), bin=1 + 6 * (n > 5), xy=(n % 3, n // 3), serial=str(n)) for n in range(8))
    start = [w.pmr(1, "ch1", "VDD"), w.record(1, 80, b"\1\1\2\0\1"), w.record(1, 70, w.pack("HH", 1, 7))]
    end = [w.hbr(7, "LEAK"), w.hbr(7, "LEAK", sub=50), w.tsr(2, "VDD"), w.record(1, 30, b"\xff\0" + bytes(8))]
    return w.file(*start, w.wir("1"), *parts, w.wrr("1"), *end, code="CP1", celsius="25")


def mutated_stdf(rng: Random, content: bytes) -> bytes:
    """Records with changed types, lengths, fields and order, under headers that still chain."""
    order, records, at = "<" if content[4] == 2 else ">", [], 0
    while at < len(content):
        length, *code = struct.unpack_from(f"{order}HBB", content, at)
        records.append((tuple(code), content[at + 4 : at + 4 + length]))
        at += 4 + length
    for _ in range(rng.choice([1, 2, 4, 12])):
        # By type first, or nearly every change would fall on a result.
        code = rng.choice(sorted({code for code, _ in records[1:]}))
        places = [place for place, record in enumerate(records) if record[0] == code]
        place, change = rng.choice(places), rng.randrange(9)
        body = records[place][1]
        if change == 0:
            records[place] = (rng.choice(TYPES), body)
        elif change == 1:
            records[place] = (code, body[: rng.randint(0, len(body))])
        elif change == 2:
            records[place] = (code, (body + rng.randbytes(rng.choice([1, 300, 65535])))[:65535])
        elif change == 3:
            records.insert(rng.randint(1, len(records)), records.pop(place))
        elif change == 4:
            records[place : place + 1] = [(code, body)] * rng.choice([0, 2, 300])
        else:
            width = rng.choice([1, 1, 2, 4])
            at = rng.randint(0, min(len(body), rng.choice([12, 40, 300])))
            value = rng.choice([*NUMBERS, *REALS, rng.getrandbits(32)]) % 256**width
            field = value.to_bytes(width, "little" if order == "<" else "big")
            for one in places if change == 5 else [place]:
                old = records[one][1]
                records[one] = (code, (old[:at] + field + old[at + width :])[:65535])
    return b"".join(struct.pack(f"{order}HBB", len(body), *code) + body for code, body in records)


def _mutated_rows(rng: Random, original: list[list[str]]) -> list[list[str]]:
    rows = [list(row) or [""] for row in original]
    for _ in range(rng.choice([1, 1, 2, 5])):
        place, change = rng.randrange(len(rows)), rng.randrange(12)
        row, cell = rows[place], rng.choice(CELLS)
        column = rng.randrange(len(row))
        if change == 0:
            rows.insert(rng.randrange(len(rows)), rows.pop(place))
        elif change == 1:
            rows[place : place + 1] = [list(row) for _ in range(rng.choice([0, 2, 40]))]
        elif change == 2:
            rows[place] = rng.choice([row[: column + 1], row + [cell] * 3])
        elif change == 3:
            rows = [
                other[:column] + other[column : column + 1] * rng.choice([0, 2]) + other[column + 1 :]
                for other in rows
            ]
        elif change == 4:
            rows = rows[: place + 1]
        elif change in (5, 6):
            rows[1:] = [[*other[:column], cell, *other[column + 1 :]] for other in rows[1:]]
        else:
            row[column] = row[column] + cell if change == 7 else cell
        rows = [other or [""] for other in rows] or [[""]]
    return rows


def _encoded(rng: Random, text: str) -> bytes:
    text = text.replace("\n", rng.choice(["\n", "\n", "\r\n", "\r"]))
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]), "replace")


def _saved(rng: Random, rows: list[list[str]]) -> tuple[str, bytes]:
    form = rng.randrange(6)
    if form == 0:
        return ".xlsx", _workbook(rng, rows)
    if form == 1:
        odd = [None, True, 1e308, 10**40, [1, [2]], {"a": {}}, "\ud800"]
        records = [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
        for record in rng.sample(records, len(records) // 3):
            record[rng.choice([*rows[0], "\ud800"])] = rng.choice(odd)
        return ".jsonl", _encoded(rng, "\n".join(map(json.dumps, records)))
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",,;\t|"), lineterminator="\n").writerows(rows)
    return ".csv", _encoded(rng, text.getvalue())


def _workbook(rng: Random, rows: list[list[str]]) -> bytes:
    """Half of them have an address, a count or a value in their XML changed as well."""
    saved, changed = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(saved, {"in_memory": True, "strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_number(len(rows), 0, rng.choice([45000, -1, 1e10]), book.add_format({"num_format": 14}))
        sheet.merge_range(len(rows) + 1, 0, len(rows) + 2, 0, "")
    values = [
        b"",
        b"0",
        b"-1",
        b"4294967295",
        b"XFD1048576",
        b"A1048576",
        b"B2:A1",
        b"A1:XFD1048576",
        b"s",
        b"e",
    ]
    part = rng.choice(["sheet1.xml", "sheet1.xml", "sharedStrings.xml", "workbook.xml", *["none"] * 4])
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(part):
                found = rng.choice(list(re.finditer(rb'(?<==")[\w:]*(?=")|(?<=<v>)[^<]*', content)))
                content = content[: found.start()] + rng.choice(values) + content[found.end() :]
            # The document's properties hold the time of day.
            if name != "docProps/core.xml":
                target.writestr(zipfile.ZipInfo(name), content)
    return changed.getvalue()


def _mutated_bytes(rng: Random, original: bytes) -> bytes:
    content = bytearray(original)
    for _ in range(rng.choice([1, 1, 3])):
        at, size = rng.randint(0, len(content)), rng.choice([1, 1, 2, 4, 30, 512, 4096])
        at = rng.choice([at, at, at, at % 64, max(len(content) - 1 - at % 128, 0)])
        elsewhere = rng.randint(0, len(content))
        new = rng.choice([b"", bytes(size), b"\xff" * size, rng.randbytes(size), content[elsewhere:][:size]])
        content[at : at + rng.choice([0, size, size, len(content)])] = new
    return bytes(content)


def _packed(rng: Random, name: str, content: bytes) -> tuple[str, bytes]:
    form = rng.randrange(16)
    if form == 0:
        name, content = f"{name}.gz", gzip.compress(content, mtime=0)
    elif form == 1:
        name, content = f"{name}.bz2", bz2.compress(content)
    elif form in (2, 3):
        method, packed = rng.choice([0, 8, 12, 14]), io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for entry in [name, f"é/{name}"][: form - 1]:
                archive.writestr(zipfile.ZipInfo(entry), content, method)
        name, content = f"{name}.zip", packed.getvalue()
    return name, _mutated_bytes(rng, content) if form < 4 and rng.random() < 0.7 else content
