"""What the lab has taught: each question with its thought, its workflow and the team that asked.

A confirmed workflow is its file in the workspace's `workflows` folder, which people may also edit by hand.
"""

import re
import tomllib
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
import tomli_w
from pydantic import BaseModel, Field, ValidationError, computed_field

from fabsleuth.agent.workflows.library import read_workflow
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.settings import Section
from fabsleuth.core.tool import describe_invalid
from fabsleuth.core.wording import unknown
from fabsleuth.lab import Lab
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.database import now
from fabsleuth.store.tables.workflows import lessons

Status = Literal["proposed", "rejected", "example", "draft", "confirmed"]
MOST_CHARACTERS = 200_000
NAME = r"[a-z][a-z0-9_]{0,59}"


class TeachingSettings(Section):
    """`[teaching]`.

    Attributes:
        team: Who is asking, for the distilled API's measure of demand.
        thoughts: The most for one workflow; 0 turns them off. By default 2 for a small model, else 4.
    """

    team: str = ""
    thoughts: int | None = Field(None, ge=0, le=10)


class Lesson(BaseModel):
    """
    Attributes:
        id: None for a file that was put in the folder by hand.
        status: A bootstrap question is `proposed`, then `rejected` or an `example`. Any other is a `draft`.
        level: How hard a bootstrap question is meant to be.
    """

    id: int | None = None
    created_at: datetime = Field(default_factory=now)
    question: str
    team: str = ""
    status: Status = "draft"
    level: str = ""
    confirmed_by: str = ""
    workflow: Workflow

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ref(self) -> str:
        """What to call it by: its name once it is confirmed, and until then its number."""
        return self.workflow.name if self.status == "confirmed" else str(self.id)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gaps(self) -> list[str]:
        return [step.task for step in self.workflow.steps if step.tool is None]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def in_playbook(self) -> bool:
        return self.status == "confirmed" and not self.gaps

    @property
    def toml(self) -> str:
        return as_toml(self.workflow)


class Lessons:
    def __init__(self, lab: Lab) -> None:
        self._database = lab.database
        self._folder = lab.root / "workflows"

    def all(self) -> list[Lesson]:
        """Oldest first. A confirmed workflow whose file was deleted is a draft again."""
        files = {flow.name: flow for flow in self._files().values()}
        found = [Lesson(**row) for row in self._database.rows(sa.select(lessons).order_by(lessons.c.id))]
        for lesson in reversed(found):
            if lesson.status == "confirmed":
                lesson.status = "confirmed" if lesson.workflow.name in files else "draft"
                lesson.workflow = files.pop(lesson.workflow.name, lesson.workflow)
        return found + [
            Lesson(question=next(iter(flow.examples), ""), status="confirmed", workflow=flow)
            for flow in files.values()
        ]

    def get(self, ref: str | int) -> Lesson:
        every = self.all()
        for lesson in every:
            if str(ref) in (lesson.ref, str(lesson.id)):
                return lesson
        raise UsageError(unknown("workflow", str(ref), [lesson.ref for lesson in every]))

    def save(self, lesson: Lesson) -> Lesson:
        values: dict[str, Any] = {name: getattr(lesson, name) for name in lessons.c.keys() if name != "id"}  # noqa: SIM118
        values["workflow"] = lesson.workflow.model_dump(mode="json", exclude_defaults=True)
        with self._database.write() as connection:
            if lesson.id is None:
                lesson.id = connection.scalar(lessons.insert().values(values).returning(lessons.c.id))
            else:
                connection.execute(lessons.update().where(lessons.c.id == lesson.id).values(values))
            if lesson.status == "confirmed":
                with whole_file(self.path(lesson.workflow.name)) as partial:
                    partial.write_text(lesson.toml, "utf-8")
        return lesson

    def path(self, name: str) -> Path:
        """The file of a workflow. One that was written by hand need not be named after it."""
        if found := [file for file, flow in self._files().items() if flow.name == name]:
            return found[-1]
        if not re.fullmatch(NAME, name):
            raise UsageError(f'"{name}" cannot name a workflow: use up to 60 small letters, digits and "_".')
        return self._folder / f"{name}.toml"

    def _files(self) -> dict[Path, Workflow]:
        return {file: read_workflow(file) for file in sorted(self._folder.glob("*.toml"))}


def own_team(lab: Lab) -> str:
    return lab.settings.section("teaching", TeachingSettings).team


def as_toml(workflow: Workflow) -> str:
    """Each step is a table of its own, where tomli-w would put short ones on one line."""
    fields = workflow.model_dump(mode="json", exclude_defaults=True)
    steps = [
        step | {"arguments": {k: v for k, v in step["arguments"].items() if v is not None}}
        if "arguments" in step
        else step
        for step in fields.pop("steps", [])
    ]
    tables = (
        tomli_w.dumps({"steps": step}, multiline_strings=True).replace("[steps]", "[[steps]]", 1)
        for step in steps
    )
    return "\n".join(
        [tomli_w.dumps(fields), *(t if t.startswith("[[") else f"[[steps]]\n{t}" for t in tables)]
    )


def from_toml(text: str, name: str) -> Workflow:
    """A workflow from the text of its file. `name` counts where the text gives none."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"A workflow has at most {MOST_CHARACTERS:,} characters.")
    try:
        return Workflow.model_validate({"name": name} | tomllib.loads(text.removeprefix("\ufeff")))
    except ValidationError as error:
        raise InputError(f"Workflow {name}: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InputError(f"Workflow {name} is not valid TOML: {error}") from None
