"""A question being read: what is understood is taken out of the text, so nothing is read twice."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

LIST_SLOTS = {
    *[
        "lots",
        "wafers",
        "products",
        "testers",
        "probe_cards",
        "load_boards",
        "facilities",
        "sites",
        "temperatures",
    ],
    *["modes", "revisions", "files", "by"],
}
NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"
_COUNTS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
COUNT = rf"\d{{1,6}}|{'|'.join(_COUNTS)}|fifteen|twenty"
_BLANK = "\0"


def count_of(word: str) -> int:
    words = {name: number for number, name in enumerate(_COUNTS, 1)} | {"fifteen": 15, "twenty": 20}
    return words.get(word.lower()) or int(word)


def number_of(text: str) -> float:
    return float(text.replace(",", "" if re.search(r"[1-9]\d{0,2},\d{3}$", text) else "."))


@dataclass
class Reading:
    """`rest` is the question with what has been read blanked out, at the same positions."""

    question: str
    rest: str
    slots: dict[str, Any] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    masks: dict[int, tuple[int, str]] = field(default_factory=dict)

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        """Matches as whole words in the unread text, in any letter case."""
        yield from list(re.finditer(rf"(?<!\w)(?:{pattern})(?!\w)", self.rest, re.IGNORECASE))

    def first(self, pattern: str) -> re.Match[str] | None:
        return next(self.find(pattern), None)

    def take(self, span: tuple[int, int], mask: str | None = None) -> None:
        """Mark text as read. The router sees `<mask>` in its place, or without a mask the text itself."""
        start, end = span
        self.rest = self.rest[:start] + _BLANK * (end - start) + self.rest[end:]
        if mask is not None:
            self.masks[start] = (end, f"<{mask}>" if mask else "")

    def put(self, slot: str, value: Any) -> None:
        if slot in LIST_SLOTS:
            self.slots[slot] = list(dict.fromkeys([*self.slots.get(slot, []), value]))
        elif self.slots.setdefault(slot, value) != value:
            self.slots.setdefault(f"other_{slot}", value)

    def masked(self) -> str:
        pieces, position = [], 0
        for start, (end, mask) in sorted(self.masks.items()):
            pieces += [self.question[position:start], mask]
            position = max(position, end)
        return " ".join("".join([*pieces, self.question[position:]]).split())
