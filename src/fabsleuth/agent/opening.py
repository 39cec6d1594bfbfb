"""The opening: routes a question to the workflow library, and runs what fits. It needs no model."""

import re
from dataclasses import dataclass, field

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.link.follow_up import focus, inherit, refers_back
from fabsleuth.agent.link.words import load_words
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.workflows.chains import lots_behind
from fabsleuth.agent.workflows.cues import with_cued
from fabsleuth.agent.workflows.descriptions import ABOUT_A_FAILURE, as_description, describes_nothing
from fabsleuth.agent.workflows.goals import Goal, intent_of, may_describe_a_failure, read_goal, split_goals
from fabsleuth.agent.workflows.library import Ranked, library
from fabsleuth.agent.workflows.omissions import NARROWING, described, say_what_is_left_out
from fabsleuth.agent.workflows.passages import close_passage, still_to_do
from fabsleuth.agent.workflows.picking import PICKING, picking
from fabsleuth.agent.workflows.running import Outcome, run_workflow
from fabsleuth.agent.workflows.stress import with_details_first
from fabsleuth.agent.workflows.suggestions import example_questions
from fabsleuth.agent.workflows.workflow import Intent, Workflow
from fabsleuth.core.errors import FabsleuthError, UnknownName
from fabsleuth.core.run import Evidence, Step
from fabsleuth.core.tool import all_tools
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab

_UNKNOWABLE = ("not_recorded", "forecast")
_SUGGESTIONS = 3
_SHORTEST_ACCOUNT = 7


@dataclass
class Opening:
    """
    Attributes:
        task: The question as a model should read it, with what it inherits from earlier turns.
        leading: The evidence whose conclusions lead the answer.
        tried: The evidence of a last try, which is no part of the answer unless it was kept.
        refusal: Why the question cannot be answered.
        confident: Whether the question was recognised, so that the evidence or the refusal is to the point.
        final: Whether the run ends here, because a name does not exist.
        keeps_its_words: Whether the findings' conclusion leads whatever a model writes, as for a small one.
        shortlist: Tools, the likeliest first.
        notes: What was assumed or not applied.
    """

    task: str
    intent: Intent
    shortlist: list[str]
    evidence: list[Evidence] = field(default_factory=list)
    leading: list[Evidence] = field(default_factory=list)
    tried: list[Evidence] = field(default_factory=list)
    refusal: str | None = None
    confident: bool = False
    final: bool = False
    keeps_its_words: bool = False
    notes: list[str] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)

    @property
    def settled(self) -> bool:
        """Whether the evidence, or the refusal, is known to cover the whole question."""
        return self.confident and not self.notes


def open_question(executor: Executor) -> Opening:
    lab, linked, question = executor.lab, executor.state.linked, executor.run.question
    whole = read_goal(lab, question, linked)
    opening = Opening(_task(question, linked), intent_of(whole.ranked), _shortlist(whole.ranked, linked))
    if linked.slots or linked.unknown:
        read = ", ".join(f"{name}={value}" for name, value in (linked.slots | linked.unknown).items())
        executor.record(Step(kind="link", title=f"Read {read}", details=linked.model_dump(mode="json")))
    if not executor.settings.opening or executor.settings.dry_run:
        return opening

    goals = with_cued(lab, split_goals(lab, whole))
    _record_route(executor, whole, goals)
    if executor.run.planner != "playbook" and any(map(_writes, goals)):
        # A model words a record better, and a person should be asked only once.
        return opening
    cites = "cites" in linked.hints and not any(flow.taught for flow in whole.chosen) and not _writes(whole)
    if cites:
        if _answer_from_documents(executor, opening, goals):
            return opening
        for goal in goals:
            # "The limit in our procedure" is not a statistical one, nor "the lot in the memo" every lot.
            goal.linked.unread += [goal.linked.hints["cites"]] if "cites" in goal.linked.hints else []
    opening.confident = any(goal.tool for goal in goals)
    if opening.confident:
        first = next(goal for goal in goals if goal.tool).chosen[0]
        if opening.intent == "unclear" or (first.free_text and opening.intent == "test_data"):
            opening.intent = first.intent
        _pursue_all(executor, opening, goals)
        _export(executor, opening, linked.hints.get("form"))
        _stress(opening, linked.hints.get("details", []))
    else:
        _decline(lab, opening, whole)
    if not opening.evidence and may_describe_a_failure(whole):
        _try_diagnosis(executor, opening, whole.ranked)
    if not cites and _may_stand_in_a_document(opening, whole):
        _answer_from_documents(executor, opening, goals)
    # Test results say nothing of a cost or of next month, so what a planner finds must not pass for that.
    opening.confident |= whole.ranked[0][0].name in _UNKNOWABLE or bool(whole.linked.unread)
    return opening


