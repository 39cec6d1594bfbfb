"""Wafers that are alike, by where their dies fail or by the bins that they fall in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from scipy.special import chdtri

from fabsleuth.testdata.spatial.maps import Floats, Integers, WaferMap

ENOUGH_FOR_SPREAD = 8

_RINGS = np.array([0.3, 0.6, 0.85])
_SECTORS = np.array([1, 6, 12, 12])


@dataclass(frozen=True)
class Profiles:
    """Failing dies out of tested ones, of shape (wafers, features): bins, or patches of the wafer."""

    failed: Floats
    dies: Floats

    @property
    def rates(self) -> Floats:
        """A patch with no dies takes the wafer's rate."""
        overall = self.failed.sum(axis=1, keepdims=True) / self.dies.sum(axis=1, keepdims=True)
        return np.asarray(np.where(self.dies > 0, self.failed / self.dies.clip(1), overall))


def map_profiles(maps: Sequence[WaferMap]) -> Profiles:
    """Each wafer as 31 patches: a centre and three rings of sectors."""
    failed, dies = np.zeros((2, len(maps), _SECTORS.sum()))
    for index, wafer in enumerate(maps):
        ring = np.searchsorted(_RINGS, wafer.radius)
        turn = np.arctan2(*wafer.place) / (2 * np.pi) % 1
        patch = (_SECTORS.cumsum() - _SECTORS)[ring] + (turn * _SECTORS[ring]).astype(int)
        failed[index], dies[index] = (np.bincount(patch, of, _SECTORS.sum()) for of in (wafer.failed, None))
    return Profiles(failed, dies)


def correlation(rates: Floats, reference: Floats) -> Floats:
    """Pearson's r of each row with the reference, or 0 where either is flat."""
    rows, wanted = rates - rates.mean(axis=1, keepdims=True), reference - reference.mean()
    return np.asarray(rows @ wanted / (np.linalg.norm(rows, axis=1) * np.linalg.norm(wanted)).clip(1e-12))


def overlap(rates: Floats, reference: Floats) -> Floats:
    """The share of their loss that each row and the reference have in common (1 − Bray–Curtis)."""
    return np.asarray(1 - abs(rates - reference).sum(axis=1) / (rates + reference).sum(axis=1).clip(1e-12))


def clusters(profiles: Profiles, classes: Sequence[str], alpha: float = 0.05) -> Integers:
    """A number from 1 for each wafer, the largest cluster first. Wafers of two classes never share one."""
    found = np.zeros(len(classes), np.int64)
    for name in sorted(set(classes)):
        members = np.array(classes) == name
        found[members] = found.max() + _split(
            Profiles(profiles.failed[members], profiles.dies[members]), alpha
        )
    return np.asarray(np.argsort(np.argsort(-np.bincount(found - 1), kind="stable"))[found - 1] + 1)


def _split(profiles: Profiles, alpha: float) -> Integers:
    """Numbers from 1, shared by the wafers that differ only by noise.

    Rates are scaled so that counting noise is 1 (Anscombe's transform), and average linkage stops at
    the distance that noise, or the spread among the closest quarter of pairs, could not reach.
    """
    wafers, features = profiles.failed.shape
    if wafers < 2 or not features:
        return np.ones(wafers, np.int64)
    dies = np.median(profiles.dies, axis=0)
    scaled = 2 * np.sqrt(dies + 0.5) * np.arcsin(np.sqrt((profiles.rates * dies + 0.375) / (dies + 0.75)))
    squares = pdist(scaled, "sqeuclidean")
    # Among a few wafers, the closest quarter of pairs may already span two groups.
    spread = np.quantile(squares, 0.25) / (2 * chdtri(features, 0.75)) if wafers >= ENOUGH_FOR_SPREAD else 1
    reach = max(1, spread) * (chdtri(features, alpha / wafers / 10) + features)
    return np.asarray(fcluster(linkage(squares, "average"), reach, "distance"))
