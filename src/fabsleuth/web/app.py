"""Puts the web app together: pages, REST and MCP, behind the gate."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from importlib import metadata
from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from fabsleuth import takeover
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.errors import CannotAnswer, FabsleuthError, InputError, Unavailable, UsageError
from fabsleuth.core.finding import Row
from fabsleuth.lab import AccessSettings
from fabsleuth.mcp.server import http_app
from fabsleuth.serving.server import guarded
from fabsleuth.serving.size import LARGEST_BODY
from fabsleuth.web import login
from fabsleuth.web.api import data, files, reviews, runs, tools, workflows
from fabsleuth.web.asking import Asking
from fabsleuth.web.headers import with_headers
from fabsleuth.web.pages import ask, inspection, jobs, yields
from fabsleuth.web.pages import data as data_pages
from fabsleuth.web.pages import tools as tool_pages
from fabsleuth.web.pages import workflows as workflow_pages
from fabsleuth.web.rendering import render
from fabsleuth.workspace import Workspace

# Tools and MCP questions that wait for a model each hold a thread, and pages must still get one.
THREADS = 400
_STATUS = {UsageError: 400, CannotAnswer: 404, InputError: 422, Unavailable: 503}

_log = logging.getLogger(__name__)


def web_app(workspace: Workspace, host: str) -> ASGIApp:
    return with_headers(guarded(routed_app(workspace), workspace, host))


def routed_app(opened: Workspace) -> FastAPI:
    """The routes alone. They rely on the gate to say who is calling."""
    workspace, mcp = opened.confined(), http_app(opened)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        warming = asyncio.create_task(anyio.to_thread.run_sync(_warm_up, workspace))
        stop = threading.Event()
        working = asyncio.create_task(
            anyio.to_thread.run_sync(takeover.keep_working, opened.lab, stop, _note_taken)
        )
        try:
            async with mcp.router.lifespan_context(mcp):
                yield
        finally:
            stop.set()
        await working
        workspace.lab.shared(Asking).hand_over(workspace)
        await warming

    app = FastAPI(
        title="fabsleuth",
        version=metadata.version("fabsleuth"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        max_body_size=LARGEST_BODY,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.workspace = workspace
    for api in (runs, tools, data, reviews, workflows, files):
        app.include_router(api.router)
    megabytes = workspace.lab.settings.section("access", AccessSettings).upload_megabytes
    app.include_router(data.upload_router, max_body_size=megabytes * 2**20)
    for page in (login, ask, yields, jobs, inspection, data_pages, tool_pages, workflow_pages):
        app.include_router(page.router, include_in_schema=False)
    app.router.routes.extend(mcp.routes)
    app.add_route("/static/vega.js", _chart_library, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("fabsleuth.web", "static")]))
    app.add_middleware(GZipMiddleware, minimum_size=50_000, compresslevel=1)
    for kind in (FabsleuthError, HTTPException, RequestValidationError, UnicodeEncodeError):
        app.add_exception_handler(kind, _explain)
    return app


def _note_taken(row: Row) -> None:
    # A run's message is the start of its answer, which is content.
    message = "" if row["kind"] == "run" else f" {row['message']}"
    _log.warning("%s: %s %s.%s", row["status"], row["kind"], row["subject"], message)


def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status = 422
        message = "; ".join(map(_problem, error.errors()))
    elif isinstance(error, UnicodeEncodeError):
        status, message = 400, "The request holds text that is not valid Unicode."
    else:
        status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 400)
        message = str(error)
    if "text/html" in request.headers.get("accept", ""):
        page = render(request, "error.html", status, message=message, code=status)
        page.headers.update(headers or {})
        return page
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


def _problem(item: Mapping[str, Any]) -> str:
    if item["type"] == "json_invalid" or tuple(item["loc"]) == ("body",):
        return "The body must be a JSON object, sent as Content-Type: application/json."
    return f"{item['loc'][-1]}: {item['msg']}"


def _chart_library(_request: Request) -> Response:
    return Response(_bundle(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


@cache
def _bundle() -> str:
    import vl_convert

    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def _warm_up(workspace: Workspace) -> None:
    """Do at the start what the first visitor would otherwise wait for."""
    try:
        runs.list_examples(workspace)
        library(workspace.lab).rank("yield")
        yields.overview(workspace)
        _bundle()
    except FabsleuthError as error:
        _log.warning("%s", error)
