"""The text of each document format, by page, slide, sheet or section."""

import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import BeautifulSoup, CData, Tag, UnicodeDammit
from bs4.element import NavigableString

from fabsleuth.core.errors import InputError
from fabsleuth.core.table import WORKBOOK_SUFFIXES, read_tables
from fabsleuth.core.unpack import check_office_file
from fabsleuth.core.wording import quoted, reads_as_statement

MOST_UNPACKED_BYTES = 1_000_000_000
MOST_XML_BYTES = 100_000_000
MOST_CHARACTERS = 5_000_000
MOST_PAGES = 10_000
MOST_PDF_PAGE_BYTES = 50_000_000
MOST_OFFICE_TAGS = 5_000_000
MOST_BLOCKS = 200_000
MOST_HTML_DEPTH = 5_000
_SHEET_ROWS = 10
_BLOCKS = "p div li tr br pre dt dd section article blockquote title caption".split()  # noqa: SIM905
_PASSWORD = "It is protected by a password. Save a copy without one."

# PDFium is not safe across threads.
_pdfium = threading.Lock()


class Unreadable(Exception):
    """Why a document is skipped."""


class Section(NamedTuple):
    location: str
    text: str


def _pdf(path: Path) -> Iterator[Section]:
    import pypdfium2

    content = path.read_bytes()
    _check_streams(content)
    with _pdfium:
        try:
            document = pypdfium2.PdfDocument(content)
        except pypdfium2.PdfiumError as error:
            if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
                raise Unreadable(_PASSWORD) from None
            raise
        with closing(document):
            _within(len(document), MOST_PAGES, "pages")
            pages, size = [], 0
            for page in document:
                with closing(page), closing(page.get_textpage()) as text:
                    check_length(size := size + text.count_chars())
                    pages.append(text.get_text_bounded())
    # PDFium marks a word that is hyphenated at a line's end with one of these characters.
    for number, text in enumerate(pages, 1):
        yield Section(f"page {number}", _unwrap(re.sub("[\x02\ufffe]\\s*", "", text)))


def _check_streams(pdf: bytes) -> None:
    """PDFium unpacks a page whole, and builds an object for every few bytes of it."""
    for found in re.finditer(rb"stream\r?\n(?=[\x08-\x78])", pdf):
        about = pdf[max(0, found.start() - 1000) : found.start()].rpartition(b"obj")[2]
        if b"Fl" in about and not re.search(rb"/Image\b|/EmbeddedFile", about):
            stream = pdf[found.end() : pdf.find(b"endstream", found.end())]
            with suppress(zlib.error):
                for _ in range(about.count(b"/Fl")):
                    stream = zlib.decompressobj().decompress(stream, MOST_PDF_PAGE_BYTES + 1)
                    _within(len(stream), MOST_PDF_PAGE_BYTES, "bytes of text and drawing on one page")


def _docx(path: Path) -> Iterator[Section]:
    import docx
    from docx.text.paragraph import Paragraph

    _check_package(path)
    document = docx.Document(str(path))
    body = document.element.body
    # Word notes where its pages broke when it saved. Other writers leave only the breaks that were typed.
    page_break = ".//w:lastRenderedPageBreak"
    if not body.xpath(page_break):
        page_break = './/w:br[@w:type="page"]'
    page, heading = 1 if body.xpath(page_break) else 0, ""

    def place() -> str:
        return ", ".join(filter(None, [f"page {page}" if page else "", _section(heading)]))

    headers = (part.header for part in document.sections if not part.header.is_linked_to_previous)
    lines = [(place(), _word_text(header.part.element)) for header in headers]
    _within(body.xpath("count(./w:p) + count(./w:tbl/w:tr) + count(./w:sdt//w:p)"), MOST_BLOCKS, "paragraphs")
    for block in body.xpath("./w:p | ./w:tbl/w:tr | ./w:sdt/w:sdtContent//w:p"):
        breaks = len(block.xpath(page_break))
        if block.tag.endswith("}tr"):
            text, breaks = _row(map(_word_text, block.xpath(".//w:tc"))), min(breaks, 1)
        else:
            text, style = _word_text(block), Paragraph(block, document).style
            heading = text if text and style and (style.name or "").startswith("Heading") else heading
        before = min(breaks, len(block.xpath(f"(.//w:t | {page_break})[1][not(self::w:t)]")))
        page += before
        lines.append((place(), text))
        page += breaks - before
    return _grouped(lines)


