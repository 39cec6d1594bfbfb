"""Brings an older database up to date. Revision N in `versions` makes format N out of format N - 1."""

from pathlib import Path

import sqlalchemy as sa


def upgrade(connection: sa.Connection, version: int) -> int:
    """Apply the revisions after `version` in the caller's transaction, and return the format reached."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    # The `workspace_format` table stands in for Alembic's own, so that an up-to-date one needs no import.
    revisions = {
        int(script.revision): script for script in ScriptDirectory(Path(__file__).parent).walk_revisions()
    }
    with Operations.context(MigrationContext.configure(connection)):
        while version + 1 in revisions:
            version += 1
            revisions[version].module.upgrade()
    return version
