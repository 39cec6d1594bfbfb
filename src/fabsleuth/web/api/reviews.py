"""The review queue, and stored inspections."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query
from pydantic import BaseModel, Field

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.run import Run
from fabsleuth.imaging import viewing
from fabsleuth.imaging.report import Outcome
from fabsleuth.store.reviews import Decision, Ticket
from fabsleuth.web.access import ENGINEER, VIEWER, Caller, Opened

Number = Annotated[int, Path(ge=0, lt=2**31)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]

router = APIRouter(prefix="/api", tags=["Review"])


class Ruling(BaseModel, extra="forbid"):
    decision: Decision
    note: str = Field("", max_length=2000)


class Resolved(BaseModel):
    ticket: Ticket
    runs: list[Run] = Field(description="The runs that were waiting, now finished.")


def _ticket(workspace: Opened, number: Number) -> Ticket:
    try:
        return workspace.reviews.get(number)
    except UsageError:
        raise HTTPException(404, f"There is no ticket {number}.") from None


StoredTicket = Annotated[Ticket, Depends(_ticket)]


@router.get("/reviews", dependencies=VIEWER)
def list_tickets(workspace: Opened, decided: bool = False) -> list[Ticket]:
    """The open tickets, oldest first, and the decided ones too on request."""
    return workspace.reviews.tickets(decided=decided)


@router.get("/reviews/{number}", dependencies=VIEWER)
def get_ticket(ticket: StoredTicket) -> Ticket:
    """One ticket."""
    return ticket


@router.post("/reviews/{number}", dependencies=ENGINEER)
def decide(workspace: Opened, user: Caller, ticket: StoredTicket, ruling: Ruling) -> Resolved:
    """Decide a ticket in the caller's name, and finish the runs that waited for it."""
    runs = workspace.resolve(ticket.id, ruling.decision, by=user.name, note=ruling.note)
    return Resolved(ticket=workspace.reviews.get(ticket.id), runs=runs)


@router.get("/inspections", dependencies=VIEWER)
def list_inspections(
    workspace: Opened,
    verdict: Outcome | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Offset = 0,
) -> list[Row]:
    """The latest inspections, with their measurements."""
    return viewing.latest_inspections(workspace.lab, verdict, limit, offset)