def _word_text(element: Any) -> str:
    """All the text under an element, with text boxes and tracked insertions, and without deletions."""
    pieces = []
    for node in element.iter("{*}t", "{*}p", "{*}tab", "{*}br", "{*}noBreakHyphen"):
        if next(node.iterancestors("{*}Fallback"), None) is None:
            name = node.tag.rpartition("}")[2]
            pieces.append(
                node.text or "" if name == "t" else {"noBreakHyphen": "-", "br": "\n"}.get(name, " ")
            )
    return "".join(pieces).strip()


def _pptx(path: Path) -> Iterator[Section]:
    import pptx

    _check_package(path)
    slides = pptx.Presentation(str(path)).slides
    _within(len(slides), MOST_PAGES, "slides")
    for number, slide in enumerate(slides, 1):
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        lines = [*_shape_texts(slide.shapes), notes.text if notes else ""]
        yield Section(f"slide {number}", "\n".join(lines).replace("\v", " "))


def _shape_texts(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield from (_row(cell.text for cell in row.cells) for row in shape.table.rows)


def _workbook(path: Path) -> Iterator[Section]:
    try:
        tables = read_tables(path)
    except InputError as error:
        raise Unreadable(str(error)) from None
    for table in tables:
        check_length(sum(len(cells) - cells.null_count for cells in table.columns))
        sheet = f"sheet {_titled(table.sheet)}"
        # A form has labels down its side, and a table has them across its top.
        labels = [f"{name}: " if name and sum(map(bool, table.header)) > 2 else "" for name in table.header]
        top = [_row(row) for row in [*table.above, table.header]]
        rows = [
            _row(label + cell for label, cell in zip(labels, row, strict=True) if cell)
            for row in table.rows()
        ]
        if len(rows) <= _SHEET_ROWS:
            yield Section(sheet, "\n".join(top + rows))
            continue
        for start in range(0, len(rows), _SHEET_ROWS):
            first, last = table.row_numbers[start : start + _SHEET_ROWS][[0, -1]]
            lines = [*([] if start else top), *rows[start : start + _SHEET_ROWS]]
            yield Section(f"{sheet}, rows {first if start else 1} to {last}", "\n".join(lines))


def _html(path: Path) -> Iterator[Section]:
    return html_sections(_checked_html(_text_of(path, is_html=True)))


def _checked_html(markup: str) -> str:
    _within(markup.count("<") - markup.count("</"), MOST_BLOCKS, "HTML elements")
    # Only these need closing. Old pages leave thousands of <p>, <li> and <font> open.
    tags = re.findall(r"(?i)<(/?)(?:div|span|table|tr|h[1-6]|ul|ol|section|blockquote)\b", markup)
    depth = max(accumulate(-1 if closes else 1 for closes in tags), default=0)
    _within(depth, MOST_HTML_DEPTH, "levels of nesting")
    return markup


def html_sections(markup: str) -> Iterator[Section]:
    """A page's visible text, under each of its headings."""
    page = BeautifulSoup(f"<div>{markup}</div>", "html.parser")
    for hidden in page(["script", "style", "template", "nav"]):
        hidden.clear()
    for row in page("tr")[::-1]:
        row.string = _row(cell.get_text(" ") for cell in row(["td", "th"], recursive=False))
    for heading in page(re.compile("^h[1-6]$")):
        heading.string = f"\0\1{heading.get_text()}\0"
    location, lines = "", []
    for line in "".join(_marked_text(page)).split("\0"):
        text = " ".join(line.lstrip("\1").split())
        location = _section(text) if line.startswith("\1") else location
        lines.append((location, text))
    return _grouped(lines)


def _marked_text(page: Tag) -> Iterator[str]:
    """The text, with a null around each block. Inserting those into the tree takes quadratic time."""
    waiting: list[Any] = [page]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Tag):
            edge = ["\0"] if node.name in _BLOCKS else []
            waiting += [*edge, *reversed(node.contents), *edge]
        elif type(node) in (str, NavigableString, CData):
            yield node


