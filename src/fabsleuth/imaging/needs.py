import sqlalchemy as sa

from fabsleuth.core.tool import Need
from fabsleuth.store.tables.inspections import inspections

Inspections = Need(
    met=lambda lab: bool(lab.database.rows(sa.select(inspections.c.id).limit(1))),
    missing="No image has been inspected yet. Run `fabsleuth inspect` on some X-rays first.",
)
