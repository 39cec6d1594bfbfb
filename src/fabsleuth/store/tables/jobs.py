import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.sources import source_column

# What one export says of one job or, with no source, what a person recorded here.
job_records = sa.Table(
    "job_records",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    source_column(),
    sa.Column("job", sa.String, nullable=False, index=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)

# Each job's records merged, for filters and counts. `knowledge.job_listing` derives these two tables.
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("job", sa.String, primary_key=True),
    sa.Column("entry", sa.BigInteger, nullable=False, index=True),
    sa.Column("records", sa.Integer, nullable=False),
    sa.Column("last_record", sa.Integer, nullable=False),
    sa.Column("package", sa.Text, nullable=False),
    sa.Column("product", sa.Text, nullable=False),
    sa.Column("customer", sa.Text, nullable=False),
    sa.Column("mechanism", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("root_cause", sa.Text, nullable=False),
    sa.Column("failure_mode", sa.Text, nullable=False),
    sa.Column("date", sa.Date),
    *(
        sa.Index(f"ix_jobs_{column}", column, "entry").ddl_if(dialect="sqlite")
        for column in ("package", "product", "customer", "mechanism", "date")
    ),
)

job_lots = sa.Table(
    "job_lots",
    metadata,
    sa.Column("job", sa.ForeignKey(jobs.c.job, ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("lot", sa.String, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Index("ix_job_lots_lot", "lot", postgresql_using="hash"),
)
