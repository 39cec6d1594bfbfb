"""`plan`: the model writes all the tool calls at once, and they are checked before any runs."""

from typing import Any

from pydantic import BaseModel

from fabsleuth.agent.executor import Call, Executor
from fabsleuth.agent.linked import Linked
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners import offers
from fabsleuth.agent.planners.conclusion import conclude
from fabsleuth.agent.planners.proposal import propose
from fabsleuth.agent.workflows.running import check_steps, run_workflow
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.run import Claim
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt


class Plan(BaseModel):
    steps: list[Call]

    def __str__(self) -> str:
        return "\n".join(f"{number}. {step}" for number, step in enumerate(self.steps, 1))

    def as_steps(self) -> list[WorkflowStep]:
        return [WorkflowStep(tool=step.tool, arguments=step.arguments) for step in self.steps]


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    tools = offers.shortlist(offers.working_tools(executor, opening.shortlist), chat)
    small = offers.is_small(chat)
    steps: dict[str, Any] = {"type": "array", "items": offers.call_schema(executor, tools, narrow=small)}
    steps |= {"minItems": 0 if executor.run.evidence else 1, "maxItems": 2 if small else 12}
    schema = {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}
    listed = offers.headlines(tools) if small else offers.signatures(executor, tools)
    instructions = prompt(executor.lab.root, "plan", tools=listed)

    written = propose(
        executor,
        chat,
        instructions,
        opening.task,
        Plan,
        lambda new: check_steps(executor.lab, new.as_steps()),
        schema,
    )
    if executor.settings.dry_run:
        return []
    workflow = Workflow(name="plan", steps=written.as_steps(), examples=[])
    outcome = run_workflow(executor, workflow, Linked(), executor.run.question, by_model=True)
    if outcome.refusal:
        executor.lab.notice(f"The plan stopped early. {outcome.refusal}")
    return conclude(executor, chat, opening)
