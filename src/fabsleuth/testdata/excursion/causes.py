"""A candidate cause, and the order in which kinds of evidence are believed."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Literal

from fabsleuth.core.finding import Figure

Grade = Literal["strong", "likely", "possible"]


class Rank(IntEnum):
    """Best first: proof of a test artefact, then what names a source, then what only describes."""

    LIMITS = auto()
    SITE = auto()
    CELL_OF_CONTACT = auto()
    RETEST = auto()
    RETICLE = auto()
    STRONG_MATCH = auto()
    STRONG_ETEST = auto()
    LIKELY_MATCH = auto()
    LIKELY_ETEST = auto()
    SLOTS = auto()
    SHARED_LEAD = auto()
    PATTERN = auto()
    SINGLE_WAFER = auto()
    PERIOD = auto()
    ETEST_LEAD = auto()
    LONE_LEAD = auto()
    SHIFT = auto()
    DEFECTS = auto()
    WEAK_LEAD = auto()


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
