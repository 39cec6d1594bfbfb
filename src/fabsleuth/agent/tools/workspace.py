"""Tools about the workspace as a whole."""

from collections import Counter

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.export import WRITERS, RowsForm
from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.lab import Lab
from fabsleuth.store.source_list import list_sources
from fabsleuth.testdata.catalogue import catalogue

_MOST_SOURCES = 20


@tool()
def loaded_data(lab: Lab) -> Finding:
    """Say what is loaded: the lots, wafers, products, tests, jobs, documents and images."""
    files = list_sources(lab.database, None)
    loaded, jobs = catalogue(lab), job_count(lab)
    if not files and not jobs:
        raise CannotAnswer("Nothing is loaded yet. Load files with `fabsleuth ingest`.")
    kinds = Counter(file["kind"] for file in files)
    totals = {
        "lot": len(loaded.lots),
        "wafer": sum(map(len, loaded.wafers.values())),
        "product": len(loaded.products),
        "test": len(loaded.tests),
        "FA job": jobs,
        "document": kinds["document"],
        "image": kinds["image"],
    }
    held = listing(count(number, noun) for noun, number in totals.items() if number) or "tables"
    first = [f"The workspace holds {held}, from {count(len(files), 'file')}."]
    if loaded.lots:
        first.append(f"Lots: {listing(loaded.lots, 40)}.")
    if loaded.products:
        first.append(f"Products: {listing(loaded.products)}.")
    named = {"Stages": loaded.stages, "Testers": loaded.testers, "Probe cards": loaded.probe_cards}
    detail = [f"{label}: {listing(values)}." for label, values in named.items() if values]
    if loaded.tests:
        detail.append(f"Tests: {listing((test.name or test.number for test in loaded.tests), 30)}.")
    if loaded.first_tested and loaded.last_tested:
        detail.append(f"Tested from {loaded.first_tested:%Y-%m-%d} to {loaded.last_tested:%Y-%m-%d}.")
    detail.append(f"Files by kind: {listing((f'{number:,} {kind}' for kind, number in kinds.items()), 20)}.")
    return Finding(
        summary=f"{' '.join(first)}\n\n{' '.join(detail)}",
        rows=[{"lot": lot, "wafers": len(loaded.wafers.get(lot, []))} for lot in loaded.lots],
        sources=[Source(kind="file", ref=file["name"]) for file in files[:_MOST_SOURCES]],
    )


@tool()
def export_rows(lab: Lab, evidence: str = "", form: RowsForm = "csv") -> Finding:
    """Save the rows of earlier evidence as a CSV or XLSX file.

    Args:
        evidence: Its id, such as E1. By default the latest that has rows.
    """
    chosen = [item for item in lab.evidence if item.finding.rows and evidence in ("", item.id)]
    if not chosen:
        raise UsageError(
            f"This run has no evidence {evidence} with rows. Outside a run, use `tool --export`."
        )
    rows, name = chosen[-1].finding.rows, f"{chosen[-1].tool}.{form}"
    saved = lab.artifacts.save(name, WRITERS[form](rows))
    return Finding(
        summary=f"Saved {count(len(rows), 'row')} of {chosen[-1].tool} as {form.upper()}.", artifacts=[saved]
    )
