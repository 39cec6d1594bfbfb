"""Drafts of FA, 8D and yield reports, and the report of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fabsleuth.reports.document import Form

if TYPE_CHECKING:
    from fabsleuth.core.run import Run
    from fabsleuth.lab import Lab


def run_report(lab: Lab, run: Run, form: Form) -> bytes:
    """A stored run, with its answer and all its evidence, as "html" or "docx"."""
    from fabsleuth.reports.rendering import render
    from fabsleuth.reports.runs import run_document

    return render(run_document(lab, run), form)
