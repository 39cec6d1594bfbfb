"""One value for each wafer and parameter: the median of its sites, so that one bad contact does not count."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.core.table_columns import header_key
from fabsleuth.testdata.stats.screening import Floats, group_medians

if TYPE_CHECKING:
    import pyarrow as pa

# The interquartile range of a normal distribution, in sigmas.
_IQR = 1.349


@dataclass(frozen=True)
class Medians:
    """Matrices have a row for each wafer and a column for each parameter; NaN is not measured.

    Attributes:
        wafers: `lot`, `wafer_key`, `recorded_lot`, `product` and `time`.
        parameters: `parameter` and `unit`.
        sites: How many readings each median is of; `beyond`, how many of them are outside their limits.
        means: Of those readings; `squares`, the sum of their squared distances from it.
    """

    wafers: list[Row]
    parameters: list[Row]
    values: Floats
    low: Floats
    high: Floats
    sites: NDArray[np.int64]
    beyond: NDArray[np.int64]
    means: Floats
    squares: Floats

    @property
    def names(self) -> list[str]:
        """The parameters' names, with the unit where files give one name in two."""
        plain = [row["parameter"] for row in self.parameters]
        twice = len(set(plain)) < len(plain)
        return [
            f"{name} ({row['unit'] or 'no unit'})" if twice and plain.count(name) > 1 else name
            for name, row in zip(plain, self.parameters, strict=True)
        ]

    def find(self, text: str) -> list[int]:
        """The parameters of this name, in any case and punctuation, or else those that start with it."""
        wanted, keys = header_key(text), [header_key(row["parameter"]) for row in self.parameters]
        exact = [index for index, key in enumerate(keys) if key == wanted]
        found = exact or [
            index for index, key in enumerate(keys) if len(wanted) > 1 and key.startswith(wanted)
        ]
        if not found:
            raise CannotAnswer(wording.unknown("e-test parameter", text, self.names))
        return found

    def say(self, column: int, value: float) -> str:
        return wording.quantity(value, self.parameters[column]["unit"])

    def moments(self, rows: list[int], column: int) -> tuple[float, float | None]:
        """The mean and standard deviation of every site of these wafers."""
        sites, means = self.sites[rows, column], self.means[rows, column]
        mean, freedom = float(np.average(means, weights=sites)), sites.sum() - 1
        squares = self.squares[rows, column].sum() + (sites * (means - mean) ** 2).sum()
        return mean, float(np.sqrt(squares / freedom)) if freedom else None

    def of(self, lots: Iterable[str], wafer_keys: Iterable[str | None]) -> dict[str, Floats]:
        """For each parameter, a value for each of these wafers. See `matched`."""
        return dict(zip(self.names, self.matched(lots, wafer_keys)[0].T, strict=True))

    def matched(self, lots: Iterable[str], wafer_keys: Iterable[str | None]) -> tuple[Floats, list[str]]:
        """A row for each of these wafers, and the lots whose median stood in because no wafer id agrees."""
        wanted = list(zip(lots, wafer_keys, strict=True))
        row_of = {(row["lot"], row["wafer_key"]): index for index, row in enumerate(self.wafers)}
        rows_of: dict[str, list[int]] = {}
        for (lot, _), index in row_of.items():
            rows_of.setdefault(lot, []).append(index)
        by_wafer = {lot for lot, key in wanted if key and (lot, key) in row_of}
        whole = {
            lot: column_medians(self.values[rows_of[lot]])
            for lot in dict.fromkeys(lot for lot, _ in wanted)
            if lot in rows_of and lot not in by_wafer
        }
        blank = np.full(len(self.parameters), np.nan)
        rows = [self.values[row_of[key]] if key in row_of else whole.get(key[0], blank) for key in wanted]
        return np.array(rows).reshape(len(wanted), len(blank)), list(whole)


def wafer_medians(etest: pa.Table) -> Medians:
    """From the rows of `context.etest`."""
    from fabsleuth.testdata.context.groups import codes

    wafer, first_wafers = codes(etest["lot"], etest["wafer_key"])
    parameter, first_parameters = codes(etest["parameter"], etest["unit"])
    shape = len(first_wafers), len(first_parameters)
    cell = wafer * shape[1] + parameter
    value, low, high = (etest[name].to_numpy() for name in ("value", "low", "high"))
    sites = np.bincount(cell, minlength=shape[0] * shape[1])
    values, lows, highs = np.full((3, len(sites)), np.nan)
    if len(cell):
        values[sites > 0] = group_medians(value, ((sites > 0).cumsum() - 1)[cell])
    lows[cell], highs[cell] = low, high
    beyond = np.bincount(cell[(value < low) | (value > high)], minlength=len(sites))
    means = np.bincount(cell, value, len(sites)) / np.maximum(sites, 1)
    squares = np.bincount(cell, (value - means[cell]) ** 2, len(sites))
    return Medians(
        etest.select(["lot", "wafer_key", "recorded_lot", "product", "time"]).take(first_wafers).to_pylist(),
        etest.select(["parameter", "unit"]).take(first_parameters).to_pylist(),
        values.reshape(shape),
        lows.reshape(shape),
        highs.reshape(shape),
        sites.reshape(shape),
        beyond.reshape(shape),
        means.reshape(shape),
        np.asarray(squares, float).reshape(shape),
    )


def column_quantiles(values: Floats, share: float) -> Floats:
    """Like `numpy.nanquantile` down each column, but quick, and silently NaN for an empty one."""
    ordered, at = np.sort(values, axis=0), np.maximum(np.isfinite(values).sum(axis=0) - 1, 0) * share
    columns = np.arange(values.shape[1])
    below, above = ordered[np.floor(at).astype(int), columns], ordered[np.ceil(at).astype(int), columns]
    quantiles: Floats = below + (above - below) * (at % 1)
    return quantiles


def column_medians(values: Floats) -> Floats:
    return column_quantiles(values, 0.5)


def robust_sigmas(values: Floats, reference: Floats) -> Floats:
    """How far each value is from its column's median in `reference`. NaN where most of that never varies."""
    spread = (column_quantiles(reference, 0.75) - column_quantiles(reference, 0.25)) / _IQR
    sigmas: Floats = (values - column_medians(reference)) / np.where(spread > 0, spread, np.nan)
    return sigmas


def by_group(values: Floats, labels: Sequence[str]) -> tuple[list[str], Floats]:
    """The groups in order of appearance, and the median of each one's rows."""
    rows: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        rows.setdefault(label, []).append(index)
    return list(rows), np.array([column_medians(values[members]) for members in rows.values()])


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)
