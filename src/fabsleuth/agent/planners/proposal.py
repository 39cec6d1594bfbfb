"""A plan or a program that a model writes whole, and that code checks before any of it runs."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.planners.loop import situation
from fabsleuth.core.run import Step
from fabsleuth.models.chat import Chat

Shape = TypeVar("Shape", bound=BaseModel)


def propose(
    executor: Executor,
    chat: Chat,
    instructions: str,
    task: str,
    shape: type[Shape],
    check: Callable[[Shape], None],
    schema: dict[str, Any] | None = None,
) -> Shape:
    """The checked proposal. It is stored with the run, so a resumed run carries out the same one."""
    state = executor.state.planner
    if "proposal" not in state:
        written = chat.ask(instructions, situation(executor, chat, task), shape, check=check, schema=schema)
        state |= {"proposal": written.model_dump(mode="json"), "shown": str(written)}
        executor.record(
            Step(kind="plan", title=f"Planned: {' '.join(str(written).split())}", details=dict(state))
        )
    return shape.model_validate(state["proposal"])
