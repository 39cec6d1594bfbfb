import numpy as np
import pytest

from fabsleuth.testdata.commonality.baseline import fit


def norm_of(fails):
    lots = len(fails)
    return fit(np.array(fails, float), np.full(lots, 2000.0), np.arange(lots), np.ones(lots, dtype=bool))


def test_other_excursions_do_not_drag_the_norm():
    norm = norm_of([100, 400, 90, 110, 600, 105, 95, 350])
    assert norm.usual.tolist() == [True, False, True, True, False, True, True, False]
    assert norm.percent == pytest.approx(5)


def test_a_loss_in_most_lots_is_still_told_from_the_few_good_ones():
    assert norm_of([100, 95, 105, 500, 520, 480, 510, 490]).percent == pytest.approx(5)


def test_one_unusually_good_lot_does_not_make_the_rest_abnormal():
    assert norm_of([2, 100, 95, 105, 110, 90]).usual.all()


def test_lots_and_not_dies_set_the_spread():
    steady, varied = norm_of([100] * 12), norm_of([60, 80, 100, 120, 140, 100] * 2)
    scores = [norm.scores(np.array(200.0), np.array(2000.0), 1) for norm in (steady, varied)]
    assert scores[0] > steady.sigmas
    assert scores[1] < varied.sigmas
