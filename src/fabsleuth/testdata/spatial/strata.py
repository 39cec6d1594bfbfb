"""Whether some dies fail more often than others that are like them (Mantel and Haenszel's test)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, ndtr, stdtr

from fabsleuth.testdata.spatial.maps import Floats, Integers


class Excess(NamedTuple):
    """Failures above the stratum's rate, in arrays whose first axis is the stratum.

    `expected` leaves out failures that the stratum's totals force, and `variance` is hypergeometric.
    """

    extra: Floats
    expected: Floats
    variance: Floats

    def total(self, chosen: Any = slice(None)) -> "Excess":
        return Excess(*(field[chosen].sum(axis=0) for field in self))

    def shrunk(self, dispersion: Floats) -> "Excess":
        """As if each failure were one in `dispersion` that came together."""
        return Excess(*(field / dispersion for field in self))

    @property
    def z(self) -> Floats:
        return self.extra / np.sqrt(self.variance + 1e-9)

    @property
    def p(self) -> Floats:
        """One-sided. A binomial of the same mean and variance has the long tail of rare failures."""
        hits = self.expected + self.extra
        rate = (1 - self.variance / (self.expected + 1e-9)).clip(1e-6, 1 - 1e-6)
        binomial = betainc(hits.clip(1e-9), (self.expected / rate - hits + 1).clip(1e-9), rate)
        normal = ndtr(-(self.extra - 0.5) / np.sqrt(self.variance + 1e-9))
        return np.where(self.variance > 1e-9, np.maximum(binomial, normal), 1.0)


def excess(
    strata: Integers, levels: NDArray[Any], failed: NDArray[Any], dies: Integers | None = None
) -> Excess:
    """By stratum and level. Each entry is one die, or `dies` of them of which `failed` failed."""
    shape = int(strata.max()) + 1, max(2, int(levels.max()) + 1)
    cells = strata * shape[1] + levels
    hits, sizes = (np.bincount(cells, of, shape[0] * shape[1]).reshape(shape) for of in (failed, dies))
    all_hits, size = hits.sum(axis=1, keepdims=True), sizes.sum(axis=1, keepdims=True).clip(1)
    rate = all_hits / size
    forced = (sizes + all_hits - size).clip(0)
    variance = sizes * (size - sizes) * rate * (1 - rate) / (size - 1).clip(1)
    return Excess(hits - sizes * rate, sizes * rate - forced, variance)


def mean_above_zero(values: Floats, present: NDArray[np.bool_]) -> Floats:
    """Student's one-sided p for each column, over the rows that are present. It needs three."""
    size = present.sum(axis=0)
    mean = (values * present).sum(axis=0) / size.clip(1)
    error = np.sqrt(((values - mean) ** 2 * present).sum(axis=0) / (size * (size - 1)).clip(1))
    return np.where(size >= 3, stdtr((size - 1).clip(1), -mean / (error + 1e-12)), 1.0)


def blocks(x: Integers, y: Integers, width: int, height: int) -> Integers:
    """Numbers from 0 for the rectangles that tile the wafer."""
    return np.unique(x // width * 2**32 + y // height, return_inverse=True)[1].astype(np.int64)


def dispersion(
    strata: Integers, block: Integers, inside: NDArray[np.bool_], failed: NDArray[np.bool_]
) -> Floats:
    """For each stratum, how many times more its blocks vary than if dies failed alone. At least 1."""
    shape = int(strata.max()) + 1, 2, int(block.max()) + 1
    cells = np.ravel_multi_index((strata, inside, block), shape)
    hits, sizes = (np.bincount(cells, of, np.prod(shape)).reshape(shape) for of in (failed, None))
    rate = hits.sum(axis=2, keepdims=True) / sizes.sum(axis=2, keepdims=True).clip(1)
    seen, binomial = ((hits - sizes * rate) ** 2).sum(axis=2), (sizes * rate * (1 - rate)).sum(axis=2)
    # The smaller side decides most of a contrast's variance.
    weight = sizes.sum(axis=2)[:, ::-1].astype(float) ** 2
    return np.asarray(((seen * weight).sum(axis=1) / (binomial * weight).sum(axis=1).clip(1e-9)).clip(1))


def repeating(found: Excess, block: Integers, column: Integers, row: Integers) -> Floats:
    """For each level, the p of an excess that recurs from block to block all over the wafer.

    The block is the unit, because an edge ring or a dead die is in the same place on every wafer. A
    scratch recurs from block to block too, so the excess must also recur over the rows and the columns
    of blocks, and keep a third of its size in its two weakest quadrants.

    Args:
        block: Each die's block, which is in that `column` and `row` of blocks.
    """
    place = np.zeros((2, len(found.extra)), np.int64)
    place[:, block] = column, row
    total = found.total()
    quadrant = np.array([2, 1]) @ (place > np.median(place, axis=1, keepdims=True))
    rank = np.argsort([found.total(quadrant == number).z for number in range(4)], axis=0).argsort(axis=0)
    rest = Excess(*(field * (rank[quadrant] < 2) for field in found)).total()
    spread = (rest.z > 1.5) & (3 * rest.extra * total.variance > total.extra * rest.variance)
    for lines in place:
        members = (lines == np.unique(lines)[:, None]).astype(float)
        spread &= mean_above_zero(members @ found.extra, members @ found.variance > 0) < 0.05
    return np.where(spread, np.maximum(total.p, mean_above_zero(found.extra, found.variance > 0)), 1.0)
