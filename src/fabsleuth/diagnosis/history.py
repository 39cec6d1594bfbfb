"""What the lab's own jobs add to a diagnosis."""

from collections import defaultdict

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.knowledge.jobs import Job
from fabsleuth.knowledge.needs import AnyJobs, Jobs
from fabsleuth.lab import Lab

# Labs that type the mechanism freely have thousands of spellings, and the rare ones hardly move a prior.
_MOST_SPELLINGS = 400
_SIMILAR = 10


def mechanisms_of(base: KnowledgeBase, conclusion: str) -> list[str]:
    """The mechanisms that a job's conclusion affirms."""
    return [mechanism.id for mechanism in base.mechanisms_in(conclusion, denied_too=False)]


def past_counts(lab: Lab, base: KnowledgeBase, other_than: str) -> dict[str, float]:
    """Jobs by mechanism. A conclusion that fits several, such as "ESD", is shared between them."""
    if not Jobs.met(lab):
        return {}
    from fabsleuth.knowledge.job_counts import mechanism_tally

    counts: dict[str, float] = defaultdict(float)
    for mechanism, jobs in mechanism_tally(lab, other_than).most_common(_MOST_SPELLINGS):
        keys = mechanisms_of(base, mechanism)
        for key in keys:
            counts[key] += jobs / len(keys)
    return dict(counts)


def similar_jobs(lab: Lab, base: KnowledgeBase, findings: str, other_than: str) -> dict[str, list[Job]]:
    """The jobs whose findings are most like these, by the mechanism that each ended in."""
    if not AnyJobs.met(lab):
        return {}
    from fabsleuth.knowledge.search import find_precedents

    try:
        hits = find_precedents(lab, findings, _SIMILAR, other_than=other_than).hits
    except Unavailable as error:
        lab.notice(str(error))
        return {}
    except CannotAnswer:
        return {}
    similar: dict[str, list[Job]] = defaultdict(list)
    for hit in hits:
        if hit.match.strength != "weak":
            for key in mechanisms_of(base, hit.job.mechanism or hit.job.root_cause):
                similar[key].append(hit.job)
    return dict(similar)
