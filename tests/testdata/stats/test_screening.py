import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fabsleuth.testdata.stats import screening

LOTS = np.repeat(np.arange(12), 10)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_adjusted_p_values_equal_scipys(p):
    assert screening.benjamini_hochberg(p) == pytest.approx(stats.false_discovery_control(p))


def test_a_missing_p_value_is_not_a_test():
    assert screening.benjamini_hochberg([0.01, np.nan, 0.04]) == pytest.approx(
        [0.02, np.nan, 0.04], nan_ok=True
    )


def test_independent_pairs_give_spearmans_test():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    (found,) = screening.screen_numbers(x + 2 * noise, {"x": x, "flat": np.ones(40), "gone": x * np.nan})
    assert (found.rho, found.p) == pytest.approx(tuple(stats.spearmanr(x, x + 2 * noise)))


def test_a_level_that_whole_lots_share_is_tested_on_lots():
    y = np.repeat(np.arange(12.0), 10)
    best = screening.screen_levels(y, {"tool": np.where(LOTS < 3, "A", "B")}, LOTS, "less")[0]
    assert (best.level, best.n_with, best.n_without, best.difference) == ("A", 3, 9, -6)
    assert best.p == pytest.approx(1 / 220)  # One way in 12 choose 3.


def test_a_chamber_is_found_within_lots_that_differ_far_more():
    rng = np.random.default_rng(1)
    chamber = np.tile(["A", "B"], 60)
    y = rng.normal(0, 20, 12)[LOTS] + rng.normal(size=120) - 2 * (chamber == "B")
    best = screening.screen_levels(y, {"etch": chamber}, LOTS, "less")[0]
    assert (best.level, best.unit) == ("B", "within lots")
    assert best.q < 1e-6


def test_lot_to_lot_variation_makes_no_discoveries():
    rng = np.random.default_rng(2)
    y, *candidates = rng.normal(size=(201, 12))[:, LOTS] + rng.normal(0, 0.2, (201, 120))
    named = {str(index): values for index, values in enumerate(candidates)}
    assert screening.screen_numbers(y, named, LOTS)[0].q > 0.05
    assert screening.screen_numbers(y, named)[0].q < 0.05


def test_factors_that_hold_the_same_lots_are_confounded():
    factors = {"tester": LOTS // 4, "card": LOTS // 4, "board": LOTS % 2}
    found = screening.screen_levels(LOTS * 1.0, factors, LOTS, "less")
    assert [(other.factor, other.level) for other in screening.confounded_with(found[0], found)] == [
        ("card", "0")
    ]


def test_one_lots_wafers_give_mann_and_whitneys_test():
    y, odd = np.array([9.0, 1, 7, 2, 8, 3, 2.5, 4]), np.arange(8) % 2 == 0
    best = screening.screen_levels(y, {"slot": np.where(odd, "odd", "even")}, ["A"] * 8, "greater")[0]
    assert best.p == pytest.approx(
        stats.mannwhitneyu(y[odd], y[~odd], True, "greater", method="asymptotic").pvalue
    )
