"""A series in time: its control limits, and whether it drifts or steps.

Evidence is weighed on ranks and sizes are medians, so one wild lot makes neither a trend nor a step.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from fabsleuth.testdata.stats.ranks import rank_of
from fabsleuth.testdata.stats.screening import Floats

FEWEST_POINTS = 5
_SHUFFLES = 1999
_SHORTEST_RUN = 2
# The median of the range of two normal values, in sigmas.
_MEDIAN_RANGE = 0.9539
# The share of the false-alarm rate that goes to the test of a step's size.
_JUMP_SHARE = 0.2
# Yields have long tails, so that test never claims more degrees of freedom than this.
_HEAVY_TAILS = 6


@dataclass(frozen=True)
class Movement:
    """How a series moves. `kind` is the shape that fits better, and counts only if `p` is small.

    Attributes:
        p: The chance that a series in random order shows a drift or a step this clear.
        start: The level at the first point for a drift, or before the step.
        end: The level at the last point for a drift, or after the step.
        at: The first point after the step.
    """

    kind: Literal["drift", "step"]
    p: float
    start: float
    end: float
    at: int


def short_term_sigma(values: Floats) -> float:
    """An individuals chart's sigma, from the median moving range, which steps and outliers leave alone."""
    return float(np.median(np.abs(np.diff(values))) / _MEDIAN_RANGE) if len(values) > 1 else 0.0


def midranks(values: Floats) -> Floats:
    """Ranks from 1, with ties given their mean."""
    ordered = np.sort(values)
    ranks: Floats = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1) / 2
    return ranks


def theil_sen(values: Floats) -> tuple[float, float]:
    """The median of the slopes between all pairs of points, and the line's level at the first point."""
    early, late = np.triu_indices(len(values), 1)
    thin = slice(None, None, 1 + len(early) // 2_000_000)
    slope = float(np.median((values[late[thin]] - values[early[thin]]) / (late[thin] - early[thin])))
    return slope, float(np.median(values - slope * np.arange(len(values))))


def movement(values: Floats) -> Movement:
    """Test at least `FEWEST_POINTS` values for a drift or a step, paying for having looked for both."""
    size = len(values)
    at = min(_splits(size), key=lambda split: _misfit(values[:split]) + _misfit(values[split:]))
    slope, first = theil_sen(values)
    line_misfit = np.abs(values - first - slope * np.arange(size)).sum()
    p = min(1.0, _order_p(values) / (1 - _JUMP_SHARE), _jump_p(values, at) / _JUMP_SHARE)
    # A step has one more free number than a line, its place, so it must fit clearly better.
    if _misfit(values[:at]) + _misfit(values[at:]) < line_misfit * size ** (-0.5 / size):
        return Movement("step", p, float(np.median(values[:at])), float(np.median(values[at:])), at)
    return Movement("drift", p, first, first + slope * (size - 1), at)


def change_points(values: Floats, alpha: float) -> list[int]:
    """The first point of each new level, by binary segmentation."""
    if len(values) < FEWEST_POINTS or (found := movement(values)).p >= alpha or found.kind != "step":
        return []
    before, after = (change_points(part, alpha / 5) for part in np.split(values, [found.at]))
    return [*before, found.at, *(found.at + at for at in after)]


def levels(values: Floats, steps: list[int]) -> Floats:
    """For each point, the median of its run between steps."""
    runs = [values[start:end] for start, end in pairwise([0, *steps, len(values)])]
    return np.concatenate([np.full(len(run), np.median(run)) for run in runs])


def order_scores(columns: Floats) -> Floats:
    """For each column, a bound on the chance of its clearest drift or step, for screening many series."""
    from scipy.special import ndtr, stdtr

    size = len(columns)
    varies = np.ptp(columns, axis=0) > 1e-9 * np.abs(columns[0])
    bounds = []
    for ranked, scaled in ((True, rank_of(columns)), (False, columns)):
        centred = scaled - scaled.mean(axis=0)
        spread = np.where(varies, np.linalg.norm(centred, axis=0), np.inf)
        for score, looks in zip(_scores(centred.T), (1, len(_splits(size))), strict=True):
            r = score / spread
            t = r * np.sqrt((size - 2) / np.maximum(1 - r**2, 1e-12))
            # Student's t would give p = 0 for ranks in perfect order, which a few lots reach by chance.
            tail = ndtr(-r * np.sqrt(size - 1)) if ranked else stdtr(size - 2, -t)
            bounds.append(2 * looks * tail)
    bound: Floats = np.minimum(1, len(bounds) * np.min(bounds, axis=0))
    return bound


def _splits(size: int) -> range:
    return range(_SHORTEST_RUN, size - _SHORTEST_RUN + 1)


def _misfit(run: Floats) -> float:
    return float(np.abs(run - np.median(run)).sum())


def _jump_p(values: Floats, at: int) -> float:
    """Ranks cannot prove a step over a few points, however large, so its size is tested too.

    The gap is taken to the nearest point of the shorter run, so that all of that run must be far out.
    """
    from scipy.special import stdtr

    short, long = sorted((values[:at], values[at:]), key=len)
    distances = short - np.median(long)
    # A mean deviation is steadier than a median one on few points, and less swayed than a sigma.
    sigma = (_misfit(short) + _misfit(long)) / (len(values) - 2) * np.sqrt(np.pi / 2)
    gap = max(distances.min(), -distances.max(), 0)
    if not sigma:
        return float(not gap or len(short) < 3)
    t = gap / (sigma * np.sqrt(1 / len(short) + 1 / len(long)))
    return float(2 * stdtr(min(len(values) - 2, _HEAVY_TAILS), -t) * len(_splits(len(values))))


def _scores(centred: Floats) -> tuple[Floats, Floats]:
    """Each row's projection on a straight line (Spearman's) and on its best step (Mann and Whitney's)."""
    size = centred.shape[1]
    line, splits = np.arange(size) - (size - 1) / 2, np.array(_splits(size))
    steps = np.abs(centred.cumsum(axis=1)[:, splits - 1]) / np.sqrt(splits * (size - splits) / size)
    return np.abs(centred @ line) / np.linalg.norm(line), steps.max(axis=1)


def _order_p(values: Floats) -> float:
    """Westfall and Young's min-p permutation test over both scores, with a fixed seed so answers repeat."""
    centred = midranks(values) - (len(values) + 1) / 2
    shuffled = np.random.default_rng(0).permuted(np.tile(centred, (_SHUFFLES, 1)), axis=1)
    scores = [score.round(9) for score in _scores(np.vstack([centred, shuffled]))]
    as_clear = np.min([len(score) - np.sort(score).searchsorted(score) for score in scores], axis=0)
    return float(np.mean(as_clear <= as_clear[0]))
