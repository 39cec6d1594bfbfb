"""`roundtable`: the specialists message each other until one declares the work done."""

from pydantic import Field, create_model

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners.conclusion import conclude
from fabsleuth.agent.planners.loop import situation
from fabsleuth.agent.planners.roles import introduce, most_rounds, one_of, specialists
from fabsleuth.core.run import Claim
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt

EXPLORATORY = "Exploratory: specialists chose what to look at in an open discussion, so check that it fits."


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    opening.notes.append(EXPLORATORY)
    team, state = specialists(executor, opening), executor.state.planner
    said: list[str] = state.setdefault("said", [])
    state.setdefault("speaker", next(iter(team)))
    while len(said) < most_rounds(executor, opening, chat) and not executor.limit_reached():
        speaker = team[state["speaker"]]
        speaker.work(executor, chat, f"{opening.task} ({said[-1]})" if said else opening.task)
        others = {name: member for name, member in team.items() if member is not speaker}
        if not others or executor.limit_reached():
            break
        shape = create_model("Note", done=bool, to=one_of(others), text=(str, Field(max_length=200)))
        instructions = prompt(executor.lab.root, "roundtable", name=speaker.name, roles=introduce(others))
        note = chat.ask(instructions, situation(executor, chat, opening.task, said), shape).model_dump()
        if note["done"] or any(line.endswith(f": {note['text']}") for line in said):
            break
        said.append(f"{speaker.name} to {note['to']}: {note['text']}")
        state["speaker"] = note["to"]
    return conclude(executor, chat, opening)
