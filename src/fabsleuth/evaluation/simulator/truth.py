"""What the simulator planted, to score answers against."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

Kind = Literal[
    "site",
    "probe_card",
    "tester",
    "contact",
    "limit_change",
    "etest_shift",
    "tool",
    "chamber",
    "process_change",
    "reticle",
    "edge_ring",
    "centre",
    "scratch",
    "odd_slots",
    "single_wafer",
    "random_defects",
]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Cause:
    """A planted cause in one lot.

    Attributes:
        name: What a right answer names, such as "site 3", "ETCH02 chamber B" or "VTH_N".
        test: The test that it fails, or None if it fails many.
        wafers: The numbers of the wafers that it hits.
        loss: About what fraction of those wafers' dies it fails.
        pattern: Where on the wafer, if not everywhere.
    """

    kind: Kind
    name: str
    test: str | None
    hard_bin: int | None
    wafers: tuple[int, ...]
    loss: float
    pattern: Literal["edge", "centre", "scratch", "reticle"] | None = None


@dataclass(frozen=True)
class Counts:
    """`hard_bins` counts each unit once, in its last bin."""

    units: int
    first_good: int
    final_good: int
    insertions: int
    hard_bins: dict[int, int]

    @property
    def yield_pct(self) -> float:
        return 100 * self.final_good / self.units

    @property
    def first_pass_pct(self) -> float:
        return 100 * self.first_good / self.units


@dataclass(frozen=True)
class LotTruth:
    """`cause` is None for a healthy lot. A final-test lot has a `parent` and no `wafers`."""

    lot: str
    product: str
    stage: Literal["sort", "final"]
    cause: Cause | None
    counts: Counts
    wafers: dict[int, Counts]
    tester: str
    probe_card: str | None
    facility: str
    revision: str
    tested_at: datetime
    fab_tools: dict[str, str]  # By process step.
    parent: str | None = None


@dataclass(frozen=True)
class Return:
    """The open customer return: a die that passed sort as an outlier in `test`."""

    job: str
    product: str
    lot: str
    wafer: int
    x: int
    y: int
    chip_id: str
    test: str
    mechanism: str
    precedents: tuple[str, ...]


@dataclass(frozen=True)
class Truth:
    """`lots` are in test order, and `jobs` are the rows of the FA export."""

    folder: Path
    lots: dict[str, LotTruth]
    final_lots: dict[str, LotTruth]
    jobs: list[dict[str, str]]
    customer_return: Return | None

    @property
    def healthy(self) -> list[LotTruth]:
        return [lot for lot in self.lots.values() if lot.cause is None]

    def with_cause(self, kind: Kind) -> list[LotTruth]:
        return [lot for lot in self.lots.values() if lot.cause and lot.cause.kind == kind]
