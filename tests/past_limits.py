"""Files just past each limit, or far past it in a few bytes, with what the refusal must say."""

import bz2
import gzip
import io
import json
import struct
import zipfile
import zlib

import docx
import xlsxwriter

from tests.knowledge.test_documents import pdf
from tests.stdf_records import Records

r = Records()
MEGABYTE = 1_000_000


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return packed.getvalue()


def with_part(package, part, change):
    with zipfile.ZipFile(io.BytesIO(package)) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    return zipped((contents | {part: change(contents[part])}).items())


def workbook(*cells):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved) as book:
        sheet = book.add_worksheet()
        for cell in cells:
            sheet.write(*cell)
    return saved.getvalue()


def word(body):
    docx.Document().save(saved := io.BytesIO())
    return with_part(
        saved.getvalue(), "word/document.xml", lambda xml: xml.replace(b"<w:body>", b"<w:body>" + body)
    )


def slides(filler):
    import pptx

    pptx.Presentation().save(saved := io.BytesIO())
    return with_part(saved.getvalue(), "ppt/presentation.xml", lambda xml: xml + filler)


def claiming(package, size):
    """A zip whose last entry's size is misstated."""
    at = package.rindex(b"PK\1\2") + 24
    return package[:at] + struct.pack("<I", size) + package[at + 4 :]


