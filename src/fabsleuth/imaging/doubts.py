"""The fourth stage, error analysis: the reasons not to trust a measurement, and the verdict that follows."""

import re
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.wording import listing, percent
from fabsleuth.imaging.measure import Check, Region
from fabsleuth.imaging.preprocess import Picture
from fabsleuth.imaging.report import Doubt, Outcome, measured
from fabsleuth.imaging.segmentation import Segmentation
from fabsleuth.imaging.settings import Rule
from fabsleuth.lab import Lab
from fabsleuth.models.prompts import prompt

FAMILIAR = 0.7
MOST_COLOUR = 0.3
MOST_VAGUE = 0.3
MOST_CLIPPED = 0.6
SMALLEST_REGION_PIXELS = 100


def doubts_about_image(
    picture: Picture, segmentation: Segmentation, regions: list[Region], acoustic: bool
) -> list[Doubt]:
    """What makes every number from this image suspect."""
    expected = "an acoustic scan" if acoustic else "an X-ray"
    if picture.blank:
        return [Doubt(kind="implausible", reason="The image is blank.")]
    found = []
    if picture.colour_share > MOST_COLOUR:
        found.append(
            Doubt(kind="implausible", reason=f"The image is in colour, and {expected} must be grey.")
        )
    kinds, own, other = segmentation.kinds, *(("acoustic", "xray") if acoustic else ("xray", "acoustic"))
    if kinds and kinds[other] > 0.5:
        looks = "an X-ray" if acoustic else "an acoustic scan"
        found.append(Doubt(kind="implausible", reason=f"The image looks like {looks}, not {expected}."))
    elif kinds and kinds[own] < FAMILIAR:
        reason = f"The image is unlike those the model was trained on, and may not be {expected}."
        found.append(Doubt(kind="unfamiliar", reason=reason))
    if regions and _clipped_share(picture, segmentation) > MOST_CLIPPED:
        reason = "The image is saturated: most of the region is pure black or white, which can hide voids."
        found.append(Doubt(kind="implausible", reason=reason))
    return found


def analyse(
    picture: Picture, segmentation: Segmentation, checks: list[Check], rule: Rule, margin: float
) -> tuple[Outcome, list[Doubt]]:
    """Pass only without any doubt. Fail where one region is clearly over, whatever the others are."""
    regions = [check.region for check in checks if check.criterion == "total"]
    doubts = doubts_about_image(picture, segmentation, regions, rule.acoustic)
    if not regions:
        doubts.append(Doubt(kind="implausible", reason="No region to measure was found."))
    if doubts:
        return "review", doubts
    unsound = _unsound_regions(regions, segmentation.scale)
    excused = {region.number for _, _, some in unsound for region in some}
    for check in checks:
        sound = not check.region.cut and check.region.number not in excused
        if sound and check.excess > margin and check.low > check.limit:
            return "fail", []
    for kind, fault, some in unsound:
        reason = f"{_named(rule, some)}: {fault}."
        doubts.append(Doubt(kind=kind, reason=reason[0].upper() + reason[1:]))
    alone = len(regions) == 1
    if near := [check for check in checks if abs(check.excess) <= margin and (check.value or check.limit)]:
        reason = (
            f"{_reading(rule, near, alone)}, within {margin:g} points of the {percent(near[0].limit)} limit."
        )
        doubts.append(Doubt(kind="near the limit", reason=reason))
    far = [check for check in checks if abs(check.excess) > margin]
    if open_ended := [check for check in far if check.high > check.limit]:
        first = open_ended[0]
        reason = (
            f"{_reading(rule, open_ended, alone)}, but it runs off the image."
            if first.region.cut and first.low > first.limit
            else f"{_reading(rule, open_ended, alone)}, but could be {percent(first.low)} to {percent(first.high)}."
        )
        doubts.append(Doubt(kind="uncertain", reason=reason))
    return ("review" if doubts else "pass"), doubts


class _Wording(BaseModel):
    note: str


def worded_by_model(lab: Lab, doubts: list[Doubt]) -> str:
    """A model's plain-words note for the reviewer. One with a figure or a verdict of its own is dropped."""
    chat = lab.chat("reviewer")
    if chat is None:
        return ""
    try:
        reasons = "\n".join(doubt.reason for doubt in doubts)
        note = chat.ask(prompt(lab.root, "review_reason"), reasons, _Wording).note
    except Unavailable as error:
        lab.notice(f"The reason for review is not reworded: {error}")
        return ""
    judging = r"\d|\b(pass|fail|accept|approv|reject|scrap|ship|releas|good|fine|ok|safe|ignor)"
    return "" if len(note) > 400 or re.search(judging, note, re.IGNORECASE) else " ".join(note.split())


def _unsound_regions(
    regions: list[Region], scale: float
) -> list[tuple[Literal["uncertain", "implausible"], str, list[Region]]]:
    whole = [region for region in regions if not region.cut]
    # A field of view always cuts through some balls of an array. That matters only if little else is seen.
    mostly_cut = 2 * sum(region.area for region in whole) < sum(region.area for region in regions)
    cut = [r for r in regions if r.cut and (not whole or (mostly_cut and not whole[0].is_round))]
    vague = [
        region
        for region in whole or regions
        if region.vagueness > MOST_VAGUE + 6 / (region.area**0.5 * scale)
    ]
    small = [region for region in whole if region.area * scale**2 < SMALLEST_REGION_PIXELS]
    faults: list[tuple[Literal["uncertain", "implausible"], str, list[Region]]] = [
        ("uncertain", "the image shows only a part", cut),
        ("uncertain", "the outline is uncertain", vague),
        ("implausible", "too few pixels to show voids", small),
    ]
    return [fault for fault in faults if fault[2]]


def _clipped_share(picture: Picture, segmentation: Segmentation) -> float:
    step = max(1, int(picture.grey.size**0.5 / 500))
    levels = picture.grey[::step, ::step][segmentation.mask[::step, ::step] > 0]
    return float(np.mean((levels == 0) | (levels == 255))) if levels.size else 0.0


def _named(rule: Rule, regions: list[Region]) -> str:
    return f"{rule.region}{'s' * (len(regions) > 1)} {listing(sorted(region.number for region in regions))}"


def _reading(rule: Rule, checks: list[Check], alone: bool) -> str:
    others = len({check.region.number for check in checks}) - 1
    text = measured(checks[0], rule, alone) + (f" (and {others:,} more like it)" if others else "")
    return text[0].upper() + text[1:]
