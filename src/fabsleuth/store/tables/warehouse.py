"""The manifest: which Parquet files count, and enough about them to choose among them."""

import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.sources import source_column

# A row without a source is a load in progress, or one that never finished.
datalogs = sa.Table(
    "datalogs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    source_column(),
    sa.Column("name", sa.Text),
    sa.Column("has_text", sa.Boolean),
    sa.Column("tests", sa.String),
    sa.Column("bins", sa.String),
    sa.Column("sites", sa.String),
    sqlite_autoincrement=True,
)

# The lists that `datalogs` refers to by digest. Most files of one program share them.
datalog_lists = sa.Table(
    "datalog_lists",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("items", sa.Text, nullable=False),
)


def _datalog_column() -> sa.Column[int]:
    return sa.Column("datalog_id", sa.ForeignKey(datalogs.c.id, ondelete="CASCADE"), index=True)


fingerprints = sa.Table(
    "datalog_fingerprints",
    metadata,
    _datalog_column(),
    sa.Column("head", sa.LargeBinary, nullable=False, index=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("digest", sa.String, nullable=False),
    sa.Column("blocks", sa.LargeBinary, nullable=False),
)

# One row for each wafer or lot of a datalog, under one set of conditions.
setups = sa.Table(
    "datalog_setups",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _datalog_column(),
    sa.Column("lot_key", sa.Text, nullable=False, index=True),
    *(sa.Column(name, sa.Text) for name in ("product", "lot", "wafer", "wafer_key", "stage", "facility")),
    *(sa.Column(name, sa.Text) for name in ("tester", "probe_card", "load_board", "revision", "mode")),
    sa.Column("temperature", sa.Float),
    sa.Column("first_tested", sa.DateTime),
    sa.Column("last_tested", sa.DateTime),
    sa.Column("parts", sa.Integer, nullable=False),
    # A pack holds a lot for as long as the lot has exactly the `packed_setups` rows that name it.
    sa.Column("pack", sa.String),
    sa.Column("packed_setups", sa.Integer),
)

tests = sa.Table(
    "tests",
    metadata,
    sa.Column("test_id", sa.Integer, primary_key=True),
    sa.Column("number", sa.BigInteger),
    sa.Column("name", sa.Text),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("unit", sa.Text),
    # Rises whenever a row is added or learns its unit, so that a process can catch up.
    sa.Column("version", sa.Integer, nullable=False, index=True),
)
