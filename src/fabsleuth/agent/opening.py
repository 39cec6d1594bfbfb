"""The opening: routes a question to the workflow library, and runs what fits. It needs no model."""

import re
from dataclasses import dataclass, field

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.link import link
from fabsleuth.agent.link.follow_up import focus, inherit, refers_back
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.workflows.goals import SELECTING, chooses_by_yield, split_goals
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.running import Outcome, run_workflow
from fabsleuth.agent.workflows.suggestions import example_questions
from fabsleuth.agent.workflows.workflow import Intent, Workflow
from fabsleuth.core.run import Evidence, Step
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab
from fabsleuth.testdata.scope import Scope

# The best workflow runs alone from SURE up. Below that the best two run, if together they reach CLOSE.
SURE = 0.55
CLOSE = 0.62
RUNNER_UP = 0.15
# Slots that change what an answer means, so the user is told when no step took them.
_MATERIAL = {
    *Scope.model_fields,
    "test",
    "other_test",
    "bin",
    "other_bin",
    "by",
    "below",
    "above",
    "first_pass",
}
Ranked = list[tuple[Workflow, float]]


@dataclass
class Opening:
    """
    Attributes:
        task: The question as a model should read it, with what it inherits from earlier turns.
        leading: The evidence whose conclusions lead the answer.
        refusal: Why the question cannot be answered.
        confident: Whether the question was recognised, so that the evidence or the refusal is to the point.
        final: Whether the run ends here, because a name does not exist.
        shortlist: Tools, the likeliest first.
        notes: What was assumed or not applied.
    """

    task: str
    intent: Intent
    shortlist: list[str]
    evidence: list[Evidence] = field(default_factory=list)
    leading: list[Evidence] = field(default_factory=list)
    refusal: str | None = None
    confident: bool = False
    final: bool = False
    notes: list[str] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)


def open_question(executor: Executor) -> Opening:
    lab, linked, question = executor.lab, executor.state.linked, executor.run.question
    ranked = _rank(executor, linked)
    opening = Opening(_task(question, linked), intent_of(ranked), _shortlist(ranked, linked))
    if linked.slots or linked.unknown:
        read = ", ".join(f"{name}={value}" for name, value in (linked.slots | linked.unknown).items())
        executor.record(Step(kind="link", title=f"Read {read}", details=linked.model_dump(mode="json")))
    if not executor.settings.opening or executor.settings.dry_run:
        return opening

    goals = _goals(executor, ranked)
    earlier: tuple[Linked, Outcome] | None = None
    for text, reading, chosen in goals:
        if earlier and not _continue_from(reading, *earlier):
            opening.notes.append(f'Nothing was selected, so "{text}" was not needed.')
            continue
        if not chosen:
            opening.notes += [f'Not answered: "{text}".'] if len(goals) > 1 else []
            continue
        outcome = _pursue(executor, opening, text, reading, chosen)
        earlier = (reading, outcome)
        linked.workflow = chosen[0].name
        if outcome.unknown_name or (outcome.refusal and not opening.evidence and len(goals) == 1):
            opening.refusal, opening.final = outcome.refusal, outcome.unknown_name
            break
        if outcome.refusal:
            opening.refusal = opening.refusal or (None if opening.evidence else outcome.refusal)
            opening.notes += [outcome.refusal] if opening.refusal != outcome.refusal else []

    opening.confident = any(chosen and chosen[0].intent != "unclear" for _, _, chosen in goals)
    if not opening.confident:
        opening.refusal = (
            opening.refusal or "This is not a kind of question that fabsleuth knows how to answer."
        )
        opening.suggestions = example_questions(lab, [workflow for workflow, _ in ranked], 3)
        if message := next(
            (text for slot, text in linked.unknown.items() if text.startswith("There is no lot ")), None
        ):
            opening.refusal, opening.final = message, True
    return opening


def likely_tools(lab: Lab, linked: Linked) -> list[str]:
    return _shortlist(library(lab).rank(linked.masked), linked)


def intent_of(ranked: Ranked) -> Intent:
    chances: dict[Intent, float] = {}
    for workflow, chance in ranked:
        chances[workflow.intent] = chances.get(workflow.intent, 0) + chance
    best = max(chances, key=lambda intent: chances[intent])
    return best if chances[best] >= 0.4 else "unclear"


def _rank(executor: Executor, linked: Linked) -> Ranked:
    workflows = library(executor.lab)
    ranked = workflows.rank(linked.masked)
    if linked.repeats in workflows.workflows:
        return [(workflows.workflows[linked.repeats], 1.0), *((workflow, 0.0) for workflow, _ in ranked)]
    return ranked


def _choose(ranked: Ranked) -> list[Workflow]:
    (best, first), (other, second) = ranked[:2]
    if first >= SURE:
        return [best]
    if first + second >= CLOSE and best.steps and other.steps:
        return [best, other] if second >= RUNNER_UP else [best]
    return []


