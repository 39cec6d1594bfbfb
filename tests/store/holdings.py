"""What a workspace holds, without the ids and times that differ between two loads of the same files."""

import hashlib
from collections import Counter, defaultdict
from unittest import mock

import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.imaging.library import loaded_images
from fabsleuth.store import leftovers
from fabsleuth.store.tables.context import context_tables
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.inspections import inspections
from fabsleuth.store.tables.jobs import job_records
from fabsleuth.store.tables.sources import sources
from fabsleuth.testdata.selection import everything

_BY_FILE = """
    SELECT file, count(DISTINCT part_id) AS parts, count(test_id) AS results,
        sum(hash(lot, wafer, x, y, hard_bin, number, name, value)) AS content
    FROM parts LEFT JOIN results USING (part_id) LEFT JOIN tests USING (test_id) GROUP BY file"""
_YIELDS = """
    SELECT lot, count(*) AS dies, count(*) FILTER (passed) AS good,
        sum((SELECT count(*) FROM results r WHERE r.part_id = parts.part_id AND NOT r.passed)) AS failures
    FROM parts WHERE is_final GROUP BY lot ORDER BY lot"""
_SEARCHES = {
    "search_cases": ("id", "lifted ball bond"),
    "search_documents": ("passage", "intermetallic layer"),
}


def by_file(workspace):
    """For each loaded file, a digest of all that it brought, read from the data itself."""
    lab, held = workspace.lab, defaultdict(list)
    for source in workspace.sources():
        held[source["name"]].append(source["kind"])
    for row in everything(lab).rows(_BY_FILE):
        held[row.pop("file")].append(row)
    for column in (job_records.c.content, passages.c.text, context_tables.c.content):
        query = sa.select(sources.c.name, column.label("held")).join_from(column.table, sources)
        for row in lab.database.rows(query.order_by(column.table.c.id)):
            held[row["name"]].append(row["held"])
    for image in loaded_images(lab):
        held[image.name].append(image.path.read_bytes())
    return {name: hashlib.sha256(repr(items).encode()).hexdigest()[:12] for name, items in held.items()}


def answers(workspace):
    """What users would get from it."""
    lab, found = workspace.lab, {}
    for tool, (column, query) in _SEARCHES.items():
        try:
            found[tool] = sorted(row[column] for row in workspace.tool(tool, query=query, limit=50).rows)
        except CannotAnswer:
            found[tool] = []
    recorded = sa.select(job_records.c.content).where(job_records.c.source_id.is_(None))
    inspected = sa.select(inspections.c["image", "verdict", "void_pct"]).order_by(inspections.c.image)
    return found | {
        "yields": everything(lab).rows(_YIELDS),
        "recorded": lab.database.rows(recorded.order_by(job_records.c.id)),
        "inspections": lab.database.rows(inspected),
        # After a kill a write is reported in other words. `recorded` shows that it was made once.
        "runs": {
            (run.question, run.status, run.planner == "call" or run.answer)
            for run in workspace.runs.recent(100)
        },
        "tickets": Counter(
            (ticket.subject, ticket.decision) for ticket in workspace.reviews.tickets(decided=True)
        ),
        "accounts": workspace.accounts.users(),
        "workflows": [(lesson.ref, lesson.status) for lesson in workspace.workflows.all()],
    }


def litter(workspace):
    """The files that do not count and that are still there once their time of grace is over."""
    root, database = workspace.lab.root, workspace.lab.database
    with mock.patch.object(leftovers, "GRACE_SECONDS", -60):
        for _ in range(2):
            leftovers.sweep(root, database)
    with database.read() as connection:
        named = leftovers.named_files(connection)
    names = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    return sorted(
        name
        for name in names
        if name.endswith(".part")
        or (name.startswith(("warehouse/", "images/", ".staging/")) and name not in named)
    )
