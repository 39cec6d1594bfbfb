"""Where a set of wafers loses its dies, leaving out what is usual and what something stronger explains."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fabsleuth.core import wording
from fabsleuth.testdata.cohorts import upper_first
from fabsleuth.testdata.spatial.effects import (
    Dies,
    Effect,
    Region,
    order_effects,
    reticle_effects,
    site_effects,
    zone_effects,
)
from fabsleuth.testdata.spatial.maps import Floats, WaferMap
from fabsleuth.testdata.spatial.patterns import recurring, wafer_patterns
from fabsleuth.testdata.stats.differences import unpaired

_FAMILIES = 4


@dataclass(frozen=True)
class Signature:
    """The outcome of all the spatial tests.

    Attributes:
        effects: What stands out, strongest first.
        usual: Significant effects that the baseline has as well.
        tested: Every effect that was tried.
        patterns: The labels of the wafers in each WM-811K class but `none`, the commonest first.
    """

    effects: list[Effect]
    usual: list[Effect]
    tested: list[Effect]
    patterns: dict[str, list[str]]

    def describe(self) -> str:
        found = [f"{effect.describe()} {ambiguity(effect)}".strip() for effect in self.effects[:2]]
        nothing = "No zone, reticle position, site or stretch of the test order stands out."
        return " ".join([*(found or [nothing]), self.describe_patterns()]).strip()

    def describe_patterns(self) -> str:
        counts = [f"{name} on {wording.count(len(of), 'wafer')}" for name, of in self.patterns.items()]
        return f"The pattern classifier finds {wording.listing(counts)}." if counts else ""


def spatial_signature(
    maps: Sequence[WaferMap],
    baseline: Sequence[WaferMap] = (),
    shot: tuple[int, int] | None = None,
    alpha: float = 0.05,
) -> Signature:
    """The maps, and any baseline, are of one product and stage. `alpha` covers all the tests together."""
    share = alpha / _FAMILIES
    tested = [
        *site_effects(maps, share),
        *reticle_effects(maps, shot, share),
        *zone_effects(maps, share),
        *order_effects(maps, share),
    ]
    # Rounding lets a site lead a reticle position that covers the very same dies.
    found = sorted((effect for effect in tested if effect.significant), key=lambda e: -round(e.strength, 6))
    patterns = recurring(maps, wafer_patterns(maps))
    found = [effect for effect in found if not _mimicked(effect, patterns)]
    new = [_beyond(effect, baseline, len(maps), alpha) for effect in found]
    usual = _distinct([effect for effect, is_new in zip(found, new, strict=True) if not is_new])
    effects = _distinct([effect for effect, is_new in zip(found, new, strict=True) if is_new])
    return Signature(effects, usual, tested, {name: [m.label for m in of] for name, of in patterns.items()})


def ambiguity(effect: Effect) -> str:
    """What the effect cannot be told from, and what would settle it."""
    if not effect.inseparable_from:
        return ""
    others = wording.listing(effect.inseparable_from, joiner="or")
    if effect.kind in ("site", "reticle"):
        return (
            f"The same dies make up {others}, so the probe card and the reticle cannot be separated here: "
            "check the real shot size, or reprobe with the touchdowns shifted."
        )
    return upper_first(
        f"this cannot be separated from {others}: reprobe in another order to tell them apart."
    )


def _distinct(effects: list[Effect]) -> list[Effect]:
    """Without those that a stronger one explains. One that explains it in turn is noted as inseparable."""
    kept: list[Effect] = []
    for effect in effects:
        index = next((index for index, lead in enumerate(kept) if _explains(lead, effect)), None)
        if index is None:
            kept.append(effect)
        elif {kept[index].kind, effect.kind} == {"site", "reticle"} and _explains(effect, kept[index]):
            lead, other = (effect, kept[index]) if effect.kind == "site" else (kept[index], effect)
            kept[index] = replace(lead, inseparable_from=[*lead.inseparable_from, other.name])
    return kept


def _explains(cause: Effect, effect: Effect) -> bool:
    return cause.kind == effect.kind == "order" or _fades(effect, cause.region)


def _mimicked(effect: Effect, patterns: Mapping[str, list[WaferMap]]) -> bool:
    """A scratch or a blob takes up a stretch of any sweep, and a diagonal scratch keeps to some sites."""
    scratched = set(patterns.get("Scratch", [])).intersection(effect.maps)
    if effect.kind == "order":
        marked = scratched | set(patterns.get("Loc", [])).intersection(effect.maps)
        return bool(effect.inseparable_from) and 2 * len(marked) >= len(effect.maps)
    if effect.kind == "zone" or not scratched:
        return False
    return _fades(effect, lambda wafer: wafer.failed & (wafer.neighbours()[1] > 0) & (wafer in scratched))


def _fades(effect: Effect, apart: Region) -> bool:
    """Whether the effect is gone once dies are compared only with others on the same side of `apart`."""
    dies = Dies(effect.maps)
    return bool(dies.by_wafer(dies.within(effect.region), dies.within(apart)).total().p > 0.001)


def _beyond(effect: Effect, baseline: Sequence[WaferMap], wafers: int, alpha: float) -> bool:
    """Whether the effect is stronger than on the baseline, both by wafer and, given enough lots, by lot."""
    comparable = [wafer for wafer in baseline if effect.kind != "zone" or not wafer.limitation]
    lots = [_contrasts(effect, group) for group in (effect.maps, comparable)]
    if sum(map(len, lots[1])) < 3 or not lots[0]:
        return True
    samples = [[np.concatenate(group) for group in lots]]
    if len(lots[1]) >= 5:
        samples.append([np.array([lot.mean() for lot in group]) for group in lots])
    # The wafers of a confined effect were picked for showing it.
    picked = wafers / len(effect.maps) if effect.confined else 1
    gaps = [unpaired(suspect, usual) for suspect, usual in samples]
    return all(gap.typical > 0 and gap.p * picked < alpha / 2 for gap in gaps)


def _contrasts(effect: Effect, maps: Sequence[WaferMap]) -> list[Floats]:
    """For each lot, its wafers' gaps in defects a die, which an even loss all over leaves unchanged."""
    lots = defaultdict(list)
    for wafer in maps:
        inside = effect.region(wafer)
        if 0 < inside.sum() < len(inside):
            sides = wafer.failed[inside], wafer.failed[~inside]
            inner, outer = (np.log((len(side) + 1) / (len(side) + 0.5 - side.sum())) for side in sides)
            lots[wafer.lot].append(inner - outer)
    return [np.array(gaps) for gaps in lots.values()]
