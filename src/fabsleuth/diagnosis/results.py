"""A diagnosis and a plan, worded for the engineer."""

from collections.abc import Iterable, Mapping, Sequence

from fabsleuth.core.charts import chart
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Source
from fabsleuth.core.wording import as_name, count, listing, percent
from fabsleuth.diagnosis.case import Case
from fabsleuth.diagnosis.choosing import sought
from fabsleuth.diagnosis.entries import Entry, Method, in_sentence, names
from fabsleuth.diagnosis.planning import PlannedStep, plan
from fabsleuth.diagnosis.ranking import Hypothesis
from fabsleuth.diagnosis.safety import Guard
from fabsleuth.knowledge.jobs import Job

MODEL_WRITTEN = "The built-in knowledge base is model-written and has not been reviewed by an FA engineer."
TOO_LITTLE = (
    "There is too little to go on: the findings report no symptom, stress or defect that the knowledge "
    "base knows. Say, in English, what the part is, how it fails, under what stress, and what was seen."
)
_LISTED, _EXPLAINED = 5, 3


def sources(entries: Iterable[Entry]) -> list[Source]:
    files = dict.fromkeys(entry.edited_in or "built-in knowledge base" for entry in entries)
    return [Source(kind="file", ref=file) for file in files]


def diagnosis(case: Case, similar: Mapping[str, Sequence[Job]]) -> Finding:
    if not case.hypotheses:
        raise CannotAnswer(TOO_LITTLE)
    listed = case.hypotheses[:_LISTED]
    precedents = {h.mechanism.id: [job.id for job in similar.get(h.mechanism.id, [])][:3] for h in listed}
    rows = [
        {
            "mechanism": h.mechanism.name,
            "likelihood_pct": round(100 * h.probability, 1),
            "evidence_for": "; ".join(case.evidence_for(h)),
            "evidence_against": "; ".join(case.evidence_against(h)),
            "usual_root_causes": "; ".join(h.mechanism.root_causes),
            "similar_jobs": ", ".join(precedents[h.mechanism.id]),
        }
        for h in listed
    ]
    explained = [h for h in listed[:_EXPLAINED] if h.mechanism in case.guard.plausible]
    paragraphs = [conclusion(case), *(_explanation(case, h, precedents[h.mechanism.id]) for h in explained)]
    if case.job and case.job.mechanism:
        paragraphs.append(
            f"Job {case.job.id} records its mechanism as: {as_name(case.job.mechanism)}. "
            "That was not used here."
        )
    caveats = [
        f"{MODEL_WRITTEN} Likelihoods are estimates from it, and a mechanism stands only once confirmed."
    ]
    if case.past:
        caveats.append(f"The priors take in {count(round(sum(case.past.values())), 'past job')} of this lab.")
    jobs = dict.fromkeys(
        [*([case.job.id] if case.job else []), *(j for ids in precedents.values() for j in ids)]
    )
    return Finding(
        summary="\n\n".join(paragraphs),
        rows=rows,
        figures=[_likelihoods(listed)],
        sources=sources(h.mechanism for h in listed) + [Source(kind="job", ref=job) for job in jobs],
        scope=_as_read(case),
        caveats=caveats,
        causes=[] if case.confidence == "open" else [h.mechanism.name for h in listed],
    )


def conclusion(case: Case) -> str:
    first, *others = case.hypotheses[:_EXPLAINED]
    if case.confidence == "open":
        return (
            "The findings are too thin to single out a mechanism. "
            f"They fit {names(h.mechanism for h in (first, *others))}, among others."
        )
    evidence = listing(case.evidence_for(first)[:4])
    if case.confidence == "likely":
        return f"The most likely mechanism is {in_sentence(first.mechanism.name)}. The evidence: {evidence}."
    rivals = f" Also possible: {names(h.mechanism for h in others)}." if others else ""
    return (
        f"The best fit is {in_sentence(first.mechanism.name)}, but the findings do not settle it. "
        f"The evidence: {evidence}.{rivals}"
    )


def _explanation(case: Case, hypothesis: Hypothesis, precedents: Sequence[str]) -> str:
    mechanism = hypothesis.mechanism
    details = {
        "For": case.evidence_for(hypothesis),
        "Against": case.evidence_against(hypothesis),
        "Usual root causes": mechanism.root_causes,
        "Similar past jobs": precedents,
    }
    said = " ".join(f"{title}: {'; '.join(items)}." for title, items in details.items() if items)
    return f"{mechanism.short_name}, {percent(100 * hypothesis.probability)}. {mechanism.description} {said}"


def _likelihoods(listed: Sequence[Hypothesis]) -> Figure:
    rows = [{"mechanism": h.mechanism.short_name, "likelihood": 100 * h.probability} for h in listed]
    rows.append({"mechanism": "Anything else", "likelihood": 100 * (1 - sum(h.probability for h in listed))})
    encoding = {
        "y": {
            "field": "mechanism",
            "type": "nominal",
            "sort": None,
            "title": None,
            "axis": {"labelLimit": 360},
        },
        "x": {"field": "likelihood", "type": "quantitative", "title": "%", "scale": {"domain": [0, 100]}},
    }
    return chart("Estimated likelihood of each mechanism", rows, mark="bar", encoding=encoding)


