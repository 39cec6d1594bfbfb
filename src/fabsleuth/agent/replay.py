"""Making a stored run's tool calls again, to see which of its figures still hold."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, computed_field

from fabsleuth.agent.data.graph import HasGraph
from fabsleuth.agent.differences import Change, differences
from fabsleuth.agent.executor import State
from fabsleuth.agent.provenance import changes_since
from fabsleuth.agent.quoting import with_names_quoted
from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import find_tool
from fabsleuth.core.wording import count
from fabsleuth.lab import Lab
from fabsleuth.store.reviews import NeedsReview
from fabsleuth.store.runs import Runs

Outcome = Literal["same", "changed", "failed", "skipped"]


class Repeated(BaseModel):
    """One piece of evidence. `note` says why it failed or was skipped."""

    evidence: str
    tool: str
    outcome: Outcome
    note: str = ""
    changes: list[Change] = []


class Replay(BaseModel):
    """`since` says how the workspace's files and settings differ from those of the run."""

    run: str
    calls: list[Repeated]
    since: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        if not self.calls:
            return "The run has no evidence to repeat."
        outcomes = [call.outcome for call in self.calls]
        told = {"changed": "changed", "failed": "failed", "same": "the same", "skipped": "not repeated"}
        parts = [f"{outcomes.count(name)} {words}" for name, words in told.items() if name in outcomes]
        return f"Of {count(len(outcomes), 'call')}: {', '.join(parts)}."


class _Writes(BaseException):
    """Not an Exception, so that no tool takes it for a failure to carry on from."""


def replay(lab: Lab, run_id: str) -> Replay:
    """Nothing is written: a tool that would change a record, or open a ticket, is stopped and skipped."""
    runs = Runs(lab.database)
    run = runs.get(run_id)
    view = replace(
        lab,
        database=lab.database.guarded(_refuse),
        question=run.question,
        evidence=[],
        notices=[],
        readable=State(**runs.state(run_id)).linked.paths if lab.readable is None else lab.readable,
    )
    calls = [_repeat(view, evidence) for evidence in run.evidence]
    unknown = ["The run is older than the recording of sources and settings."]
    return Replay(
        run=run.id, calls=calls, since=changes_since(lab, run.provenance) if run.provenance else unknown
    )


def _refuse(_connection: object) -> None:
    raise _Writes


def _repeat(lab: Lab, old: Evidence) -> Repeated:
    """Later calls see the new finding under the old id, so that a figure made from it is made afresh."""
    repeated = Repeated(evidence=old.id, tool=old.tool, outcome="skipped")
    if _of_a_program(old):
        repeated.note = "A model's program worked it out from the evidence before it."
        return repeated
    finding, noticed = old.finding, len(lab.notices)
    try:
        finding = with_names_quoted(lab, _call(lab, old))
    except (_Writes, NeedsReview):
        repeated.note = "It would write to the lab's records."
    except Exception as error:
        told = str(error) if isinstance(error, FabsleuthError) else f"{type(error).__name__}. See the log."
        repeated.outcome, repeated.note, finding = "failed", told, Finding(summary=told)
    else:
        repeated.changes = differences(old.finding, finding)
        repeated.outcome = "changed" if repeated.changes else "same"
        repeated.note = " ".join(lab.notices[noticed:])
    lab.evidence.append(old.model_copy(update={"finding": finding}))
    return repeated


def _call(lab: Lab, old: Evidence) -> Finding:
    declared = find_tool(old.tool)
    if declared.writes:
        raise _Writes
    if old.tool == "query_data":
        # The query that a model wrote then is run again, since another might ask for something else.
        language = "cypher" if HasGraph.met(lab) else "sql"
        return find_tool(language).call(lab, {"query": old.finding.sources[0].ref})
    return declared.call(lab, old.arguments)


def _of_a_program(evidence: Evidence) -> bool:
    """The code planner files its program's result under `calculate`, without that tool's `from` column."""
    return evidence.tool == "calculate" and "from" not in evidence.finding.rows[0]
