"""What differs between the databases that can hold a workspace's state."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy as sa

LOCK_WAIT_SECONDS = 60
# The file that ties a folder to its PostgreSQL database. The manifest is only true of that folder's files.
BOND = "postgresql.id"


class Backend(Protocol):
    """One database.

    Attributes:
        name: Where it is, without any password.
        clock: Its own time, in seconds since 1970.
    """

    engine: sa.Engine
    name: str
    clock: sa.ColumnElement[float]

    def transaction(self, *, writing: bool) -> AbstractContextManager[sa.Connection]:
        """A transaction that sees one state, or that holds the one write lock."""

    def explain(self, error: sa.exc.DBAPIError) -> str | None:
        """What went wrong and what to do, or None for a programmer's mistake."""

    def check(self) -> str:
        """A sentence on its health, after a look that may take a while."""


def to_json(value: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        return to_json(json.loads(json.dumps(value), parse_constant=lambda _: None))
