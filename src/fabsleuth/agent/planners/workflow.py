"""`workflow`: the model writes a workflow like the lab's own. It runs, and is kept for confirming."""

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.literals import written_query
from fabsleuth.agent.opening import Opening, pursue
from fabsleuth.agent.planners.conclusion import conclude
from fabsleuth.agent.planners.offers import is_small
from fabsleuth.agent.teaching.drafting import Drafter, store_draft
from fabsleuth.agent.tools.data_agent import WRITTEN_BY_A_MODEL
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.run import Claim, Step
from fabsleuth.models.chat import Chat


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    lab, linked, question = executor.lab, executor.state.linked, executor.run.question
    answered_by = library(lab).workflows.get(linked.workflow or "")
    if answered_by and answered_by.taught and not opening.refusal:
        return conclude(executor, chat, opening)

    # Stored with the run, so that a resumed run carries out the same workflow.
    state = executor.state.planner
    if "workflow" not in state:
        written = Drafter(executor, chat, opening.task).write()
        state |= {"workflow": written.model_dump(mode="json"), "ref": store_draft(lab, question, written).ref}
        steps = "; ".join(f"{step.task} ({step.tool or 'gap'})" for step in written.steps)
        executor.record(Step(kind="plan", title=f"Workflow {state['ref']}: {steps}", details=dict(state)))
    workflow = Workflow.model_validate(state["workflow"])

    own = Opening(opening.task, opening.intent, [])
    outcome = pursue(executor, own, question, linked, [workflow])
    if not is_small(chat):
        executor.state.deliberate += [item.id for item in outcome.evidence]
    own.notes += [outcome.refusal] if outcome.refusal else []
    own.notes += [WRITTEN_BY_A_MODEL] if any(map(written_query, outcome.evidence)) else []
    opening.notes += [note for note in own.notes if note not in (*opening.notes, opening.refusal)]
    ref = state["ref"]
    lab.notice(
        f"The workflow is kept as draft {ref}: `fabsleuth workflows show {ref}`, then `confirm {ref}`."
    )
    return conclude(executor, chat, opening)
