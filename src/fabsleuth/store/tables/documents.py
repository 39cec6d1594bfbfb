import sqlalchemy as sa

from fabsleuth.store.tables import metadata
from fabsleuth.store.tables.sources import source_column

passages = sa.Table(
    "passages",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    source_column(),
    sa.Column("entry", sa.BigInteger, nullable=False, index=True),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("job", sa.String, index=True),
)

# Ids in a passage that may be a job's, so that a job loaded later still finds its documents.
# `place` is 0 in the file's name, 1 at the document's start, and 2 elsewhere.
mentions = sa.Table(
    "passage_mentions",
    metadata,
    sa.Column("passage_id", sa.ForeignKey(passages.c.id, ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("job", sa.String, nullable=False),
    sa.Column("place", sa.Integer, nullable=False),
)

# The embeddings of search entries, some hundreds a row, as arrays of int64 and int8.
vector_blocks = sa.Table(
    "vector_blocks",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("embedder", sa.String, nullable=False, index=True),
    sa.Column("entries", sa.LargeBinary, nullable=False),
    sa.Column("vectors", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
