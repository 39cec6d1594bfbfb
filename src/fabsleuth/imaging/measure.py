"""The third stage: regions and their voids as numbers, and those numbers against a rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fabsleuth.core.errors import InputError
from fabsleuth.imaging.segmentation import CERTAIN, LIKELY, POSSIBLE, Segmentation
from fabsleuth.imaging.settings import Rule

MAX_OBJECTS = 50_000
# A void is at a corner or side if it comes within this share of the region's width and length.
NEAR_EDGE = 0.1
_SMALLEST_PLACED = 0.005
_TOUCHING = np.ones((3, 3), bool)

Box = tuple[int, int, int, int]
Flags = NDArray[np.bool_]
Criterion = Literal["total", "single", "corner", "across"]


@dataclass(frozen=True)
class Void:
    """`box` is x, y, width and height in pixels. `confidence` is the segmenter's mean belief."""

    area: int
    box: Box
    confidence: float
    at_corner: bool
    across: bool


@dataclass(frozen=True)
class Region:
    """A ball, pad, die attach or package, with its voids from the largest down.

    Attributes:
        void_range: The void area that is certain, and that which is possible.
        vagueness: The area that may or may not belong to the region, as a share of its own.
        cut: Whether it runs off the image.
    """

    number: int
    area: int
    box: Box
    confidence: float
    voids: list[Void]
    void_range: tuple[int, int]
    vagueness: float
    is_round: bool
    cut: bool

    @property
    def void_area(self) -> int:
        return sum(void.area for void in self.voids)

    @property
    def void_pct(self) -> float:
        return self.share(self.void_area)

    def share(self, area: int) -> float:
        return 100 * area / self.area


@dataclass(frozen=True)
class Check:
    """One limit on one region. `low` and `high` bound the value, given the segmenter's doubt."""

    region: Region
    criterion: Criterion
    value: float
    low: float
    high: float
    limit: float

    @property
    def excess(self) -> float:
        return self.value - self.limit


def measure(segmentation: Segmentation) -> list[Region]:
    """The regions in reading order. Void pixels that touch at a corner are one void."""
    height, width = segmentation.mask.shape
    found = _in_reading_order(list(_objects(segmentation.mask > 0, "regions")))
    regions = []
    for number, (window, inside) in enumerate(found, 1):
        area, (x, y, across, down) = int(np.count_nonzero(inside)), _box(window)
        belief = segmentation.void[window]
        certain, possible = (
            int(np.count_nonzero(inside & (belief >= level))) for level in (CERTAIN, POSSIBLE)
        )
        pad = max(across, down) // 8
        around = segmentation.region[max(0, y - pad) : y + down + pad, max(0, x - pad) : x + across + pad]
        borders = (inside[0], y == 0), (inside[-1], y + down == height)
        sides = (inside[:, 0], x == 0), (inside[:, -1], x + across == width)
        regions.append(
            Region(
                number=number,
                area=area,
                box=(x, y, across, down),
                confidence=_mean_belief(segmentation.region[window], inside),
                voids=_voids(inside, belief, (x, y)),
                void_range=(certain, possible),
                vagueness=np.count_nonzero((around >= POSSIBLE) & (around < CERTAIN)) / area,
                is_round=_is_round(inside),
                cut=any(at_border and line.mean() > 0.45 for line, at_border in (*borders, *sides)),
            )
        )
    return regions


def mostly_round(regions: list[Region]) -> bool:
    whole = [region for region in regions if not region.cut] or regions
    return 2 * sum(region.area for region in whole if region.is_round) > sum(region.area for region in whole)


def judge(regions: list[Region], rule: Rule) -> list[Check]:
    """Every limit of the rule on every region, the one most exceeded first."""
    checks = []
    for region in regions:
        low, high = map(region.share, region.void_range)
        checks.append(Check(region, "total", region.void_pct, low, high, rule.total_pct))
        singles: list[tuple[Criterion, float | None, list[Void]]] = [
            ("single", rule.single_pct, region.voids),
            ("corner", rule.corner_pct, [void for void in region.voids if void.at_corner]),
            ("across", rule.across_pct, [void for void in region.voids if void.across]),
        ]
        for criterion, limit, voids in singles:
            if limit is not None and voids:
                value = region.share(voids[0].area)
                part = value / region.void_pct
                checks.append(Check(region, criterion, value, low * part, high * part, limit))
    return sorted(checks, key=lambda check: -check.excess)