def _as_read(case: Case) -> str:
    labels = {sign.id: sign.label for sign in case.base.signs.values() if sign.kind != "context"}
    parts = {
        "reported": [labels[sign] for sign in case.reading.present if sign in labels],
        "not found": sorted(labels[sign] for sign in case.reading.absent if sign in labels),
    }
    return "; ".join(f"{title}: {listing(items, most=12)}" for title, items in parts.items() if items)


def next_steps(case: Case) -> Finding:
    guard = case.guard
    choice = sought(case)
    steps = plan(guard, case.hypotheses, choice.method if choice else None)
    for step in steps:
        step.shows = choice.shows if choice and step.method is choice.method else ""
    first, *rest = steps
    then = f" Then: {names(step.method for step in rest[:2])}." if rest else ""
    if later := next((step for step in rest if step.shows), None):
        then += f" The step that shows {later.shows} is {in_sentence(later.method.name)}."
    start = f"Start with {in_sentence(first.method.name)}, {_purpose(case, first)}.{then}"
    warnings = [found for key in guard.sample.proposed if (found := guard.objection(case.base.methods[key]))]
    paragraphs = [" ".join([*warnings[:1], start]), *warnings[1:]]
    paragraphs.append("\n".join(_step(case, number, step) for number, step in enumerate(steps, 1)))
    if cautions := _cautions(case, steps):
        paragraphs.append(" ".join(cautions))
    caveats = [MODEL_WRITTEN]
    if not (case.hypotheses or choice):
        caveats.insert(
            0, "The findings point to no mechanism yet, so this is the usual non-destructive start."
        )
    done = names(case.base.methods[key] for key in guard.sample.done) or "nothing"
    state = _state(guard)
    return Finding(
        summary="\n\n".join(paragraphs),
        rows=[_step_row(case, number, step) for number, step in enumerate(steps, 1)],
        sources=sources(step.method for step in steps)
        + ([Source(kind="job", ref=case.job.id)] if case.job else []),
        scope=f"already done: {done}; the sample is {state}",
        caveats=caveats,
        steps=[step.method.name for step in steps],
    )


def _state(guard: Guard) -> str:
    if guard.opened or guard.cut:
        return "opened" if guard.opened else "sectioned"
    if guard.seen_inside:
        return "taken to be opened, as the findings describe its inside"
    return "taken to be a bare die" if guard.bare else "taken to be unopened"


def _purpose(case: Case, step: PlannedStep) -> str:
    if step.shows:
        return f"to show {step.shows}"
    if artefacts := [m for m in step.tests if case.base.families[m.family].artefact]:
        return f"to check for {names(artefacts[:1])} before suspecting the part"
    if step.tests:
        return f"to test for {names(step.tests[:3])}"
    if step.needed_by:
        aim = "to give access for" if step.method.harm == "destroys" else "to keep evidence ahead of"
        return f"{aim} {names(step.needed_by[:2])}"
    return "to narrow down the failure"


def harms(case: Case, method: Method) -> str:
    """What the method destroys, in general and under the present hypotheses."""
    own = [f"it {method.destroys}"] if method.destroys else []
    return "; ".join(own + [hazard.why for hazard in case.guard.hazards(method)])


def _step(case: Case, number: int, step: PlannedStep) -> str:
    line = f"{number}. {step.method.name}, {_purpose(case, step)}. Shows: {in_sentence(step.method.reveals)}."
    title = "Destructive" if step.method.harm == "destroys" else "Take care"
    return f"{line} {title}: {harm}." if (harm := harms(case, step.method)) else line


def _step_row(case: Case, number: int, step: PlannedStep) -> Row:
    return {
        "step": number,
        "method": step.method.name,
        "purpose": _purpose(case, step),
        "reveals": step.method.reveals,
        "needs": step.method.needs,
        "cost": step.method.cost,
        "information_bits": round(step.bits, 2),
        "destructive": step.method.harm == "destroys",
        "destroys": harms(case, step.method),
        "after": "; ".join(earlier.short_name for earlier in step.after),
    }


def _cautions(case: Case, steps: Sequence[PlannedStep]) -> list[str]:
    """Warnings on everyday treatments, outside the plan, that would harm this sample."""
    covered = {*case.guard.sample.proposed, *(step.method.id for step in steps)}
    harmful: dict[str, list[Method]] = {}
    for method in case.base.methods.values():
        everyday = method.harm != "none" and method.cost == 1 and method.access == "outside"
        if everyday and method.id not in covered:
            for hazard in case.guard.hazards(method):
                if hazard.mechanisms or hazard.signs:
                    harmful.setdefault(hazard.why, []).append(method)
    return [f"Hold off on {names(methods)}: {why}." for why, methods in harmful.items()]
