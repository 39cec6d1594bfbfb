"""Grows a lab's first examples from its scope description."""

from typing import Annotated

from pydantic import BaseModel, Field

from fabsleuth.agent.planners.observations import clip
from fabsleuth.agent.teaching.drafting import drafter_for, lab_scope, planner_model
from fabsleuth.agent.teaching.lessons import Lesson, Lessons, own_team
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import UsageError
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab
from fabsleuth.models.prompts import prompt
from fabsleuth.testdata.catalogue import catalogue

LEVELS = ("simple", "moderate", "complex", "multi-goal")
MOST_A_LEVEL = 10
_EARLIER_SHOWN = 12


class Questions(BaseModel):
    questions: list[Annotated[str, Field(min_length=1, max_length=240)]] = Field(min_length=1)


def propose(lab: Lab, each_level: int) -> list[Lesson]:
    """Store new questions at each level. One that was proposed or rejected before is left out."""
    if not 1 <= each_level <= MOST_A_LEVEL:
        raise UsageError(f"Ask for 1 to {MOST_A_LEVEL} questions a level.")
    chat, store = planner_model(lab), Lessons(lab)
    lots = f" Its lots include {listing(named)}." if (named := catalogue(lab).lots[-3:]) else ""
    scope = clip(lab_scope(lab), chat.endpoint.window // 8) + lots
    instructions = prompt(lab.root, "workflow_questions", scope=scope)
    schema = Questions.model_json_schema()
    schema["properties"]["questions"] |= {"minItems": each_level, "maxItems": each_level}
    team = own_team(lab)
    known, proposed = [lesson.question for lesson in store.all()], []
    for level in LEVELS:
        earlier = [f"Earlier: {clip(question, 50)}" for question in known[-_EARLIER_SHOWN:]]
        asked = "\n".join([*earlier, f"Write {each_level} at the level: {level}."])
        for question in chat.ask(instructions, asked, Questions, schema=schema).questions[:each_level]:
            if question.casefold() not in map(str.casefold, known):
                known.append(question)
                unwritten = Workflow(name="proposed", examples=[])
                lesson = Lesson(
                    question=question, team=team, status="proposed", level=level, workflow=unwritten
                )
                proposed.append(store.save(lesson))
    return proposed


def accept(lab: Lab, lesson: Lesson) -> Lesson:
    """Write the question's workflow with the examples so far in the prompt, and add it to them."""
    if lesson.status != "proposed":
        raise UsageError(f"Workflow {lesson.ref} is not a proposed question: its status is {lesson.status}.")
    workflow = drafter_for(lab, lesson.question).write()
    return Lessons(lab).save(lesson.model_copy(update={"workflow": workflow, "status": "example"}))
