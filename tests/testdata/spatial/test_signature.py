import numpy as np
import pytest

from fabsleuth.testdata.spatial.effects import order_effects, zone_effects
from fabsleuth.testdata.spatial.signature import spatial_signature
from tests.testdata.spatial.drawn import lot, part_of, wafer


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def names(signature):
    return [effect.name for effect in signature.effects]


def edge(x, y, r):
    return 0.15 * (r > 0.85)


def site_2(x, y, r):
    return 0.3 * ((x % 2 == 1) & (y % 2 == 0))


@pytest.mark.parametrize(
    ("chance", "expected"),
    [
        (edge, "edge"),
        (lambda x, y, r: 0.6 * (r < 0.3), "centre"),
        (lambda x, y, r: 0.5 * (abs(r - 0.5) < 0.12), "middle ring"),
        (lambda x, y, r: 0.2 * ((x > 17) & (y < 18)), "high-x, low-y quadrant"),
        (lambda x, y, r: 0.5 * ((x % 3 == 1) & (y % 5 == 2)), "position (1, 2) of a 3 × 5 reticle shot"),
        (lambda x, y, r: 0.5 * ((x % 4 == 1) & (y % 4 == 2)), "position (1, 2) of a 4 × 4 reticle shot"),
    ],
)
@pytest.mark.parametrize("wafers", [1, 6])
def test_a_planted_effect_is_the_only_one_found(rng, chance, expected, wafers):
    found = spatial_signature(lot(rng, chance, wafers))
    assert names(found) == [expected]
    assert not found.effects[0].inseparable_from


def test_the_figures_are_plain_counts(rng):
    maps = lot(rng, edge)
    inner, outer = (
        np.concatenate([m.failed[(m.radius >= 0.85) == side] for m in maps]) for side in (True, False)
    )
    found = zone_effects(maps)[0]
    assert (found.dies, found.excess_dies) == (len(inner), round(inner.sum() - len(inner) * outer.mean()))
    assert (found.inside_pct, found.outside_pct) == pytest.approx((100 * inner.mean(), 100 * outer.mean()))


def test_a_site_cannot_be_told_from_a_reticle_until_the_shot_size_is_given(rng):
    maps = lot(rng, site_2)
    (searched,) = spatial_signature(maps).effects
    assert (searched.site, searched.inseparable_from) == (2, ["position (1, 0) of a 2 × 2 reticle shot"])
    assert "cannot be separated" in spatial_signature(maps).describe()
    (given,) = spatial_signature(maps, shot=(3, 3)).effects
    assert (given.site, given.inseparable_from) == (2, ())


def test_the_order_is_told_from_the_place_only_when_probing_does_not_sweep(rng):
    swept = order_effects(lot(rng, lambda x, y, r: 0.3 * (y > 25)))[0]
    assert (swept.name, swept.inseparable_from) == (
        "last quarter of the test order",
        ["that part of the wafer"],
    )
    order = rng.permutation(len(wafer(rng).x))
    (shuffled,) = spatial_signature(
        lot(rng, lambda x, y, r: 0.3 * (order > 0.75 * len(x)), order=order)
    ).effects
    assert (shuffled.name, shuffled.inseparable_from) == ("last quarter of the test order", ())


def test_an_effect_on_one_wafer_is_reported_for_that_wafer(rng):
    maps = [*lot(rng, wafers=9), wafer(rng, lambda x, y, r: 0.6 * (r > 0.85), number=10)]
    (found,) = spatial_signature(maps).effects
    assert (found.name, found.confined, found.wafers) == ("edge", True, ["L/10"])
    assert found.inside_pct > 50


@pytest.mark.parametrize(
    "chance",
    [
        lambda x, y, r: 0.9 * (y == 13),
        lambda x, y, r: 0.95 * (x - y == 4),
        lambda x, y, r: 1.0 * ((x == 9) & (y == 9)),
        lambda x, y, r: 0.9 * (r > 0.93),
    ],
    ids=["row", "diagonal", "dead die", "ring"],
)
def test_what_is_in_one_place_on_every_wafer_is_no_reticle_or_site(rng, chance):
    found = spatial_signature(lot(rng, chance, 12, background=0.01))
    assert [effect.name for effect in found.effects if effect.kind != "zone"] == []


def test_scattered_failures_seldom_raise_an_alarm(rng):
    lots = [
        lot(rng, wafers=wafers, across=24, background=rate)
        for wafers in (1, 5)
        for rate in (0.003, 0.05, 0.4) * 6
    ]
    assert sum(bool(spatial_signature(maps).effects) for maps in lots) <= 2


def test_the_baselines_own_edge_loss_is_usual(rng):
    baseline = [each for number in range(6) for each in lot(rng, edge, name=f"B{number}")]
    same = spatial_signature(lot(rng, edge, background=0.2), baseline)
    assert (names(same), [effect.name for effect in same.usual]) == ([], ["edge"])
    assert names(spatial_signature(lot(rng, lambda x, y, r: 3 * edge(x, y, r)), baseline)) == ["edge"]


def test_a_partial_map_has_sites_but_no_zones(rng):
    whole = wafer(rng, site_2)
    found = spatial_signature([part_of(whole, whole.y < 18)])
    assert names(found) == ["site 2"]
    assert "zone" not in {effect.kind for effect in found.tested}


@pytest.mark.parametrize("background", [0, 1])
def test_wafers_that_all_pass_or_all_fail(rng, background):
    assert spatial_signature(lot(rng, background=background)).effects == []
