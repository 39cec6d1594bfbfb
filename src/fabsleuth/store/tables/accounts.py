import sqlalchemy as sa

from fabsleuth.store.tables import metadata

accounts = sa.Table(
    "accounts",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("role", sa.String, nullable=False),
    sa.Column("password_hash", sa.String),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("account", sa.ForeignKey(accounts.c.name, ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("expires_at", sa.DateTime),
)
