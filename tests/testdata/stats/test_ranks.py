import numpy as np
import pytest
from scipy import stats

from fabsleuth.testdata.stats.ranks import mann_whitney, rank_of


def test_ranks_are_scipys():
    columns = np.random.default_rng(0).integers(0, 6, (30, 4)).astype(float)
    columns[3, 1], columns[5, 2] = np.nan, np.inf
    np.testing.assert_array_equal(rank_of(columns), stats.rankdata(columns, axis=0))


@pytest.mark.parametrize("side", ["two-sided", "less", "greater"])
def test_mann_whitney_is_scipys(side):
    random = np.random.default_rng(1)
    for sizes in [(1, 1), (1, 9), (3, 4), (8, 300), (9, 9), (20, 20), (60, 25)]:
        for shift, decimals in [(0, 9), (1, 9), (-9, 9), (0.5, 0), (0, -3)]:
            a, b = (random.normal(shift * n, 1, size).round(decimals) for n, size in enumerate(sizes))
            expected = stats.mannwhitneyu(a, b, alternative=side).pvalue
            assert mann_whitney(a, b, side) == pytest.approx(np.nan_to_num(expected, nan=1), rel=1e-9)
            if decimals == 9 and sum(sizes) <= 40:
                exact = stats.mannwhitneyu(a, b, alternative=side, method="exact").pvalue
                assert mann_whitney(a, b, side, exact_up_to=40) == pytest.approx(exact, rel=1e-9)
