"""FA jobs and documents."""

from fastapi import APIRouter, Request, Response

from fabsleuth.core.errors import FabsleuthError
from fabsleuth.imaging.library import find_image
from fabsleuth.knowledge.filters import JobFilters
from fabsleuth.knowledge.jobs import find_job
from fabsleuth.knowledge.needs import Documents, Jobs
from fabsleuth.lab import Lab
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.rendering import render

router = APIRouter(dependencies=VIEWER)


@router.get("/jobs")
def search(request: Request, workspace: Opened, query: str = "") -> Response:
    return render(
        request,
        "jobs.html",
        query=query.strip(),
        filters={
            name: value for name in JobFilters.model_fields if (value := request.query_params.get(name))
        },
        has_jobs=Jobs.met(workspace.lab),
        has_documents=Documents.met(workspace.lab),
    )


@router.get("/jobs/{job_id:path}")
def job_page(request: Request, workspace: Opened, job_id: str) -> Response:
    job = find_job(workspace.lab, job_id)
    return render(
        request,
        "job.html",
        job=job,
        images=[(image, _can_show(workspace.lab, image.path)) for image in job.images],
        documents=workspace.tool("get_job", job=job.id).rows[0].get("documents", []),
    )


def _can_show(lab: Lab, path: str) -> bool:
    try:
        find_image(lab, path)
    except FabsleuthError:
        return False
    return True
