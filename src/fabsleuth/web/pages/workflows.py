"""Workflows, and the distilled API."""

from fastapi import APIRouter, Request, Response

from fabsleuth.agent.workflows.library import library
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.api.workflows import StoredLesson
from fabsleuth.web.choices import offered
from fabsleuth.web.rendering import render

router = APIRouter(dependencies=VIEWER)


@router.get("/workflows")
def workflow_list(request: Request, workspace: Opened) -> Response:
    lessons = workspace.workflows.all()
    own = {lesson.ref for lesson in lessons}
    return render(
        request,
        "workflows.html",
        lessons=lessons,
        built_in=[
            flow for flow in library(workspace.lab).workflows.values() if flow.steps and flow.name not in own
        ],
        has_model=offered(workspace.lab.settings).models[0] != "none",
    )


@router.get("/workflows/{ref}")
def workflow_page(request: Request, workspace: Opened, lesson: StoredLesson) -> Response:
    own = workspace.workflows.all() + workspace.workflows.all("rejected")
    return render(request, "workflow.html", lesson=lesson, is_own=lesson.ref in (one.ref for one in own))


@router.get("/distilled")
def distilled(request: Request, workspace: Opened) -> Response:
    return render(request, "distilled.html", api=workspace.workflows.api())
