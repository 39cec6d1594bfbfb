"""Whether two groups differ by more than noise, given one value a lot or wafer.

A rank test is used where there are enough values for it to reach p = 0.001, since one wild lot
cannot sway it. With fewer, Student's or Welch's t-test is.
"""

import math
from dataclasses import dataclass

import numpy as np

from fabsleuth.testdata.stats.screening import Floats

_ENOUGH_ORDERS = 2000


@dataclass(frozen=True)
class Difference:
    """`typical` is the gap that was tested, and `margin` the half-width of the mean gap's 95 % interval."""

    p: float
    method: str
    typical: float
    margin: float


def unpaired(first: Floats, second: Floats) -> Difference:
    """Compare independent values, at least three in all."""
    from scipy.stats import mannwhitneyu

    sizes = len(first), len(second)
    gap = float(first.mean() - second.mean())
    # Welch's test has next to no freedom with one or two values a side, so they borrow the other's spread.
    if min(sizes) < 3:
        freedom: float = sum(sizes) - 2
        pooled = (first.var() * sizes[0] + second.var() * sizes[1]) / freedom
        error, method = math.sqrt(pooled * (1 / sizes[0] + 1 / sizes[1])), "Student's t-test"
    else:
        shares = [group.var(ddof=1) / len(group) for group in (first, second)]
        spread = sum(share**2 / (size - 1) for share, size in zip(shares, sizes, strict=True))
        freedom = sum(shares) ** 2 / spread if spread else 1
        error, method = math.sqrt(sum(shares)), "Welch's t-test"
    p, margin = _t_test(gap, error, freedom)
    if min(sizes) < 3 or math.comb(sum(sizes), min(*sizes, 20)) < _ENOUGH_ORDERS:
        return Difference(p, method, gap, margin)
    typical = float(np.median(first) - np.median(second))
    return Difference(_or_one(mannwhitneyu(first, second).pvalue), "Mann-Whitney test", typical, margin)


def paired(gaps: Floats) -> Difference:
    """Compare two groups that share at least two lots or wafers, from their gap on each."""
    from scipy.stats import wilcoxon

    gap = float(gaps.mean())
    p, margin = _t_test(gap, float(gaps.std(ddof=1)) / math.sqrt(len(gaps)), len(gaps) - 1)
    if np.count_nonzero(gaps) < math.log2(_ENOUGH_ORDERS):
        return Difference(p, "paired t-test", gap, margin)
    # SciPy's own choice for a few tied values is a slow permutation test.
    tied = len(np.unique(np.abs(gaps[gaps != 0]))) < len(gaps)
    result = wilcoxon(gaps, method="asymptotic" if tied else "auto")
    return Difference(_or_one(result.pvalue), "Wilcoxon signed-rank test", float(np.median(gaps)), margin)


def of_counts(hits: tuple[int, int], sizes: tuple[int, int]) -> Difference:
    """Compare two rates, in percent, with the die as the unit."""
    from scipy.stats import fisher_exact

    rates = [hit / size for hit, size in zip(hits, sizes, strict=True)]
    error = math.sqrt(sum(rate * (1 - rate) / size for rate, size in zip(rates, sizes, strict=True)))
    p = fisher_exact([[hit, size - hit] for hit, size in zip(hits, sizes, strict=True)]).pvalue
    return Difference(_or_one(p), "Fisher's exact test", 100 * (rates[0] - rates[1]), 196 * error)


def of_means(
    means: tuple[float, float], variances: tuple[float, float], sizes: tuple[int, int]
) -> Difference:
    """Welch's test from each group's mean and variance, with the die as the unit."""
    shares = [variance / size for variance, size in zip(variances, sizes, strict=True)]
    spread = sum(share**2 / (size - 1) for share, size in zip(shares, sizes, strict=True))
    gap = means[0] - means[1]
    p, margin = _t_test(gap, math.sqrt(sum(shares)), sum(shares) ** 2 / spread if spread else 1)
    return Difference(p, "Welch's t-test", gap, margin)


def chance_of_at_least(hits: int, size: int, rate: float) -> float:
    """The binomial tail: how often counting noise alone gives this many."""
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, size, rate)) if hits > 0 else 1.0


def _t_test(gap: float, error: float, freedom: float) -> tuple[float, float]:
    from scipy.special import stdtr, stdtrit

    if error == 0:
        return float(gap == 0), 0.0
    return float(2 * stdtr(freedom, -abs(gap) / error)), float(stdtrit(freedom, 0.975) * error)


def _or_one(p: float) -> float:
    return 1.0 if math.isnan(p) else float(p)
