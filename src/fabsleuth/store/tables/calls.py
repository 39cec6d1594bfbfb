import sqlalchemy as sa

from fabsleuth.store.tables import metadata

# A row for each run, model call and run's tool call. `band` groups times that are alike, for quantiles.
calls = sa.Table(
    "calls",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("day", sa.Date, nullable=False, index=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("component", sa.String, nullable=False),
    sa.Column("model", sa.String, nullable=False),
    sa.Column("failed", sa.Boolean, nullable=False),
    sa.Column("input_tokens", sa.Integer, nullable=False),
    sa.Column("cached_tokens", sa.Integer, nullable=False),
    sa.Column("output_tokens", sa.Integer, nullable=False),
    sa.Column("seconds", sa.Float, nullable=False),
    sa.Column("band", sa.Integer, nullable=False),
)
