"""Long-term memory: the void patterns that people have decided on, recognised when they come back."""

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.imaging.records import times_seen, with_tickets
from fabsleuth.lab import Lab
from fabsleuth.store.reviews import Ticket
from fabsleuth.store.tables.inspections import inspections
from fabsleuth.store.tables.reviews import tickets

GRID = 16

_earlier = tickets.alias("earlier")
# A repeat is an entry of its own only where a person decided otherwise than the first time.
_ENTRIES = (
    sa.select(tickets.c.id.label("entry"))
    .select_from(with_tickets.outerjoin(_earlier, inspections.c.repeats_ticket_id == _earlier.c.id))
    .where(tickets.c.decision.is_not(None), inspections.c.signature.is_not(None), ~inspections.c.forgotten)
    .where(sa.or_(_earlier.c.decision.is_(None), _earlier.c.decision != tickets.c.decision))
    .order_by(tickets.c.id)
)


def signature(mask: NDArray[np.uint8], box: tuple[int, int, int, int]) -> bytes | None:
    """Where a region is void, on a coarse grid, so that neither its place nor the magnification counts."""
    from fabsleuth.imaging.preprocess import resized
    from fabsleuth.imaging.segmentation import VOID, full_belief

    x, y, width, height = box
    grid = resized(full_belief(mask[y : y + height, x : x + width] == VOID), GRID, GRID)
    return grid.tobytes() if grid.any() else None


def similarity(one: bytes, others: list[bytes]) -> NDArray[np.float64]:
    """Intersection over union of the grids, from 0 to 1."""
    grid = np.frombuffer(one, np.uint8)
    grids = np.frombuffer(b"".join(others), np.uint8).reshape(-1, GRID**2)
    return np.asarray(np.minimum(grid, grids).sum(1) / np.maximum(grid, grids).sum(1))


def recognise(lab: Lab, case: Row, rule: str, least: float) -> Ticket | None:
    """The decided case that this one repeats, on any machine. A rejection outranks a closer approval."""
    if case["signature"] is None:
        return None
    query = _ENTRIES.add_columns(inspections.c.signature, tickets.c.decision).where(
        inspections.c.rule == rule
    )
    if product := case.get("product"):
        named = inspections.c.product
        query = query.where(sa.or_(named.is_(None), sa.func.lower(named) == product.lower()))
    rows = lab.database.rows(query)
    scores = similarity(case["signature"], [row["signature"] for row in rows])
    ranked = [
        (r["decision"] == "reject", s, r["entry"]) for r, s in zip(rows, scores, strict=True) if s >= least
    ]
    return lab.reviews.get(max(ranked)[2]) if ranked else None


def entries(lab: Lab) -> list[Row]:
    """Each entry is numbered as the ticket in which it was decided."""
    case, ticket, seen = inspections.c, tickets.c, times_seen(lab)
    query = _ENTRIES.add_columns(case.image, case.product, case.machine, case.lot, case.rule)
    query = query.add_columns(case.worst_pct.label("void_pct"), ticket.decision, ticket.decided_by)
    query = query.add_columns(ticket.decided_at, ticket.note)
    return [row | {"seen": seen[row["entry"]]} for row in lab.database.rows(query)]


def forget(lab: Lab, numbers: list[int]) -> None:
    """Stop recognising these entries. Their tickets and past verdicts stay on record."""
    if missing := set(numbers) - {row["entry"] for row in lab.database.rows(_ENTRIES)}:
        raise UsageError(f"There is no memory entry {min(missing)}. `fabsleuth memory` lists them.")
    with lab.database.write() as connection:
        connection.execute(
            inspections.update().where(inspections.c.ticket_id.in_(numbers)).values(forgotten=True)
        )
