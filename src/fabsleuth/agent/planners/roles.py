"""Specialists: a brief and a set of tools each."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners.loop import Loop
from fabsleuth.agent.planners.offers import is_small, working_tools
from fabsleuth.core.errors import UsageError
from fabsleuth.core.run import Step
from fabsleuth.core.tool import Tool
from fabsleuth.models.chat import Chat

TURNS = 3


class _Role(BaseModel, extra="forbid"):
    brief: str
    tools: list[str]


@dataclass(frozen=True)
class Specialist:
    name: str
    brief: str
    tools: list[Tool]

    def work(self, executor: Executor, chat: Chat, task: str) -> None:
        """Gather evidence for a task, with a model of its own if the role has one."""
        executor.record(Step(kind="plan", title=f"To the {self.name} specialist: {task[:200]}"))
        own = executor.lab.chat(self.name) if self.name in executor.lab.settings.roles else None
        with executor.agent(self.name):
            Loop(executor, own or chat, task, self.tools, role=f"Your part: {self.brief}").gather(TURNS)


def specialists(executor: Executor, opening: Opening) -> dict[str, Specialist]:
    """Those with a tool that works in this lab, the one with the likeliest tool first."""
    own = executor.lab.root / "roles.toml"
    path = own if own.is_file() else Path(__file__).with_name("roles.toml")
    try:
        roles = TypeAdapter(dict[str, _Role]).validate_python(tomllib.loads(path.read_text("utf-8-sig")))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    tools = working_tools(executor, opening.shortlist)
    team = [
        Specialist(name, role.brief, [tool for tool in tools if _belongs(tool, role)])
        for name, role in roles.items()
    ]
    able = sorted(
        (member for member in team if member.tools), key=lambda member: tools.index(member.tools[0])
    )
    return {member.name: member for member in able}


def most_rounds(executor: Executor, opening: Opening, chat: Chat) -> int:
    """A small model seldom says that the work is done, even where the opening has settled the question."""
    return 1 if opening.settled and is_small(chat) else executor.settings.rounds


def introduce(team: dict[str, Specialist]) -> str:
    return "\n".join(f"- {member.name}: {member.brief}" for member in team.values())


def one_of(names: Iterable[str]) -> Any:
    """The type of a field that holds one of these names."""
    return Literal[tuple(names)]


def _belongs(tool: Tool, role: _Role) -> bool:
    return tool.name in role.tools or tool.function.__module__.startswith(tuple(role.tools))
