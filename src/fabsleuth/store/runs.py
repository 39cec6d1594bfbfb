"""Stored runs, with each step and its evidence written as it happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.run import Evidence, Run, Step
from fabsleuth.store.claims import Claim, Claims, Interrupted, withdraw
from fabsleuth.store.database import Database, now
from fabsleuth.store.tables.claims import claims
from fabsleuth.store.tables.reviews import tickets
from fabsleuth.store.tables.runs import run_steps, runs

# A run that nobody takes over for this long reads as failed, until somebody does.
ORPHAN_SECONDS = 60
ORPHANED = "The process that worked on this run stopped. `fabsleuth worker --once` carries it on."

_WITH_CLAIMS = runs.outerjoin(claims, sa.and_(claims.c.kind == "run", claims.c.key == runs.c.id))
_PROGRESS = runs.update().where(runs.c.id == sa.bindparam("run"))
_RUNNING = runs.c.status == "running"


class Unstored(Interrupted):
    """The database did not take a part of the run, so going on would cite evidence that is not there."""


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, run: Run, state: dict[str, Any]) -> None:
        """Store a run with `state`, which is what another process needs to resume or follow it up."""
        values = run.model_dump(exclude={"evidence"}) | {"state": state}
        with self._storing() as connection:
            if not connection.execute(runs.update().where(runs.c.id == run.id), values).rowcount:
                connection.execute(runs.insert(), values)

    def add_step(self, run: Run, step: Step, evidence: Evidence | None = None) -> None:
        """Store a step with what the run has spent, which still counts if the run is taken over."""
        found = evidence.model_dump(mode="json") if evidence else None
        with self._storing() as connection:
            connection.execute(
                run_steps.insert(),
                {"run_id": run.id, "step": step.model_dump(mode="json"), "evidence": found},
            )
            connection.execute(_PROGRESS, run.model_dump(include={"usage", "notices"}) | {"run": run.id})

    def store_state(self, connection: sa.Connection, run_id: str, state: dict[str, Any]) -> None:
        """As part of another transaction, so that the state says whether that one happened."""
        connection.execute(_PROGRESS, {"run": run_id, "state": state})

    def find(self, run_id: str) -> Run | None:
        found = self._listed(runs.c.id == run_id, 1)
        return Run(**found[0], evidence=self._trace(run_id, run_steps.c.evidence)) if found else None

    def get(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise UsageError(f"There is no run {run_id}. `fabsleuth runs` lists them.")

    def steps(self, run_id: str) -> list[Step]:
        return [Step(**step) for step in self._trace(run_id, run_steps.c.step)]

    def state(self, run_id: str) -> dict[str, Any]:
        state: dict[str, Any] = self._database.rows(sa.select(runs.c.state).where(runs.c.id == run_id))[0][
            "state"
        ]
        return state

    def recent(self, limit: int = 20, conversation: str | None = None) -> list[Run]:
        """The latest runs first, without their evidence."""
        which = sa.true() if conversation is None else runs.c.conversation == conversation
        return [Run(**row) for row in self._listed(which, limit)]

    def asker(self, run_id: str) -> str | None:
        """Who asked a run that is under way. It is not kept afterwards, so that ratings stay anonymous."""
        return Claims(self._database).details("run", run_id).get("by")

    def end(self, run_id: str, answer: str) -> None:
        """Fail a run that is under way in any process. What its holder does next is not stored."""
        ending = runs.update().where(runs.c.id == run_id, _RUNNING).values(status="failed", answer=answer)
        with self._database.write() as connection:
            if connection.execute(ending).rowcount:
                withdraw(connection, "run", run_id)

    def unclaimed(self) -> list[str]:
        """The runs that were left unfinished with no claim, as those of a backup are."""
        query = sa.select(runs.c.id).select_from(_WITH_CLAIMS).where(_RUNNING, claims.c.key.is_(None))
        return [row["id"] for row in self._database.rows(query.order_by(runs.c.started_at))]

    def claim_decided(self, seconds_ago: float = 0) -> Claim | None:
        """Take one suspended run whose ticket was decided at least so long ago. No other process gets it."""
        decided = tickets.c.decided_at < now() - timedelta(seconds=seconds_ago)
        waiting = (
            sa.select(runs.c.id)
            .join(tickets)
            .where(
                runs.c.status == "needs_review", decided if seconds_ago else tickets.c.decision.is_not(None)
            )
            .order_by(runs.c.started_at)
            .limit(1)
        )
        if not self._database.rows(waiting):
            return None
        with self._database.write() as connection:
            if (run_id := connection.scalar(waiting)) is None:
                return None
            connection.execute(runs.update().where(runs.c.id == run_id).values(status="running"))
            return Claims(self._database).seize(connection, "run", run_id, {})

    def _listed(self, which: sa.ColumnElement[bool], limit: int) -> list[Row]:
        silent = (self._database.backend.clock - claims.c.expires).label("silent")
        query = sa.select(runs, silent).select_from(_WITH_CLAIMS).where(which)
        rows = self._database.rows(query.order_by(runs.c.started_at.desc()).limit(limit))
        for row in rows:
            seconds = (now() - row["started_at"]).total_seconds() if row["silent"] is None else row["silent"]
            if row["status"] == "running" and seconds > ORPHAN_SECONDS:
                row.update(status="failed", answer=ORPHANED)
        return rows

    @contextmanager
    def _storing(self) -> Iterator[sa.Connection]:
        try:
            with self._database.write() as connection:
                yield connection
        except Unavailable as error:
            raise Unstored(str(error)) from error

    def _trace(self, run_id: str, column: sa.Column[Any]) -> list[Any]:
        query = sa.select(column).where(run_steps.c.run_id == run_id, column.is_not(None))
        return [row[column.name] for row in self._database.rows(query.order_by(run_steps.c.id))]
