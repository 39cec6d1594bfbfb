"""A document as a file."""

import re
from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import get_args

from fabsleuth.core.errors import UsageError
from fabsleuth.reports.document import Document, Form, Picture, Table
from fabsleuth.store.artifacts import whole_file


def render(document: Document, form: Form) -> bytes:
    if form == "html":
        return _to_html(document)
    if form == "docx":
        from fabsleuth.reports.word import to_docx

        return to_docx(document)
    raise UsageError(f"A report is html or docx, not {form}.")


def write(document: Document, out: Path, overwrite: bool) -> list[Path]:
    """To one file of the form that its suffix names, or in both forms to a folder."""
    stem = re.sub(r"\W+", "-", document.title).strip("-")[:80]
    paths: dict[Form, Path] = {form: out / f"{stem}.{form}" for form in get_args(Form)}
    if out.suffix and not out.is_dir():
        paths = {form: out for form in paths if out.suffix.lower() == f".{form}"}
    if not paths:
        raise UsageError(f"{out.name}: a report is written to a .docx or .html file, or to a folder.")
    # An earlier draft may since have been completed by hand.
    if not overwrite and (taken := next((path for path in paths.values() if path.exists()), None)):
        raise UsageError(f"{taken} exists. Name another file with --out, or pass --force.")
    for form, path in paths.items():
        with whole_file(path) as partial:
            partial.write_bytes(render(document, form))
    return list(paths.values())


def _to_html(document: Document) -> bytes:
    """One file, with its pictures inside, that runs no script and loads nothing."""
    import jinja2

    pages = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda content: b64encode(content).decode()
    pages.tests["picture"] = lambda block: isinstance(block, Picture)
    pages.tests["table"] = lambda block: isinstance(block, Table)
    template = pages.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(document=document).encode("utf-8", "replace")
