"""Stored inspections and images, for a person to look through."""

import io
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.imaging.records import final_verdict, with_tickets
from fabsleuth.lab import Lab
from fabsleuth.store.tables.inspections import images, inspections
from fabsleuth.store.tables.sources import sources

LARGEST_SIDE = 3000
_SHOWN = ("id", "image", "page", "lot", "machine", "product", "inspected_at", "rule", "void_pct", "worst_pct")
_original = sa.select(images.c.stored_as).join(sources).where(sources.c.digest == inspections.c.digest)
_LISTED = sa.select(
    *(inspections.c[name] for name in (*_SHOWN, "report")),
    final_verdict.label("verdict"),
    inspections.c.ticket_id.label("ticket"),
    _original.limit(1).scalar_subquery().label("original"),
).select_from(with_tickets)


def latest_inspections(lab: Lab, verdict: str | None, limit: int, offset: int = 0) -> list[Row]:
    """The latest first. `original` is the workspace's copy of the image, if it was loaded."""
    query = _LISTED.where(final_verdict == verdict) if verdict else _LISTED
    return _rows(lab, query.order_by(inspections.c.inspected_at.desc()).limit(limit).offset(offset))


def find_inspection(lab: Lab, number: int) -> Row:
    if found := _rows(lab, _LISTED.where(inspections.c.id == number)):
        return found[0]
    raise CannotAnswer(f"There is no inspection {number}.")


def inspection_for(lab: Lab, ticket: int) -> Row | None:
    return next(iter(_rows(lab, _LISTED.where(inspections.c.ticket_id == ticket))), None)


def preview(path: Path, page: int, side: int, *, stretched: bool) -> bytes:
    """A JPEG of any image that can be read. `stretched` gives the grey levels that an overlay is drawn on."""
    from PIL import Image

    from fabsleuth.imaging.preprocess import preprocess
    from fabsleuth.imaging.reading import read_image

    raw = read_image(path, page)
    image = Image.fromarray(preprocess(raw).grey if stretched or raw.pixels.dtype != np.uint8 else raw.pixels)
    image.thumbnail((side, side))
    image.save(saved := io.BytesIO(), "JPEG", quality=90)
    return saved.getvalue()


def _rows(lab: Lab, query: sa.Executable) -> list[Row]:
    return [
        row | {"original": row["original"] and str(lab.root / "images" / row["original"])}
        for row in lab.database.rows(query)
    ]
