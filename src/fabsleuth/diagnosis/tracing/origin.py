"""Finds a returned unit in the test data, or at least the lots that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.core.wording import listing, unknown
from fabsleuth.knowledge.jobs import Job, Sample
from fabsleuth.lab import Lab
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.context import store
from fabsleuth.testdata.context.lineage import Family, Relative
from fabsleuth.testdata.names import lot_key
from fabsleuth.testdata.readings import DieReadings, read_die
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select_lots
from fabsleuth.testdata.stage_links import StageLinks
from fabsleuth.testdata.stages import Stages, match_stages, missing_stage

_LONGEST_COUNT = 6


@dataclass(frozen=True)
class Origin:
    """What the data knows of one sample.

    Attributes:
        sources: The tested lots that it came from, with the wafers if those are known.
        records: The die at each stage, sort first. Empty if it was not identified, and `doubt` says why.
    """

    sample: Sample
    sources: list[Relative]
    records: list[DieReadings] = field(default_factory=list)
    doubt: str = ""
    caveats: list[str] = field(default_factory=list)


def samples_of(job: Job | None, given: Sample) -> list[Sample]:
    """What to trace: the unit that the caller describes, else the job's samples, else its lots."""
    lots = job.all_lots if job else []
    if given != Sample():
        samples = [given]
    elif job is None:
        raise CannotAnswer("Name the returned unit: by its job, chip id, lot with wafer and x/y, or lot.")
    else:
        samples = [s for s in job.samples if s.chip_id or s.lot or s.wafer or s.x is not None]
        samples = samples or [Sample(lot=lot) for lot in lots]
        if not samples:
            raise CannotAnswer(f"Job {job.id} records no lot, chip id, or wafer and x/y to trace.")
    usual = (job.lots[0] if len(job.lots) == 1 else job.assembly_lot) if job else ""
    return [sample.model_copy(update={"lot": sample.lot or usual}) for sample in samples]


def at_sort(record: DieReadings) -> bool:
    return str(record.part["stage"]).startswith("sort")


