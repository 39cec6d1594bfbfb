"""A model's hypotheses and actions, built on the code's results and checked by code."""

import re
from typing import Literal

from pydantic import BaseModel, Field

from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.settings import Section
from fabsleuth.core.wording import quoted
from fabsleuth.diagnosis import results
from fabsleuth.diagnosis.case import Case
from fabsleuth.diagnosis.entries import names
from fabsleuth.diagnosis.planning import plan
from fabsleuth.diagnosis.sample import recommended
from fabsleuth.lab import Lab
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt

_NOT_CHECKED = "The model's words are its own hypothesis, not a finding."
# A small server's window holds about 4,000 tokens.
_FINDINGS_SHOWN, _EVIDENCE_SHOWN, _SUMMARY_SHOWN = 3000, 6, 400
_FIGURE = re.compile(r"[\w-]*\d(?:[\w-]|[.,]\d)*")
_ABOUT_THE_LOT = re.compile(r"(?i)\byield.*\d|\d.*\byield|\b(?:to|be) (?:ship|scrap)")
_SENTENCE = re.compile(r"(?<=[.!?])\s+")


class DiagnosisSettings(Section):
    """`[diagnosis]`: the prompt variants. `explanatory` asks the model to reason before it concludes."""

    abductive_prompt: Literal["simple", "explanatory"] = "simple"
    practical_prompt: Literal["simple", "explanatory"] = "simple"


class Guess(BaseModel):
    hypothesis: str = Field(min_length=1)
    reason: str
    rating: int = Field(ge=0, le=10)


class Guesses(BaseModel):
    hypotheses: list[Guess] = Field(min_length=1, max_length=3)


class Action(BaseModel):
    action: str = Field(min_length=1)
    consequence: str


class Actions(BaseModel):
    actions: list[Action] = Field(min_length=1, max_length=5)


def abduce(lab: Lab, chat: Chat, case: Case) -> Finding:
    """One to three hypotheses of the model's, each beside the knowledge base's view of it."""
    variant = lab.settings.section("diagnosis", DiagnosisSettings).abductive_prompt
    brief = _brief(lab, case)
    guesses = chat.ask(prompt(lab.root, f"abductive_{variant}"), _as_data(brief), Guesses).hypotheses
    places = {mechanism.id: place for place, mechanism in enumerate(case.guard.plausible, 1)}
    rows: list[Row] = []
    lines, caveats = [], [_NOT_CHECKED]
    for guess in sorted(guesses, key=lambda guess: -guess.rating):
        claim, reason = _grounded(case, guess.hypothesis, brief), _grounded(case, guess.reason, brief)
        if not claim or case.guard.first_objection(_advised(case, claim)):
            caveats.append("A hypothesis was left out: it had an invented figure or id, or unsafe advice.")
        elif claim not in [row["model_hypothesis"] for row in rows]:
            reason = "" if case.guard.first_objection(_advised(case, reason)) else reason
            ranks = [places[m.id] for m in case.base.mechanisms_in(claim, denied_too=False) if m.id in places]
            view = f"ranks it number {min(ranks)}" if ranks else "finds little or nothing for it"
            rows.append(
                {
                    "model_hypothesis": claim,
                    "model_rating": guess.rating,
                    "model_reason": reason,
                    "knowledge_base_rank": min(ranks, default=None),
                }
            )
            words = quoted(f"{claim}. {reason}" if reason else claim)
            lines.append(
                f"The model's hypothesis, rated {guess.rating} of 10: {words}. The knowledge base {view}."
            )
    opening = results.conclusion(case) if case.hypotheses else "The knowledge base finds too little to go on."
    said = lines or ["The model gave no usable hypothesis."]
    return Finding(summary="\n\n".join([opening, *said]), rows=rows, caveats=list(dict.fromkeys(caveats)))


