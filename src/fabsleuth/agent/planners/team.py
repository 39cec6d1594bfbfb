"""`team`: a manager hands work to specialists, and a critic checks the result."""

from pydantic import BaseModel, Field, create_model

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners.conclusion import conclude
from fabsleuth.agent.planners.loop import situation
from fabsleuth.agent.planners.roles import Specialist, introduce, most_rounds, one_of, specialists
from fabsleuth.core.run import Claim, Step
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt


class Critique(BaseModel):
    complete: bool
    missing: str = Field("", max_length=200)


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    team, rounds = specialists(executor, opening), most_rounds(executor, opening, chat)
    done: list[str] = executor.state.planner.setdefault("done", [])
    if order := executor.settings.team_order:
        if strangers := set(order) - team.keys():
            executor.lab.notice(f"No working specialist is called {', '.join(sorted(strangers))}.")
        for name in [name for name in order if name in team and name not in done]:
            team[name].work(executor, chat, opening.task)
            done.append(name)
    else:
        _manage(executor, chat, team, opening.task, rounds)

    if not executor.limit_reached():
        critic = executor.lab.chat("critic") or chat
        critique = critic.ask(
            prompt(executor.lab.root, "critic"), situation(executor, critic, opening.task), Critique
        )
        executor.record(
            Step(kind="plan", title=f"The critic: {'complete' if critique.complete else critique.missing}")
        )
        if not critique.complete:
            _manage(executor, chat, team, f"{opening.task} (Still missing: {critique.missing})", rounds)
    return conclude(executor, chat, opening)


def _manage(executor: Executor, chat: Chat, team: dict[str, Specialist], task: str, rounds: int) -> None:
    """Hand out work until the manager is satisfied, or an assignment brings nothing new."""
    done: list[str] = executor.state.planner["done"]
    instructions = prompt(executor.lab.root, "manager", roles=introduce(team))
    names = (*team, *(["nobody"] if executor.run.evidence or done else []))
    while len(done) < rounds and not executor.limit_reached():
        shape = create_model("Assignment", specialist=one_of(names), task=(str, Field(max_length=200)))
        given = chat.ask(instructions, situation(executor, chat, task, done), shape).model_dump()
        if given["specialist"] == "nobody":
            return
        known = len(executor.run.evidence)
        team[given["specialist"]].work(executor, chat, f"{given['task']} (This is for the question: {task})")
        done.append(f"{given['specialist']}: {given['task']}")
        if len(executor.run.evidence) == known:
            return
        names = (*team, "nobody")
