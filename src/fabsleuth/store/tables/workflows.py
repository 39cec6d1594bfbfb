import sqlalchemy as sa

from fabsleuth.store.tables import metadata

lessons = sa.Table(
    "lessons",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("question", sa.Text, nullable=False),
    sa.Column("team", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False, index=True),
    sa.Column("level", sa.String, nullable=False),
    sa.Column("confirmed_by", sa.String, nullable=False),
    sa.Column("workflow", sa.JSON, nullable=False),
)

api_functions = sa.Table(
    "api_functions",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("specification", sa.JSON, nullable=False),
    sa.Column("stub", sa.Text),
)

# One row for each distinct text of a step, so that a rerun reads and assigns only new ones.
api_steps = sa.Table(
    "api_steps",
    metadata,
    sa.Column("text", sa.Text),
    sa.Column("reading", sa.JSON, nullable=False),
    sa.Column("function", sa.ForeignKey(api_functions.c.name)),
    sa.PrimaryKeyConstraint("text").ddl_if(dialect="sqlite"),
)

distillations = sa.Table(
    "distillations",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("made_at", sa.DateTime, nullable=False),
    sa.Column("steps", sa.Integer, nullable=False),
    sa.Column("steps_added", sa.Integer, nullable=False),
    sa.Column("functions_added", sa.Integer, nullable=False),
)
