import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fabsleuth.testdata.stats import series

NOISE = np.random.default_rng(1).normal(size=30)


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=20))
def test_ranks_and_slope_agree_with_scipy(numbers):
    values = np.array(numbers, dtype=float)
    assert series.midranks(values) == pytest.approx(stats.rankdata(values))
    assert series.theil_sen(values)[0] == pytest.approx(stats.theilslopes(values).slope)


def test_short_term_sigma_ignores_a_step_and_an_outlier():
    values = np.random.default_rng(0).normal(0, 2, 2000) + 50 * (np.arange(2000) > 900)
    values[5] = 1e6
    assert series.short_term_sigma(values) == pytest.approx(2, rel=0.06)


def test_a_drift_is_told_from_a_step():
    drift = series.movement(NOISE - 0.4 * np.arange(30))
    assert (drift.kind, drift.p < 0.01) == ("drift", True)
    assert drift.end - drift.start == pytest.approx(-0.4 * 29, abs=1.5)
    step = series.movement(NOISE + 6 * (np.arange(30) >= 21))
    assert (step.kind, step.at, step.p < 0.01) == ("step", 21, True)


def test_a_large_step_over_the_last_two_points_is_found():
    found = series.movement(NOISE[:8] - 40 * (np.arange(8) >= 6))
    assert (found.kind, found.at, found.p < 0.01) == ("step", 6, True)


@pytest.mark.parametrize("at", [0, 12, 29])
def test_one_wild_point_is_no_movement(at):
    assert series.movement(NOISE - 80 * (np.arange(30) == at)).p > 0.05


def test_a_constant_does_not_move():
    assert series.movement(np.full(9, 95.0)).p == 1


def test_two_steps_are_both_found():
    assert series.change_points(NOISE + np.repeat([0, 30, 40], 10), 0.05) == [10, 20]


def test_noise_seldom_moves():
    rng = np.random.default_rng(2)
    alarms = [series.movement(95 - rng.lognormal(0, 0.6, 12)).p < 0.05 for _ in range(200)]
    assert np.mean(alarms) < 0.08


def test_the_screen_puts_the_moving_column_first():
    columns = np.random.default_rng(3).normal(size=(12, 200))
    columns[9:, 17] += 15
    columns[:, 3] = 0.1
    p = series.order_scores(columns)
    assert (p.argmin(), p[3]) == (17, 1)
    assert p[17] * 200 < 0.01


def test_many_columns_of_noise_over_few_lots_hold_no_discovery():
    p = series.order_scores(np.random.default_rng(5).normal(size=(6, 20_000)))
    assert stats.false_discovery_control(p).min() > 0.05
