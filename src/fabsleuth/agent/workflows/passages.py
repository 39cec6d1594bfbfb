"""Looks for the answer in the lab's documents, where a question cites one or nothing else fits."""

import re
from dataclasses import replace

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.link import link
from fabsleuth.agent.link.follow_up import SUBJECTS
from fabsleuth.agent.link.words import load_words, stands_in
from fabsleuth.agent.workflows.goals import Goal
from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import find_tool

_SEARCH = "search_documents"
_NAMED = {*SUBJECTS, "wafers"} - {"since", "until"}


def close_passage(executor: Executor, question: str) -> Evidence | None:
    """A search that finds a close match: for the whole question, or its part that cites a document."""
    cites = load_words(executor.lab.root).hints["cites"]
    parts = re.split(r"(?i)[,;?]\s|\.\s|\s(?:and|vs\.?|versus|against)\s", question)
    for query in dict.fromkeys([question, *(part for part in parts if stands_in(cites, part))]):
        try:
            # A search that finds nothing is no evidence, and would only lengthen a model's prompt.
            rows = find_tool(_SEARCH).call(executor.lab, {"query": query}).rows
        except FabsleuthError:
            continue
        if rows and rows[0]["strength"] == "close":
            return executor.call(_SEARCH, {"query": query})
    return None


def still_to_do(executor: Executor, goals: list[Goal], passage: Evidence) -> list[Goal]:
    """The goals that a passage cannot meet: those about named data, or about the lot that it names."""
    row = passage.finding.rows[0]
    lots = link(executor.lab, row.get("excerpt") or row["passage"]).slots.get("lots")
    points_at_a_lot = lots and stands_in("(?:the|which|what|that) (?:lot|batch)", executor.run.question)
    kept = []
    for goal in (goal for goal in goals if goal.tool and not goal.chosen[0].free_text):
        if goal.linked.slots.keys() & _NAMED:
            kept.append(goal)
        elif points_at_a_lot and goal.chosen[0].intent == "test_data":
            linked = goal.linked.model_copy(deep=True, update={"unread": []})
            linked.hints.pop("leftovers", None)
            linked.slots["lots"] = lots
            kept.append(replace(goal, linked=linked))
    return kept
