"""Splits a question into its goals, and chooses the workflows for each."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from fabsleuth.agent.link import link
from fabsleuth.agent.link.follow_up import SUBJECTS, is_elliptical, spell_out_why
from fabsleuth.agent.link.words import Words, load_words, stands_in
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.workflows.descriptions import ABOUT_A_FAILURE
from fabsleuth.agent.workflows.library import Ranked, certainly, library
from fabsleuth.agent.workflows.workflow import Intent, Workflow
from fabsleuth.core.tool import all_tools
from fabsleuth.lab import Lab
from fabsleuth.testdata.scope import Scope

# The best workflow runs alone from SURE up. Below that the best two run, if together they reach CLOSE.
SURE = 0.55
CLOSE = 0.62
RUNNER_UP = 0.15
# What a part of a list, or a question read as prose, must reach to overrule the whole.
CERTAIN = 0.8
LIKELY_INTENT = 0.4
MOST_GOALS = 6
_ACCOUNT_WORDS = 18
_ACCOUNT_ODDS = 5
_IDIOM_ODDS = 8
_FAINT = 0.01
_FLOOR, _REQUEST_WEIGHT = 0.02, 0.5
_TELLING = {"test", "bin", "first_pass", "step"}
_UNUSED_ODDS = 0.3
_OWN_WORKFLOWS = {"image": "inspect", "job": "job"}


@dataclass
class Goal:
    """`chosen` holds the workflow to run, or two that are close, or none."""

    text: str
    linked: Linked
    ranked: Ranked
    chosen: list[Workflow]

    @property
    def tool(self) -> str | None:
        return self.chosen[0].first_tool(self.linked.stated) if self.chosen else None


def read_goal(lab: Lab, text: str, linked: Linked) -> Goal:
    workflows = library(lab)
    ranked = workflows.rank(linked.masked)
    if repeated := workflows.workflows.get(linked.repeats):
        ranked = certainly(repeated, ranked)
    elif (
        linked.prose != linked.masked
        and (linked.is_narrative or ranked[0][1] < SURE)
        and not ranked[0][0].taught
    ):
        # Words of a description can be tests' names by chance.
        as_prose = workflows.rank(linked.prose)
        if sum(chance for workflow, chance in as_prose if workflow.free_text) >= CERTAIN:
            ranked = as_prose
    if not linked.repeats and not ranked[0][0].taught:
        ranked = _with_the_request_stressed(lab, ranked, linked.masked)
    if _is_an_account(text, linked):
        ranked = _favouring(
            ranked, {flow.name for flow, _ in ranked if flow.intent == "root_cause"}, _ACCOUNT_ODDS
        )
    idioms = load_words(lab.root).idioms
    if named := {name for name, phrases in idioms.items() if stands_in(phrases, linked.prose)}:
        ranked = _favouring(ranked, named, _IDIOM_ODDS)
    ranked = _by_fit(ranked, linked)
    return Goal(text, linked, ranked, _choose(ranked, linked) or _about_the_subject(lab, linked))


def _about_the_subject(lab: Lab, linked: Linked) -> list[Workflow]:
    """Whatever is asked about one job or image, its own record or measurement is to the point."""
    named = linked.slots.keys() - {*linked.carried}
    names = [name for slot, name in _OWN_WORKFLOWS.items() if slot in named and "lots" not in named]
    return [library(lab).workflows[name] for name in names[:1] if "outside_job" not in linked.hints]


def _with_the_request_stressed(lab: Lab, ranked: Ranked, masked: str) -> Ranked:
    """Where sentences that ask nothing stand beside the request, it counts as much again as the whole."""
    sentences = re.split(r"(?<=[.?!])\s+", masked)
    words = load_words(lab.root)
    asking = [text for text in sentences if _asks(text, words)]
    if not asking or asking == sentences:
        return ranked
    alone = {flow.name: chance for flow, chance in library(lab).rank(" ".join(asking))}
    # The request alone may be "what is it?", which is too little only without the rest.
    weighed = [
        (flow, chance * (alone.get(flow.name, 0) + _FLOOR) ** _REQUEST_WEIGHT) for flow, chance in ranked
    ]
    return _normalised(weighed)


def _asks(sentence: str, words: Words) -> bool:
    opens = re.match(rf"(?i)(?:(?:please|also|and|now)\s+)*{_opener(words)}", sentence)
    return bool(opens) or sentence.endswith("?")


def _favouring(ranked: Ranked, names: set[str], odds: float) -> Ranked:
    return _normalised([(flow, chance * (odds if flow.name in names else 1)) for flow, chance in ranked])


def _normalised(weighed: Ranked) -> Ranked:
    total = sum(chance for _, chance in weighed)
    return sorted(((flow, chance / total) for flow, chance in weighed), key=lambda pair: -pair[1])


def _by_fit(ranked: Ranked, linked: Linked) -> Ranked:
    """Among analyses of test data, one that has no use for what the question names is less likely."""
    telling = linked.slots.keys() & _TELLING - {*linked.carried}
    own = {flow.name: (flow, chance) for flow, chance in ranked if flow.intent == "test_data" and chance}
    if not telling or len(own) < 2:
        return ranked
    odds = {
        name: chance * _UNUSED_ODDS ** len(telling - _taken(flow, linked))
        for name, (flow, chance) in own.items()
    }
    scale = sum(chance for _, chance in own.values()) / sum(odds.values())
    weighed = [(flow, odds[flow.name] * scale if flow.name in odds else chance) for flow, chance in ranked]
    return sorted(weighed, key=lambda pair: -pair[1])


def _taken(workflow: Workflow, linked: Linked) -> set[str]:
    tools, stated = all_tools(), linked.stated
    return {
        slot
        for step in workflow.steps
        if step.tool and step.tool in tools and step.applies(stated)
        for slot in (*tools[step.tool].arguments.model_fields, *step.ignore)
    }


def _is_an_account(text: str, linked: Linked) -> bool:
    """Several sentences about no lot in particular are mostly the story of a failure."""
    has_sentences = re.search(r"[a-z][.;:] \w", text) and len(text.split()) >= _ACCOUNT_WORDS
    return bool(has_sentences) and not linked.stated & {"lots", "last_lots", "job"}


def intent_of(ranked: Ranked) -> Intent:
    chances: dict[Intent, float] = defaultdict(float)
    for workflow, chance in ranked:
        chances[workflow.intent] += chance
    best = max(chances, key=lambda intent: chances[intent])
    return best if chances[best] >= LIKELY_INTENT else "unclear"


def may_describe_a_failure(goal: Goal) -> bool:
    """Whether a question that found no answer could be an account of a failed part."""
    chance = sum(chance for workflow, chance in goal.ranked if workflow.intent == "root_cause")
    is_long = len(goal.text.split()) >= _ACCOUNT_WORDS and "lots" not in goal.linked.stated
    if goal.chosen and goal.chosen[0].intent != "unclear":
        return (
            is_long and goal.chosen[0].intent != "image" and not goal.chosen[0].free_text and chance >= _FAINT
        )
    return chance >= RUNNER_UP or (
        not goal.chosen and (is_long or (chance >= _FAINT and "goes_on" in goal.linked.hints))
    )


def _choose(ranked: Ranked, linked: Linked) -> list[Workflow]:
    """Workflows that start with the same tool count as one."""
    pooled: dict[str | None, tuple[Workflow, float]] = {}
    for workflow, chance in ranked:
        tool = workflow.first_tool(linked.stated)
        likeliest, so_far = pooled.get(tool, (workflow, 0.0))
        pooled[tool] = (likeliest, so_far + chance)
    (best, first), (other, second) = sorted(pooled.values(), key=lambda pair: -pair[1])[:2]
    if first >= SURE:
        return [best]
    if first + second >= CLOSE and best.steps and other.steps:
        return [best, other] if second >= RUNNER_UP and best.free_text == other.free_text else [best]
    return []


def split_goals(lab: Lab, whole: Goal) -> list[Goal]:
    """The question's parts, where they need different tools or names; else the whole."""
    words = load_words(lab.root)
    if whole.linked.repeats or any(workflow.taught or workflow.whole for workflow in whole.chosen[:1]):
        return [whole]
    clauses = _parts(lab, _clauses(whole.text, words), words) or [whole]
    if whole.chosen and whole.chosen[0].free_text and not _starts_with_data(clauses, words):
        return [whole, *_asked_too(whole, clauses)]
    goals = _merged(lab, whole, [item for clause in clauses for item in _items(lab, clause, words)])
    goals = [goal for n, goal in enumerate(goals) if not (n and _adds_nothing(goal, goals[n - 1], whole))]
    if sum(bool(goal.tool) for goal in goals) < 2:
        return [whole] if whole.tool or not any(goal.tool for goal in goals) else _sharing_scope(whole, goals)
    # A report is drafted from what the other goals find.
    return _sharing_scope(whole, sorted(goals, key=lambda goal: goal.tool == "draft_report"))