def png(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def tiff(side, pages=1, bits=8, samples=1):
    tags = {256: side, 257: side, 258: bits, 259: 1, 262: 1, 273: 8, 277: samples, 278: side, 279: 1}
    page = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", t, 4, 1, v) for t, v in tags.items())
    following = [8 + (len(page) + 4) * n for n in range(1, pages)] + [0]
    return b"II*\0\x08\0\0\0" + b"".join(page + struct.pack("<I", at) for at in following)


def packed_pdf(megabytes):
    stream = zlib.compress(b"BT (a) Tj ET " * (megabytes * MEGABYTE // 13), 1)
    return pdf([["a"]]).replace(b">>stream\n", b"/Filter/FlateDecode>>stream\n" + stream)


def sparse(size):
    def write(path):
        with path.open("wb") as file:
            file.write(b"Lot,Bin\n")
            file.truncate(size)

    return write


def nested_folders(path):
    for _ in range(102):
        path.mkdir()
        path /= "d"


def _zeros(pack, start, gigabytes):
    return pack(start) + pack(bytes(10 * MEGABYTE)) * 100 * gigabytes


_DIE = r.part(r.ptr(1, 1.0))
_LONG_TEXT = [(row, 0, "x" * 32_000) for row in range(50_000)]
_EXPANDS = "500 times its size"

# Each is the file's name, what makes its content or writes it, and words of the refusal.
QUICK = [
    ("big.csv", lambda: sparse(1600 * MEGABYTE), "limit of 1.5 GB"),
    ("wide.csv", lambda: b"a," * 50_001, "limit is 50,000"),
    ("ragged.csv", lambda: b"a,b\n" * 1000 + b"a," * 40_000, "mostly empty"),
    ("keys.jsonl", lambda: "\n".join(json.dumps({f"k{n}": 1}) for n in range(6000)).encode(), "mostly empty"),
    ("deep.jsonl", lambda: b'{"a":' + b"[" * 100_000, "nested over 100"),
    ("corner.xlsx", lambda: workbook((0, 0, "Lot"), (1_000_000, 90, 1)), "mostly empty"),
    (
        "layers.stdf.gz",
        lambda: gzip.compress(bz2.compress(gzip.compress(gzip.compress(r.file())))),
        "3 times",
    ),
    ("nested.zip", lambda: zipped([("in.zip", zipped([("a.stdf", r.file(_DIE))]))]), "zip inside a zip"),
    ("claims.zip", lambda: claiming(zipped([("a.stdf", r.file(_DIE))]), 4000 * MEGABYTE), _EXPANDS),
    ("claims.xlsx", lambda: claiming(workbook((0, 0, "Lot")), 4000 * MEGABYTE), _EXPANDS),
    ("line.atd", lambda: b"FAR:A|4|2\nDTR:" + b"a" * 5 * MEGABYTE, "over 4 MB"),
    ("deep.html", lambda: b"<div>" * 100_000, "levels of nesting"),
    ("many.html", lambda: b"<br>" * 200_001, "200,000 HTML elements"),
    ("long.md", lambda: b"word " * 1_000_001, "5,000,000 characters"),
    ("big.png", lambda: png(16_000), "250 megapixels"),
    ("huge.png", lambda: png(1_000_000), "250 megapixels"),
    ("big.tif", lambda: tiff(100_000), "250 megapixels"),
    ("deep.tif", lambda: tiff(15_000, bits=64, samples=4), "2 GB a page"),
    ("pages.tif", lambda: tiff(16, pages=501), "at most 500"),
    ("folders", lambda: nested_folders, "over 100 deep"),
]
SLOW = [
    ("zeros.stdf.gz", lambda: _zeros(gzip.compress, r.start() + _DIE, 10), _EXPANDS),
    ("zeros.stdf.bz2", lambda: _zeros(bz2.compress, r.start() + _DIE, 100), _EXPANDS),
    ("twice.stdf.gz", lambda: gzip.compress(_zeros(gzip.compress, r.start() + _DIE, 10)), _EXPANDS),
    ("inside.zip", lambda: zipped([("a.stdf.gz", _zeros(gzip.compress, r.start() + _DIE, 10))]), _EXPANDS),
    ("zeros.csv.gz", lambda: _zeros(gzip.compress, b"Lot,Bin\n", 10), _EXPANDS),
    (
        "lies.zip",
        lambda: claiming(zipped([("a.csv", bytes(300 * MEGABYTE))], zipfile.ZIP_BZIP2), 9),
        _EXPANDS,
    ),
    ("entries.zip", lambda: zipped((f"{n}.stdf", b"") for n in range(100_001)), "limit is 100,000"),
    ("lines.csv.gz", lambda: gzip.compress(b"Lot,Bin" + b"\n" * 60 * MEGABYTE, 1), "limit is 50,000,000"),
    ("shared.xlsx", lambda: workbook(*_LONG_TEXT), "limit of 1.5 GB"),
    ("continued.atd", lambda: b"FAR:A|4|2\nDTR:\n" + (b" " + b"a" * 9 + b"\n") * MEGABYTE, "over 4 MB"),
    ("gaps.stdf", lambda: r.start() + (_DIE * 3 + b"\xff" * 9) * 20_000, "10,000 places"),
    ("tests.stdf", lambda: r.file(r.part(*(r.ptr(n, 1) for n in range(1_100_000)))), "distinct tests"),
    ("open.stdf", lambda: r.start() + r.pir() + r.ptr(1, 1) * 20 * MEGABYTE, "no PRR closes"),
    ("big.pdf", lambda: sparse(301 * MEGABYTE), "limit of 300 MB"),
    ("pages.pdf", lambda: pdf([["a"]] * 10_001), "10,000 pages"),
    ("stream.pdf", lambda: packed_pdf(200), "on one page"),
    ("xml.docx", lambda: word(b" " * 101 * MEGABYTE), "100 MB of text"),
    ("tags.docx", lambda: word(b"<w:p/>" * 6 * MEGABYTE), "XML tags"),
    ("paragraphs.docx", lambda: word(b"<w:p/>" * 200_001), "200,000 paragraphs"),
    ("deep.docx", lambda: word(b"<w:sdt>" * 100_000 + b"</w:sdt>" * 100_000), "depth"),
    ("xml.pptx", lambda: slides(b" " * 101 * MEGABYTE), "100 MB of text"),
]


def written(folder, name, make):
    made, path = make(), folder / name
    if callable(made):
        made(path)
    else:
        path.write_bytes(made)
    return path
