"""One failure under diagnosis: its findings read, its mechanisms ranked and its sample's state known."""

from dataclasses import dataclass
from typing import Literal

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.diagnosis import history, knowledge_base
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.ranking import Hypothesis, rank
from fabsleuth.diagnosis.reading import Reading, read
from fabsleuth.diagnosis.safety import Guard
from fabsleuth.diagnosis.sample import read_sample
from fabsleuth.knowledge.jobs import Job, find_job
from fabsleuth.lab import Lab

Confidence = Literal["likely", "leading", "open"]
_LIKELY, _LEADING = 0.67, 0.25


@dataclass(frozen=True)
class Case:
    base: KnowledgeBase
    job: Job | None
    reading: Reading
    past: dict[str, float]
    hypotheses: list[Hypothesis]
    guard: Guard

    @property
    def confidence(self) -> Confidence:
        """How far the first hypothesis stands out.

        "Likely" takes a hallmark and a second finding, and nothing against. The kind of part is no finding.
        """
        first = self.hypotheses[0]
        named = first.mechanism.id in self.reading.named
        findings = {s for s in first.supporting if self.base.signs[s].kind not in ("context", "part")}
        marked = named or not findings.isdisjoint(first.mechanism.hallmarks)
        if first.probability < _LIKELY:
            return "leading" if marked and first.probability >= _LEADING else "open"
        if marked and len(findings) > 1 and not first.opposing:
            return "likely"
        return "leading" if marked or first.alike else "open"

    def evidence_for(self, hypothesis: Hypothesis) -> list[str]:
        named = ["named in the findings"] if hypothesis.mechanism.id in self.reading.named else []
        alike = (
            ["wording like its description"] if hypothesis.alike and len(hypothesis.supporting) < 2 else []
        )
        return [self.base.signs[sign].label for sign in hypothesis.supporting] + named + alike

    def evidence_against(self, hypothesis: Hypothesis) -> list[str]:
        signs = self.base.signs
        denied = ["denied in the findings"] if hypothesis.mechanism.id in self.reading.ruled_out else []
        absent = [f"not found: {signs[sign].label}" for sign in hypothesis.denied]
        return [signs[sign].label for sign in hypothesis.opposing] + absent + denied


def open_case(lab: Lab, findings: str, job_id: str | None) -> Case:
    """Read the findings together with a job's record, leaving out that job's own conclusion."""
    job = find_job(lab, job_id) if job_id else None
    text = "\n".join(filter(None, [findings.strip(), *([job.package, job.findings] if job else [])]))
    if not text:
        raise CannotAnswer(
            "There are no findings to go on. Describe the part, how it fails and what has been seen."
        )
    base = knowledge_base.load(lab.root)
    reading = read(base, text)
    past = history.past_counts(lab, base, job.id if job else "")
    # Neither the kind of part nor what looks normal says why it failed.
    seen = [base.signs[sign] for sign in reading.present]
    reports = reading.named or any(
        sign.kind not in ("context", "part") and not sign.excludes for sign in seen
    )
    only_normal = not reports and bool(reading.absent)
    hypotheses = [h for h in rank(base, reading, past) if reports or (h.alike and not only_normal)]
    sample = read_sample(base, reading, [step.method for step in job.steps] if job else [])
    return Case(base, job, reading, past, hypotheses, Guard(base, reading, hypotheses, sample))
