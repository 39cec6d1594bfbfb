"""Looks for the answer in the lab's documents, where a question cites one or nothing else fits."""

from dataclasses import replace

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.link import link
from fabsleuth.agent.link.follow_up import SUBJECTS
from fabsleuth.agent.link.words import stands_in
from fabsleuth.agent.workflows.goals import Goal
from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import find_tool

_SEARCH = "search_documents"
_NAMED = {*SUBJECTS, "wafers"} - {"since", "until"}


def close_passage(executor: Executor) -> Evidence | None:
    arguments = {"query": executor.run.question}
    try:
        # A search that finds nothing is no evidence, and would only lengthen a model's prompt.
        rows = find_tool(_SEARCH).call(executor.lab, arguments).rows
    except FabsleuthError:
        return None
    return executor.call(_SEARCH, arguments) if rows and rows[0]["strength"] == "close" else None


def still_to_do(executor: Executor, goals: list[Goal], passage: Evidence) -> list[Goal]:
    """The goals that a passage cannot meet: those about named data, or about the lot that it names."""
    row = passage.finding.rows[0]
    lots = link(executor.lab, row["excerpt"]).slots.get("lots")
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