def _may_stand_in_a_document(opening: Opening, whole: Goal) -> bool:
    """Whether the question found no answer of its own, and not because a lot or test does not exist."""
    tools = [item.tool for item in opening.evidence]
    is_generic_advice = tools[:1] == ["next_steps"] and "diagnose" not in tools
    said = " ".join(item.finding.summary for item in opening.evidence).casefold()
    asked = whole.linked.hints.get("topic", "").casefold().split()
    is_not_in_the_job = tools == ["get_job"] and any(word[:5] not in said for word in asked)
    is_beyond_documents = any(flow.refusal and flow.name != "not_recorded" for flow in whole.chosen)
    is_unknown = whole.linked.unknown.keys() - {"name", "test"}
    return bool(opening.refusal or is_generic_advice or is_not_in_the_job) and not (
        is_beyond_documents or is_unknown
    )


def _answer_from_documents(executor: Executor, opening: Opening, goals: list[Goal]) -> bool:
    """A close passage leads, in place of whatever was tried before."""
    if not executor.settings.retrieval or not (passage := close_passage(executor)):
        return False
    opening.tried += opening.evidence
    opening.evidence, opening.leading, opening.notes = [passage], [passage], []
    opening.refusal, opening.final, opening.confident = None, False, True
    opening.intent, executor.state.linked.workflow = "information", "documents"
    _pursue_all(executor, opening, still_to_do(executor, goals, passage))
    return True


def likely_tools(lab: Lab, linked: Linked) -> list[str]:
    return _shortlist(library(lab).rank(linked.masked), linked)


def _writes(goal: Goal) -> bool:
    tool = all_tools().get(goal.tool or "")
    return bool(tool and tool.writes and not goal.chosen[0].taught)


def _record_route(executor: Executor, whole: Goal, goals: list[Goal]) -> None:
    names = " then ".join(" or ".join(workflow.name for workflow in goal.chosen) or "?" for goal in goals)
    chances = {workflow.name: round(chance, 3) for workflow, chance in whole.ranked[:3]}
    details = {"chances": chances, "intent": intent_of(whole.ranked)}
    executor.record(Step(kind="route", title=f"Workflow: {names}", details=details))


def _decline(lab: Lab, opening: Opening, whole: Goal) -> None:
    unsure = "This is not a kind of question that fabsleuth knows how to answer."
    opening.refusal = whole.chosen[0].refusal if whole.chosen else unsure
    opening.suggestions = example_questions(lab, [workflow for workflow, _ in whole.ranked], _SUGGESTIONS)
    if not whole.chosen and "lots" in whole.linked.unknown:
        opening.refusal, opening.final = whole.linked.unknown["lots"], True


def _try_diagnosis(executor: Executor, opening: Opening, ranked: Ranked) -> None:
    """Diagnosis refuses a text that holds no sign of a failure, so it is safe to try last."""
    workflow = next(workflow for workflow, _ in ranked if workflow.name in ("diagnose", "next_steps"))
    outcome = _run(executor, workflow, executor.run.question, executor.state.linked)
    opening.tried = outcome.evidence
    if _is_guesswork(executor.state.linked, outcome):
        # The refusal must lead, not what diagnosis made of the words.
        opening.confident = True
    elif not outcome.refusal and not _is_stray(executor.run.question, outcome):
        _keep(opening, outcome)
        opening.notes += [opening.refusal] if opening.refusal and opening.confident else []
        opening.refusal, opening.final, opening.confident = None, False, True
        opening.intent, executor.state.linked.workflow = workflow.intent, workflow.name


