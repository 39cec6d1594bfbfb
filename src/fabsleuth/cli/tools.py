"""Listing tools and calling one, with options derived from its declaration."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabsleuth.cli.common import (
    ExportOption,
    JsonOption,
    WorkspaceOption,
    export_rows,
    open_workspace,
    print_json,
    print_rows,
    say,
)
from fabsleuth.core.errors import CannotAnswer, UsageError

if TYPE_CHECKING:
    from fabsleuth.core.finding import Finding
    from fabsleuth.core.tool import Tool
    from fabsleuth.workspace import Workspace

FREE_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def tool(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="The tool. Without it, all are listed.")] = None,
    export: ExportOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    show_help: Annotated[bool, typer.Option("--help", help="Show this, or the tool's arguments.")] = False,
) -> None:
    """List the tools, or call one: tool NAME --argument VALUE…"""
    from fabsleuth.core.finding import Finding
    from fabsleuth.core.tool import find_tool

    if show_help:
        say(usage(find_tool(name)) if name else context.get_help())
        return
    with open_workspace(workspace) as opened:
        if name is None:
            _list_tools(opened, as_json)
            return
        try:
            finding = opened.tool(name, **parse_options(find_tool(name), context.args))
        except CannotAnswer as reason:
            finding = Finding(summary=str(reason))
        if export:
            export_rows(finding.rows, export)
        if as_json:
            print_json(finding)
            return
        say("\n\n".join(filter(None, [finding.summary, *finding.caveats])) + "\n")
        print_rows(finding.rows)
        print_files(opened, [finding])


def parse_options(declared: Tool, words: list[str]) -> dict[str, Any]:
    """`--name VALUE`, `--name=VALUE` or a bare `--flag`. A list is several values, or one with commas."""
    from fabsleuth.core.tool import takes_list

    given: dict[str, list[str]] = {}
    values = None
    for word in words:
        if word.startswith("--"):
            option, equals, value = word[2:].partition("=")
            values = given.setdefault(declared.argument_named(option.replace("-", "_")), [])
            values += [value] if equals else []
        elif values is None:
            raise UsageError(
                f'"{word}" needs an option before it. See: fabsleuth tool {declared.name} --help'
            )
        else:
            values.append(word)
    arguments: dict[str, Any] = {}
    for name, texts in given.items():
        annotation = declared.arguments.model_fields[name].annotation
        if not texts and annotation not in (bool, bool | None):
            raise UsageError(f"--{name.replace('_', '-')} needs a value.")
        if takes_list(annotation):
            arguments[name] = [item.strip() for text in texts for item in text.split(",")]
        else:
            arguments[name] = " ".join(texts) if texts else True
    return arguments


def usage(declared: Tool) -> str:
    lines = [f"fabsleuth tool {declared.name}", "", declared.description, ""]
    for name, about in declared.argument_notes().items():
        lines.append(f"  --{name.replace('_', '-'):<16} {about}")
    return "\n".join(lines)


def print_files(workspace: Workspace, findings: Iterable[Finding]) -> None:
    """Save the findings' charts as PNG, and list them with the other files that the tools made."""
    from fabsleuth.core.charts import to_png

    for finding in findings:
        for figure in finding.figures:
            saved = workspace.lab.artifacts.save(f"{figure.title}.png", to_png(figure), "image")
            say(f"Chart: {saved.path}", dim=True)
        for artifact in finding.artifacts:
            say(f"{artifact.label}: {artifact.path}", dim=True)


def _list_tools(workspace: Workspace, as_json: bool) -> None:
    if as_json:
        print_json([declared.offer(workspace.lab) for declared in workspace.tools()])
        return
    for declared in workspace.tools():
        say(f"{declared.name:<22}{declared.headline}", dim=declared.missing(workspace.lab) is not None)
