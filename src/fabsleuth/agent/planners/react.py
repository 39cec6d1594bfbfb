"""`react`: the model calls tools one turn at a time, and then words the answer."""

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners.conclusion import conclude, intent_brief
from fabsleuth.agent.planners.loop import Loop
from fabsleuth.agent.planners.offers import working_tools
from fabsleuth.core.run import Claim
from fabsleuth.models.chat import Chat


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    tools = working_tools(executor, opening.shortlist)
    role = intent_brief(executor, opening)
    draft = Loop(executor, chat, opening.task, tools, role, settled=opening.settled).run()
    return conclude(executor, chat, opening, draft)
