"""`replan`: write a short plan, carry out its first step, and revise the steps still to come."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.link import link
from fabsleuth.agent.opening import Opening, likely_tools
from fabsleuth.agent.planners import offers
from fabsleuth.agent.planners.conclusion import conclude, verify
from fabsleuth.agent.planners.loop import Loop, situation
from fabsleuth.core.run import Claim, Step
from fabsleuth.diagnosis.knowledge_base import methods_named
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt

MOST_STEPS = 15
TURNS_A_STEP = 3
_DESK_WORK = re.compile(
    r"(?i)\b(search|find|look up|list|get|read|diagnose|rank|count|explain|images?|jobs?|data)\b"
)


class Remaining(BaseModel):
    answered: bool
    steps: list[Annotated[str, Field(max_length=160)]] = Field(max_length=5)


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    root, state = executor.lab.root, executor.state.planner
    # The model is only ever asked for the steps to come, so it cannot rewrite these.
    done: list[str] = state.setdefault("done", [])
    bench: list[str] = state.setdefault("bench", [])
    tools = offers.working_tools(executor, opening.shortlist)
    instructions = prompt(root, "replan", tools=offers.headlines(offers.shortlist(tools, chat, 2)))
    if executor.settings.few_shot:
        instructions += f"\n\n{prompt(root, 'replan_examples')}"

    idle = 0
    while len(done) < MOST_STEPS and idle < 2 and not executor.limit_reached():
        remaining = chat.ask(
            instructions, situation(executor, chat, opening.task, done), Remaining, schema=_schema(chat)
        )
        bench += [step for step in remaining.steps if _is_bench_work(root, step) and step not in bench]
        steps = [step for step in remaining.steps if step not in (*done, *bench)]
        if executor.run.evidence and (remaining.answered or not steps):
            break
        step = steps[0] if steps else opening.task
        executor.record(Step(kind="plan", title=f"Step {len(done) + 1}: {step}", details={"to_do": steps}))
        known = len(executor.run.evidence)
        for_step = likely_tools(executor.lab, link(executor.lab, step))[:1]
        likely = (
            [*for_step, *opening.shortlist]
            if done
            else [*opening.shortlist[:1], *for_step, *opening.shortlist]
        )
        task = f"{step} (This is one step towards: {opening.task})"
        Loop(executor, chat, task, offers.working_tools(executor, likely)).gather(TURNS_A_STEP)
        done.append(step)
        idle = idle + 1 if len(executor.run.evidence) == known else 0

    advice = "\n".join(f"Hypothesis: At the bench, you could consider this: {step}" for step in bench)
    return conclude(executor, chat, opening) + (verify(executor, advice).claims if bench else [])


def _schema(chat: Chat) -> dict[str, Any]:
    """A small model writes markup and calls in place of tasks, unless it is held to plain words."""
    schema = Remaining.model_json_schema()
    if offers.is_small(chat):
        plain = {"type": "string", "pattern": "^[A-Z][a-z]+( [A-Za-z0-9-]{1,20}){2,12}$"}
        schema["properties"]["steps"] |= {"items": plain, "maxItems": 2}
    return schema


def _is_bench_work(root: Path, step: str) -> bool:
    return bool(methods_named(root, step)) and not _DESK_WORK.search(step)
