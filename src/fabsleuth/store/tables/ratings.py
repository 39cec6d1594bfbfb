import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.runs import runs

# Anonymous on purpose: it holds no user, address or time of day.
ratings = sa.Table(
    "ratings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey(runs.c.id, ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("score", sa.Integer, nullable=False),
    sa.Column("comment", sa.Text, nullable=False),
    sa.Column("configuration", sa.JSON, nullable=False),
    sa.Column("rated_on", sa.Date, nullable=False),
)
