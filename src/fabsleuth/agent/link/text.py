"""A question being read: what is understood is taken out of the text, so nothing is read twice."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from fabsleuth.agent.link.words import Words, compiled
from fabsleuth.agent.names import LabNames
from fabsleuth.agent.workflows.vocabulary import Vocabulary

# The slots that select test data and take several names, with the grouping that tells those apart.
GROUPING_OF = {
    "sites": "site",
    "testers": "tester",
    "probe_cards": "probe_card",
    "load_boards": "load_board",
    "facilities": "facility",
    "revisions": "revision",
    "temperatures": "temperature",
    "modes": "mode",
    "wafers": "wafer",
    "lots": "lot",
    "files": "file",
    "products": "product",
}
_LIST_SLOTS = {*GROUPING_OF, "by", "packages", "customers", "mechanisms", "machines"}
_MASKS = {"probe_cards": "card", "load_boards": "board", "chip_id": "die", "customers": "customer"}
# These are words of the failure's description too, so the router reads them as they are.
_UNMASKED = ("packages", "mechanisms", "machines", "stage")

NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"
CODE = r"[^\W_]+(?:[-_./][^\W_]+)*"
AFTER_LABEL = r"\.?(?:\s*(?:id|no\.?|number|#|:|=))?\s*[\"']?"
AND = r"\s*(?:,\s*(?:and\s+)?|and|&|/|or|vs\.?|versus|against|with|to|than)\s*"
LOST_TO = r"(?:los[et]|losing|binned|rejected) (?:to|as|into|for) "
_COUNT_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"]
_COUNTS = {word: n for n, word in enumerate(_COUNT_WORDS, 1)} | {"twelve": 12, "fifteen": 15, "twenty": 20}
COUNT = rf"\d{{1,6}}|{'|'.join(_COUNTS)}"
READ = "\0"
_CONTEXT = 60
Span = tuple[int, int]


def count_of(word: str) -> int:
    return _COUNTS.get(word.lower()) or int(word)


def number_of(text: str) -> float:
    return float(text.replace(",", "" if re.search(r"[1-9]\d{0,2},\d{3}$", text) else "."))


def mask_of(slot: str) -> str | None:
    return None if slot in _UNMASKED else _MASKS.get(slot) or GROUPING_OF.get(slot, slot)


@dataclass
class Reading:
    """
    Attributes:
        rest: The question with what has been read blanked out, at the same positions.
        hints: As `Linked.hints`.
        named: Every value of the slots that hold only one.
        excluded: The names that the question leaves out, by slot.
    """

    question: str
    words: Words
    names: LabNames
    vocabulary: Vocabulary
    rest: str = field(init=False)
    slots: dict[str, Any] = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    named: dict[str, list[Any]] = field(default_factory=dict)
    excluded: dict[str, list[Any]] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    masks: dict[int, tuple[int, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rest = self.question

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        """Matches as whole words in the unread text, in any letter case."""
        yield from compiled(rf"(?<!\w)(?:{pattern})(?!\w)").finditer(self.rest)

    def first(self, pattern: str) -> re.Match[str] | None:
        return next(self.find(pattern), None)

    def before(self, position: int, pattern: str) -> re.Match[str] | None:
        """The match that ends at this position of the unread text."""
        ending = compiled(rf"(?<!\w)(?:{pattern})$")
        return ending.search(self.rest, max(0, position - _CONTEXT), position)

    def after(self, position: int, pattern: str) -> re.Match[str] | None:
        return compiled(rf"(?:{pattern})(?!\w)").match(self.rest, position)

    def is_a_number_as_name(self, span: Span) -> bool:
        """As in "yield of 4711", and not "after 1000 h" or "a sample of 500 dies"."""
        return bool(
            re.fullmatch(r"\d{3,}(?:[.-]\d+)?", self.rest[slice(*span)])
            and self.before(span[0], r"(?:of|for|on|in|is|did|like|to) ")
            and re.match(
                rf"(?i)\s*(?:$|[?,;{READ}]|\.(?!\d)|(?:by|per|and|wafer|low|do)\b)", self.rest[span[1] :]
            )
        )

    def is_aside(self, position: int, start: str = "") -> bool:
        """Whether this stands in a statement, such as "I have a review today.", beside a question."""
        asides = re.finditer(rf"(?:^|(?<=[.?!] )){start}[^.?!]*[.!](?: |$)", self.question)
        return "?" in self.question and any(aside.start() <= position < aside.end() for aside in asides)

    def is_ordinary(self, word: str) -> bool:
        return self.vocabulary.is_ordinary(word) or word.casefold() in self.words.vocabulary

    def take(self, span: Span, mask: str | None = None) -> None:
        """Mark text as read. The router sees `<mask>` in its place, or without a mask the text itself."""
        start, end = span
        self.rest = self.rest[:start] + READ * (end - start) + self.rest[end:]
        if mask is not None:
            self.masks[start] = (end, f"<{mask}>" if mask else "")

    def put(self, slot: str, value: Any) -> None:
        values = self.slots.setdefault(slot, []) if slot in _LIST_SLOTS else self.named.setdefault(slot, [])
        values += [] if value in values else [value]
        self.slots.setdefault(slot, value)

    def link(self, slot: str, values: list[Any], span: Span) -> None:
        """Take the text for these names, which the words before may leave out: "without wafer 3"."""
        leaving = self.before(
            span[0], rf"(?:{self.words['excluding']}|{self.words['lacking']})\s+(?:the\s+)?"
        )
        also = slot in self.excluded and re.search(rf"(?i){READ}{AND}$", self.rest[: span[0]])
        if leaving or also:
            self.excluded.setdefault(slot, []).extend(values)
            self.take((leaving.start() if leaving else span[0], span[1]), "")
            return
        for value in values:
            self.put(slot, value)
        mask = mask_of(slot)
        self.take(span, f"{mask}> and <{mask}" if mask and len(values) > 1 else mask)

    def spans_of(self, *kinds: str) -> list[Span]:
        return [(start, end) for start, (end, mask) in self.masks.items() if mask.strip("<>") in kinds]

    def masked(self, unmasked: Collection[str] = ()) -> str:
        """The question with `<kind>` for each name, other than those of the kinds given."""
        pieces, position = [], 0
        for start, (end, mask) in sorted(self.masks.items()):
            if mask.strip("<>") not in unmasked:
                pieces += [self.question[position:start], mask]
                position = max(position, end)
        return " ".join("".join([*pieces, self.question[position:]]).split())
