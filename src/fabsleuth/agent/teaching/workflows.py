"""`Workspace.workflows`. A `ref` is a confirmed workflow's name or a stored one's number."""

from __future__ import annotations

import getpass
from collections.abc import Callable
from typing import TYPE_CHECKING

from fabsleuth.agent.teaching import api, confirming, likeness
from fabsleuth.agent.teaching.api import Api, identifier
from fabsleuth.agent.teaching.lessons import Lesson, Lessons, from_toml, own_team
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.errors import UsageError
from fabsleuth.lab import Lab

if TYPE_CHECKING:
    from fabsleuth.core.run import Run, Step


class Workflows:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._lessons = Lessons(lab)

    def all(self, status: str | None = None) -> list[Lesson]:
        """The lab's own workflows, the newest first. Rejected ones are given only when asked for."""
        every = reversed(self._lessons.all())
        return [one for one in every if (one.status == status if status else one.status != "rejected")]

    def get(self, ref: str | int) -> Lesson:
        """One of the lab's workflows, or a built-in one."""
        found = library(self._lab).workflows.get(str(ref))
        if found and all(lesson.ref != ref for lesson in self._lessons.all()):
            return Lesson(question=found.examples[0], status="confirmed", workflow=found)
        return self._lessons.get(ref)

    def draft(self, question: str, variants: int = 1, team: str | None = None) -> list[Lesson]:
        """Have the model write workflows for a question, and store them. Only their queries are tried."""
        from fabsleuth.agent.teaching import drafting

        return drafting.variants(self._lab, question, variants, team)

    def edit(self, ref: str | int, text: str) -> Lesson:
        """Replace a workflow by this TOML."""
        lesson = self._lessons.get(ref)
        return confirming.revise(self._lab, lesson, from_toml(text, lesson.workflow.name))

    def confirm(self, ref: str | int, name: str | None = None, by: str | None = None) -> Lesson:
        """Put a workflow in the library."""
        lesson = self._lessons.get(ref)
        return confirming.confirm(self._lab, lesson, by or getpass.getuser(), name, lesson.workflow)

    def reject(self, ref: str | int) -> Lesson:
        return confirming.withdraw(self._lab, self._lessons.get(ref))

    def add(self, text: str, name: str, team: str | None = None, by: str | None = None) -> Lesson:
        """Import the TOML of a workflow as confirmed. `name` counts where the text gives none."""
        workflow = from_toml(text, identifier(name, ()))
        lesson = Lesson(
            question=next(iter(workflow.examples), ""), team=team or own_team(self._lab), workflow=workflow
        )
        return confirming.confirm(self._lab, lesson, by or getpass.getuser(), workflow.name, workflow)

    def run(self, ref: str | int, about: str = "", on_step: Callable[[Step], None] | None = None) -> Run:
        """Run a confirmed workflow, with no model, on what `about` names or else on its own question."""
        from fabsleuth.agent import answering

        lesson = self.get(ref)
        if lesson.status != "confirmed":
            raise UsageError(f"Workflow {ref} is not confirmed. Confirm it first.")
        question = about.strip() or lesson.question
        return answering.ask(self._lab, question, "playbook", on_step=on_step, workflow=lesson.workflow.name)

    def compare(self, first: str | int, second: str | int) -> likeness.Comparison:
        embedder = library(self._lab).embedder
        return likeness.compare(embedder, self.get(first).workflow, self.get(second).workflow)

    def propose(self, each_level: int = 2) -> list[Lesson]:
        """Have the model write questions from the lab's scope, to accept or reject."""
        from fabsleuth.agent.teaching import bootstrap

        return bootstrap.propose(self._lab, each_level)

    def accept(self, ref: str | int) -> Lesson:
        """Have the model write the workflow of a proposed question, as an example for later ones."""
        from fabsleuth.agent.teaching import bootstrap

        return bootstrap.accept(self._lab, self._lessons.get(ref))

    def distill(self) -> Api:
        """Specify functions for the steps stored since the last time, and write the `api` folder."""
        from fabsleuth.agent.teaching import distilling

        return distilling.distill(self._lab)

    def api(self) -> Api:
        """The API as last distilled, with today's demand."""
        return api.current(self._lab)
