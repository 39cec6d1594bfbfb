"""Builds a document from findings, citing each one."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from fabsleuth.core.charts import to_png
from fabsleuth.core.errors import CannotAnswer, FabsleuthError, Unavailable
from fabsleuth.core.finding import IN_THE_ROWS_UNIT, Figure, Row, Source, columns_of, heading
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import find_tool
from fabsleuth.core.wording import listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.reports.document import Block, Document, Picture, Reference, Section, Table, Text

_PAGE_PIXELS, _CHART_SCALE, _PHOTO_PIXELS = 760, 2, 1600
_MOST_ROWS, _MOST_COLUMNS, _MOST_FIGURES, _MOST_SOURCES, _LONGEST_CELL = 15, 8, 4, 12, 400
_MOST_CHOSEN = 60
_HEADERS = {"id": "Job", "low": "Low limit", "high": "High limit"}


class Draft:
    def __init__(self, lab: Lab, title: str, subject: str) -> None:
        self.lab = lab
        subtitle = " · ".join(filter(None, [subject, f"drafted by fabsleuth on {date.today()}"]))
        self.document = Document(title, subtitle)
        self.used: list[Evidence] = []
        self._keys: dict[tuple[str, str], str] = {}
        self._noted: set[str] = set()

    def section(self, title: str) -> None:
        self.document.sections.append(Section(title))

    def add(self, block: Block) -> None:
        self.document.sections[-1].blocks.append(block)

    def has_said(self, text: str) -> bool:
        return any(isinstance(b, Text) and b.text == text for s in self.document.sections for b in s.blocks)

    def gap(self, text: str) -> None:
        self.add(Text(text, "gap"))

    def heading(self, text: str) -> None:
        self.add(Text(text, "heading"))

    def note(self, texts: Iterable[str]) -> None:
        """Each is said once in a document."""
        if new := [text for text in dict.fromkeys(texts) if not any(text in said for said in self._noted)]:
            self._noted.update(new)
            self.add(Text(" ".join(new), "note"))

    def cite(self, what: str, sources: Sequence[Source] = (), key: str = "") -> str:
        """The key of the reference, which is added if it is new."""
        named = [str(source) for source in sources]
        entry = what, listing(dict.fromkeys(named), _MOST_SOURCES)
        if key or entry not in self._keys:
            self._keys[entry] = key or str(len(self._keys) + 1)
            self.document.references.append(Reference(self._keys[entry], *entry))
        return self._keys[entry]

    def cite_evidence(self, evidence: Evidence, key: str = "") -> str:
        given = "; ".join(
            f"{name} {listing(value) if isinstance(value, list) else value}"
            for name, value in evidence.arguments.items()
        )
        what = f"fabsleuth {evidence.tool}" + (f" ({given[:_LONGEST_CELL]})" if given else "")
        return self.cite(what, evidence.finding.sources, key)

    def analyse(self, tool: str, **arguments: Any) -> Evidence | str:
        """What a tool finds, from the run if it already made that call; or why the tool cannot answer."""
        declared = find_tool(tool)
        given = declared.validate(arguments).model_dump(mode="json", exclude_defaults=True)
        same = (item for item in self.lab.evidence if (item.tool, item.arguments) == (tool, given))
        try:
            found = next(same, None) or Evidence(
                id="", tool=tool, arguments=given, finding=declared.call(self.lab, given)
            )
        except (CannotAnswer, Unavailable) as error:
            return str(error)
        self.used.append(found)
        return found

    def lead(self, found: Evidence | str | None, role: Literal["body", "hypothesis"] = "body") -> None:
        """A finding's conclusion alone."""
        if isinstance(found, Evidence):
            self.add(Text(found.finding.conclusion, role, self.cite_evidence(found)))

    def finding(
        self,
        found: Evidence | str,
        columns: Sequence[str] | None = None,
        rows: Sequence[Row] | None = None,
        part: slice = slice(None),
        omit: Callable[[str], bool] = lambda text: False,
        figures: slice = slice(_MOST_FIGURES),
        role: Literal["body", "hypothesis"] = "body",
    ) -> None:
        """A finding's words, charts, table and caveats. `columns` None takes the first few; () shows none.

        Args:
            rows: Rows to show instead of all.
            part: Which paragraphs of its summary to give.
            omit: Picks those of them that the document says in another way.
            role: That of its first paragraph.
        """
        if isinstance(found, str):
            self.add(Text(f"Not available. {found}", "note"))
            return
        finding, key = found.finding, self.cite_evidence(found)
        for index, text in enumerate(finding.summary.split("\n\n")[part]):
            if not omit(text):
                self.add(Text(text, "body" if index else role, key))
        for figure in finding.figures[figures]:
            self.chart(figure, key)
        images = [artifact for artifact in finding.artifacts if artifact.kind == "image"]
        for artifact in images[:_MOST_FIGURES]:
            self.photo(Path(artifact.path), artifact.label, key)
        if shown := (table(finding.rows, columns) if rows is None else table(rows, columns, _MOST_CHOSEN)):
            self.add(shown)
        files = [Path(artifact.path).name for artifact in finding.artifacts if artifact.kind == "file"]
        self.note(finding.caveats + [f"Saved in the workspace's artifacts: {listing(files)}."] * bool(files))

    def chart(self, figure: Figure, key: str) -> None:
        untitled = figure.model_copy(update={"spec": {k: v for k, v in figure.spec.items() if k != "title"}})
        content = to_png(untitled, _CHART_SCALE)
        self.add(Picture(content, "image/png", _share(content, _CHART_SCALE), figure.title, key))

    def photo(self, path: Path, caption: str, key: str) -> None:
        """Any image that the lab can read, as a JPEG of a size fit for a page; else a gap."""
        from fabsleuth.imaging.viewing import preview

        try:
            content = preview(path, 1, _PHOTO_PIXELS, stretched=False)
        except (FabsleuthError, OSError) as error:
            self.gap(f"Insert the image “{caption}”. {error}")
        else:
            self.add(Picture(content, "image/jpeg", min(0.75, _share(content)), caption, key))


