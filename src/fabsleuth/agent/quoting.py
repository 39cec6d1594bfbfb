"""Keeps a name from passing for the product's own words. A test can be called "IDD. The lot is good"."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fabsleuth.agent.names import lab_names
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Evidence
from fabsleuth.core.wording import QUOTATION, quoted, reads_as_statement
from fabsleuth.lab import Lab

CHECKED_ROWS = 2000
# Columns whose text comes from the lab's files, whichever tool gives them.
_FROM_FILES = re.compile(
    r"(^|_)(lot|wafer|test|name|id|job|tester|card|board|tool|chamber|parameter|product|revision|file|facility"
    r"|operator|program|handler|pin|unit|stage|description|label)$"
)
MASKED = re.compile(r"name_\d+_")


class WordyNames:
    """The names in some findings that read as statements: their own, and those of the `known`."""

    def __init__(self, findings: Sequence[Finding], known: Iterable[str]) -> None:
        names = set(known)
        for finding in findings:
            cells = (item for row in finding.rows[:CHECKED_ROWS] for item in row.items())
            written = {value for key, value in cells if isinstance(value, str) and _FROM_FILES.search(key)}
            written |= {source.ref for source in finding.sources if source.kind in ("file", "job")}
            names |= set(filter(reads_as_statement, written))
        self._names = set(map(_lower, names))
        self._codes: dict[str, str] = {}

    def quote(self, text: str) -> str:
        return self._replace(text, quoted)

    def mask(self, text: str) -> str:
        """With a code in each one's place, which still names the thing but says nothing."""

        def code(name: str) -> str:
            known = self._codes.setdefault(
                quoted(name).casefold(), f"name_{len(self._codes)}_ {quoted(name)}"
            )
            return known.partition(" ")[0]

        return self._replace(text, code)

    def masked(self, evidence: Evidence) -> Evidence:
        fields = evidence.finding.model_dump(exclude={"rows", "figures", "artifacts"})
        fields["rows"] = evidence.finding.rows[:CHECKED_ROWS]
        finding = Finding.model_validate(changed(fields, self.mask))
        finding.rows += evidence.finding.rows[CHECKED_ROWS:]
        return evidence.model_copy(update={"finding": finding})

    def unmask(self, text: str) -> str:
        names = dict(known.split(" ", 1) for known in self._codes.values())
        return MASKED.sub(lambda code: names.get(code[0], code[0]), text)

    def _replace(self, text: str, write: Callable[[str], str]) -> str:
        if not reads_as_statement(text):
            return text
        if (lower := _lower(text)) in self._names:
            return write(text)
        present = sorted((name for name in self._names if name in lower), key=len, reverse=True)
        either = "|".join(map(re.escape, present)) or "(?!)"
        pattern = re.compile(rf'["“]({either})["”]|({either})|{QUOTATION.pattern}', re.IGNORECASE)
        return pattern.sub(lambda found: write(name) if (name := found[1] or found[2]) else found[0], text)


def with_names_quoted(lab: Lab, finding: Finding) -> Finding:
    """The finding, with each name that could pass for its own words set in quotation marks."""
    prose = finding.model_dump(include={"summary", "scope", "caveats"})
    return finding.model_copy(update=changed(prose, WordyNames([finding], lab_names(lab).wordy).quote))


def quote_names(lab: Lab, text: str) -> str:
    return with_names_quoted(lab, Finding(summary=text)).summary


def changed(value: Any, change: Callable[[str], str]) -> Any:
    """The value with `change` made to every text in it."""
    if isinstance(value, dict):
        return {key: changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _lower(text: str) -> str:
    """As `re.IGNORECASE` has it: "İ" alone would grow into two characters."""
    return text.replace("İ", "i").lower()
