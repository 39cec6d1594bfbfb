import numpy as np
import pytest
from scipy import ndimage

from fabsleuth.testdata.outliers.neighbourhood import exposed_dies
from tests.testdata.spatial.drawn import wafer


@pytest.mark.parametrize("least", [1, 4, 8])
def test_exposed_dies_agree_with_a_convolution(least):
    drawn = wafer(np.random.default_rng(0), background=0.6)
    grid, ring = drawn.grid(), np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    tested, failing = (ndimage.convolve(1 * mask, ring, mode="constant") for mask in (grid > 0, grid == 2))
    expected = np.argwhere((grid == 1) & (failing / tested.clip(1) >= least / 8) & (failing >= min(least, 3)))
    assert len(expected)
    assert [[die["y"], die["x"]] for die in exposed_dies(drawn, least)] == expected.tolist()