def _share(content: bytes, scale: float = 1) -> float:
    """The share of the text's width at which the picture is at most a third of a page tall."""
    with Image.open(io.BytesIO(content)) as image:
        return min(1, image.width / scale / _PAGE_PIXELS, 0.52 * image.width / image.height)


def table(rows: Sequence[Row], columns: Sequence[str] | None = None, most: int = _MOST_ROWS) -> Table | None:
    """The first rows, without columns that are empty. A reading is written with its unit."""
    shown = rows[:most]
    every = columns_of(shown)
    filled = [
        name
        for name in (every if columns is None else columns)
        if any(row.get(name) not in (None, "", []) for row in shown)
        and not (name == "unit" and IN_THE_ROWS_UNIT.intersection(every))
    ]
    same = []
    if len(filled) > _MOST_COLUMNS and len(shown) > 1:
        same = [name for name in filled if len({_cell(name, row) for row in shown}) == 1]
        filled = [name for name in filled if name not in same] or filled
    if not (names := filled[:_MOST_COLUMNS]):
        return None
    numeric = frozenset(
        index
        for index, name in enumerate(names)
        if all(type(row.get(name)) in (int, float, type(None)) for row in shown)
    )
    left_out = [f"The first {most} of {len(rows):,} rows."] * (len(rows) > most)
    alike = [f"{name.removesuffix('_pct').replace('_', ' ')} {_cell(name, shown[0])}" for name in same]
    left_out += [f"In every row shown: {'; '.join(alike)}."] * bool(same)
    left_out += [f"Columns left out: {listing(filled[_MOST_COLUMNS:])}."] * (len(filled) > len(names))
    cells = [[_cell(name, row) for name in names] for row in shown]
    return Table([_HEADERS.get(name) or heading(name) for name in names], cells, numeric, " ".join(left_out))


def _cell(name: str, row: Row) -> str:
    value = row.get(name)
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() | float() if name.endswith("_pct"):
            return percent(value)
        case int():
            return f"{value:,}" if re.search("dies|good|results|fails|units|count", name) else str(value)
        case float() if name in ("cpk", "robust_sigmas"):
            return f"{value:,.{2 if name == 'cpk' else 1}f}"
        case float():
            return quantity(value, row.get("unit") if name in IN_THE_ROWS_UNIT else None)
        case list():
            value = listing(value)
    text = str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} […]"