def _adds_nothing(part: Goal, before: Goal, whole: Goal) -> bool:
    """As "and what does it measure?" or "give me the figure", which ask more of the analysis before."""
    if not before.tool or part.linked.slots.keys() - {"order", "top", "by"} or part.linked.unknown:
        return False
    if whole.chosen and whole.chosen[0].intent == "image":
        return not part.chosen or part.chosen[0].intent == "image" or "topic" not in part.linked.hints
    if "topic" in part.linked.hints or not part.chosen:
        return False
    return part.chosen[0].name in ("vague", "explain_term") or (
        part.chosen[0].intent == "root_cause"
        and before.chosen[0].intent == "test_data"
        and part.ranked[0][1] < CERTAIN
    )


def _items(lab: Lab, clause: Goal, words: Words) -> list[Goal]:
    """The things that one clause lists, as in "yield, top bins and the map of lot A"."""
    items = _parts(lab, re.split(r"(?i)[:,]\s+(?:and\s+)?|\s+(?:and|plus|&|\+)\s+", clause.text), words)
    needed = CERTAIN if clause.tool else SURE
    is_a_list = all(
        goal.tool and goal.ranked[0][1] >= needed and not goal.chosen[0].free_text for goal in items
    )
    tools = {goal.tool for goal in items}
    # In "if I move the limit, how much comes back?" the comma ends a condition.
    is_a_list &= not any(re.match(rf"(?i){words['questions']}\b", goal.text) for goal in items[1:])
    return items if is_a_list and len(tools) > 1 and clause.tool in (None, *tools) else [clause]


