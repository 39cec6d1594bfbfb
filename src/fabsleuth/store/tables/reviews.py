import sqlalchemy as sa

from fabsleuth.store.tables import metadata

tickets = sa.Table(
    "tickets",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("key", sa.String),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("opened_at", sa.DateTime, nullable=False),
    sa.Column("decision", sa.String, index=True),
    sa.Column("decided_by", sa.String),
    sa.Column("decided_at", sa.DateTime),
    sa.Column("note", sa.Text),
    sa.UniqueConstraint("key").ddl_if(dialect="sqlite"),
)
_unique_key = sa.DDL("ALTER TABLE tickets ADD EXCLUDE USING hash (key WITH =)")
sa.event.listen(tickets, "after_create", _unique_key.execute_if(dialect="postgresql"))
