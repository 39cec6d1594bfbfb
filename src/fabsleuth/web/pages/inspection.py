"""Inspected images, and the review queue."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from fabsleuth.imaging import library, viewing
from fabsleuth.imaging.report import Outcome
from fabsleuth.store.reviews import Ticket
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.api.reviews import Number, Offset, StoredTicket
from fabsleuth.web.rendering import render

PAGE = 48
MOST_WAITING, MOST_DECIDED = 200, 20

router = APIRouter(dependencies=VIEWER)


@router.get("/inspections")
def inspections(
    request: Request, workspace: Opened, verdict: Outcome | None = None, offset: Offset = 0
) -> Response:
    return render(
        request,
        "inspections.html",
        cases=viewing.latest_inspections(workspace.lab, verdict, PAGE + 1, offset),
        images=library.image_count(workspace.lab),
        verdict=verdict,
        offset=offset,
        size=PAGE,
    )


@router.get("/inspections/{number}")
def inspection(request: Request, workspace: Opened, number: Number) -> Response:
    return render(request, "inspection.html", case=viewing.find_inspection(workspace.lab, number))


@router.get("/review")
def queue(request: Request, workspace: Opened) -> Response:
    if waiting := workspace.reviews.tickets(most=1):
        return RedirectResponse(f"/review/{waiting[0].id}", 303)
    return _review(request, workspace, None)


@router.get("/review/{number}")
def ticket_page(request: Request, workspace: Opened, ticket: StoredTicket) -> Response:
    return _review(request, workspace, ticket)


def _review(request: Request, workspace: Opened, ticket: Ticket | None) -> Response:
    return render(
        request,
        "review.html",
        ticket=ticket,
        case=ticket and viewing.inspection_for(workspace.lab, ticket.id),
        queue=workspace.reviews.tickets(most=MOST_WAITING),
        decided=workspace.reviews.last_decided(MOST_DECIDED),
    )