def _merged(lab: Lab, whole: Goal, goals: list[Goal]) -> list[Goal]:
    """Neighbours with one tool are one goal, unless the second is about another lot, test or the like."""
    slots = whole.linked.slots
    several = {slot for slot in slots.keys() - {"by"} if isinstance(slots[slot], list) and slots[slot][1:]}
    merged: list[Goal] = []
    for goal in goals:
        is_another = goal.linked.stated & {*several, *whole.linked.further, "by"}
        if merged and goal.tool and goal.tool == merged[-1].tool and not is_another:
            text = f"{merged[-1].text}, {goal.text}"
            merged[-1] = replace(merged[-1], text=text, linked=link(lab, text))
        else:
            merged.append(goal)
    return merged


def _clauses(question: str, words: Words) -> list[str]:
    """A sentence that asks nothing is background to the one after it."""
    opens = _opener(words)
    joined = rf"(?:,\s*(?:and\s+)?|\s+and\s+)(?:also\s+)?(?={opens})"
    between = rf"(?<=[.?!;])\s+(?=[^\W\d])|,?\s+(?:and\s+)?then\s+|\s*(?:->|=>|→)\s*|{joined}"
    clauses: list[str] = []
    background = ""
    for part in filter(None, map(str.strip, re.split(between, question, flags=re.IGNORECASE))):
        if not _asks(part.removesuffix("?"), words) and (
            part.endswith((".", "!")) or re.match(rf"(?i){words['background']}\b", part)
        ):
            background += f"{part} "
        else:
            clauses.append(background + part)
            background = ""
    return [*clauses, background.strip()] if background else clauses


