"""Puts a run's answer together: the conclusion, the detail, how the question was read, and hypotheses."""

import re
import textwrap
from collections.abc import Iterable
from itertools import zip_longest

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.quoting import quote_names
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
    later = [item for item in run.evidence if item.id not in opened and item not in opening.tried]
    # A recognised question's finding leads, unless a model that calls tools natively went past it.
    overruled = bool(facts and set(facts[0].evidence) & set(executor.state.deliberate))
    opening_leads = opening.confident and not overruled

    if facts:
        # A finding is added where the model's sentences leave it out, unless a capable model called
        # for it and then set it aside.
        unweighed = [item for item in later if item.id not in executor.state.deliberate]
        paragraphs = _worded(executor, opening, facts, [*opening.evidence, *unweighed], opening_leads)
        used = [item for item in run.evidence if item.id in cited | opened or item in unweighed]
    else:
        used = opening.evidence + later
        paragraphs = _summaries(used, opening.leading or used[:1])

    paragraphs = [claims for claims in paragraphs if claims]
    refused = opening.refusal if opening.refusal and (opening_leads or not paragraphs) else None
    if not paragraphs and not refused:
        refused = "No tool gave a result for this question."
    caveats = [
        Claim(text=text, evidence=[item.id])
        for item in used
        for text in sentences(" ".join(item.finding.caveats))
    ]
    paragraphs[1:] = _without_repeats([*paragraphs[1:], caveats])
    scopes = dict.fromkeys(item.finding.scope.rstrip(".") for item in used if item.finding.scope)
    reading = [*([f"Read as: {'; '.join(scopes)}."] if scopes else []), *opening.notes]
    if overruled and opening.confident and opening.refusal:
        reading.append(f"The built-in analysis said: {opening.refusal}")

    blocks = [
        escape(quote_names(executor.lab, refused or "")),
        *(_paragraph(claims, n == 0) for n, claims in enumerate(paragraphs)),
    ]
    blocks.append(escape(quote_names(executor.lab, " ".join(reading))))
    if refused and opening.suggestions:
        blocks.append(
            "Questions that it can answer:\n" + "\n".join(f"- {escape(q)}" for q in opening.suggestions)
        )
    if hypotheses:
        blocks.append(f"*The model's hypothesis, not from the lab's data:* {_paragraph(hypotheses)}")
    run.status = "cannot_answer" if refused else "answered"
    run.claims = [claim for claims in _without_repeats([*paragraphs, hypotheses]) for claim in claims]
    run.answer = "\n\n".join(filter(None, blocks))


def _worded(
    executor: Executor, opening: Opening, facts: list[Claim], shown: list[Evidence], opening_leads: bool
) -> list[list[Claim]]:
    """The model's sentences, and what the findings say beyond them."""
    from fabsleuth.agent.planners.conclusion import verifier

    repeats = verifier(executor).repeats
    leading = opening.leading if opening_leads else []
    if opening.keeps_its_words and leading:
        conclusion, *detail = _summaries(shown, leading)
        new = [fact for fact in facts if not repeats(conclusion, fact.text, wholly=True)]
        room = max(0, CONCLUSION_SENTENCES - len(conclusion))
        rest = ([claim for claim in claims if not repeats(new, claim.text, wholly=True)] for claims in detail)
        return [conclusion + new[:room], new[room:], *rest]
    # A verdict is given in the finding's own words, and findings that lead do so together.
    if all(not item.finding.verdicts and repeats(facts, _summary(item)[0][0].text) for item in leading):
        leading = []
    others = _summaries([item for item in shown if item not in leading], [])
    return [
        *_summaries(leading, leading),
        facts[:CONCLUSION_SENTENCES],
        facts[CONCLUSION_SENTENCES:],
        *([claim for claim in claims if not repeats(facts, claim.text, wholly=True)] for claims in others),
    ]


def write_proposal(executor: Executor) -> None:
    """The answer of a dry run: the plan or program, as a block of code."""
    shown = executor.state.planner.get("shown")
    executor.run.status = "cannot_answer" if shown is None else "answered"
    outcome = "The model wrote no sound plan." if shown is None else "This passed its checks:"
    executor.run.answer = f"Nothing was run. {outcome}\n\n{textwrap.indent(shown or '', '    ')}".strip()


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
        conclusion = [_summary(item)[0][0] for item in leading[:CONCLUSION_SENTENCES]]
        # The sentence that is to spare goes to the first finding, whose second often names the cause.
        conclusion[1:1] = (
            paragraphs[0][1 : 1 + CONCLUSION_SENTENCES - len(conclusion)] if leading[0].finding.causes else []
        )
        # A later finding's paragraph keeps its first sentence, without which the rest may have no subject.
        later = [claims for claims in paragraphs[1:] if len(claims) > 1 or claims[0] not in conclusion]
        paragraphs = [conclusion, [claim for claim in paragraphs[0] if claim not in conclusion], *later]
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


def _paragraph(claims: list[Claim], cite_each: bool = False) -> str:
    """Sentences in a row that rest on the same evidence cite it once. A numbered one starts a line."""
    text = ""
    for claim, following in zip_longest(claims, claims[1:]):
        ends_line = following is None or re.match(r"\d+\. ", following.text)
        sentence = escape(claim.text)
        if claim.evidence and (cite_each or ends_line or following.evidence != claim.evidence):
            marks = " ".join(f"[{name}]" for name in claim.evidence)
            sentence = (
                f"{sentence} {marks}"
                if sentence.endswith((":", "?", '"'))
                else f"{sentence.rstrip('.')} {marks}."
            )
        text += sentence + ("\n" if ends_line else " ")
    return text.strip()
