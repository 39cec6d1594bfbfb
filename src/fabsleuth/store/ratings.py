"""What users thought of answers, each with the configuration that gave the answer."""

from datetime import date
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fabsleuth.store.database import Database, now
from fabsleuth.store.runs import Runs
from fabsleuth.store.tables.ratings import ratings
from fabsleuth.store.tables.runs import runs


class Opinion(BaseModel, extra="forbid"):
    score: int = Field(ge=1, le=5)
    comment: str = Field("", max_length=2000)


class Rating(Opinion, extra="ignore"):
    run_id: str
    question: str
    configuration: dict[str, Any]
    rated_on: date


class Ratings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run_id: str, opinion: Opinion) -> Rating:
        stored = Runs(self._database)
        run = stored.get(run_id)
        configuration = stored.state(run_id).get("settings", {}) | {
            "planner": run.planner,
            "model": run.model,
        }
        values = opinion.model_dump() | {
            "run_id": run_id,
            "configuration": configuration,
            "rated_on": now().date(),
        }
        with self._database.write() as connection:
            connection.execute(ratings.insert(), values)
        return Rating(**values, question=run.question)

    def recent(self, limit: int = 100) -> list[Rating]:
        query = sa.select(ratings, runs.c.question).join(runs).order_by(ratings.c.id.desc()).limit(limit)
        return [Rating(**row) for row in self._database.rows(query)]
