"""Templates. Everything that goes into one is escaped."""

import json
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from fabsleuth.core import wording
from fabsleuth.core.finding import heading
from fabsleuth.core.run import Run
from fabsleuth.web import tables

# No link, image or tag, whatever a model or a file wrote.
_markdown = MarkdownIt("zero", {"breaks": True}).enable(
    ["list", "code", "fence", "emphasis", "backticks", "escape", "newline"]
)


def answer(run: Run) -> Markup:
    """The answer as HTML, with each citation a link to its evidence."""
    known = {item.id for item in run.evidence}
    link = Markup('<a class="cite" href="/runs/{0}/evidence/{1}" data-evidence>{1}</a>')

    def cite(found: re.Match[str]) -> str:
        return link.format(run.id, found[1]) if found[1] in known else found[0]

    return Markup(re.sub(r"\[(E\d+)\]", cite, _markdown.render(_unbroken(run.answer))))


def with_code(text: str) -> Markup:
    """Plain text, in which `this` is set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(_unbroken(text)))))


def _unbroken(text: str) -> str:
    """A line never ends between a number and its unit, or before a citation."""
    return re.sub(r" (?=\[E\d+\])|(?<=\d) (?=%|[fpnµmkMG]?(?:V|A|Hz|s)\b)", "\N{NO-BREAK SPACE}", text)


def artifact_address(path: str) -> str:
    return f"/api/artifacts/{quote(PurePath(path).name)}"


_templates = Environment(
    loader=PackageLoader("fabsleuth.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(
    table=tables.table, cell=tables.cell, address=tables.address, job_address=tables.job_address
)
_templates.filters.update(
    answer=answer,
    with_code=with_code,
    artifact=artifact_address,
    heading=heading,
    percent=wording.percent,
    counted=wording.count,
    segment=lambda text: quote(str(text), safe=""),
    # Jinja's own tojson is marked safe, and would end a double-quoted attribute.
    json=lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent, default=str),
)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    theme = request.cookies.get("theme")
    html = _templates.get_template(template).render(
        request=request,
        user=request.state.user,
        theme=theme if theme in ("light", "dark") else "",
        waiting=request.app.state.workspace.reviews.waiting,
        **values,
    )
    return HTMLResponse(html.encode(errors="replace"), status)
