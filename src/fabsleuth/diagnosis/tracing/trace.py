"""A return traced: each sample found and judged, and what else shares its history."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.diagnosis.tracing.exposure import Exposure, Signature, exposure
from fabsleuth.diagnosis.tracing.origin import Lineage, Origin, samples_of
from fabsleuth.diagnosis.tracing.standing import Standing, standings, strongest
from fabsleuth.knowledge.job_wording import describe_sample
from fabsleuth.knowledge.jobs import Job, Sample, find_job
from fabsleuth.lab import Lab
from fabsleuth.testdata.cohorts import cohorts
from fabsleuth.testdata.parametric import columns_of
from fabsleuth.testdata.readings import DieReadings
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

MOST_SAMPLES = 10


@dataclass(frozen=True)
class Judged:
    """A die at one stage, against its wafer and its lot."""

    record: DieReadings
    standings: list[Standing]

    @property
    def standing(self) -> Standing | None:
        return strongest(self.standings)

    @property
    def stands_out(self) -> bool:
        return self.standing is not None and self.standing.level != "ordinary"


@dataclass(frozen=True)
class Unit:
    origin: Origin
    stages: list[Judged]


@dataclass(frozen=True)
class Trace:
    job: Job | None
    lineage: Lineage
    units: list[Unit]
    exposure: Exposure
    caveats: list[str]


def trace(lab: Lab, job_id: str | None, given: Sample, test: str | None = None) -> Trace:
    """`test` sets the signature to look for. Raises CannotAnswer if no sample can be traced at all."""
    job = find_job(lab, job_id) if job_id else None
    lineage, settings = Lineage(lab), analysis_settings(lab)
    samples = samples_of(job, given)
    origins, refusals = [], []
    for sample in samples[:MOST_SAMPLES]:
        try:
            origins.append(lineage.locate(sample))
        except CannotAnswer as error:
            which = f"Sample {describe_sample(sample)} cannot be traced. " if job else ""
            refusals.append(f"{which}{error}")
    if not origins:
        raise CannotAnswer(" ".join(refusals[:3]))
    if len(samples) > MOST_SAMPLES:
        refusals.append(f"Only the first {MOST_SAMPLES} of {len(samples):,} samples were traced.")
    units = [Unit(o, [Judged(record, standings(record, settings)) for record in o.records]) for o in origins]
    signatures = _named(lab, units, test) if test else _seen(units, settings.pat_sigmas)
    caveats = refusals + [caveat for origin in origins for caveat in origin.caveats]
    return Trace(job, lineage, units, exposure(lineage, origins, signatures), caveats)


def _seen(units: Sequence[Unit], pat_sigmas: float) -> list[Signature]:
    """The reading on which each unit first stood out."""
    found: dict[tuple[object, ...], Signature] = {}
    for unit in units:
        judged = next((stage for stage in unit.stages if stage.stands_out), None)
        if judged and (standing := judged.standing):
            part, reading = judged.record.part, standing.furthest
            side = 1 if reading["robust_sigmas"] > 0 else -1
            bound = min(pat_sigmas, int(10 * abs(reading["robust_sigmas"])) / 10)
            key = part["product"], part["stage"], reading["test_id"], side
            if key not in found or bound < found[key].bound:
                found[key] = Signature(part["product"], part["stage"], reading, side, bound, standing.peers)
    return list(found.values())


def _named(lab: Lab, units: Sequence[Unit], test: str) -> list[Signature]:
    """Part average outliers of a test, at the earliest stage of the units' lots that has it."""
    lots = [source.lot for unit in units for source in unit.origin.sources]
    selection = select(lab, Scope(lots=lots))
    tests, bound = selection.find_tests(test), analysis_settings(lab).pat_sigmas
    ran = (
        "SELECT 1 FROM results JOIN cohort USING (part_id) WHERE test_id = $id AND value IS NOT NULL LIMIT 1"
    )
    for cohort in sorted(cohorts(selection), key=lambda cohort: not cohort.wafers):
        if measured := [row for row in tests[:MOST_SAMPLES] if cohort.rows(ran, id=row["test_id"])]:
            return [
                Signature(
                    cohort.product, cohort.stage or "", row | columns_of(row), 0, bound,
                    "wafer" if cohort.wafers else "lot",
                )
                for row in measured
            ]  # fmt: skip
    raise CannotAnswer(f"{test} has no measured values in {selection.describe()}, so it gives no signature.")
