"""The lab's own workflows, and the API that is distilled from them."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Response

from fabsleuth.agent.answering import LONGEST_QUESTION
from fabsleuth.agent.teaching.api import Api
from fabsleuth.agent.teaching.lessons import Lesson, Status
from fabsleuth.core.errors import UsageError
from fabsleuth.core.run import Run
from fabsleuth.web.access import ENGINEER, VIEWER, Caller, Opened
from fabsleuth.web.api.files import download

Text = Annotated[str, Body(embed=True)]

router = APIRouter(prefix="/api", tags=["Workflows"])


def _lesson(workspace: Opened, ref: str) -> Lesson:
    try:
        return workspace.workflows.get(ref)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None


StoredLesson = Annotated[Lesson, Depends(_lesson)]


@router.get("/workflows", dependencies=VIEWER)
def list_workflows(workspace: Opened, status: Status | None = None) -> list[Lesson]:
    """The lab's own workflows, the newest first."""
    return workspace.workflows.all(status)


@router.post("/workflows", dependencies=ENGINEER, status_code=201)
def add_workflow(workspace: Opened, user: Caller, name: Text, toml: Text) -> Lesson:
    """Import a workflow, as confirmed."""
    return workspace.workflows.add(toml, name, by=user.name)


@router.post("/drafts", dependencies=ENGINEER, status_code=201)
def draft_workflows(
    workspace: Opened,
    question: Annotated[str, Body(max_length=LONGEST_QUESTION)],
    variants: Annotated[int, Body(ge=1, le=5)] = 1,
) -> list[Lesson]:
    """Have the model draft workflows for a question."""
    return workspace.workflows.draft(question, variants)


@router.get("/workflows/{ref}", dependencies=VIEWER)
def get_workflow(lesson: StoredLesson) -> Lesson:
    """One of the lab's workflows, or a built-in one."""
    return lesson


@router.get("/workflows/{ref}/toml", dependencies=VIEWER)
def export_workflow(lesson: StoredLesson) -> Response:
    """A workflow's file."""
    return download(f"{lesson.workflow.name}.toml", lesson.toml.encode())


@router.put("/workflows/{ref}", dependencies=ENGINEER)
def edit_workflow(workspace: Opened, lesson: StoredLesson, toml: Text) -> Lesson:
    """Replace a workflow by this TOML."""
    return workspace.workflows.edit(lesson.ref, toml)


@router.post("/workflows/{ref}/confirm", dependencies=ENGINEER)
def confirm_workflow(
    workspace: Opened,
    user: Caller,
    lesson: StoredLesson,
    name: Annotated[str | None, Body(embed=True)] = None,
) -> Lesson:
    """Put a workflow in the library, so that the playbook answers its kind of question."""
    return workspace.workflows.confirm(lesson.ref, name, by=user.name)


@router.post("/workflows/{ref}/accept", dependencies=ENGINEER)
def accept_question(workspace: Opened, lesson: StoredLesson) -> Lesson:
    """Have the model write the workflow of a proposed question."""
    return workspace.workflows.accept(lesson.ref)


@router.post("/workflows/{ref}/reject", dependencies=ENGINEER)
def reject_workflow(workspace: Opened, lesson: StoredLesson) -> Lesson:
    """Reject a draft, or take a workflow out of the library."""
    return workspace.workflows.reject(lesson.ref)


@router.post("/workflows/{ref}/run", dependencies=VIEWER)
def run_workflow(
    workspace: Opened,
    lesson: StoredLesson,
    about: Annotated[str, Body(embed=True, max_length=LONGEST_QUESTION)] = "",
) -> Run:
    """Run a confirmed workflow, with no model, on what `about` names."""
    return workspace.workflows.run(lesson.ref, about)


@router.get("/distilled", dependencies=VIEWER)
def distilled_api(workspace: Opened) -> Api:
    """The functions that the workflows call for, the most wanted first."""
    return workspace.workflows.api()


@router.post("/distilled", dependencies=ENGINEER)
def distill(workspace: Opened) -> Api:
    """Distill the steps that were stored since the last time."""
    return workspace.workflows.distill()
