"""Screens of many candidates against one response.

They work on ranks, so one wild wafer cannot make a finding, and they control the false discovery
rate. Wafers of a lot are not independent: a candidate is tested between lots on one value a lot,
and within lots on what is left once each lot's own level is taken out.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fabsleuth.testdata.stats.ranks import mann_whitney, rank_of

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Unit = Literal["between lots", "within lots"]

_FEWEST_PAIRS = 5


@dataclass(frozen=True)
class Association:
    """How a numeric candidate goes with the response: Spearman's `rho` over `n` lots or wafers."""

    name: str
    rho: float
    n: int
    unit: Unit
    p: float
    q: float = 1.0


@dataclass(frozen=True)
class Contrast:
    """One level of a factor against its other levels.

    Attributes:
        difference: The median response with the level minus that without.
        n_with: Lots (between lots) or observations (within lots) that have the level.
        members: Which observations have the level.
        known: Which observations have any level of the factor.
    """

    factor: str
    level: str
    difference: float
    n_with: int
    n_without: int
    unit: Unit
    members: Flags
    known: Flags
    p: float
    q: float = 1.0


Screened = TypeVar("Screened", Association, Contrast)


def benjamini_hochberg(p_values: ArrayLike) -> Floats:
    """Adjusted p-values (q). A NaN stays NaN and does not count as a test."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(p.shape, np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=1)
    return q


def screen_numbers(
    response: ArrayLike, candidates: Mapping[str, ArrayLike], lots: ArrayLike | None = None
) -> list[Association]:
    """Rank numeric candidates by their monotonic relation to the response, best first.

    Args:
        response: One value an observation (a wafer, a lot or a unit). NaN is missing.
        candidates: Arrays like `response`. Those that never vary, or have under 5 pairs, are left out.
        lots: Each observation's lot. Without it the observations count as independent.
    """
    y = np.asarray(response, dtype=float)
    codes = _codes(lots, len(y))
    found = []
    for name, values in candidates.items():
        x = np.asarray(values, dtype=float)
        both = np.isfinite(x) & np.isfinite(y)
        tests = _associations(name, x[both], y[both], np.unique(codes[both], return_inverse=True)[1])
        found += _stronger(tests)
    return _ranked(found)


def screen_levels(
    response: ArrayLike,
    factors: Mapping[str, ArrayLike],
    lots: ArrayLike | None = None,
    side: Literal["two-sided", "less", "greater"] = "two-sided",
) -> list[Contrast]:
    """Rank every level of every factor by how far its response is from the other levels', best first.

    Between lots this is Mann and Whitney's test, and within lots van Elteren's.

    Args:
        response: One value an observation. NaN is missing.
        factors: A label an observation; None is unknown.
        lots: Each observation's lot. Without it the observations count as independent.
        side: "less" looks only for levels with a lower response, "greater" for a higher one.
    """
    y = np.asarray(response, dtype=float)
    codes = _codes(lots, len(y))
    found = []
    for factor, values in factors.items():
        labels = np.asarray(values, dtype=object)
        known = np.array([label is not None for label in labels], dtype=bool) & np.isfinite(y)
        strata = np.unique(codes[known], return_inverse=True)[1]
        for level in dict.fromkeys(labels[known]):
            members = known & (labels == level)
            tests = [
                Contrast(factor, str(level), difference, n_with, n_without, unit, members, known, p)
                for difference, n_with, n_without, unit, p in _contrasts(
                    y[known], members[known], strata, side
                )
            ]
            found += _stronger(tests)
    return _ranked(found)


def overlap(first: ArrayLike, second: ArrayLike) -> float:
    """The correlation (phi) of two memberships: 1 if they are the same, 0 if either never varies."""
    return _pearson(np.asarray(first, dtype=float), np.asarray(second, dtype=float))


def confounded_with(lead: Contrast, others: list[Contrast], least: float = 0.8) -> list[Contrast]:
    """Levels of other factors that hold nearly the same observations, so the data cannot part them."""
    return [
        other
        for other in others
        if other.factor != lead.factor
        and overlap(lead.members[lead.known], other.members[lead.known]) >= least
    ]


def group_medians(values: Floats, codes: NDArray[np.intp]) -> Floats:
    """The median of each group 0, 1, ..., all of which have a value."""
    sizes = np.bincount(codes)
    ordered, starts = values[np.lexsort((values, codes))], sizes.cumsum() - sizes
    return np.asarray(
        np.asarray(ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2, dtype=np.float64
    )


def _codes(lots: ArrayLike | None, size: int) -> NDArray[np.intp]:
    return np.arange(size) if lots is None else np.unique(np.asarray(lots, dtype=str), return_inverse=True)[1]


def _stronger(tests: list[Screened]) -> list[Screened]:
    """The better of the between-lot and within-lot tests, paying for having looked at both."""
    best = sorted(tests, key=lambda test: test.p)[:1]
    return [replace(test, p=min(1.0, test.p * len(tests))) for test in best]


def _ranked(found: list[Screened]) -> list[Screened]:
    q = benjamini_hochberg([item.p for item in found])
    adjusted = [replace(item, q=float(value)) for item, value in zip(found, q, strict=True)]
    return sorted(adjusted, key=lambda item: item.p)


def _pearson(x: Floats, y: Floats) -> float:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    return float(np.corrcoef(x, y)[0, 1])


def _ranks_within(values: Floats, codes: NDArray[np.intp]) -> Floats:
    """Each value's rank in its own lot, centred on 0 and scaled by the lot's size."""
    sizes = np.bincount(codes)
    ranks = rank_of(codes * (len(values) + 1) + rank_of(values)) - (sizes.cumsum() - sizes)[codes]
    scaled: Floats = ranks / (sizes[codes] + 1) - 0.5
    return scaled


def _associations(name: str, x: Floats, y: Floats, codes: NDArray[np.intp]) -> list[Association]:
    from scipy.special import gammaln, stdtr

    def test(a: Floats, b: Floats, freedom: int, unit: Unit, orders: float) -> list[Association]:
        if freedom < _FEWEST_PAIRS - 2 or np.ptp(a) == 0 or np.ptp(b) == 0:
            return []
        rho = _pearson(a, b)
        t = abs(rho) * np.sqrt(freedom / max(1 - rho**2, 1e-15))
        # The t approximation gives p = 0 for a perfect order, which few points reach by chance.
        return [Association(name, rho, len(a), unit, float(max(2 * stdtr(freedom, -t), 2 * np.exp(-orders))))]

    if len(x) < _FEWEST_PAIRS:
        return []
    sizes = np.bincount(codes)
    between = rank_of(group_medians(x, codes)), rank_of(group_medians(y, codes))
    shared = sizes[codes] > 1
    within = _ranks_within(x, codes)[shared], _ranks_within(y, codes)[shared]
    return [
        *test(*between, len(sizes) - 2, "between lots", gammaln(len(sizes) + 1)),
        *test(*within, len(x) - len(sizes) - 1, "within lots", gammaln(sizes + 1).sum()),
    ]


def _contrasts(
    y: Floats, members: Flags, codes: NDArray[np.intp], side: str
) -> list[tuple[float, int, int, Unit, float]]:
    from scipy.special import ndtr

    sizes, hits = np.bincount(codes), np.bincount(codes, members)
    tests: list[tuple[float, int, int, Unit, float]] = []

    levels, inside = group_medians(y, codes), hits > sizes / 2
    outside = hits < sizes / 2
    if inside.any() and outside.any():
        a, b = levels[inside], levels[outside]
        p = mann_whitney(a, b, side, exact_up_to=40)
        tests.append((float(np.median(a) - np.median(b)), len(a), len(b), "between lots", float(p)))

    split = ((hits > 0) & (hits < sizes))[codes]
    ranks = _ranks_within(y, codes)
    squares = np.bincount(codes, ranks**2)
    variance = (hits * (sizes - hits) / (sizes * np.maximum(sizes - 1, 1)) * squares).sum()
    if variance > 0:
        # Half a rank is the continuity correction, without which a few wafers seem surer than they are.
        total, half = ranks[members & split].sum(), 0.5 / (sizes[codes][split].mean() + 1)
        less, greater = ndtr((half + total) / np.sqrt(variance)), ndtr((half - total) / np.sqrt(variance))
        p = {"less": less, "greater": greater}.get(side, min(1, 2 * less, 2 * greater))
        centred = y - levels[codes]
        a, b = centred[members & split], centred[~members & split]
        tests.append((float(np.median(a) - np.median(b)), len(a), len(b), "within lots", float(p)))
    return tests
