"""Puts the web app together."""

from fastapi import Body, FastAPI, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.run import Run
from fabsleuth.serving.server import guarded
from fabsleuth.workspace import Workspace


def web_app(opened: Workspace, host: str) -> ASGIApp:
    app = FastAPI(title="fabsleuth", docs_url=None, redoc_url=None)
    workspace = opened.confined()

    @app.post("/api/ask")
    def ask(question: str = Body(embed=True)) -> Run:
        return workspace.ask(question)

    @app.exception_handler(FabsleuthError)
    def refused(request: Request, error: FabsleuthError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 400)

    return guarded(app, opened, host)
