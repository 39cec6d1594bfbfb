"""The fourth stage, error analysis: the reasons not to trust a measurement, and the verdict that follows."""

import math
import re
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.wording import listing, percent
from fabsleuth.imaging.measure import Check, Region, mostly_round
from fabsleuth.imaging.preprocess import Picture
from fabsleuth.imaging.report import Doubt, Outcome, measured
from fabsleuth.imaging.segmentation import Segmentation
from fabsleuth.imaging.settings import Rule
from fabsleuth.lab import Lab
from fabsleuth.models.prompts import prompt

FAMILIAR = 0.7
# Bright objects on a dark ground, as in many photographs, resemble the negative of an X-ray.
FAMILIAR_AS_NEGATIVE = 0.85
MOST_COLOUR = 0.3
MOST_VAGUE = 0.25
LEAST_CONFIDENCE = 0.8
BLACK = 2
# With this much more that may be void, the model has lost its way and its upper bound means little.
MOST_UNSURE_POINTS = 8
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
    elif kinds and kinds[own] < (FAMILIAR_AS_NEGATIVE if segmentation.inverted else FAMILIAR):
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
    if any(_clearly_over(check, margin, segmentation.scale) for check in checks):
        return "fail", []
    doubts = _about_regions(regions, rule, segmentation.scale)
    alone = len(regions) == 1
    near, open_ended = [], []
    for check in checks:
        # What lies in the black cannot be seen, and is taken to be as voided as the rest.
        high = min(100, check.high / max(0.01, 1 - _black_share(picture, segmentation, check.region)))
        if abs(check.excess) <= margin and (check.value or check.limit):
            near.append(check)
        elif high > check.limit or (check.excess < 0 and check.high - check.value > MOST_UNSURE_POINTS):
            open_ended.append(replace(check, high=high))
    if near:
        reason = f"{_reading(rule, near, alone)}, within {margin:g} points of the limit."
        doubts.append(Doubt(kind="near the limit", reason=reason))
    if open_ended:
        first = open_ended[0]
        but = f"could be {percent(first.low)} to {percent(first.high)}"
        if first.low > first.limit:
            but = "it runs off the image" if first.region.cut else "its own size is in doubt"
        doubts.append(Doubt(kind="uncertain", reason=f"{_reading(rule, open_ended, alone)}, but {but}."))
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


def _clearly_over(check: Check, margin: float, scale: float) -> bool:
    """Over the limit with only the certain voids, even if the region is larger than it was drawn."""
    region = check.region
    sound = not region.cut and not _too_small(region, scale) and region.confidence >= LEAST_CONFIDENCE
    return sound and check.excess > margin and check.low / (1 + _vagueness(region, scale)) > check.limit


def _about_regions(regions: list[Region], rule: Rule, scale: float) -> list[Doubt]:
    whole = [region for region in regions if not region.cut]
    # A field of view always cuts through some balls of an array, so those are let be.
    cut = [] if whole and mostly_round(whole) else [region for region in regions if region.cut]
    vague = [r for r in whole if _vagueness(r, scale) > MOST_VAGUE or r.confidence < LEAST_CONFIDENCE]
    small = [region for region in whole if _too_small(region, scale)]
    faults = {
        "The image shows only a part of {}.": cut,
        "The outline of {} is uncertain.": vague,
        "Too few pixels cover {} to show voids.": small,
    }
    return [
        Doubt(kind="uncertain", reason=text.format(_named(rule, some)))
        for text, some in faults.items()
        if some
    ]


def _vagueness(region: Region, scale: float) -> float:
    """Beyond the rim of one pixel that even a sharp outline has."""
    return max(0.0, region.vagueness - 4 / (math.sqrt(region.area) * scale))


def _too_small(region: Region, scale: float) -> bool:
    return region.area * scale**2 < SMALLEST_REGION_PIXELS


def _black_share(picture: Picture, segmentation: Segmentation, region: Region) -> float:
    x, y, width, height = region.box
    step = max(1, max(width, height) // 200)
    window = slice(y, y + height, step), slice(x, x + width, step)
    levels = picture.grey[window][segmentation.mask[window] > 0]
    levels = 255 - levels if segmentation.inverted else levels
    return float(np.mean(levels <= BLACK)) if levels.size else 0.0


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
