"""What a tool returns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, field_validator

if TYPE_CHECKING:
    import pyarrow as pa

Row = dict[str, Any]

# These columns hold readings, in the unit that the row's `unit` names.
IN_THE_ROWS_UNIT = {"value", "low", "high", "mean", "std", "median", "min", "max", "p1", "q1", "q3", "p99"}
_HEADINGS = {"id": "ID", "x": "x", "y": "y", "p": "p", "std": "Sigma"}


class Figure(BaseModel):
    """A chart, as a Vega-Lite specification with its data inline."""

    title: str
    spec: dict[str, Any]


class Artifact(BaseModel):
    """A file in the workspace that a later step can take."""

    kind: Literal["image", "mask", "file"]
    path: str
    label: str = ""


class Source(BaseModel):
    """Where a result comes from: `ref` is a file name, job id, URL or SQL text."""

    kind: Literal["file", "job", "url", "sql"]
    ref: str
    location: str = ""
    passage: str = ""

    def __str__(self) -> str:
        name = f"job {self.ref}" if self.kind == "job" else self.ref
        return f"{name}, {self.location}" if self.location else name


class Verdict(BaseModel):
    """A judgement made by code. A model's sentence that says otherwise is dropped."""

    subject: str
    value: Literal["pass", "fail", "review", "significant", "not significant", "healthy", "abnormal"]


class Finding(BaseModel):
    """A tool's result.

    Attributes:
        summary: Sentences that state the result. The first paragraph is the conclusion.
        rows: The result as a table. A column that holds a percentage ends in `_pct`.
        scope: How the request was read, such as "lot A123 at sort, final yield".
        caveats: What limits the result: confounding, bias, data that is not loaded.
        causes: Ranked causes or mechanisms, best first.
        steps: Recommended methods, in the order to do them.
    """

    summary: str
    rows: list[Row] = []
    figures: list[Figure] = []
    artifacts: list[Artifact] = []
    sources: list[Source] = []
    scope: str = ""
    caveats: list[str] = []
    verdicts: list[Verdict] = []
    causes: list[str] = []
    steps: list[str] = []

    @field_validator("rows")
    @classmethod
    def _as_json_values(cls, rows: list[Row]) -> list[Row]:
        return [plain(row) for row in rows]

    @property
    def conclusion(self) -> str:
        """The summary's first paragraph."""
        return self.summary.partition("\n\n")[0]

    @classmethod
    def of(cls, rows: pa.Table | Iterable[Row], **fields: Any) -> Finding:
        """Build a finding from an Arrow table or from rows."""
        return cls(rows=rows.to_pylist() if hasattr(rows, "to_pylist") else list(rows), **fields)


def columns_of(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def heading(column: str) -> str:
    """ "first_pass_yield_pct" → "First pass yield", for cells that carry their own %."""
    words = column.removesuffix("_pct").replace("_", " ")
    return _HEADINGS.get(column, words[:1].upper() + words[1:])


def is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def plain(value: Any) -> Any:
    """The value as JSON holds it, so that a stored finding equals a fresh one. NaN becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return str(value)
