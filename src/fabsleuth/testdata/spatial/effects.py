"""Zones, reticle positions, sites and stretches of the test order in which dies fail more often.

Each function takes the maps of one product and stage, and adjusts its p-values for all that it tried.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Literal

import numpy as np

from fabsleuth.core import wording
from fabsleuth.testdata.cohorts import chance, upper_first
from fabsleuth.testdata.spatial.maps import Integers, Mask, WaferMap, joined, stack
from fabsleuth.testdata.spatial.strata import Excess, blocks, dispersion, excess, mean_above_zero, repeating

Kind = Literal["zone", "reticle", "site", "order"]
Region = Callable[[WaferMap], Mask]

LARGEST_SHOT = 8
# With a million dies any gap is significant, so it must also be a quarter more defects.
_LEAST_RATIO = 1.25

RINGS: dict[str, Region] = {
    "centre": lambda wafer: wafer.radius < 0.35,
    "middle ring": lambda wafer: (wafer.radius >= 0.35) & (wafer.radius < 0.65),
    "outer ring": lambda wafer: (wafer.radius >= 0.65) & (wafer.radius < 0.85),
    "edge": lambda wafer: wafer.radius >= 0.85,
}
_QUADRANTS: dict[str, Region] = {
    "low-x, low-y quadrant": lambda wafer: (wafer.place[0] < 0) & (wafer.place[1] < 0),
    "high-x, low-y quadrant": lambda wafer: (wafer.place[0] >= 0) & (wafer.place[1] < 0),
    "low-x, high-y quadrant": lambda wafer: (wafer.place[0] < 0) & (wafer.place[1] >= 0),
    "high-x, high-y quadrant": lambda wafer: (wafer.place[0] >= 0) & (wafer.place[1] >= 0),
}
_STRETCHES = {
    "first tenth": (0, 0.1),
    "first quarter": (0, 0.25),
    "second quarter": (0.25, 0.5),
    "third quarter": (0.5, 0.75),
    "last quarter": (0.75, 1),
    "last tenth": (0.9, 1),
    "first half": (0, 0.5),
    "last half": (0.5, 1),
}


@dataclass(frozen=True)
class Effect:
    """The dies of one region against the rest of their wafers.

    Attributes:
        maps: The wafers that the figures are of: all, unless the effect is confined to some.
        wafers: Those that show it by themselves.
        strength: Its z-score on dies, for ranking.
        inseparable_from: What covers the same dies, so that this data cannot tell them apart.
    """

    kind: Kind
    name: str
    region: Region
    maps: Sequence[WaferMap]
    dies: int
    inside_pct: float
    outside_pct: float
    p: float
    significant: bool
    strength: float
    wafers: list[str]
    confined: bool = False
    site: int | None = None
    inseparable_from: Sequence[str] = ()

    @property
    def excess_dies(self) -> int:
        return round(self.dies * (self.inside_pct - self.outside_pct) / 100)

    def describe(self, verb: str = "fail") -> str:
        where = {"site": "on", "reticle": "at"}.get(self.kind, "in the") + f" {self.name}"
        where = "at the edge" if self.name == "edge" else where
        only = f"on {wording.listing(self.wafers, 4)}, " if self.confined else ""
        return upper_first(
            f"{only}{wording.percent(self.inside_pct)} of the dies {where} {verb}, against "
            f"{wording.percent(self.outside_pct)} elsewhere ({wording.count(self.excess_dies, 'extra die')}, "
            f"{chance(self.p)})."
        )


class Dies:
    """The dies of several wafers, end to end."""

    def __init__(self, maps: Sequence[WaferMap]) -> None:
        self.maps = list(maps)
        self.x, self.y, self.failed = (joined(self.maps, name) for name in ("x", "y", "failed"))
        self.wafer = np.repeat(np.arange(len(maps)), [len(wafer.x) for wafer in maps])

    @cached_property
    def _blocks(self) -> Integers:
        return blocks(self.x, self.y, 4, 4)

    def within(self, region: Region) -> Mask:
        return np.concatenate([region(wafer) for wafer in self.maps])

    def by_wafer(self, inside: Mask, apart: Mask | None = None) -> Excess:
        """The excess on each wafer, counting a cluster as less than its dies.

        With `apart`, dies are compared only with those on the same side of it.
        """
        strata = self.wafer if apart is None else 2 * self.wafer + apart
        found = Excess(*(field[:, 1] for field in excess(strata, inside, self.failed)))
        return found.shrunk(dispersion(strata, self._blocks, inside, self.failed))

    def _stacked_p(self, inside: Mask) -> float:
        """With the wafers laid on one another, where a die that is dead on all of them is one cluster."""
        found = excess(self.wafer, inside, self.failed).total()
        return float(found.shrunk(dispersion(0 * self.wafer, self._blocks, inside, self.failed)).p[1])

    def effect(
        self, kind: Kind, name: str, region: Region, alpha: float, tried: int, p: float | None = None
    ) -> Effect:
        """`p` is given for a region that repeats. For any other, the wafer is the unit of replication."""
        inside = self.within(region)
        each, wafers = self.by_wafer(inside), len(self.maps)
        ways = 2 if p is None and wafers >= 3 else 1
        alone = each.p * wafers * tried * ways
        shown, confined = alone < alpha, False
        if p is None:
            gaps = each.extra[:, None]
            across = (
                max(self._stacked_p(inside), mean_above_zero(gaps, np.ones_like(gaps, bool))[0])
                * tried
                * ways
            )
            p = float(min(1, across, alone.min()))
            confined = bool(across >= alpha) and _stand_apart(each, shown)
        counted = shown if confined else np.ones(wafers, bool)
        inner, outer = (self.failed[side & counted[self.wafer]] for side in (inside, ~inside))
        rates = [float(side.mean()) if len(side) else 0.0 for side in (inner, outer)]
        density = -np.log1p(-np.minimum(rates, 0.999))
        return Effect(
            kind=kind,
            name=name,
            region=region,
            maps=[wafer for wafer, kept in zip(self.maps, counted, strict=True) if kept],
            dies=len(inner),
            inside_pct=100 * rates[0],
            outside_pct=100 * rates[1],
            p=p,
            significant=bool(p < alpha and density[0] >= _LEAST_RATIO * density[1]),
            strength=float(excess(self.wafer, inside, self.failed).total(counted).z[1]),
            wafers=[wafer.label for wafer, show in zip(self.maps, shown, strict=True) if show],
            confined=confined,
        )


def zone_effects(maps: Sequence[WaferMap], alpha: float = 0.05) -> list[Effect]:
    """Four rings and four quadrants. Partial and tiny maps, whose centre is not known, are left out."""
    return _regions("zone", RINGS | _QUADRANTS, [wafer for wafer in maps if not wafer.limitation], alpha)


def ring_rates(maps: Sequence[WaferMap]) -> dict[str, float]:
    """The percentage that fail in each ring of the whole wafers."""
    whole = [wafer for wafer in maps if not wafer.limitation]
    return {
        name: 100 * float(np.concatenate([wafer.failed[ring(wafer)] for wafer in whole]).mean())
        for name, ring in RINGS.items()
        if whole
    }


def order_effects(maps: Sequence[WaferMap], alpha: float = 0.05) -> list[Effect]:
    """Stretches of the touchdown order. A prober sweeps the wafer, so a stretch is often a place too."""
    regions: dict[str, Region] = {
        f"{name} of the test order": partial(_tested_between, *span) for name, span in _STRETCHES.items()
    }
    found = _regions("order", regions, [wafer for wafer in maps if len(wafer.x) >= 20], alpha)
    if found and np.median([_sweep(wafer) for wafer in found[0].maps]) > 0.8:
        return [replace(effect, inseparable_from=["that part of the wafer"]) for effect in found]
    return found


def site_effects(maps: Sequence[WaferMap], alpha: float = 0.05) -> list[Effect]:
    """Each site against the other sites' dies nearby on the same wafer. Empty with one site."""
    maps = [wafer for wafer in maps if wafer.site.min() >= 0 and np.ptp(wafer.site)]
    if not maps:
        return []
    dies = Dies(maps)
    sites, levels = np.unique(joined(maps, "site"), return_inverse=True)
    block = blocks(dies.x, dies.y, 4, 4)
    size = int(block.max()) + 1
    found = excess(dies.wafer * size + block, levels, dies.failed)
    missing = ((0, len(maps) * size - len(found.extra)), (0, 0))
    by_block = Excess(*(np.pad(field, missing).reshape(len(maps), size, -1).sum(axis=0) for field in found))
    p_values = (repeating(by_block, block, dies.x // 4, dies.y // 4) * len(sites)).clip(max=1)
    effects = [
        replace(dies.effect("site", f"site {site}", partial(_on_site, site), alpha, len(sites), p), site=site)
        for site, p in zip(sites.tolist(), p_values.tolist(), strict=True)
    ]
    return _ranked(effects)


def reticle_effects(
    maps: Sequence[WaferMap], shot: tuple[int, int] | None = None, alpha: float = 0.05
) -> list[Effect]:
    """The worst positions in a shot of `shot` dies (x, y), or of the best-fitting size up to 8 × 8.

    A position is (x mod width, y mod height). Empty if the wafer does not hold eight shots.
    """
    if not maps:
        return []
    dies = Dies(maps)
    x, y, failed, tested = stack(dies.x, dies.y, dies.failed)
    sizes = [shot] if shot else product(range(1, LARGEST_SHOT + 1), repeat=2)
    sizes = [(width, height) for width, height in sizes if 1 < width * height <= len(x) / 8]
    fits = []
    for width, height in sizes:
        block = blocks(x, y, width, height)
        found = excess(block, x % width * height + y % height, failed, tested)
        p_values = (repeating(found, block, x // width, y // height) * width * height * len(sizes)).clip(
            max=1
        )
        bad = np.flatnonzero(p_values < alpha)
        # Of the sizes that show something, the true one separates the failing dies best.
        score = len(bad) > 0, found.total().z[bad if len(bad) else slice(None)].max()
        fits.append((score, width, height, bad if len(bad) else [found.total().z.argmax()], p_values))
    if not fits:
        return []
    _, width, height, positions, p_values = max(fits, key=lambda fit: fit[0])
    places = wording.listing((divmod(int(position), height) for position in positions), 4)
    name = f"position{'s' * (len(positions) > 1)} {places} of a {width} × {height} reticle shot"

    def region(wafer: WaferMap) -> Mask:
        return np.isin(wafer.x % width * height + wafer.y % height, positions)

    return [dies.effect("reticle", name, region, alpha, width * height, float(p_values[positions].min()))]


def _stand_apart(each: Excess, shown: Mask) -> bool:
    """Whether the wafers that show an excess have clearly more of it than the others."""
    if shown.all() or not shown.any():
        return False
    gap = each.extra[shown].mean() - each.extra[~shown].mean()
    variance = sum(each.variance[side].mean() / side.sum() for side in (shown, ~shown))
    return bool(gap > 2.5 * np.sqrt(variance))


def _regions(kind: Kind, regions: Mapping[str, Region], maps: list[WaferMap], alpha: float) -> list[Effect]:
    if not maps:
        return []
    dies = Dies(maps)
    return _ranked([dies.effect(kind, name, region, alpha, len(regions)) for name, region in regions.items()])


def _ranked(effects: list[Effect]) -> list[Effect]:
    return sorted(effects, key=lambda effect: (not effect.significant, -effect.strength))


def _tested_between(start: float, end: float, wafer: WaferMap) -> Mask:
    return (wafer.order >= start) & (wafer.order < end)


def _on_site(site: int, wafer: WaferMap) -> Mask:
    return np.asarray(wafer.site == site)


def _sweep(wafer: WaferMap) -> float:
    """How well place foretells the order of testing, as a multiple correlation."""
    x, y = wafer.place
    terms = np.column_stack([np.ones_like(x), x, y, abs(x), abs(y), wafer.radius])
    return float((terms @ np.linalg.lstsq(terms, wafer.order)[0]).std() / wafer.order.std())