def _objects(where: Flags, noun: str) -> Iterator[tuple[tuple[slice, slice], Flags]]:
    labels, count = ndimage.label(where, _TOUCHING)
    if count > MAX_OBJECTS:
        raise InputError(
            f"The mask holds {count:,} separate {noun}, and at most {MAX_OBJECTS:,} are measured."
        )
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        yield window, labels[window] == label


def _in_reading_order(
    found: list[tuple[tuple[slice, slice], Flags]],
) -> list[tuple[tuple[slice, slice], Flags]]:
    rows: list[list[tuple[tuple[slice, slice], Flags]]] = []
    for item in sorted(found, key=lambda item: item[0][0].start + item[0][0].stop):
        down = item[0][0]
        if not rows or (down.start + down.stop) / 2 > rows[-1][0][0][0].stop:
            rows.append([])
        rows[-1].append(item)
    return [item for row in rows for item in sorted(row, key=lambda item: item[0][1].start)]


def _box(window: tuple[slice, slice], origin: tuple[int, int] = (0, 0)) -> Box:
    down, across = window
    return (
        origin[0] + across.start,
        origin[1] + down.start,
        across.stop - across.start,
        down.stop - down.start,
    )


def _mean_belief(belief: NDArray[np.uint8], inside: Flags) -> float:
    return float(belief.mean(where=inside)) / 255


def _points(inside: Flags) -> NDArray[np.float64]:
    """(x, y) of the pixels, thinned to a few thousand."""
    step = max(1, round(inside.size**0.5 / 80))
    step = step if inside[::step, ::step].any() else 1
    return np.argwhere(inside[::step, ::step])[:, ::-1].astype(np.float64) * step


def _is_round(inside: Flags) -> bool:
    """An ellipse fills 79 % of its box, and so may a tilted square; only the ellipse lies where it should."""
    if not 0.75 < inside.shape[0] / inside.shape[1] < 1.33 or not 0.7 < inside.mean() < 0.86:
        return False
    half = np.array(inside.shape[::-1]) / 2
    return bool(np.mean(np.hypot(*((_points(inside) + 0.5 - half) / half).T) > 1.06) < 0.015)


def _voids(inside: Flags, belief: NDArray[np.uint8], origin: tuple[int, int]) -> list[Void]:
    voids, frame = [], None
    smallest_placed = _SMALLEST_PLACED * np.count_nonzero(inside)
    for window, void in _objects(inside & (belief >= LIKELY), "voids"):
        area, at_corner, across = int(np.count_nonzero(void)), False, False
        if area >= smallest_placed:
            turn, start, extent = frame = frame or _frame(inside)
            place = ((_points(void) + _box(window)[:2]) @ turn - start) / extent
            low, high = place < NEAR_EDGE, place > 1 - NEAR_EDGE
            at_corner, across = bool((low | high).all(1).any()), bool((low.any(0) & high.any(0)).any())
        voids.append(Void(area, _box(window, origin), _mean_belief(belief[window], void), at_corner, across))
    return sorted(voids, key=lambda void: -void.area)


def _frame(inside: Flags) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """The rotation, origin and size of the smallest rectangle around a region, since dies lie tilted."""
    points = _points(inside)
    new_row = np.flatnonzero(np.diff(points[:, 1]))
    outline = points[np.r_[0, new_row, new_row + 1, -1]]
    angles = np.radians(np.arange(0, 90, 2))
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    turned = outline @ turns
    best = np.ptp(turned, axis=1).prod(1).argmin()
    return turns[best], turned[best].min(0), np.maximum(np.ptp(turned[best], axis=0), 1)
