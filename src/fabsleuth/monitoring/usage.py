"""Tokens, cost and time: a row for each call, and their sums by component, model and day."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.settings import Settings
from fabsleuth.monitoring.prices import Price, prices
from fabsleuth.store.database import Database, now
from fabsleuth.store.tables.calls import calls

Band = Any

BAND_RATIO = 1.1
MOST_DAYS = 36_500
_SUMMED = ("input_tokens", "cached_tokens", "output_tokens", "seconds")


@dataclass
class Spent:
    """One call. `component` is a model's role, a tool's name or a run's planner."""

    kind: Literal["run", "model", "tool"]
    component: str
    seconds: float = 0.0
    failed: bool = False
    model: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


def count(database: Database, spent: Spent) -> None:
    band = math.floor(math.log(max(spent.seconds, 1e-4), BAND_RATIO))
    with database.write() as connection:
        connection.execute(calls.insert(), asdict(spent) | {"day": now().date(), "band": band})


class UsageReport(BaseModel):
    """`cost` is at today's prices, and leaves out the models in `unpriced`. Days are in UTC.

    Attributes:
        total: Of all model calls.
        components: Runs by planner, model calls by role, and the tool calls of runs by tool.
        days: Each day's runs and model calls.
    """

    since: date
    total: Row
    components: list[Row]
    models: list[Row]
    days: list[Row]
    unpriced: list[str]


def report(database: Database, settings: Settings, days: int) -> UsageReport:
    if not 1 <= days <= MOST_DAYS:
        raise UsageError(f"Usage is reported for 1 to {MOST_DAYS:,} days.")
    since, known = now().date() - timedelta(days - 1), prices(settings)
    with database.read() as connection:
        by_component = _bands(connection, "component", calls.c.day >= since)
        by_day = _bands(connection, "day", calls.c.day >= since, calls.c.kind != "tool")
    of_models = [band for band in by_component if band.kind == "model"]
    return UsageReport(
        since=since,
        total=_sums(of_models, known),
        components=_grouped(by_component, ("kind", "component"), known),
        models=_grouped(of_models, ("model",), known),
        days=_grouped(by_day, ("day", "kind"), known),
        unpriced=sorted({band.model for band in of_models if band.model.lower() not in known}),
    )


def _bands(connection: sa.Connection, by: str, *conditions: sa.ColumnElement[bool]) -> Sequence[Band]:
    """The sums of calls that are alike, the quickest first."""
    keys = [calls.c.band, calls.c[by], calls.c.kind, calls.c.model]
    sums = [sa.func.sum(calls.c[name]).label(name) for name in _SUMMED]
    counts = [sa.func.count().label("calls"), sa.func.count().filter(calls.c.failed).label("failed")]
    query = sa.select(*keys, *counts, *sums).where(*conditions).group_by(*keys).order_by(*keys)
    return connection.execute(query).all()


def _grouped(bands: Sequence[Band], keys: Sequence[str], known: dict[str, Price]) -> list[Row]:
    groups = defaultdict(list)
    for band in bands:
        groups[tuple(getattr(band, key) for key in keys)].append(band)
    return [dict(zip(keys, names, strict=True)) | _sums(groups[names], known) for names in sorted(groups)]


def _sums(bands: Sequence[Band], known: dict[str, Price]) -> Row:
    sums = {name: sum(getattr(band, name) for band in bands) for name in ("calls", "failed", *_SUMMED)}
    costs = [
        price.of(band.input_tokens, band.cached_tokens, band.output_tokens)
        for band in bands
        if (price := known.get(band.model.lower()))
    ]
    return sums | {
        "cost": round(sum(costs), 9) if costs else None,
        "seconds": round(sums["seconds"], 3),
        "median_seconds": _quantile(bands, 0.5 * sums["calls"]),
        "p95_seconds": _quantile(bands, 0.95 * sums["calls"]),
    }


def _quantile(bands: Sequence[Band], rank: float) -> float | None:
    """The mean of the band that holds the call of this rank, so within 10 % of that call's time."""
    for band in bands:
        rank -= band.calls
        if rank <= 0:
            return float(f"{band.seconds / band.calls:.3g}")
    return None
