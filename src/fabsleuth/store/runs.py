"""Stored runs, with each step and its evidence written as it happens."""

from typing import Any

import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.core.run import Evidence, Run, Step
from fabsleuth.store.database import Database
from fabsleuth.store.tables.reviews import tickets
from fabsleuth.store.tables.runs import run_steps, runs


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, run: Run, state: dict[str, Any]) -> None:
        """Store a run with `state`, which is what another process needs to resume or follow it up."""
        values = run.model_dump(exclude={"evidence"}) | {"state": state}
        with self._database.write() as connection:
            if not connection.execute(runs.update().where(runs.c.id == run.id), values).rowcount:
                connection.execute(runs.insert(), values)

    def add_step(self, run_id: str, step: Step, evidence: Evidence | None = None) -> None:
        found = evidence.model_dump(mode="json") if evidence else None
        with self._database.write() as connection:
            connection.execute(
                run_steps.insert(),
                {"run_id": run_id, "step": step.model_dump(mode="json"), "evidence": found},
            )

    def get(self, run_id: str) -> Run:
        found = self._database.rows(sa.select(runs).where(runs.c.id == run_id))
        if not found:
            raise UsageError(f"There is no run {run_id}. `fabsleuth runs` lists them.")
        return Run(**found[0], evidence=self._trace(run_id, run_steps.c.evidence))

    def steps(self, run_id: str) -> list[Step]:
        return [Step(**step) for step in self._trace(run_id, run_steps.c.step)]

    def state(self, run_id: str) -> dict[str, Any]:
        state: dict[str, Any] = self._database.rows(sa.select(runs.c.state).where(runs.c.id == run_id))[0][
            "state"
        ]
        return state

    def recent(self, limit: int = 20, conversation: str | None = None) -> list[Run]:
        """The latest runs first, without their evidence."""
        query = sa.select(runs).order_by(runs.c.started_at.desc()).limit(limit)
        if conversation is not None:
            query = query.where(runs.c.conversation == conversation)
        return [Run(**row) for row in self._database.rows(query)]

    def claim_decided(self) -> str | None:
        """Take one suspended run whose ticket is decided. No other process gets the same one."""
        waiting = (
            sa.select(runs.c.id)
            .join(tickets)
            .where(runs.c.status == "needs_review", tickets.c.decision.is_not(None))
            .limit(1)
        )
        with self._database.write() as connection:
            run_id: str | None = connection.scalar(waiting)
            connection.execute(runs.update().where(runs.c.id == run_id).values(status="running"))
        return run_id

    def _trace(self, run_id: str, column: sa.Column[Any]) -> list[Any]:
        query = sa.select(column).where(run_steps.c.run_id == run_id, column.is_not(None))
        return [row[column.name] for row in self._database.rows(query.order_by(run_steps.c.id))]
