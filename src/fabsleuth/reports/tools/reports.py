"""Drafts of reports, saved as artifacts."""

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.reports.document import Kind, Text
from fabsleuth.testdata.scope import Scope


@tool()
def draft_report(lab: Lab, scope: Scope, kind: Kind | None = None, job: str | None = None) -> Finding:
    """Draft an FA report, an 8D, or a yield report or hold note, as DOCX and HTML with its gaps marked.

    Args:
        kind: By default, an FA report for a job or a failure, and otherwise a yield report.
        job: The job to report on. Without one, the report builds on the evidence found so far.
    """
    from fabsleuth.reports.drafting import draft
    from fabsleuth.reports.rendering import render

    drafted = draft(lab, kind, job, scope)
    document, gaps = drafted.document, drafted.document.gaps()
    artifacts = [
        lab.artifacts.save(
            f"{document.title}.{form}", render(document, form), label=f"{document.title} ({form})"
        )
        for form in ("docx", "html")
    ]
    places = listing(dict.fromkeys(place for place, _ in gaps), 12)
    lead = f"Drafted “{document.title}” as DOCX and HTML."
    if gaps:
        lead += f" It has {count(len(gaps), 'gap')} marked for the engineer to complete, under: {places}."
    blocks = document.sections[0].blocks
    summary = [f"{b.label}: {b.text}" if b.label else b.text for b in blocks if isinstance(b, Text)]
    sources = {str(source): source for item in drafted.used for source in item.finding.sources}
    return Finding(
        summary="\n\n".join([lead, *([] if lab.evidence else summary)]),
        rows=[{"section": place, "to_complete": text} for place, text in gaps],
        artifacts=artifacts,
        sources=list(sources.values())[:25],
    )
