import numpy as np
import pytest
from scipy.spatial.distance import braycurtis

from fabsleuth.testdata.spatial.similarity import Profiles, clusters, correlation, map_profiles, overlap
from tests.testdata.spatial.drawn import lot


def test_the_measures_agree_with_numpy_and_scipy():
    rates = np.random.default_rng(0).random((4, 7))
    assert correlation(rates, rates[0]) == pytest.approx(np.corrcoef(rates)[0])
    assert overlap(rates, rates[0]) == pytest.approx([1 - braycurtis(row, rates[0]) for row in rates])


def test_every_die_is_in_one_patch():
    maps = lot(np.random.default_rng(0), across=25, wafers=2)
    found = map_profiles(maps)
    assert found.dies.sum(axis=1).tolist() == [len(each.x) for each in maps]
    assert found.failed.sum(axis=1).tolist() == [each.failed.sum() for each in maps]


@pytest.mark.parametrize("dies", [500, 50_000])
def test_planted_bin_signatures_are_the_clusters(dies):
    rng = np.random.default_rng(0)
    rates = np.array([[0.01, 0.02, 0.005]] * 40 + [[0.15, 0.02, 0.005]] * 6 + [[0.01, 0.02, 0.2]])
    failed = rng.binomial(dies, rates * rng.normal(1, 0.03, rates.shape))
    assert clusters(Profiles(failed, np.full(rates.shape, dies)), [""] * 47).tolist() == [1] * 40 + [
        2
    ] * 6 + [3]
