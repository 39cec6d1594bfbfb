"""Runs an app on an address, behind the gate, with health and readiness endpoints."""

import sqlalchemy as sa
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from fabsleuth.core.errors import Unavailable
from fabsleuth.serving.gate import Gate
from fabsleuth.serving.size import naming_the_limit
from fabsleuth.store.database import workspace_format
from fabsleuth.workspace import Workspace

SHUTDOWN_SECONDS = 20


def guarded(app: Starlette, workspace: Workspace, host: str) -> ASGIApp:
    def alive(request: Request) -> JSONResponse:
        return JSONResponse({"status": "alive"})

    def ready(request: Request) -> JSONResponse:
        try:
            workspace.lab.database.rows(sa.select(workspace_format))
        except (Unavailable, sa.exc.SQLAlchemyError):
            return JSONResponse({"status": "the database does not answer"}, 503)
        return JSONResponse({"status": "ready"})

    app.router.routes[:0] = [Route("/healthz", alive), Route("/readyz", ready)]
    return Gate(naming_the_limit(app), workspace, host)


def serve(app: ASGIApp, host: str, port: int) -> None:
    """Until Ctrl+C or SIGTERM, after which requests under way get time to finish."""
    uvicorn.run(app, host=host, port=port, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
