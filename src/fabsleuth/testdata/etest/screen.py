"""Which e-test parameters go with a measure of wafers or lots, such as their yield."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from fabsleuth.lab import Lab
from fabsleuth.testdata import context
from fabsleuth.testdata.etest.medians import Medians, by_group, column_medians, robust_sigmas, wafer_medians
from fabsleuth.testdata.stats.screening import Association, Floats, screen_numbers

_OFF_CENTRE = "\0off centre"
_FEWEST_LOTS_FOR_OUTLIERS = 6
_UNUSUAL_RESPONSE = 3.0
# The median distance from the centre of a normal distribution, in sigmas.
_MEDIAN_DISTANCE = 0.6745


@dataclass(frozen=True)
class Coincidence:
    """Lots with an unusual response, in which a parameter is shifted as it is in no ordinary lot.

    Attributes:
        values: The parameter in these lots and in the ordinary ones; `responses` likewise.
    """

    column: int
    lots: list[str]
    sigmas: float
    values: tuple[float, float]
    responses: tuple[float, float]


@dataclass(frozen=True)
class Screen:
    """The parameters against a response.

    Attributes:
        associations: Each parameter's stronger relation, best first.
        two_sided: Parameters whose relation is to their distance from the median, as a process window gives.
        values: A row for each observation and a column for each of `medians.names`.
        fab_lots: Each observation's lot in the fab. Lots that were split from one are not independent.
        by_lot: Lots whose median stood in for their wafers.
    """

    associations: list[Association]
    two_sided: frozenset[str]
    medians: Medians
    values: Floats
    response: Floats
    fab_lots: list[str]
    by_lot: list[str]

    def column(self, name: str) -> int:
        return self.medians.names.index(name)

    @property
    def matched(self) -> list[int]:
        """The observations that have both a response and e-test."""
        rows: list[int] = np.flatnonzero(
            np.isfinite(self.values).any(axis=1) & np.isfinite(self.response)
        ).tolist()
        return rows

    def twins(self, name: str, others: Sequence[str], least: float = 0.8) -> list[str]:
        """Of `others`, those that move so closely with this parameter that the data cannot part them."""
        candidates = {other: self.values[:, self.column(other)] for other in others if other != name}
        found = screen_numbers(self.values[:, self.column(name)], candidates)
        return [pair.name for pair in found if abs(pair.rho) >= least]

    def coincidences(self, columns: Sequence[int], sigmas: float) -> list[Coincidence]:
        """Where a parameter and the response both stand out, clearest first. Ranks cannot see a few lots."""
        rows = self.matched
        both, labels = np.column_stack([self.response, self.values])[rows], np.array(self.fab_lots)[rows]
        lots, levels = by_group(both, labels.tolist())
        if len(lots) < _FEWEST_LOTS_FOR_OUTLIERS:
            return []
        # Unlike the quartiles, the median distance holds when a quarter of the lots are abnormal.
        centre = np.median(both[:, 0])
        spread = np.median(np.abs(both[:, 0] - centre)) / _MEDIAN_DISTANCE
        unusual = np.abs(levels[:, 0] - centre) > _UNUSUAL_RESPONSE * spread
        if not spread or unusual.all():
            return []
        ordinary = both[np.isin(labels, np.array(lots)[~unusual])]
        far, usual = robust_sigmas(levels, ordinary), column_medians(ordinary)
        found = []
        for column, side in product(columns, (-1, 1)):
            shift = side * far[:, 1 + column]
            hit = unusual & (shift > sigmas)
            if hit.any() and not (shift[~unusual] >= shift[hit].min()).any():
                level = column_medians(levels[hit])
                found.append(
                    Coincidence(
                        column,
                        lots=np.array(lots)[hit].tolist(),
                        sigmas=float(shift[hit].min()),
                        values=(float(level[1 + column]), float(usual[1 + column])),
                        responses=(float(level[0]), float(usual[0])),
                    )
                )
        return sorted(found, key=lambda item: (-len(item.lots), -item.sigmas))


def screen_etest(
    lab: Lab,
    lots: Sequence[str],
    wafer_keys: Sequence[str | None],
    response: ArrayLike,
    parameter: str | None = None,
) -> Screen:
    """Screen every parameter, or one, against a response that has a value for each (lot, wafer)."""
    medians = wafer_medians(context.etest(lab, lots))
    values, by_lot = medians.matched(lots, wafer_keys)
    of_wafer = {(row["lot"], row["wafer_key"]): row["recorded_lot"] for row in medians.wafers}
    of_lot = {row["lot"]: row["recorded_lot"] for row in medians.wafers}
    fab_lots = [
        of_wafer.get((lot, key), of_lot.get(lot, lot)) for lot, key in zip(lots, wafer_keys, strict=True)
    ]
    names, distances = medians.names, np.abs(values - column_medians(values))
    columns = medians.find(parameter) if parameter and names else range(len(names))
    candidates = {names[column]: values[:, column] for column in columns}
    candidates |= {names[column] + _OFF_CENTRE: distances[:, column] for column in columns}
    y = np.asarray(response, float)
    best: dict[str, Association] = {}
    for found in screen_numbers(y, candidates, fab_lots):
        best.setdefault(found.name.removesuffix(_OFF_CENTRE), found)
    two_sided = frozenset(name for name, found in best.items() if found.name != name)
    associations = [replace(found, name=name) for name, found in best.items()]
    return Screen(associations, two_sided, medians, values, y, fab_lots, by_lot)