def weigh(lab: Lab, chat: Chat, case: Case) -> Finding:
    """One to five actions of the model's. Those that would destroy evidence are refused, with the reason."""
    variant = lab.settings.section("diagnosis", DiagnosisSettings).practical_prompt
    steps = plan(case.guard, case.hypotheses)
    brief = (
        f"{_brief(lab, case)}\nSafe order of methods: {'; '.join(step.method.short_name for step in steps)}"
    )
    actions = chat.ask(prompt(lab.root, f"practical_{variant}"), _as_data(brief), Actions).actions
    rows: list[Row] = []
    lines, caveats, done = [], [_NOT_CHECKED], list[str]()
    for proposed in actions:
        action, consequence = (
            _grounded(case, proposed.action, brief),
            _grounded(case, proposed.consequence, brief),
        )
        keys = recommended(case.base, action)
        if case.guard.first_objection(_advised(case, consequence), [*done, *keys]):
            consequence = ""
        if not action:
            caveats.append("An action was left out: it had an invented figure or id.")
        elif refusal := case.guard.first_objection(keys, done):
            lines.append(f"Refused, of the model's suggestions: {refusal}")
        elif not keys:
            # What the rules cannot recognise, they cannot clear.
            caveats.append("An action was left out: it names no method that the safety rules know.")
        elif action not in [row["model_action"] for row in rows]:
            done += keys
            harm = "; ".join(filter(None, (results.harms(case, case.base.methods[key]) for key in keys)))
            rows.append({"model_action": action, "model_consequence": consequence, "destroys": harm})
            expects = f" It expects: {quoted(consequence)}." if consequence else ""
            lines.append(
                f"The model's suggestion: {quoted(action)}.{expects}"
                + (f" Take care: {harm}." if harm else "")
            )
    opening = f"The knowledge base's plan starts with {names(step.method for step in steps[:3])}."
    said = list(dict.fromkeys(lines)) or ["The model gave no usable action."]
    return Finding(summary="\n\n".join([opening, *said]), rows=rows, caveats=list(dict.fromkeys(caveats)))


def _as_data(brief: str) -> str:
    return f"<evidence>\n{brief.replace('<', '‹')}\n</evidence>"


def _brief(lab: Lab, case: Case) -> str:
    lines = [f"Findings: {case.reading.text[:_FINDINGS_SHOWN]}"]
    for evidence in lab.evidence[-_EVIDENCE_SHOWN:]:
        conclusion = evidence.finding.conclusion[:_SUMMARY_SHOWN]
        lines.append(f"Earlier result ({evidence.tool}): {conclusion}")
    # A small model adopts whatever it is shown, so it is not shown the also-rans.
    for hypothesis in case.hypotheses[: min(3, len(case.guard.plausible))]:
        against = ", ".join(case.evidence_against(hypothesis)) or "nothing"
        supporting = ", ".join(case.evidence_for(hypothesis))
        lines.append(f"Candidate: {hypothesis.mechanism.short_name}. For: {supporting}. Against: {against}.")
    done = names(case.base.methods[key] for key in case.guard.sample.done)
    return "\n".join([*lines, f"Already done: {done or 'nothing'}"])


def _grounded(case: Case, text: str, brief: str) -> str:
    """The text without sentences that judge a lot, or hold a figure or id that the model was not given."""
    terms = " ".join(entry.name for entry in (*case.base.mechanisms.values(), *case.base.methods.values()))
    given = set(_FIGURE.findall(f"{brief} {terms}".casefold()))
    sentences = [s for s in _SENTENCE.split(" ".join(text.split())) if not _ABOUT_THE_LOT.search(s)]
    return " ".join(s for s in sentences if given.issuperset(_FIGURE.findall(s.casefold()))).rstrip(".")


def _advised(case: Case, text: str) -> list[str]:
    """A method that the text brings up, and that is still to be done, is taken as advice."""
    return [key for key in recommended(case.base, text) if key not in case.guard.sample.done]
