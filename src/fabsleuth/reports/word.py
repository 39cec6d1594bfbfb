"""A document as DOCX, in named styles so that a lab can restyle it in Word."""

import io
import re
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_COLOR_INDEX
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

from fabsleuth.reports.document import Document, Picture, Table, Text

_TEXT_WIDTH = 170
_INK, _SOFT, _RULE, _ACCENT = "1C2630", "56626E", "D5DBE1", "0072B2"
# Name: size, colour, bold, and points of space before and after.
_STYLES = {
    "Normal": (10, _INK, False, 0, 6),
    "Title": (20, _INK, True, 0, 2),
    "Heading 1": (13, _ACCENT, True, 16, 4),
    "Heading 2": (10.5, _INK, True, 10, 3),
    "Caption": (8.5, _SOFT, False, 2, 10),
    "Footer": (8, _SOFT, False, 0, 0),
    "Note": (8.5, _SOFT, False, 2, 6),
    "Cell": (8.5, _INK, False, 2, 2),
    "Gap": (10, _INK, False, 4, 8),
    "Hypothesis": (10, _INK, False, 4, 8),
}
_CALL_OUTS = {"Gap": ("E69F00", "FFF4D6"), "Hypothesis": (_ACCENT, "EAF3F9")}
_ROLES = {"body": "Normal", "gap": "Gap", "hypothesis": "Hypothesis", "note": "Note", "heading": "Heading 2"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FACTS_ACROSS = 4


def to_docx(document: Document) -> bytes:
    file = _styled(document)
    _run(file.add_paragraph(style="Title"), document.title)
    _run(file.add_paragraph(style="Note"), document.subtitle)
    _facts(file, document.facts)
    status = file.add_paragraph()
    status.paragraph_format.space_before = Pt(8)
    _run(status, document.status, bold=True, colour="8A5300")
    figures = 0
    for section in document.sections:
        _run(file.add_paragraph(style="Heading 1"), section.title)
        for block in section.blocks:
            match block:
                case Text():
                    _text(file, block)
                case Table():
                    _table(file, block)
                case Picture():
                    figures += 1
                    _picture(file, block, figures)
    if document.references:
        file.add_paragraph("Sources", style="Heading 1")
    for reference in document.references:
        paragraph = file.add_paragraph(style="Note")
        _run(paragraph, f"[{reference.key}] ", bold=True)
        _run(paragraph, str(reference))
    content = io.BytesIO()
    file.save(content)
    return content.getvalue()


def _element(tag: str, *children: Any, **attributes: object) -> Any:
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def _styled(document: Document) -> Any:
    file: Any = docx.Document()
    properties = file.core_properties
    properties.title, properties.author, properties.comments = _clean(document.title)[:255], "fabsleuth", ""
    page = file.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm((210 - _TEXT_WIDTH) / 2)
    for name, (size, colour, bold, before, after) in _STYLES.items():
        if name not in file.styles:
            file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = file.styles["Normal"]
        style = file.styles[name]
        # The template's theme fonts and the rule under its title would outrank what is set here.
        for inherited in style.element.xpath("w:rPr/w:rFonts | w:pPr/w:pBdr"):
            inherited.getparent().remove(inherited)
        if name in _CALL_OUTS:
            edge, fill = _CALL_OUTS[name]
            border = _element("pBdr", _element("left", val="single", sz=18, space=6, color=edge))
            style.element.get_or_add_pPr().extend([border, _element("shd", val="clear", fill=fill)])
            style.paragraph_format.left_indent, style.paragraph_format.keep_together = Pt(8), True
        style.font.name, style.font.size, style.font.bold = "Arial", Pt(size), bold
        style.font.color.rgb = RGBColor.from_string(colour)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1.1
    footer = page.footer.paragraphs[0]
    _run(footer, f"Draft · {document.title} · page ")
    footer._p.append(_element("fldSimple", _element("r"), instr="PAGE"))
    return file


def _clean(text: str) -> str:
    return _NOT_XML.sub(" ", text.replace("\r\n", "\n")).replace(" %", "\u00a0%")


def _run(paragraph: Any, text: str, bold: bool | None = None, colour: str = "") -> Any:
    run = paragraph.add_run(_clean(text))
    run.bold = bold
    if colour:
        run.font.color.rgb = RGBColor.from_string(colour)
    return run


def _cite(paragraph: Any, key: str) -> None:
    if key:
        _run(paragraph, f"\u00a0[{key}]", colour=_ACCENT)


def _text(file: Any, block: Text) -> None:
    paragraph = file.add_paragraph(style=_ROLES[block.role])
    if block.label:
        _run(paragraph, f"{block.label}. ", bold=True)
    _run(paragraph, block.text)
    _cite(paragraph, block.cites)


def _picture(file: Any, block: Picture, number: int) -> None:
    paragraph = file.add_paragraph()
    paragraph.paragraph_format.keep_with_next, paragraph.paragraph_format.space_after = True, 0
    shape = paragraph.add_run().add_picture(io.BytesIO(block.content), width=Mm(_TEXT_WIDTH * block.width))
    shape._inline.docPr.set("descr", _clean(block.caption))
    caption = file.add_paragraph(style="Caption")
    _run(caption, f"Figure {number}. ", bold=True)
    _run(caption, block.caption)
    _cite(caption, block.cites)


def _grid(file: Any, rows: int, weights: list[float]) -> list[list[Any]]:
    """A table of ruled rows that do not break across pages. Returns each cell's paragraph."""
    table = file.add_table(rows, len(weights))
    table.autofit = False
    widths = [Mm(_TEXT_WIDTH * weight / sum(weights)) for weight in weights]
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    for row in table.rows:
        row._tr.get_or_add_trPr().append(_element("cantSplit"))
        for cell, width in zip(row.cells, widths, strict=True):
            cell.width, cell.paragraphs[0].style = width, file.styles["Cell"]
            rule = _element("bottom", val="single", sz=4, color=_RULE)
            cell._tc.get_or_add_tcPr().append(_element("tcBorders", rule))
    table.rows[0]._tr.trPr.append(_element("tblHeader"))
    return [[cell.paragraphs[0] for cell in row.cells] for row in table.rows]


def _facts(file: Any, facts: dict[str, str | None]) -> None:
    if not facts:
        return
    grid = _grid(file, -(-len(facts) // _FACTS_ACROSS), [1] * _FACTS_ACROSS)
    for paragraph, (label, value) in zip((cell for row in grid for cell in row), facts.items(), strict=False):
        _run(paragraph, f"{label}\n", colour=_SOFT)
        run = _run(paragraph, "To complete" if value is None else value, bold=True)
        run.font.highlight_color = WD_COLOR_INDEX.YELLOW if value is None else None


def _table(file: Any, block: Table) -> None:
    lines = [block.headers, *block.rows]
    # A column needs room for its longest word, and shares the rest by how much it has to say.
    weights = [
        3
        + min(24, max(len(word) for text in column for word in [*text.split(), ""]))
        + min(90, max(map(len, column))) / 4
        for column in zip(*lines, strict=True)
    ]
    for number, (cells, texts) in enumerate(zip(_grid(file, len(lines), weights), lines, strict=True)):
        for index, (paragraph, text) in enumerate(zip(cells, texts, strict=True)):
            _run(paragraph, text, bold=number == 0)
            paragraph.paragraph_format.keep_with_next = number == 0 or None
            if index in block.numeric:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    after = file.add_paragraph(style="Note")
    _run(after, block.note)
    if not block.note:
        after.paragraph_format.space_after, after.paragraph_format.line_spacing = 0, Pt(6)
