import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.reviews import tickets

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("conversation", sa.String, nullable=False, index=True),
    sa.Column("started_at", sa.DateTime, nullable=False, index=True),
    sa.Column("question", sa.Text, nullable=False),
    sa.Column("planner", sa.String, nullable=False),
    sa.Column("model", sa.String, nullable=False),
    sa.Column("intent", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False, index=True),
    sa.Column("answer", sa.Text, nullable=False),
    sa.Column("claims", sa.JSON, nullable=False),
    sa.Column("notices", sa.JSON, nullable=False),
    sa.Column("usage", sa.JSON, nullable=False),
    sa.Column("ticket", sa.ForeignKey(tickets.c.id)),
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("provenance", sa.JSON(none_as_null=True)),
)

run_steps = sa.Table(
    "run_steps",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey(runs.c.id, ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("step", sa.JSON, nullable=False),
    sa.Column("evidence", sa.JSON(none_as_null=True)),
)