def _is_stray(question: str, outcome: Outcome) -> bool:
    """Words that the router could not place describe no failure if they hold no sign, or a few no cause."""
    diagnoses = [item.finding for item in outcome.evidence if item.tool == "diagnose"]
    is_short = len(question.split()) < _SHORTEST_ACCOUNT
    return not diagnoses or (is_short and not any(finding.causes for finding in diagnoses))


def _pursue_all(executor: Executor, opening: Opening, goals: list[Goal]) -> None:
    """Each goal takes its scope from the one before, and from what that one's evidence singled out."""
    words, whole = load_words(executor.lab.root), executor.state.linked
    earlier: Linked | None = None
    last: Evidence | None = None
    missed: list[str] = []
    for goal in goals:
        if not goal.tool:
            # A part that names nothing, such as "what do I tell them?", seldom asks for more.
            names_something = goal.linked.stated & {"topic", *NARROWING}
            (missed if names_something else opening.notes).append(f'Not answered: "{goal.text}".')
            continue
        if last and _selected_nothing(last) and refers_back(goal.linked.masked, words):
            opening.notes.append(f'Nothing was selected, so "{goal.text}" was not needed.')
            continue
        if earlier and earlier is not goal.linked:
            inherit(goal.linked, earlier, last, words, is_part=True)
        outcome = pursue(executor, opening, goal.text, goal.linked, goal.chosen)
        earlier, last = goal.linked, outcome.leading[0] if outcome.leading else None
        whole.workflow, whole.described = goal.chosen[0].name, goal.linked.described
        if not outcome.refusal:
            opening.notes += [_taught_note(workflow) for workflow in goal.chosen[:1] if workflow.taught]
            continue
        if opening.refusal or (opening.evidence and goal is not goals[0]):
            missed += [] if outcome.refusal in (opening.refusal, *missed) else [outcome.refusal]
            continue
        opening.refusal, opening.final = outcome.refusal, outcome.unknown_name
        if opening.final:
            break
    if missed and not opening.refusal and executor.run.planner == "playbook":
        # With no model to take up the rest, the reader must not take a part for the whole.
        opening.refusal = " ".join(["Only part of the question is answered.", *missed])
    else:
        opening.notes += missed


def _taught_note(workflow: Workflow) -> str:
    return f'Answered by the lab\'s workflow {workflow.name}, confirmed for "{workflow.examples[0]}".'


def _selected_nothing(evidence: Evidence) -> bool:
    return bool({"below", "above"} & evidence.arguments.keys()) and not evidence.finding.rows


