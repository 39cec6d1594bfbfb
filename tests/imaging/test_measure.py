import numpy as np
import pytest
from scipy import ndimage

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.imaging.measure import judge, measure, mostly_round
from fabsleuth.imaging.segmentation import Segmentation
from fabsleuth.imaging.settings import ImagingSettings, all_rules, candidate_rules
from tests.imaging.drawn import ball_mask, pad_mask

RULES = all_rules(ImagingSettings())


def regions_of(mask):
    return measure(Segmentation.of_mask(mask))


def test_areas_and_boxes_match_the_drawing():
    (pad,) = regions_of(pad_mask((60, 70, 10, 20), (100, 120, 50, 40)))
    assert (pad.area, pad.box, pad.void_pct, pad.cut) == (40_000, (50, 50, 200, 200), 5.5, False)
    assert [(void.area, void.box) for void in pad.voids] == [
        (2000, (100, 120, 50, 40)),
        (200, (60, 70, 10, 20)),
    ]


def test_balls_are_numbered_in_reading_order_and_judged_singly():
    balls = regions_of(ball_mask({6: 18}))
    worst = judge(balls, RULES["bga"])[0]
    assert (len(balls), worst.region.number) == (9, 6)
    assert worst.value == pytest.approx(100 * (18 / 30) ** 2, abs=0.5)
    assert mostly_round(balls)


@pytest.mark.parametrize("degrees", [0, 6, 9, 20, 45])
def test_a_tilted_pad_is_not_a_ball(degrees):
    assert not mostly_round(regions_of(ndimage.rotate(pad_mask(), degrees, order=0)))


@pytest.mark.parametrize("degrees", [0, 20])
@pytest.mark.parametrize(
    ("rule", "void", "exceeded"),
    [
        ("die_attach_acoustic", (50, 50, 70, 70), ["corner"]),
        ("die_attach_acoustic", (115, 115, 70, 70), []),
        ("die_attach_acoustic", (50, 115, 70, 70), []),
        ("die_attach_acoustic", (110, 110, 80, 80), ["single"]),
        ("die_attach_xray", (50, 140, 200, 24), ["across"]),
        ("die_attach_xray", (50, 140, 200, 16), []),
        ("die_attach_xray", (90, 90, 120, 120), []),
        ("die_attach_xray", (75, 75, 150, 150), ["total"]),
    ],
)
def test_die_attach_criteria(rule, void, exceeded, degrees):
    checks = judge(regions_of(ndimage.rotate(pad_mask(void), degrees, order=0)), RULES[rule])
    assert [check.criterion for check in checks if check.excess > 0] == exceeded


def test_a_region_that_runs_off_the_image_is_marked():
    assert [ball.cut for ball in regions_of(np.ascontiguousarray(ball_mask({})[:100, :255]))] == [
        False,
        False,
        True,
    ]


def test_a_lab_changes_and_adds_rules():
    settings = ImagingSettings(rules={"BGA": {"total_pct": 9}, "acme": {"total_pct": 40, "single_pct": 5}})
    changed = all_rules(settings)["bga"]
    assert (changed.total_pct, changed.region, changed.source) == (9, "ball", "set by this lab")
    assert [rule.single_pct for rule in candidate_rules(settings, "Acme", None)] == [5, 5]
    with pytest.raises(CannotAnswer, match="Nearest: bga"):
        candidate_rules(settings, "bgq", None)
    with pytest.raises(UsageError, match=r"imaging.rules.mine.*total_pct"):
        all_rules(ImagingSettings(rules={"mine": {"total_pct": 250}}))
    with pytest.raises(UsageError, match="from 0 to 100"):
        candidate_rules(settings, None, float("nan"))