class Lineage:
    """How lots and units follow from each other, by genealogy, chip ids and matched test records."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.family = Family(lab)
        self.loaded = {lot_key(lot): lot for lot in catalogue(lab).lots}
        self._matched: dict[frozenset[str], Stages] = {}

    @cached_property
    def both_stages(self) -> bool:
        return missing_stage(self.lab) is None

    def _stages(self, lots: Iterable[str | None]) -> Stages:
        keys = frozenset(lot_key(lot or "") for lot in lots)
        if keys not in self._matched:
            self._matched[keys] = match_stages(self.lab, select_lots(self.lab, Scope(), keys))
        return self._matched[keys]

    @cached_property
    def _listed(self) -> list[tuple[str, str]]:
        chips = store.current(self.lab, "chip_ids").group_by(["lot", "later_lot"]).aggregate([])
        return [(row["lot"], row["later_lot"]) for row in chips.to_pylist() if row["later_lot"]]

    @cached_property
    def _links(self) -> StageLinks:
        return StageLinks(self.lab)

    def _built_from(self, lot: str) -> list[tuple[str, str]]:
        """Earlier and later lot, where this lot's units show a link that the genealogy may lack."""
        own = {lot_key(lot)}
        links = [link for link in self._listed if own & set(map(lot_key, link))]
        known = {lot_key(name) for link in links for name in link}
        if self.both_stages and self._links.around(own) - self._links.kin(own) - known:
            matched = self._stages(own).units.group_by(["sort_lot", "lot"]).aggregate([]).to_pylist()
            links += [(r["sort_lot"], r["lot"]) for r in matched if r["sort_lot"] and r["lot"]]
        return [link for link in links if lot_key(link[0]) != lot_key(link[1])]

    def earlier(self, lot: str) -> list[Relative]:
        found = {lot_key(relative.lot): relative for relative in self.family.ancestors(lot)}
        for source, later in self._built_from(lot):
            if lot_key(later) == lot_key(lot):
                found.setdefault(lot_key(source), Relative(source, 1))
        return list(found.values())

    def later(self, lot: str) -> list[Relative]:
        found = {lot_key(relative.lot): relative for relative in self.family.descendants(lot)}
        for source, later in self._built_from(lot):
            if lot_key(source) == lot_key(lot):
                found.setdefault(lot_key(later), Relative(later, 1))
        return list(found.values())

    def units_of(self, dies: list[Row]) -> dict[int, list[Row]]:
        """The final-test units matched to dies at sort, by the die's `part_id`."""
        import pyarrow as pa
        import pyarrow.compute as pc

        found: dict[int, list[Row]] = {}
        if self.both_stages and dies:
            matched = self._stages(die["lot"] for die in dies).units
            parts = matched["sort_parts"].combine_chunks()
            flat = parts.flatten()
            wanted = pc.is_in(flat, pa.array([die["part_id"] for die in dies], flat.type))
            units = matched.take(parts.value_parent_indices().filter(wanted))
            for part_id, unit in zip(flat.filter(wanted).to_pylist(), units.to_pylist(), strict=True):
                found.setdefault(part_id, []).append(unit)
        return found

    def locate(self, sample: Sample) -> Origin:
        """Raises CannotAnswer if neither the unit nor any lot of its line is in the test data."""
        line = self._line(sample.lot) if sample.lot else []
        records: list[DieReadings] = []
        doubts, caveats = [], []
        if sample.chip_id:
            try:
                records = self._by_chip(sample.chip_id, line)
            except CannotAnswer as error:
                doubts.append(str(error))
        if not records and (sample.x is not None or sample.y is not None) and (line or not sample.lot):
            try:
                records = self._by_place(sample, line)
                caveats += [f"{doubt} The die was found by its x and y." for doubt in doubts]
            except CannotAnswer as error:
                doubts.append(str(error))
        if records:
            records = self._completed(records)
            part = records[0].part
            sources = [Relative(self.loaded[lot_key(part["lot"])])] if part["lot"] else []
            return Origin(sample, sources, records, caveats=caveats + self._conflicts(sample, line, records))
        if not line:
            doubts += [self._absent(sample.lot)] if sample.lot else []
            raise CannotAnswer(" ".join(doubts) or "A wafer does not identify a unit: add its lot and x/y.")
        return Origin(sample, line, doubt=" ".join(doubts) or "That takes its chip id, or its wafer and x/y.")

    def _line(self, lot: str) -> list[Relative]:
        """The lot and those before it, as far as they were tested. Failing that, those split from it."""
        for relatives in ([Relative(lot), *self.earlier(lot)], self.later(lot)):
            if tested := [relative for relative in relatives if lot_key(relative.lot) in self.loaded]:
                return tested
        return []

    def _absent(self, lot: str) -> str:
        if earlier := self.earlier(lot):
            return (
                f"No test data is loaded for lot {lot}, or for {listing(r.lot for r in earlier)} before it."
            )
        missing = unknown("lot", lot, list(self.loaded.values()))
        return missing.replace(f"{lot}.", f"{lot} in the test data or the genealogy.", 1)

    def _by_chip(self, chip_id: str, line: list[Relative]) -> list[DieReadings]:
        lots = [relative.lot for relative in line]
        try:
            records = read_die(self.lab, Scope(lots=lots), chip_id=chip_id)
        except CannotAnswer:
            records = read_die(self.lab, Scope(), chip_id=chip_id)
        # A short part id is a running count: in another lot, or at another stage, it is another unit.
        if len(chip_id) > _LONGEST_COUNT or any(r.part["serial"] != chip_id for r in records):
            return records
        own = [r for r in records if not lots or lot_key(r.part["lot"] or "") == lot_key(lots[0])]
        if len(own) == 1 and not (line and line[0].distance):
            return own
        raise CannotAnswer(
            f"{chip_id} is not a known chip id. As a part id it is only a count, which fits no one unit"
            f"{' of that lot' if lots else ': name the lot too'}."
        )

    def _by_place(self, sample: Sample, line: list[Relative]) -> list[DieReadings]:
        lots = [relative.lot for relative in line]
        split = [r.lot for r in self.later(sample.lot) if lot_key(r.lot) in self.loaded] if sample.lot else []
        wafers = [sample.wafer] if sample.wafer else []
        errors = []
        # The nearest lots come first, since wafer numbers repeat from lot to lot.
        for stage in ("sort", None):
            for group in dict.fromkeys(map(tuple, (lots[:1], lots, lots + split))):
                try:
                    scope = Scope(lots=list(group), wafers=wafers, stage=stage)
                    return read_die(self.lab, scope, sample.x, sample.y)
                except CannotAnswer as error:
                    errors.append(error)
        telling = [e for e in errors if str(e).startswith(("Several", "There is no die", "A die"))]
        raise (telling or errors[-1:])[0]

    def _completed(self, records: list[DieReadings]) -> list[DieReadings]:
        """With the same unit's records at the stages that the first look-up did not reach."""
        import pyarrow.compute as pc

        found = {record.part["stage"]: record for record in records}
        if self.both_stages:
            own = [record.part for record in records]
            stages = self._stages(part["lot"] for part in own)
            units = [unit for matched in self.units_of(own).values() for unit in matched]
            for part in own:
                units += stages.units.filter(pc.field("part_id") == part["part_id"]).to_pylist()
            ids = [key for unit in units for key in (unit["part_id"], *unit["sort_parts"])]
            query = """SELECT lot, wafer, stage, x, y, coalesce(chip_id, serial) AS id FROM parts
                       WHERE part_id IN (SELECT unnest($ids))"""
            for selection in (stages.sort, stages.final) if ids else ():
                for part in selection.rows(query, ids=ids):
                    if part["stage"] not in found:
                        found[part["stage"]] = self._read(part)
        return sorted(found.values(), key=lambda r: (not at_sort(r), str(r.part["tested_at"])))

    def _read(self, part: Row) -> DieReadings:
        lots, wafers = ([part[name]] if part[name] else [] for name in ("lot", "wafer"))
        scope = Scope(lots=lots, wafers=wafers, stage=part["stage"])
        place = {"chip_id": part["id"]} if part["x"] is None else {"x": part["x"], "y": part["y"]}
        return next(r for r in read_die(self.lab, scope, **place) if r.part["stage"] == part["stage"])

    def _conflicts(self, sample: Sample, line: list[Relative], records: list[DieReadings]) -> list[str]:
        """Where the chip id, which is trusted most, contradicts the rest of the sample's record."""
        if not sample.chip_id:
            return []
        part, conflicts = records[0].part, []
        related = {lot_key(relative.lot) for relative in line}
        if line and related.isdisjoint(lot_key(record.part["lot"] or "") for record in records):
            conflicts.append(f"lot {part['lot']}, not lot {sample.lot}")
        if None not in (sample.x, part["x"]) and (sample.x, sample.y) != (part["x"], part["y"]):
            conflicts.append(f"x {part['x']}, y {part['y']}, not x {sample.x}, y {sample.y}")
        return [f"Chip id {sample.chip_id} leads to {conflict}: check the record." for conflict in conflicts]