def pursue(
    executor: Executor, opening: Opening, text: str, linked: Linked, chosen: list[Workflow]
) -> Outcome:
    """Run one goal's workflow, or two that are close, and add what they find to the opening."""
    best = chosen[0]
    linked.slots = {
        slot: linked.recalled[slot] for slot in best.requires if slot in linked.recalled
    } | linked.slots
    tools = {workflow.first_tool(linked.stated) for workflow in chosen}
    picks_itself = best.taught or tools == {"yield_summary"} or "commonality" in tools
    if not picks_itself and (choice := picking(linked, load_words(executor.lab.root))):
        picked = run_workflow(executor, library(executor.lab).workflows["yield"], choice, text)
        _keep(opening, picked)
        found = focus(picked.evidence[0]) if picked.evidence else {}
        if not found.keys() & {"lots", "wafers"}:
            return picked
        kept = {slot: value for slot, value in linked.slots.items() if slot not in (*PICKING, "last_lots")}
        linked.slots = kept | {slot: found[slot] for slot in found.keys() & {"lots", "wafers"}}
        # The ranking has given the yield.
        best, *_ = chosen = [flow for flow in chosen if flow.name != "yield"] or chosen

    try:
        chain = lots_behind(executor, best, linked)
    except FabsleuthError as error:
        return Outcome(refusal=str(error), unknown_name=isinstance(error, UnknownName))
    if chain:
        _keep(opening, Outcome([chain.evidence], [chain.evidence]))
        executor.state.linked.hints.setdefault("details", []).append(chain.detail)
        linked.slots["lots"] = chain.lots
        linked.slots.pop("job", None)

    outcome = _run(executor, best, text, linked)
    also = []
    for other in chosen[1:] if not outcome.unknown_name else []:
        second = _run(executor, other, text, linked)
        if outcome.refusal and other.free_text and not second.refusal:
            best, outcome = other, second
        elif not outcome.refusal and not second.refusal:
            outcome.applied |= second.applied
            also.append(other)
            for item in second.evidence:
                outcome.add(item, item in second.leading)
    rows = [row for item in outcome.evidence for row in item.finding.rows]
    if (
        best.name == "documents"
        and not outcome.refusal
        and all(row.get("strength") == "weak" for row in rows)
    ):
        outcome.refusal = "The lab's documents do not answer this."
    _keep(opening, outcome)
    opening.notes += [f"No tool covers: {'; '.join(outcome.gaps)}."] if outcome.gaps else []
    if not outcome.refusal and not best.free_text:
        say_what_is_left_out(opening.notes, [best, *also], linked, outcome)
    elif not outcome.refusal and _is_guesswork(linked, outcome):
        lots = listing(linked.slots["lots"])
        outcome.refusal = f'This describes no clear failure. For the test data, ask "Why is {lots} low?"'
    return outcome


def _is_guesswork(linked: Linked, outcome: Outcome) -> bool:
    """A question about a tested lot that was taken for a failure's description, and points to no cause."""
    diagnoses = [item.finding for item in outcome.evidence if item.tool == "diagnose"]
    is_about_a_lot = "lots" in linked.slots and "job" not in linked.slots and "lots" not in linked.carried
    return is_about_a_lot and any(not finding.causes for finding in diagnoses)


def _run(executor: Executor, workflow: Workflow, text: str, linked: Linked) -> Outcome:
    if workflow.free_text and workflow.intent in ABOUT_A_FAILURE:
        if workflow.intent == "similar_jobs" and describes_nothing(linked):
            return Outcome(refusal="Seen what before? Describe the failure, or name its job.")
        text, linked = as_description(workflow, text, linked)
    return run_workflow(executor, workflow, linked, text)


def _keep(opening: Opening, outcome: Outcome) -> None:
    opening.evidence += [item for item in outcome.evidence if item not in opening.evidence]
    opening.leading += [item for item in outcome.leading if item not in opening.leading]


def _stress(opening: Opening, details: list[str]) -> None:
    conclusions = " ".join(re.split(r"\.\s", item.finding.summary)[0] for item in opening.leading).lower()
    details = [detail for detail in details if detail.lower().removeprefix("the ") not in conclusions]
    stressed = {
        item.id: with_details_first(item, details, len(opening.leading) > 1) for item in opening.leading
    }
    opening.leading = list(stressed.values())
    opening.evidence = [stressed.get(item.id, item) for item in opening.evidence]


def _export(executor: Executor, opening: Opening, form: str | None) -> None:
    tables = [item for item in opening.leading if item.finding.rows]
    if not form or not tables or opening.refusal:
        return
    if not any(saved.path.endswith((form, "docx")) for saved in tables[-1].finding.artifacts):
        try:
            opening.evidence.append(executor.call("export_rows", {"evidence": tables[-1].id, "form": form}))
        except FabsleuthError as error:
            opening.notes.append(str(error))


def _shortlist(ranked: Ranked, linked: Linked) -> list[str]:
    stated = linked.stated
    steps = (step for workflow, _ in ranked for step in workflow.steps if step.applies(stated))
    return list(dict.fromkeys(step.tool for step in steps if step.tool))


def _task(question: str, linked: Linked) -> str:
    carried = "; ".join(described(name, linked.slots[name]) for name in linked.carried)
    context = [f"Earlier question: {linked.earlier}"] if linked.earlier else []
    context += [f"Still about: {carried}."] if carried else []
    return f"{question} ({' '.join(context)})" if context else question
