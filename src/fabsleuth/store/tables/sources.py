import sqlalchemy as sa

from fabsleuth.store.tables import metadata

sources = sa.Table(
    "sources",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("path", sa.Text, nullable=False, index=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.String, nullable=False, index=True),
    sa.Column("digest", sa.String, nullable=False, index=True),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("loaded_at", sa.DateTime, nullable=False),
    sqlite_autoincrement=True,
)


def source_column() -> sa.Column[int]:
    """Ties a row to the file it came from, so that it goes when the file is removed."""
    return sa.Column("source_id", sa.ForeignKey(sources.c.id, ondelete="CASCADE"), index=True)
