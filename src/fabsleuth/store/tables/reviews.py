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


@sa.event.listens_for(tickets, "after_create")
def _keep_keys_unique(_table: sa.Table, connection: sa.Connection, **_: object) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ALTER TABLE tickets ADD EXCLUDE USING hash (key WITH =)")
