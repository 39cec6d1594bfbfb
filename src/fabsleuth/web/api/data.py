"""Loading and removing files, and the state of the lab."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.finding import Row
from fabsleuth.core.loading import LoadReport
from fabsleuth.knowledge.connectors.health import Health, check_all
from fabsleuth.web import uploads
from fabsleuth.web.access import ADMIN, ENGINEER, VIEWER, Opened

PROGRESS_SECONDS = 0.25
_RAW_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}

router = APIRouter(prefix="/api", tags=["Data"])
# Apart, because its bodies have a limit of their own.
upload_router = APIRouter(prefix="/api", tags=["Data"])


class Upload(BaseModel):
    path: str


class Load(BaseModel, extra="forbid"):
    paths: list[str] = Field(min_length=1, description="Uploads, or paths under `[access] folders`.")
    kind: str | None = Field(None, description="For a table whose kind is not recognised.")


def _paths(workspace: Opened, load: Load) -> list[Path]:
    return [uploads.loadable(workspace.lab, name) for name in load.paths]


Paths = Annotated[list[Path], Depends(_paths)]


@upload_router.put("/uploads/{name}", status_code=201, dependencies=ENGINEER, openapi_extra=_RAW_BODY)
async def upload(request: Request, workspace: Opened, name: str) -> Upload:
    """Keep the body as a file in the workspace. Give its `path` to /api/ingest to load it."""
    return Upload(path=await uploads.receive(workspace.lab, name, request.stream()))


@router.post("/ingest", dependencies=ENGINEER)
def ingest(workspace: Opened, load: Load, paths: Paths) -> LoadReport:
    """Load files and folders of any supported kind."""
    return workspace.ingest(*paths, kind=load.kind)


@router.post("/ingest/events", dependencies=ENGINEER, response_class=EventSourceResponse)
async def ingest_events(workspace: Opened, load: Load, paths: Paths) -> AsyncIterable[ServerSentEvent]:
    """Load files, with server-sent events: `progress` as it goes, then one `report` or `error`."""
    latest: Row = {}

    def progress(what: str, done: float, total: float) -> None:
        latest.update(what=what, done=done, total=total)

    loading = asyncio.create_task(
        run_in_threadpool(workspace.ingest, *paths, kind=load.kind, progress=progress)
    )
    while not loading.done():
        await asyncio.wait([loading], timeout=PROGRESS_SECONDS)
        if latest:
            yield ServerSentEvent(event="progress", data=dict(latest))
    try:
        yield ServerSentEvent(event="report", data=loading.result())
    except FabsleuthError as error:
        yield ServerSentEvent(event="error", data={"error": str(error)})


@router.get("/sources", dependencies=VIEWER)
def list_sources(workspace: Opened, kind: str | None = None) -> list[Row]:
    """The loaded files, the latest first."""
    return workspace.sources(kind)


@router.delete("/sources/{source_id}", dependencies=ADMIN)
def remove_source(workspace: Opened, source_id: int) -> list[Row]:
    """Take a file's data out of the workspace."""
    return workspace.remove_sources(str(source_id))


@router.get("/connectors", dependencies=VIEWER)
def connector_health(workspace: Opened) -> list[Health]:
    """Try each configured connector."""
    return check_all(workspace.lab)
