"""Format 2: a run's provenance, the record of calls, and claims on work."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = None


def upgrade() -> None:
    op.add_column("runs", sa.Column("provenance", sa.JSON))
    op.create_table(
        "calls",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("day", sa.Date, nullable=False, index=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("kind", "component", "model")),
        sa.Column("failed", sa.Boolean, nullable=False),
        *(sa.Column(f"{kind}_tokens", sa.Integer, nullable=False) for kind in ("input", "cached", "output")),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("band", sa.Integer, nullable=False),
    )
    op.create_table(
        "claims",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("kind", "key")),
        *(sa.Column(name, sa.String, nullable=False) for name in ("token", "machine")),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("expires", sa.Float, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
