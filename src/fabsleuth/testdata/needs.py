"""What the test-data tools cannot work without."""

import sqlalchemy as sa

from fabsleuth.core.tool import Need
from fabsleuth.store.tables.warehouse import setups

TestData = Need(
    met=lambda lab: bool(lab.database.rows(sa.select(setups.c.id).limit(1))),
    missing="No test data is loaded. Load STDF, ATDF or CSV datalogs with `fabsleuth ingest`.",
)
