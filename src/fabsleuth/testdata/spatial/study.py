"""A cohort's wafer maps, with the failures or the one bin that a tool was asked about."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabsleuth.core import wording
from fabsleuth.core.finding import Figure, Row
from fabsleuth.testdata import groupings
from fabsleuth.testdata.bins import BinKind, bin_label, find_bin
from fabsleuth.testdata.cohorts import Cohort, upper_first
from fabsleuth.testdata.spatial import plots
from fabsleuth.testdata.spatial.maps import WaferMap, cohort_maps, joined


@dataclass(frozen=True)
class Study:
    cohort: Cohort
    maps: list[WaferMap]
    bin: int | None
    kind: BinKind
    names: dict[int, str]

    @property
    def subject(self) -> str:
        if len(self.maps) > 1 or self.maps[0].wafer is None or self.cohort.selection.scope.wafers:
            return self.cohort.subject
        return f"{self.maps[0].name} at {groupings.stage_name(self.cohort.stage or '')}"

    @property
    def verb(self) -> str:
        return "fail" if self.bin is None else f"are in {self.names[self.bin]}"

    def row(self, wafer: WaferMap) -> Row:
        chosen = {} if self.bin is None else {"bin": self.bin}
        return (
            wafer.columns
            | self.cohort.columns
            | {**chosen, "dies": len(wafer.x), "yield_pct": wafer.yield_pct}
        )

    def gallery(self, maps: Sequence[WaferMap], notes: Sequence[str] = ()) -> Figure:
        """Bin maps, each captioned with its note or else its yield."""
        notes = notes or [wording.percent(wafer.yield_pct) for wafer in maps]
        captions = [f"{wafer.label}: {note}" for wafer, note in zip(maps, notes, strict=True)]
        labels = [plots.bin_labels(w, w.bins(self.kind), self.names) for w in maps[: plots.MOST_WAFERS]]
        title = f"{upper_first(maps[0].name)}: {notes[0]}" if len(maps) == 1 else f"Wafers of {self.subject}"
        return plots.label_maps(title, maps, labels, captions)

    def stacked(self) -> Figure:
        x, y, failed = (joined(self.maps, name) for name in ("x", "y", "failed"))
        legend = "Failing (%)" if self.bin is None else f"In {self.names[self.bin]} (%)"
        title = f"{upper_first(self.subject)}: {len(self.maps):,} wafers stacked"
        return plots.value_map(title, x, y, 100.0 * failed, legend, share=True)


def study(cohort: Cohort, bin: int | None = None, kind: BinKind | None = None) -> Study:
    """Raises CannotAnswer if the cohort has no x/y, or no such bin."""
    maps = cohort_maps(cohort)
    kind = kind or "hard" if bin is None else find_bin(cohort, bin, kind)[1]
    bins = cohort.rows(f"SELECT {kind}_bin AS bin, max({kind}_bin_name) AS bin_name FROM cohort GROUP BY 1")
    names = {-1 if row["bin"] is None else row["bin"]: bin_label(row, kind) for row in bins}
    return Study(cohort, [wafer.for_bin(bin, kind) for wafer in maps], bin, kind, names)
