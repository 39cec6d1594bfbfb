import numpy as np
import pytest

from fabsleuth.testdata.spatial.plots import PASS, label_maps, value_map
from tests.testdata.spatial.drawn import wafer


def pitches(spec):
    ends = (spec["encoding"][axis]["scale"]["domain"] for axis in "xy")
    return [spec[side] / (high - low) for side, (low, high) in zip(("width", "height"), ends, strict=True)]


@pytest.mark.parametrize("across", [20, 253])
def test_a_bin_map_draws_every_die_where_it_is(across):
    drawn = wafer(np.random.default_rng(0), across=across)
    spec = label_maps("", [drawn], [np.where(drawn.failed, "bin 2", PASS)]).spec
    grid = np.zeros((across, across))
    for run in spec["data"]["values"]:
        grid[run["y"], run["x"] : run["x"] + run["w"]] += 1 if run["label"] == PASS else 2
    assert (grid == drawn.grid()).all()
    assert len(set(pitches(spec))) == 1


def test_large_maps_stay_bounded_and_say_how():
    drawn = wafer(np.random.default_rng(0), across=253, background=0.5)
    bins = label_maps("Bins", [drawn], [np.where(drawn.failed, "bin 2", PASS)])
    values = value_map("Values", drawn.x, drawn.y, drawn.radius, "V")
    assert (bins.title, values.title) == ("Bins (1 die in 4)", "Values (means of 2 × 2 dies)")
    assert all(len(figure.spec["data"]["values"]) <= 16_000 for figure in (bins, values))
