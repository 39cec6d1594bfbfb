"""What is loaded, how the lab is doing, and the API's reference."""

from collections import Counter
from importlib import metadata

from fastapi import APIRouter, Request, Response

from fabsleuth.ingest import KINDS
from fabsleuth.lab import AccessSettings
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.api.data import connector_health
from fabsleuth.web.api.reviews import Offset
from fabsleuth.web.choices import offered
from fabsleuth.web.rendering import render

PAGE = 100

router = APIRouter(dependencies=VIEWER)


@router.get("/data")
def data_page(
    request: Request, workspace: Opened, kind: str = "", name: str = "", offset: Offset = 0
) -> Response:
    loaded = workspace.sources()
    return render(
        request,
        "data.html",
        sources=[
            row for row in loaded if kind in ("", row["kind"]) and name.casefold() in row["name"].casefold()
        ],
        counts=Counter(row["kind"] for row in loaded),
        access=workspace.lab.settings.section("access", AccessSettings),
        kinds=KINDS,
        kind=kind,
        name=name,
        offset=offset,
        size=PAGE,
    )


@router.get("/status")
def status_page(request: Request, workspace: Opened) -> Response:
    return render(
        request,
        "status.html",
        usage=workspace.usage(),
        ratings=[rating.model_dump() | rating.configuration for rating in workspace.ratings.recent()],
        models=offered(workspace.lab.settings).models,
        version=metadata.version("fabsleuth"),
    )


@router.get("/status/connectors")
def connectors(request: Request, workspace: Opened) -> Response:
    return render(request, "parts/connectors.html", rows=connector_health(workspace))


@router.get("/docs")
def api_reference(request: Request) -> Response:
    document = request.app.openapi()
    operations = [
        operation | {"method": method.upper(), "path": path, "tag": operation["tags"][0]}
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    return render(request, "api.html", operations=operations, schemas=document["components"]["schemas"])
