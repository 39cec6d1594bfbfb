"""The review queue: everything that waits for a person, and who decided what, when and why."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.store.database import Database, now
from fabsleuth.store.tables.reviews import tickets

Kind = Literal["image", "write", "destructive"]
Decision = Literal["approve", "reject"]


class Ticket(BaseModel):
    """A question to a person. Approving passes an image, and lets a write or a destructive step go ahead."""

    id: int
    kind: Kind
    subject: str
    reason: str
    details: dict[str, Any]
    opened_at: datetime
    decision: Decision | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None
    note: str | None = None


class NeedsReview(Exception):
    """Raised by a tool that cannot finish before a person decides.

    The run is suspended. After the decision the tool is called again with the same arguments.
    `finding` is what the tool can say in the meantime.
    """

    def __init__(self, ticket: Ticket, finding: Finding | None = None) -> None:
        super().__init__(f"Ticket {ticket.id} waits for a person: {ticket.subject}. {ticket.reason}")
        self.ticket = ticket
        self.finding = finding or Finding(summary=str(self))


class ReviewQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, kind: Kind, key: str, subject: str, reason: str, details: dict[str, Any]) -> Ticket:
        """The ticket for `key`: a new one, or the one that it already has, decided or not."""
        with self._database.write() as connection:
            row = connection.execute(sa.select(tickets).where(tickets.c.key == key)).first()
            if row is None:
                new = tickets.insert().values(
                    kind=kind, key=key, subject=subject, reason=reason, details=details, opened_at=now()
                )
                row = connection.execute(new.returning(tickets)).one()
        return Ticket(**row._asdict())

    def get(self, ticket_id: int) -> Ticket:
        rows = self._database.rows(sa.select(tickets).where(tickets.c.id == ticket_id))
        if not rows:
            raise UsageError(f"There is no ticket {ticket_id}. `fabsleuth review` lists the open ones.")
        return Ticket(**rows[0])

    def tickets(self, *, decided: bool = False, most: int | None = None) -> list[Ticket]:
        """The open tickets, oldest first, with the decided ones too on request."""
        query = sa.select(tickets).order_by(tickets.c.id).limit(most)
        query = query if decided else query.where(tickets.c.decision.is_(None))
        return [Ticket(**row) for row in self._database.rows(query)]

    def waiting(self) -> int:
        with self._database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(tickets.c.decision.is_(None))) or 0

    def last_decided(self, most: int) -> list[Ticket]:
        query = sa.select(tickets).where(tickets.c.decision.is_not(None))
        latest = query.order_by(tickets.c.decided_at.desc(), tickets.c.id.desc()).limit(most)
        return [Ticket(**row) for row in self._database.rows(latest)]

    def decide(self, ticket_id: int, decision: Decision, by: str, note: str = "") -> Ticket:
        """Record a decision. Of two people who decide at once, the second is told who was first."""
        update = (
            tickets.update()
            .where(tickets.c.id == ticket_id, tickets.c.decision.is_(None))
            .values(decision=decision, decided_by=by, decided_at=now(), note=note)
        )
        with self._database.write() as connection:
            won = connection.execute(update).rowcount == 1
        ticket = self.get(ticket_id)
        if not won:
            raise UsageError(
                f"Ticket {ticket_id} was already decided by {ticket.decided_by}: {ticket.decision}."
            )
        return ticket
