import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fabsleuth.testdata.spatial.strata import dispersion, excess, mean_above_zero


@given(st.integers(20, 400), st.integers(20, 2000), st.floats(0.02, 0.6), st.floats(0.02, 0.3))
def test_one_stratum_agrees_with_the_hypergeometric_distribution(inside, outside, rate, usual):
    hits = np.array([round(outside * usual) + 1, round(inside * rate) + 1])
    found = excess(np.zeros(2, int), np.arange(2), hits, np.array([outside, inside])).total()
    exact = stats.hypergeom(inside + outside, hits.sum(), inside)
    assert found.extra[1] == pytest.approx(hits[1] - exact.mean())
    assert found.variance[1] == pytest.approx(exact.var())
    if (tail := exact.sf(hits[1] - 1)) > 1e-5:
        assert 0.7 * tail < found.p[1] < 4 * tail


def test_strata_undo_simpsons_paradox():
    # Level 1 is mostly on the bad wafer, and no worse than level 0 on either.
    found = excess(
        np.array([0, 0, 1, 1]),
        np.array([0, 1, 0, 1]),
        np.array([9, 1, 50, 450]),
        np.array([900, 100, 100, 900]),
    )
    assert found.total().extra == pytest.approx([0, 0])


def test_the_test_across_wafers_is_students():
    values = np.random.default_rng(0).normal(0.5, 1, (9, 2))
    present = np.ones_like(values, bool)
    present[5:, 1] = False
    expected = [
        stats.ttest_1samp(sample, 0, alternative="greater").pvalue for sample in (values[:, 0], values[:5, 1])
    ]
    assert mean_above_zero(values, present) == pytest.approx(expected)


def test_dies_that_fail_four_at_a_time_have_a_dispersion_of_four():
    failed = np.repeat(np.random.default_rng(0).random(8000) < 0.1, 4)
    block = np.arange(len(failed)) // 16
    assert dispersion(0 * block, block, block < 1000, failed) == pytest.approx([4], rel=0.1)
