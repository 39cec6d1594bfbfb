"""A report as content, apart from any file format. All text in it is plain text."""

from dataclasses import dataclass, field
from typing import Literal

Form = Literal["html", "docx"]
Kind = Literal["fa", "8d", "yield"]


@dataclass(frozen=True)
class Text:
    """A paragraph, whose line breaks are kept. `cites` is the key of a reference.

    A gap is for the engineer to fill, a hypothesis is not confirmed, and a note limits what precedes it.
    """

    text: str
    role: Literal["body", "gap", "hypothesis", "note", "heading"] = "body"
    cites: str = ""

    @property
    def label(self) -> str:
        return {"gap": "To complete", "hypothesis": "Hypothesis, not confirmed"}.get(self.role, "")


@dataclass(frozen=True)
class Table:
    """`numeric` holds the indices of the columns that align to the right."""

    headers: list[str]
    rows: list[list[str]]
    numeric: frozenset[int] = frozenset()
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """A PNG or JPEG, or for HTML an SVG. `width` is its natural width, as a share of the text width."""

    content: bytes
    media_type: str
    width: float
    caption: str
    cites: str = ""


Block = Text | Table | Picture


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Reference:
    key: str
    what: str
    sources: str = ""

    def __str__(self) -> str:
        return f"{self.what}, from {self.sources}." if self.sources else f"{self.what}."


@dataclass
class Document:
    """`facts` head the first page. One that is None is a gap."""

    title: str
    subtitle: str
    facts: dict[str, str | None] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    draft: bool = True

    def gaps(self) -> list[tuple[str, str]]:
        """Where each gap is, and what it asks for."""
        head = [
            ("Job details", f"{label}: not recorded.") for label, fact in self.facts.items() if fact is None
        ]
        return head + [
            (section.title, block.text)
            for section in self.sections
            for block in section.blocks
            if isinstance(block, Text) and block.role == "gap"
        ]

    @property
    def status(self) -> str:
        gaps = len(self.gaps())
        if not gaps:
            return "Draft, for an engineer's review."
        marked = f"{gaps} places are" if gaps > 1 else "One place is"
        return f"Draft, for an engineer's review. {marked} marked “To complete”."
