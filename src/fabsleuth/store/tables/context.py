import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.sources import source_column

# What a loaded table held, as Parquet: e-test alone runs to millions of values, which are read whole.
context_tables = sa.Table(
    "context_tables",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    source_column(),
    sa.Column("kind", sa.String, nullable=False, index=True),
    sa.Column("names", sa.JSON, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