def _parts(lab: Lab, texts: list[str], words: Words) -> list[Goal]:
    """A part that is one word, or only names and conditions, stays with the one before."""
    if not 1 < len(texts) <= 2 * MOST_GOALS:
        return []
    readings: list[tuple[str, Linked]] = []
    for text in texts:
        linked = link(lab, text)
        is_slight = is_elliptical(linked, words) or not re.search(r"\w \w|\w$", text)
        # "Lot A123: yield, top bins" starts with what its parts are about.
        has_heading = len(readings) == 1 and is_elliptical(readings[0][1], words)
        is_slight |= has_heading
        if readings and not spell_out_why(linked) and (is_slight or len(readings) == MOST_GOALS):
            text = f"{text} of {readings.pop()[0]}" if has_heading else f"{readings.pop()[0]} and {text}"
            linked = link(lab, text)
        readings.append((text, linked))
    return [read_goal(lab, text, linked) for text, linked in readings]


def _starts_with_data(clauses: list[Goal], words: Words) -> bool:
    first = clauses[0] if len(clauses) > 1 else None
    if not (first and first.ranked[0][1] >= CERTAIN and first.tool and not first.chosen[0].free_text):
        return False
    return bool(first.linked.stated & {*SUBJECTS, "bin"} or re.match(rf"(?i){_opener(words)}", first.text))


def _opener(words: Words) -> str:
    return rf"(?:{words['commands']}|{words['questions']}|for (?:each|those|that|the worst))\b"


def _asked_too(whole: Goal, clauses: list[Goal]) -> list[Goal]:
    """What else a description's closing questions ask, such as "have we seen it before?"."""
    others = {
        goal.chosen[0].intent: goal.chosen[0]
        for goal in clauses
        if goal.tool
        and goal.ranked[0][1] >= CERTAIN
        and goal.chosen[0].intent != whole.chosen[0].intent
        and (goal.chosen[0].intent in ABOUT_A_FAILURE or goal.tool in ("draft_report", "trace_return"))
    }
    return [Goal(whole.text, whole.linked, whole.ranked, [workflow]) for workflow in others.values()]


def _sharing_scope(whole: Goal, parts: list[Goal]) -> list[Goal]:
    """The first goal takes what earlier turns name, and with no subject of its own, what later parts do."""
    first = next(goal for goal in parts if goal.tool)
    own, all_of = first.linked, whole.linked
    wanted = set(all_of.carried)
    if not own.stated & {*SUBJECTS, "wafers"}:
        wanted |= {*SUBJECTS, "wafers", "name"}
    before = (goal.linked for goal in parts[: parts.index(first)])
    wanted |= {slot for linked in before for slot in linked.stated & Scope.model_fields.keys()}
    own.slots = {slot: all_of.slots[slot] for slot in wanted & all_of.slots.keys()} | own.slots
    own.described = all_of.described
    for goal in parts:
        shared = [slot for workflow in goal.chosen for slot in workflow.shares if slot in all_of.slots]
        goal.linked.slots = {slot: all_of.slots[slot] for slot in shared} | goal.linked.slots
        if goal.chosen and goal.chosen[0].intent == "root_cause":
            # Any part may say what was done to the sample, on which the safe steps depend.
            goal.text = whole.text
        # "This lot" in a part is settled by the whole question.
        unknown = goal.linked.unknown.keys() | (wanted if goal is first else set())
        goal.linked.unknown = {slot: all_of.unknown[slot] for slot in unknown & all_of.unknown.keys()}
    return parts[parts.index(first) :]