def _markdown(path: Path) -> Iterator[Section]:
    from markdown_it import MarkdownIt

    return html_sections(_checked_html(MarkdownIt("commonmark").enable("table").render(_text_of(path))))


def _plain(path: Path) -> Iterator[Section]:
    yield Section("", _unwrap(_text_of(path)))


def _old_office(path: Path) -> Iterator[Section]:
    raise Unreadable(f"The old {path.suffix} format is not read. Save it as {path.suffix}x or as PDF.")


def _text_of(path: Path, is_html: bool = False) -> str:
    encodings = [] if is_html else ["utf-8", "windows-1252"]
    text = UnicodeDammit(path.read_bytes(), user_encodings=encodings, is_html=is_html).unicode_markup or ""
    if "\0" in text:
        raise Unreadable("It is not text. Save it as UTF-8.")
    # A page's markup and the pictures in it are not text.
    check_length(0 if is_html else len(text))
    return text


def check_length(characters: int) -> None:
    _within(characters, MOST_CHARACTERS, "characters of text")


def _within(size: float, most: int, what: str) -> None:
    if size > most:
        raise Unreadable(f"It has over {most:,} {what}, which is the limit. Split it.")


def _check_package(path: Path) -> None:
    """An Office file is a ZIP archive, or with a password an OLE file around one."""
    if not zipfile.is_zipfile(path) and "EncryptedPackage".encode("utf-16-le") in path.read_bytes():
        raise Unreadable(_PASSWORD)
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        xml = [entry for entry in entries if entry.filename.endswith((".xml", ".rels"))]
        for parts, most, what in ((xml, MOST_XML_BYTES, "of text"), (entries, MOST_UNPACKED_BYTES, "in all")):
            if sum(entry.file_size for entry in parts) > most:
                raise Unreadable(f"It unpacks to over the limit of {most // 10**6:,} MB {what}. Split it.")
        try:
            check_office_file(archive, path.stat().st_size, "It")
        except InputError as error:
            raise Unreadable(str(error)) from None
        _within(sum(archive.read(entry).count(b"<") for entry in xml), MOST_OFFICE_TAGS, "XML tags")


def _row(cells: Iterable[str]) -> str:
    """A table's row as a line. A label and its value read "Delamination: none"."""
    filled = [" ".join(cell.split()) for cell in cells if cell.strip()]
    return (
        f"{filled[0].rstrip(':')}: {filled[1]}"
        if len(filled) == 2 and ": " not in filled[0]
        else " | ".join(filled)
    )


def _unwrap(text: str) -> str:
    """Join the lines of a wrapped sentence, so that "no" at a line's end still denies what follows."""
    text = re.sub(r"[ \t]*\r?\n|\r", "\n", text)
    text = re.sub(
        r"(?<=[\u3400-\u9fff])\n(?=[\u3400-\u9fff])", lambda gap: "" if _is_long(gap) else "\n", text
    )
    return re.sub(r"(?<=[\w,])\n *(?=[a-zäöü])|(?:(?<=\b[Nn]o)|(?<=\bo[fr])|(?<=\bkeine))\n *", " ", text)


def _is_long(gap: re.Match[str]) -> bool:
    """Whether the line before a break is long enough to have been wrapped."""
    return "\n" not in gap.string[max(0, gap.start() - 25) : gap.start()] and gap.start() >= 25


def _section(heading: str) -> str:
    return f"section {_titled(heading[:60])}" if heading else ""


def _titled(title: str) -> str:
    return quoted(title) if reads_as_statement(title) or '"' in title else f'"{title}"'


def _grouped(lines: Iterable[tuple[str, str]]) -> Iterator[Section]:
    for location, group in groupby((line for line in lines if line[1]), key=lambda line: line[0]):
        yield Section(location, "\n".join(text for _, text in group))


READERS: dict[str, Callable[[Path], Iterator[Section]]] = {
    ".pdf": _pdf,
    ".docx": _docx,
    ".pptx": _pptx,
    ".txt": _plain,
    **dict.fromkeys(WORKBOOK_SUFFIXES, _workbook),
    **dict.fromkeys([".html", ".htm"], _html),
    **dict.fromkeys([".md", ".markdown"], _markdown),
    **dict.fromkeys([".doc", ".ppt"], _old_office),
}
