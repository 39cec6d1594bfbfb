"""A form for each tool, made from its declaration, and the panel that shows any tool's finding."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, get_args

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from fabsleuth.core.errors import CannotAnswer, FabsleuthError
from fabsleuth.core.tool import Tool, choices, takes_list
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.api.tools import NamedTool, PermittedTool
from fabsleuth.web.findings import finding_of
from fabsleuth.web.rendering import render

_TOPICS = {
    "testdata": "Test data",
    "knowledge": "Jobs and documents",
    "imaging": "Images",
    "agent": "Workspace",
}
_PROSE = ("query", "findings", "summary", "finding", "note")

router = APIRouter(dependencies=VIEWER)


class Panel(BaseModel):
    """`show` names the parts of the finding to show, and `columns` those of its rows. By default, all."""

    arguments: dict[str, Any] = {}
    show: list[Literal["lead", "summary", "figures", "rows", "sources"]] = []
    columns: list[str] = []


@dataclass(frozen=True)
class FormField:
    name: str
    control: Literal["select", "switch", "date", "prose", "text"]
    about: str
    options: list[Any]
    default: Any
    required: bool
    is_list: bool
    is_filter: bool


@router.get("/tools")
def tool_list(request: Request, workspace: Opened) -> Response:
    topics: dict[str, list[tuple[Tool, str | None]]] = {title: [] for title in _TOPICS.values()}
    for tool in workspace.tools():
        package = tool.function.__module__.removeprefix("fabsleuth.").partition(".")[0]
        topics.setdefault(_TOPICS.get(package, package.title()), []).append(
            (tool, tool.missing(workspace.lab))
        )
    return render(request, "tools.html", topics=topics)


@router.get("/tools/{name}")
def tool_form(request: Request, workspace: Opened, tool: NamedTool) -> Response:
    return render(request, "tool.html", tool=tool, fields=_fields(tool), missing=tool.missing(workspace.lab))


@router.post("/panels/{name}")
def panel(request: Request, workspace: Opened, tool: PermittedTool, wanted: Panel) -> Response:
    try:
        finding = finding_of(workspace, tool.name, **wanted.arguments)
    except FabsleuthError as error:
        return render(
            request, "parts/panel.html", reason=str(error), is_error=not isinstance(error, CannotAnswer)
        )
    if wanted.columns and isinstance(lot := wanted.arguments.get("lots"), str):
        # So that a row's test links to its distribution in this lot.
        finding = finding.model_copy(update={"rows": [{"lot": lot} | row for row in finding.rows]})
    return render(request, "parts/panel.html", tool=tool, finding=finding, wanted=wanted)


def _fields(tool: Tool) -> list[FormField]:
    filters = {name for group in tool.groups.values() for name in group.model_fields}
    return [
        FormField(
            name=name,
            control=_control(name, field.annotation),
            about=field.description or "",
            options=choices(field.annotation),
            default=None if field.is_required() else field.default,
            required=field.is_required(),
            is_list=takes_list(field.annotation),
            is_filter=name in filters and name not in ("lots", "wafers"),
        )
        for name, field in tool.arguments.model_fields.items()
    ]


def _control(name: str, annotation: Any) -> Literal["select", "switch", "date", "prose", "text"]:
    kinds = (annotation, *get_args(annotation))
    if choices(annotation) and not takes_list(annotation):
        return "select"
    return "switch" if bool in kinds else "date" if date in kinds else "prose" if name in _PROSE else "text"
