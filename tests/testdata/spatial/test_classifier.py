import numpy as np
import pytest

from fabsleuth import classify_wafer_maps
from fabsleuth.core.errors import InputError
from fabsleuth.testdata.spatial.classifier import CLASSES, probabilities
from fabsleuth.testdata.spatial.patterns import wafer_patterns
from tests.testdata.spatial.drawn import part_of, wafer

PLANTED = {
    "Center": lambda x, y, r: 0.9 * (r < 0.3),
    "Donut": lambda x, y, r: 0.9 * (abs(r - 0.5) < 0.13),
    "Edge-Loc": lambda x, y, r: 0.9 * ((r > 0.75) & (x > 0.85 * x.max())),
    "Edge-Ring": lambda x, y, r: 0.9 * (r > 0.88),
    "Loc": lambda x, y, r: 0.9 * (np.hypot(x / x.max() - 0.3, y / y.max() - 0.4) < 0.11),
    "Near-full": lambda x, y, r: 0.95,
    "Random": lambda x, y, r: 0.45,
    "Scratch": lambda x, y, r: 1.0 * ((abs(y - 0.6 * x - 0.1 * x.max()) < 0.6) & (r < 0.8)),
    "none": lambda x, y, r: 0.0,
}


@pytest.mark.parametrize("across", [24, 60, 250])
def test_planted_patterns_are_named_at_any_size(across):
    rng = np.random.default_rng(across)
    maps = [wafer(rng, chance, across, background=0.02).grid() for chance in PLANTED.values()]
    assert classify_wafer_maps(maps) == list(PLANTED)


def test_margins_lists_and_floats_change_nothing():
    grid = wafer(np.random.default_rng(0), PLANTED["Loc"]).grid()
    found = probabilities([grid, np.pad(grid, ((30, 2), (0, 9))), grid.tolist(), grid.astype(float)])
    assert np.allclose(found, found[0], atol=1e-5)
    assert found[0].sum() == pytest.approx(1)


def test_a_perfect_wafer_and_no_wafers():
    assert classify_wafer_maps([wafer(np.random.default_rng(0), background=0).grid()]) == ["none"]
    assert classify_wafer_maps([]) == []


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1, 2, 1], "not a 2-D array"),
        ([[1, 2], [1]], "different lengths"),
        ([[1, 3]], "only 0"),
        ([[1, np.nan]], "only 0"),
        ([["1", "2"]], "only 0"),
        (np.zeros((5, 5)), "no dies"),
    ],
)
def test_a_bad_map_is_refused_by_number(bad, message):
    with pytest.raises(InputError, match=f"map 2 .*{message}"):
        classify_wafer_maps([np.ones((3, 3)), bad])


def test_partial_and_tiny_maps_get_no_class():
    rng = np.random.default_rng(0)
    whole = wafer(rng, PLANTED["Center"])
    maps = [part_of(whole, whole.y < 18), whole, wafer(rng, across=9), part_of(whole, whole.site == 1)]
    assert [pattern.name for pattern in wafer_patterns(maps)] == [None, "Center", None, None]
    assert "partial" in maps[0].limitation
    assert "too small" in maps[2].limitation


def test_the_package_reads_real_maps_as_training_did(shared_data):
    """These are training maps, so this checks the preprocessing and the class order, not the accuracy."""
    data = dict(np.load(shared_data / "wafers" / "wm811k.npz"))
    assert tuple(data["class_names"]) == CLASSES
    ends, chosen = data["shapes"].prod(1).cumsum(), range(1, len(data["labels"]), 80)
    found = classify_wafer_maps(
        data["flat"][ends[i - 1] : ends[i]].reshape(data["shapes"][i]) for i in chosen
    )
    assert np.mean(found == data["class_names"][data["labels"][chosen]]) > 0.96
