"""Puts a run's answer together: the conclusion, the detail, how the question was read, and hypotheses."""

import re
from collections.abc import Iterable

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.verify.reading import sentences
from fabsleuth.core.run import Claim, Evidence

CONCLUSION_SENTENCES = 3


def write_answer(executor: Executor, opening: Opening, worded: list[Claim]) -> None:
    """Set the run's status, claims and answer. `worded` are the model's verified sentences."""
    run = executor.run
    facts = [claim for claim in worded if claim.kind == "fact"]
    hypotheses = [claim for claim in worded if claim.kind == "hypothesis"]
    cited = {name for claim in facts for name in claim.evidence}
    opened = {item.id for item in opening.evidence}
    later = [item for item in run.evidence if item.id not in opened]

    if facts:
        from fabsleuth.agent.planners.conclusion import verifier

        # What the opening found is never lost: it is added where the model's sentences leave it out.
        repeats = verifier(executor).repeats
        missed = [item for item in opening.evidence if not repeats(facts, _summary(item)[0][0].text)]
        own = [facts[:CONCLUSION_SENTENCES], facts[CONCLUSION_SENTENCES:]]
        leading = [item for item in missed if item in opening.leading and opening.confident]
        paragraphs = (
            _summaries(leading, leading) + own + _summaries([i for i in missed if i not in leading], [])
        )
        used = [item for item in run.evidence if item.id in cited or item in missed]
    else:
        used = opening.evidence + later
        paragraphs = _summaries(used, opening.leading or used[:1])

    paragraphs = _without_repeats(paragraphs)
    refused = opening.refusal if opening.refusal and (opening.confident or not paragraphs) else None
    if not paragraphs and not refused:
        refused = "The lab's data and tools do not answer this."
    caveats = [Claim(text=text, evidence=[item.id]) for item in used for text in item.finding.caveats]
    paragraphs = _without_repeats([*paragraphs, caveats])
    scopes = dict.fromkeys(item.finding.scope.rstrip(".") for item in used if item.finding.scope)
    reading = [*([f"Read as: {'; '.join(scopes)}."] if scopes else []), *opening.notes]

    blocks = [escape(refused or ""), *(" ".join(map(_cite, claims)) for claims in paragraphs)]
    blocks.append(escape(" ".join(reading)))
    if refused and opening.suggestions:
        blocks.append(
            "Questions that it can answer:\n" + "\n".join(f"- {escape(q)}" for q in opening.suggestions)
        )
    if hypotheses:
        blocks.append(
            f"*The model's hypothesis, not from the lab's data:* {' '.join(map(_cite, hypotheses))}"
        )
    run.status = "cannot_answer" if refused else "answered"
    run.claims = [claim for claims in paragraphs for claim in claims] + hypotheses
    run.answer = "\n\n".join(filter(None, blocks))


def escape(text: str) -> str:
    """Text from files and models stays text in Markdown: no link, image, tag or emphasis."""
    return re.sub(r"([`*]|<(?=[A-Za-z/!?])|\](?=[(\[:])|\\(?=\W))", r"\\\1", text)


def _summary(evidence: Evidence) -> list[list[Claim]]:
    paragraphs = [sentences(text) for text in evidence.finding.summary.split("\n\n")]
    claims = [[Claim(text=text, evidence=[evidence.id]) for text in texts] for texts in paragraphs if texts]
    return claims or [[Claim(text=f"{evidence.tool} found nothing.", evidence=[evidence.id])]]


def _summaries(evidence: list[Evidence], leading: list[Evidence]) -> list[list[Claim]]:
    """The findings' own words. Where several lead, the conclusion is the first sentence of each."""
    ordered = [*leading, *(item for item in evidence if item not in leading)]
    paragraphs = [claims for item in ordered for claims in _summary(item)]
    if len(leading) > 1:
        paragraphs.insert(0, [_summary(item)[0][0] for item in leading[:CONCLUSION_SENTENCES]])
    elif paragraphs:
        paragraphs[:1] = [paragraphs[0][:CONCLUSION_SENTENCES], paragraphs[0][CONCLUSION_SENTENCES:]]
    return paragraphs


def _without_repeats(paragraphs: Iterable[list[Claim]]) -> list[list[Claim]]:
    seen: set[str] = set()
    kept = []
    for claims in paragraphs:
        new = list({claim.text: claim for claim in claims if claim.text not in seen}.values())
        seen |= {claim.text for claim in new}
        kept += [new] if new else []
    return kept


def _cite(claim: Claim) -> str:
    marks = "".join(f" [{name}]" for name in claim.evidence)
    text = escape(claim.text)
    return f"{text}{marks}" if text.endswith((":", "?", '"')) else f"{text.rstrip('.')}{marks}."
