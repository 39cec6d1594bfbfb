"""The shape of one test's readings."""

import math

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata.parametric import Measured
from fabsleuth.testdata.stats.capability import normal_scores

_MOST_BUCKETS = 80
_FEWEST_FOR_SHAPE = 50
# How far from the quartiles, in interquartile ranges, a histogram reaches: about 11 sigma if normal.
_REACH = 8


def histogram(measured: Measured, stats: Row) -> tuple[list[Row], int]:
    """Even buckets over the bulk of the readings, and how many lie too far out to be in one."""
    spread = stats["q3"] - stats["q1"] or stats["p99"] - stats["p1"] or stats["max"] - stats["min"]
    start = max(stats["min"], stats["q1"] - _REACH * spread)
    end = min(stats["max"], stats["q3"] + _REACH * spread)
    if start == end:
        half = abs(start) / 100 or 0.5
        return [{"start": start - half, "end": end + half, "results": stats["results"]}], 0
    values = measured.values[(measured.values >= start) & (measured.values <= end)]
    gaps = np.diff(values)
    step = float(np.median(gaps[gaps > 0])) if gaps.any() else end - start
    width = max(
        (end - start) / _MOST_BUCKETS, min(2 * spread / stats["results"] ** (1 / 3), (end - start) / 5)
    )
    # Buckets that are not a whole number of the instrument's steps wide would draw a comb.
    width = step * math.ceil(width / step)
    origin = start - step / 2
    counts = np.bincount(np.floor((values - origin) / width).astype(np.int64)).tolist()
    buckets = [
        {"start": origin + index * width, "end": origin + (index + 1) * width, "results": results}
        for index, results in enumerate(counts)
    ]
    return buckets[int((values[0] - origin) / width) :], stats["results"] - len(values)


def probability_points(measured: Measured) -> tuple[list[float], list[float]]:
    """Readings and their normal scores: every one in the far tails, and an even spread between."""
    size = len(measured.values)
    ranks = np.unique(np.concatenate([np.geomspace(1, size, 120), np.linspace(1, size, 150)]).round())
    places = np.union1d(ranks, size + 1 - ranks).astype(int)
    return measured.values[places - 1].tolist(), normal_scores(places.tolist(), size)


def shape(stats: Row, buckets: list[Row]) -> str:
    """What a person would say of the histogram, or nothing if the readings are too few or all alike."""
    if stats["results"] < _FEWEST_FOR_SHAPE or not stats["std"]:
        return ""
    counts = np.array([bucket["results"] for bucket in buckets], dtype=float)
    if len(counts) < 5 or stats["q1"] == stats["q3"]:
        return "takes only a few distinct values"
    # A valley is real if it is under half the lower peak beside it, by more than counting noise.
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    sides = np.minimum(counts.cumsum(), counts[::-1].cumsum()[::-1]) / counts.sum()
    if np.any((counts < peaks / 2) & (peaks - counts > 4 * np.sqrt(peaks + counts)) & (sides > 0.03)):
        return "has more than one peak"
    upper, lower = stats["p99"] - stats["median"], stats["median"] - stats["p1"]
    if max(upper, lower) > 1.6 * min(upper, lower):
        return f"has one peak and a long {'upper' if upper > lower else 'lower'} tail"
    return "has one peak and is roughly symmetric"
