import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.reviews import tickets
from fabsleuth.store.tables.sources import source_column

images = sa.Table(
    "images",
    metadata,
    source_column(),
    sa.Column("stored_as", sa.Text, nullable=False),
)

# Not tied to a source: a verdict and its review stay on record when the image is removed.
inspections = sa.Table(
    "inspections",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", sa.String, nullable=False, unique=True),
    sa.Column("digest", sa.String, nullable=False, index=True),
    sa.Column("page", sa.Integer, nullable=False),
    sa.Column("image", sa.Text, nullable=False),
    sa.Column("lot", sa.String),
    sa.Column("machine", sa.String),
    sa.Column("product", sa.String),
    sa.Column("taken_at", sa.DateTime, nullable=False),
    sa.Column("inspected_at", sa.DateTime, nullable=False),
    sa.Column("rule", sa.String, nullable=False),
    sa.Column("void_pct", sa.Float),
    sa.Column("worst_pct", sa.Float),
    sa.Column("plausible", sa.Boolean, nullable=False),
    sa.Column("verdict", sa.String, nullable=False),
    sa.Column("ticket_id", sa.ForeignKey(tickets.c.id), index=True),
    sa.Column("repeats_ticket_id", sa.ForeignKey(tickets.c.id), index=True),
    sa.Column("signature", sa.LargeBinary),
    sa.Column("forgotten", sa.Boolean, nullable=False, default=False),
    sa.Column("report", sa.JSON, nullable=False),
)

watched_files = sa.Table(
    "watched_files",
    metadata,
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("modified_ns", sa.BigInteger, nullable=False),
)
