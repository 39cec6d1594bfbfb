"""Ranks and the Mann-Whitney test. Importing SciPy's takes longer than explaining an excursion does."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_FOR_EXACT = 8


def rank_of(values: NDArray[Any]) -> NDArray[np.float64]:
    """From 1, down each column. Ties share their mean rank, and a column with a NaN is all NaN."""
    if values.ndim > 1:
        return np.apply_along_axis(rank_of, 0, values) if values.size else np.zeros(values.shape)
    if np.isnan(values).any():
        return np.full(len(values), np.nan)
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((ties.cumsum() - (ties - 1) / 2)[places])


def mann_whitney(a: NDArray[Any], b: NDArray[Any], side: str = "two-sided", exact_up_to: int = 0) -> float:
    """The chance of `a` ranking so far from `b`; `side` may be "less" or "greater".

    It is exact with no ties and at most `exact_up_to` values or, by default, with one small sample.
    Otherwise it is the normal approximation, corrected for ties and continuity.
    """
    both, pairs = np.concatenate([a, b]), len(a) * len(b)
    above = float(rank_of(both)[: len(a)].sum()) - len(a) * (len(a) + 1) / 2
    if math.isnan(above):
        return math.nan
    against = {"less": above, "greater": pairs - above}.get(side, min(above, pairs - above))
    ties, size = np.unique(both, return_counts=True)[1].astype(float), len(both)
    few, many = sorted((len(a), len(b)))
    if len(ties) == size and (size <= exact_up_to if exact_up_to else few <= _MOST_FOR_EXACT):
        tail = _share_of_orders(few, many, round(against))
    elif len(ties) == 1:
        tail = 1.0
    else:
        variance = pairs / 12 * (size + 1 - (ties**3 - ties).sum() / (size * (size - 1)))
        tail = math.erfc((pairs / 2 - against - 0.5) / math.sqrt(2 * variance)) / 2
    return min(1.0, tail if side in ("less", "greater") else 2 * tail)


def _share_of_orders(few: int, many: int, most: int) -> float:
    """The share of orders in which U is at most `most`, from the coefficients of a Gaussian binomial."""
    if most > few * many / 2:
        return 1 - _share_of_orders(few, many, few * many - most - 1) if most < few * many else 1.0
    orders = np.zeros(most + 1)
    orders[0] = 1
    for step in range(1, few + 1):
        orders[many + step :] -= orders[: -many - step].copy()
        for start in range(step):
            orders[start::step] = orders[start::step].cumsum()
    return float(orders.sum() / math.comb(few + many, few))
