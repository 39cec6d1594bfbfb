"""A candidate cause, and the order in which kinds of evidence are believed."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from fabsleuth.core.finding import Figure

Grade = Literal["strong", "likely", "possible"]


class Rank(IntEnum):
    """Best first. Direct proof of a test artefact leads, then what names a source, then what only describes."""

    LIMITS = 1
    SITE = 2
    CELL_OF_CONTACT = 3
    RETEST = 4
    RETICLE = 5
    STRONG_MATCH = 6
    STRONG_ETEST = 7
    LIKELY_MATCH = 8
    LIKELY_ETEST = 9
    SLOTS = 10
    SHARED_LEAD = 11
    PATTERN = 12
    SINGLE_WAFER = 13
    ETEST_LEAD = 14
    LONE_LEAD = 15
    SHIFT = 16
    DEFECTS = 17
    WEAK_LEAD = 18


@dataclass(frozen=True)
class Cause:
    """`name` follows "The likeliest cause is"; `evidence` is a clause and `check` an instruction.

    Attributes:
        kind: Such as "site", "chamber", "etest" or "pattern".
        detail: Further sentences, for after the conclusion.
        shared: Whether it also accounts for the other lots with the same signature.
    """

    rank: Rank
    grade: Grade
    kind: str
    name: str
    evidence: str
    check: str
    detail: str = ""
    shared: bool = False


@dataclass
class Inquiry:
    """What the checks have found so far. `cleared` are clauses on what was ruled out."""

    causes: list[Cause] = field(default_factory=list)
    cleared: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def has(self, *kinds: str) -> bool:
        """Whether there is better than a lead for a cause of one of these kinds."""
        return any(cause.kind in kinds and cause.grade != "possible" for cause in self.causes)

    def ranked(self) -> list[Cause]:
        return sorted(self.causes, key=lambda cause: cause.rank)
