import sqlalchemy as sa

from fabsleuth.store.tables import metadata

# Work that is under way. `expires` is in seconds since 1970, by the database's clock.
claims = sa.Table(
    "claims",
    metadata,
    sa.Column("kind", sa.String, primary_key=True),
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("token", sa.String, nullable=False),
    sa.Column("machine", sa.String, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("expires", sa.Float, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
)