def _goals(executor: Executor, ranked: Ranked) -> list[tuple[str, Linked, list[Workflow]]]:
    """The question's parts with their workflows, where it has several; else the whole."""
    question, whole = executor.run.question, executor.state.linked
    goals = [(question, whole, _choose(ranked))]
    texts = split_goals(question)
    if len(texts) > 1 and not (ranked[0][0].free_text and ranked[0][1] >= SURE):
        readings = [link(executor.lab, text) for text in texts]
        parts = [(text, r, _choose(_rank(executor, r))) for text, r in zip(texts, readings, strict=True)]
        understood = [part for part in parts if part[2] and part[2][0].steps]
        if len({part[2][0].name for part in understood}) > 1:
            # What the opening words and the earlier turns name holds for every goal.
            shared = {name: whole.slots[name] for name in whole.carried}
            for text, reading, chosen in parts:
                reading.slots = shared | reading.slots
                if not (chosen and chosen[0].steps):
                    shared |= {
                        name: value for name, value in reading.slots.items() if name in Scope.model_fields
                    }
            first = parts.index(understood[0])
            parts[first][1].unknown |= {k: v for _, r, _ in parts[:first] for k, v in r.unknown.items()}
            goals = [
                (text, r, chosen if chosen and chosen[0].steps else []) for text, r, chosen in parts[first:]
            ]
    names = " then ".join(" or ".join(workflow.name for workflow in chosen) or "?" for _, _, chosen in goals)
    chances = {workflow.name: round(chance, 3) for workflow, chance in ranked[:3]}
    executor.record(
        Step(
            kind="route",
            title=f"Workflow: {names}",
            details={"chances": chances, "intent": intent_of(ranked)},
        )
    )
    return goals


def _continue_from(reading: Linked, earlier: Linked, outcome: Outcome) -> bool:
    """Hand a goal the scope of the one before. False if that one selected nothing to go on with."""
    last = outcome.evidence[0] if outcome.evidence else None
    selected = bool(last and {"below", "above"} & last.arguments.keys())
    if last and selected and not last.finding.rows and refers_back(reading.masked):
        return False
    inherit(reading, earlier, focus(last) if last else {})
    return True


def _pursue(
    executor: Executor, opening: Opening, text: str, linked: Linked, chosen: list[Workflow]
) -> Outcome:
    if chooses_by_yield(linked) and chosen[0].name != "yield" and not chosen[0].free_text:
        picked = run_workflow(executor, library(executor.lab).workflows["yield"], _selection(linked), text)
        opening.evidence += picked.evidence
        opening.leading += picked.evidence[:1]
        if not picked.evidence or not (found := focus(picked.evidence[0])).keys() & {"lots", "wafers"}:
            return picked
        kept = {name: value for name, value in linked.slots.items() if name not in (*SELECTING, "last_lots")}
        linked.slots = kept | {name: found[name] for name in found.keys() & {"lots", "wafers"}}

    outcomes = [run_workflow(executor, workflow, linked, text) for workflow in chosen]
    outcome = outcomes[0]
    if outcome.refusal:
        return outcome
    for each in outcomes:
        opening.evidence += [item for item in each.evidence if item not in opening.evidence]
        opening.leading += [item for item in each.evidence[:1] if item not in opening.leading]
    if not chosen[0].free_text:
        applied = set().union(*(each.applied for each in outcomes), linked.carried)
        ignored = {name for workflow in chosen for step in workflow.steps for name in step.ignore}
        left = [
            _described(name, linked.slots[name])
            for name in sorted(linked.slots.keys() & _MATERIAL - applied - ignored)
        ]
        opening.notes += [*linked.notes, *([f"Not applied: {'; '.join(left)}."] if left else [])]
        if linked.unread:
            quoted = listing(f'"{condition}"' for condition in linked.unread)
            opening.refusal = (
                f"The data cannot be selected or split as {quoted} asks, so what follows leaves that out."
            )
    return outcome


def _selection(linked: Linked) -> Linked:
    """The part of a question that picks lots or wafers."""
    slots = {name: value for name, value in linked.slots.items() if name in (*SELECTING, *Scope.model_fields)}
    slots["by"] = ["wafer" if "wafer" in slots["by"] else "lot"]
    if not slots.keys() & {"below", "above"}:
        ranking = re.search(
            r"(?i)(?:(\d+) )?(worst|lowest|poorest|bottom|best|highest)\S*(?: (\d+))?(?: \w+)? (?:lot|wafer)(s?)",
            linked.masked,
        )
        high = re.search(r"(?i)\b(best|highest)\b", linked.masked)
        count = ranking and (ranking[1] or ranking[3] or (ranking[4] and slots.get("top", 3)))
        slots |= {"order": "highest" if high else "lowest", "top": int(count or 1)}
    return linked.model_copy(update={"slots": slots})


def _described(name: str, value: object) -> str:
    return f"{name.replace('other_', '').replace('_', ' ')} {listing(value) if isinstance(value, list) else value}"


def _shortlist(ranked: Ranked, linked: Linked) -> list[str]:
    named = linked.slots.keys()
    steps = (step for workflow, _ in ranked for step in workflow.steps)
    fitting = (
        step for step in steps if (not step.when or named & set(step.when)) and not named & set(step.unless)
    )
    return list(dict.fromkeys(step.tool for step in fitting if step.tool))


def _task(question: str, linked: Linked) -> str:
    carried = "; ".join(_described(name, linked.slots[name]) for name in linked.carried)
    context = [f"Earlier question: {linked.earlier}"] if linked.earlier else []
    context += [f"Still about: {carried}."] if carried else []
    return f"{question} ({' '.join(context)})" if context else question
