"""Stored inspections. A person's decision is read from the ticket, so it is never copied or out of date."""

from dataclasses import dataclass

import sqlalchemy as sa

from fabsleuth.core.finding import Artifact, Row
from fabsleuth.imaging.report import Outcome, Report
from fabsleuth.lab import Lab
from fabsleuth.store.database import now
from fabsleuth.store.reviews import Ticket
from fabsleuth.store.tables.inspections import inspections
from fabsleuth.store.tables.reviews import tickets

final_verdict = sa.case(
    (tickets.c.decision == "approve", "pass"),
    (tickets.c.decision == "reject", "fail"),
    else_=inspections.c.verdict,
).label("final_verdict")
with_tickets = inspections.outerjoin(tickets, inspections.c.ticket_id == tickets.c.id)


@dataclass(frozen=True)
class Inspection:
    """`known` is the decided ticket whose signature this repeats, and `seen` counts the images with it."""

    image: str
    labels: Row
    verdict: Outcome
    report: Report
    artifacts: list[Artifact]
    ticket: Ticket | None
    known: Ticket | None
    seen: int


def add(lab: Lab, report: Report, values: Row) -> None:
    row = values | {
        "inspected_at": now(),
        "rule": report.rule.name,
        "void_pct": report.totals["void_pct"],
        "worst_pct": report.totals["worst_region_pct"],
        "report": report.model_dump(mode="json"),
    }
    with lab.database.write() as connection:
        if connection.scalar(sa.select(inspections.c.id).where(inspections.c.key == row["key"])) is None:
            connection.execute(inspections.insert().values(row))


def revisit(lab: Lab, key: str, changes: Row) -> bool:
    """Whether the inspection is stored. If so it becomes the image's latest, with these changes."""
    update = inspections.update().where(inspections.c.key == key).values(inspected_at=now(), **changes)
    with lab.database.write() as connection:
        return connection.execute(update).rowcount == 1


def recall(lab: Lab, key: str, name: str) -> Inspection:
    query = sa.select(inspections, final_verdict).select_from(with_tickets).where(inspections.c.key == key)
    (row,) = lab.database.rows(query)
    report, known = Report.model_validate(row["report"]), row["repeats_ticket_id"]
    return Inspection(
        image=name,
        labels={label: row[label] for label in ("lot", "machine", "product")},
        verdict=row["final_verdict"],
        report=report,
        artifacts=[
            a.model_copy(update={"path": str(lab.artifacts.folder / a.path)}) for a in report.artifacts
        ],
        ticket=lab.reviews.get(row["ticket_id"]) if row["ticket_id"] else None,
        known=lab.reviews.get(known) if known else None,
        seen=times_seen(lab, known)[known] if known else 1,
    )


def times_seen(lab: Lab, only: int | None = None) -> dict[int, int]:
    """For each ticket, or only one, how many images show its signature, its own included."""
    case = inspections.c
    shown = sa.union(
        *(
            sa.select(ticket.label("ticket"), case.digest, case.page).where(
                ticket == only if only else ticket.is_not(None)
            )
            for ticket in (case.ticket_id, case.repeats_ticket_id)
        )
    ).subquery()
    query = sa.select(shown.c.ticket, sa.func.count().label("images")).group_by(shown.c.ticket)
    return {row["ticket"]: row["images"] for row in lab.database.rows(query)}
