"""Whether two groups differ by more than noise, given one value a lot or wafer.

A rank test is used where there are enough values for it to reach p = 0.001, since one wild lot
cannot sway it. With fewer, Student's or Welch's t-test is.
"""

import math
from dataclasses import dataclass

import numpy as np

from fabsleuth.testdata.stats.ranks import mann_whitney
from fabsleuth.testdata.stats.screening import Flags, Floats

_ENOUGH_ORDERS = 2000
# Nine times the median distance from the median is six sigmas, if normal.
FAR_OUT = 9


@dataclass(frozen=True)
class Difference:
    """`typical` is the gap that was tested, and `margin` the half-width of the mean gap's 95 % interval."""

    p: float
    method: str
    typical: float
    margin: float


def unpaired(first: Floats, second: Floats, percentages: bool = False) -> Difference:
    """Compare independent values, at least three in all."""
    sizes = len(first), len(second)
    if min(sizes) < 3:
        return _few_against_many(first, second, percentages)
    welch = of_means(*((float(own.mean()), float(own.var(ddof=1)), len(own)) for own in (first, second)))
    if math.comb(sum(sizes), min(*sizes, 20)) < _ENOUGH_ORDERS:
        return welch
    typical = float(np.median(first) - np.median(second))
    return Difference(_or_one(mann_whitney(first, second)), "Mann-Whitney test", typical, welch.margin)


def _few_against_many(first: Floats, second: Floats, percentages: bool) -> Difference:
    """One or two values are too few for Welch's test, so they borrow the other side's spread.

    That leans on the shape of the tail. Percentages are tested as log odds, which are nearer normal,
    and of two values against many, the nearer must stand out, so that one wild lot makes no finding.
    """

    def student(a: Floats, b: Floats) -> tuple[float, float]:
        few, many = sorted((a, b), key=len)
        gaps, freedom = few - many.mean(), len(a) + len(b) - 2
        gap = max(gaps.min(), -gaps.max(), 0) if len(many) > 2 else gaps.mean()
        pooled = (a.var() * len(a) + b.var() * len(b)) / freedom
        return _t_test(gap, math.sqrt(pooled * (1 / len(a) + 1 / len(b))), freedom)

    scaled = [np.log((x + 0.5) / (100.5 - x)) if percentages else x for x in (first, second)]
    a, b = map(_usual, scaled)
    wild = np.count_nonzero(~a) + np.count_nonzero(~b)
    return Difference(
        student(scaled[0][a], scaled[1][b])[0],
        "Student's t-test" + f", less {wild} far out," * bool(wild),
        float(first[a].mean() - second[b].mean()),
        student(first[a], second[b])[1],
    )


def _usual(values: Floats) -> Flags:
    """One wild lot among many would pass for their usual spread."""
    distances = np.abs(values - np.median(values))
    typical = np.median(distances)
    usual: Flags = distances <= (FAR_OUT * typical if len(values) >= 8 and typical else np.inf)
    return usual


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


def of_means(first: tuple[float, float, int], second: tuple[float, float, int]) -> Difference:
    """Welch's test from each group's mean, variance and size."""
    shares = [(variance / size, size) for _, variance, size in (first, second)]
    error = sum(share for share, _ in shares)
    spread = sum(share**2 / max(1, size - 1) for share, size in shares)
    gap = first[0] - second[0]
    p, margin = _t_test(gap, math.sqrt(error), error**2 / spread if spread else 1)
    return Difference(p if min(first[2], second[2]) > 1 else 1.0, "Welch's t-test", gap, margin)


def screen_columns(first: Floats, second: Floats, pairs: bool) -> tuple[Floats, Floats]:
    """A t-test's p for each column of two samples, where NaN is missing, and the two samples' means.

    Unpaired, it is the larger of Student's and Welch's, so one wild lot in a small group makes no finding.
    """
    from scipy.special import stdtr

    def moments(sample: Floats) -> tuple[Floats, Floats, Floats]:
        size = np.isfinite(sample).sum(axis=0)
        mean = np.nansum(sample, axis=0) / size
        return mean, np.nansum((sample - mean) ** 2, axis=0), size

    def test(gap: Floats, variance: Floats, freedom: Floats) -> Floats:
        # The means of a constant differ only by rounding.
        real = np.where(np.abs(gap) > 1e-9 * np.abs(a), gap, 0)
        p: Floats = 2 * stdtr(freedom, -np.abs(real) / np.sqrt(variance))
        return p

    with np.errstate(divide="ignore", invalid="ignore"):
        (a, a_squares, m), (b, b_squares, n) = moments(first), moments(second)
        if pairs:
            gap, squares, size = moments(first - second)
            return test(gap, squares / (size - 1) / size, size - 1), np.array([a, b])
        student = test(a - b, (a_squares + b_squares) / (m + n - 2) * (1 / m + 1 / n), m + n - 2)
        u, v = a_squares / (m - 1) / m, b_squares / (n - 1) / n
        welch = test(a - b, u + v, (u + v) ** 2 / (u**2 / (m - 1) + v**2 / (n - 1)))
        return np.fmax(student, welch), np.array([a, b])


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
