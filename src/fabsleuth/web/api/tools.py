"""Every tool, and the wafer maps that the pages draw."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Response
from pydantic import TypeAdapter

from fabsleuth.core.errors import UsageError
from fabsleuth.core.export import RowsForm
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import Offer, Tool, find_tool
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.spatial.grids import Grid, wafer_grids
from fabsleuth.web.access import VIEWER, Caller, Opened, require
from fabsleuth.web.api.files import download_rows
from fabsleuth.web.findings import kept

router = APIRouter(prefix="/api", tags=["Tools"], dependencies=VIEWER)


def _named(name: str) -> Tool:
    try:
        return find_tool(name)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None


NamedTool = Annotated[Tool, Depends(_named)]


async def _permitted(tool: NamedTool, user: Caller) -> Tool:
    require(user, "engineer" if tool.writes else "viewer")
    return tool


PermittedTool = Annotated[Tool, Depends(_permitted)]
Arguments = Annotated[dict[str, Any], Body(default_factory=dict)]


@router.get("/tools")
def list_tools(workspace: Opened) -> list[Offer]:
    """Every tool, with the schema of its arguments."""
    return [tool.offer(workspace.lab) for tool in workspace.tools()]


@router.post("/tools/{name}")
def call_tool(workspace: Opened, tool: PermittedTool, arguments: Arguments) -> Finding:
    """Call a tool with a JSON object of arguments. One that writes needs the engineer role."""
    return workspace.tool(tool.name, **arguments)


@router.post("/tools/{name}/rows")
def tool_rows(
    workspace: Opened, tool: PermittedTool, arguments: Arguments, form: RowsForm = "csv"
) -> Response:
    """Call a tool, and get its rows as a file."""
    return download_rows(tool.name, workspace.tool(tool.name, **arguments).rows, form)


@router.get("/maps", response_model=list[Grid])
def wafer_maps(
    workspace: Opened,
    lots: Annotated[list[str], Query(default_factory=list)],
    wafers: Annotated[list[str], Query(default_factory=list)],
    products: Annotated[list[str], Query(default_factory=list)],
    stage: str | None = None,
    bin_kind: BinKind = "hard",
    first_pass: bool = False,
) -> Response:
    """Each wafer's dies and their bins, as a grid."""
    scope = Scope(lots=lots, wafers=wafers, products=products, stage=stage)
    content = kept(
        workspace.lab,
        ("maps", scope.model_dump_json(), bin_kind, first_pass),
        lambda: TypeAdapter(list[Grid]).dump_json(wafer_grids(workspace.lab, scope, bin_kind, first_pass)),
    )
    return Response(content, media_type="application/json")
