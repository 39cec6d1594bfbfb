"""Where on the wafer the loss lies."""

from dataclasses import replace

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.lab import Lab
from fabsleuth.testdata.commonality.population import Indices
from fabsleuth.testdata.excursion.causes import Cause, Inquiry, Rank
from fabsleuth.testdata.excursion.loss import Loss
from fabsleuth.testdata.spatial import plots
from fabsleuth.testdata.spatial.effects import Effect
from fabsleuth.testdata.spatial.maps import WaferMap, cohort_maps, joined, limitations
from fabsleuth.testdata.spatial.patterns import wafer_patterns
from fabsleuth.testdata.spatial.signature import ambiguity, spatial_signature
from fabsleuth.testdata.stats.screening import Flags, Floats

_MOST_WAFERS, _MOST_NORMAL_WAFERS = 12, 6
# A real ring seldom keeps to one zone, so a zone need hold only a fifth of the excess.
_LEAST_SHARE, _MOST_GROWTH = 0.2, 3
_SURE = 0.9
_PART_OF_SITE = 1.25
_MOST_PEERS, _PEER_WAFERS = 8, 2
_RINGS, _UNLIKE = (0.35, 0.65, 0.85), 0.35
_EDGE = "Check edge uniformity in etch, deposition and polish, and edge-bead removal."
_CENTRE = "Check centre-to-edge uniformity in polish, etch, coating and anneal."
_INLINE = "Overlay the inline defect maps to find the first layer that shows it."
_ZONES = {
    "edge": ("an edge ring", _EDGE),
    "outer ring": ("a ring near the edge", _EDGE),
    "middle ring": ("a donut ring", _CENTRE),
    "centre": ("a centre cluster", _CENTRE),
}
_CLASSES = {
    "Scratch": ("a scratch", "Inspect the wafer optically, then check the polishers and handling robots."),
    "Edge-Ring": _ZONES["edge"],
    "Center": _ZONES["centre"],
    "Donut": _ZONES["middle ring"],
    "Edge-Loc": ("a cluster at the edge", _INLINE),
    "Loc": ("a local cluster", _INLINE),
}


def check_maps(lab: Lab, loss: Loss, inquiry: Inquiry) -> Loss:
    """Returns the loss without those of its look-alikes whose maps are different."""
    population = loss.population
    worst = np.argsort(-loss.norm.counts / population.dies, kind="stable")
    shown = _first(loss.hit, worst, _MOST_WAFERS)
    normal = _first(loss.reference, np.arange(len(shown)), _MOST_NORMAL_WAFERS)
    others = [
        loss.affected & (population.lots == lot)
        for lot in population.lots_of(loss.affected & ~population.whole_lots(loss.hit))
    ]
    peers = [_first(rows, worst, _PEER_WAFERS) for rows in others[:_MOST_PEERS]]
    maps, usual, *peer_maps = _maps(lab, loss, [shown, normal, *peers])
    if not maps:
        if population.has_wafers:
            inquiry.caveats.append("The dies have no coordinates, so no spatial signature was read.")
        return loss
    inquiry.caveats += limitations(maps, "Zones and patterns were not read on every wafer")

    dies = sum(len(wafer.x) for wafer in maps)
    needed = _LEAST_SHARE * loss.norm.excess(shown) if loss.abnormal else dies * loss.baseline.material / 100
    effects = [
        effect for effect in spatial_signature(maps).effects if _beyond_normal(effect, usual) >= needed
    ]
    if inquiry.has("site"):
        effects = _site_or_reticle(effects, inquiry)

    found = _reticle(effects) or _classified(loss, maps, usual, "Scratch") or _zone(effects)
    found = found or next(filter(None, (_classified(loss, maps, usual, name) for name in _CLASSES)), None)
    if found and not (inquiry.has("site") and found.kind == "pattern"):
        inquiry.causes.append(found)
    elif not any(wafer.limitation for wafer in maps) and not inquiry.has("site"):
        beyond = " that normal wafers lack" if usual else ""
        inquiry.cleared.append(f"the maps show no marked ring, cluster, scratch or reticle pattern{beyond}")
    if loss.abnormal or found:
        x, y, failed = (joined(maps, name) for name in ("x", "y", "failed"))
        title = f"Where the loss lies, over {wording.count(len(maps), 'wafer')}"
        inquiry.figures.append(plots.value_map(title, x, y, 100.0 * failed, "Lost (%)", share=True))

    unlike = np.zeros_like(shown)
    for rows, theirs in zip(others, peer_maps, strict=False):
        if theirs and _differ(maps, theirs, effects):
            unlike |= population.whole_lots(rows)
    return replace(loss, affected=loss.affected & ~unlike, unlike=unlike)


def _site_or_reticle(effects: list[Effect], inquiry: Inquiry) -> list[Effect]:
    """Both repeat across the wafer. The site is believed, unless the loss is on only some of its dies."""
    if not effects or effects[0].kind not in ("site", "reticle"):
        return effects
    lead, site = effects[0], next(cause for cause in inquiry.causes if cause.kind == "site")
    inquiry.causes.remove(site)
    if lead.kind == "reticle":
        inside = np.concatenate([lead.region(wafer) for wafer in lead.maps])
        sites = joined(list(lead.maps), "site")
        if np.isin(sites, sites[inside]).sum() > _PART_OF_SITE * inside.sum():
            return effects
        lead = replace(lead, inseparable_from=[lead.name])
    inquiry.causes.append(replace(site, detail=ambiguity(lead)))
    return [effect for effect in effects if effect.kind != "reticle"]


def _differ(ours: list[WaferMap], theirs: list[WaferMap], effects: list[Effect]) -> bool:
    """Whether the failing dies are shared out very differently over rings, or over the leading effect."""

    def shares(maps: list[WaferMap]) -> Floats:
        failed = joined(maps, "failed")
        cells = 2 * np.digitize(joined(maps, "radius"), _RINGS)
        if effects and effects[0].kind in ("reticle", "site"):
            cells += np.concatenate([effects[0].region(wafer) for wafer in maps])
        return np.asarray(np.bincount(cells[failed], minlength=2 * len(_RINGS) + 2) / max(1, failed.sum()))

    scratched = [[pattern.name == "Scratch" for pattern in wafer_patterns(maps)] for maps in (ours, theirs)]
    if any(all(one) and not any(other) for one, other in (scratched, scratched[::-1])):
        return True
    return not any(scratched[0]) and bool(abs(shares(ours) - shares(theirs)).sum() / 2 > _UNLIKE)


def _first(rows: Flags, order: Indices, most: int) -> Flags:
    kept = np.zeros(len(rows), dtype=bool)
    kept[order[rows[order]][:most]] = True
    return kept


def _maps(lab: Lab, loss: Loss, sets: list[Flags]) -> list[list[WaferMap]]:
    """First-pass maps of each set of wafers, with only the loss's bins failing."""
    population = loss.population
    try:
        maps = cohort_maps(population.narrowed(lab, np.logical_or.reduce(sets)))
    except CannotAnswer:
        return [[] for _ in sets]
    numbers = [population.bins[column] for column in loss.columns]

    def of(rows: Flags) -> list[WaferMap]:
        keys = set(zip(population.lots[rows], population.wafers[rows], strict=True))
        return [
            replace(wafer, failed=~wafer.passed & np.isin(wafer.bins(population.bin_kind), numbers))
            for wafer in maps
            if (wafer.lot or "", wafer.wafer_key) in keys
        ]

    return [of(rows) for rows in sets]


def _beyond_normal(effect: Effect, usual: list[WaferMap]) -> float:
    """The effect's extra dies, less those that normal wafers lose in the same place."""
    if not usual:
        return effect.excess_dies
    inside, failed = np.concatenate([effect.region(wafer) for wafer in usual]), joined(usual, "failed")
    if inside.all() or not inside.any():
        return effect.excess_dies
    # A product's usual edge loss grows with its other defects.
    growth = max(1, effect.outside_pct / 100 / ((failed[~inside].sum() + 1) / (~inside).sum()))
    gap = (failed[inside].mean() - failed[~inside].mean()) * min(growth, _MOST_GROWTH)
    return float(effect.excess_dies - max(0, gap) * effect.dies)


def _contrast(effect: Effect) -> str:
    place = {"edge": "at the edge"}.get(
        effect.name, f"{'at' if effect.kind == 'reticle' else 'in the'} {effect.name}"
    )
    inside, outside = wording.percent(effect.inside_pct), wording.percent(effect.outside_pct)
    return f"{inside} of the dies {place} are lost this way, against {outside} elsewhere"


def _reticle(effects: list[Effect]) -> Cause | None:
    if not effects or effects[0].kind != "reticle":
        return None
    check = (
        "Inspect the reticles at that position, starting with the layers that the failing test depends on."
    )
    evidence = _contrast(effects[0])
    return Cause(Rank.RETICLE, "strong", "reticle", "a repeating reticle defect", evidence, check)


def _zone(effects: list[Effect]) -> Cause | None:
    effect = next((effect for effect in effects if effect.kind in ("zone", "order")), None)
    if effect is None:
        return None
    name, check = _ZONES.get(effect.name, (f"a cluster in the {effect.name}", _INLINE))
    if effect.kind == "order":
        name, check = (
            f"a loss in the {effect.name}",
            "Reprobe a wafer in another order, after cleaning the card.",
        )
    return Cause(Rank.PATTERN, "likely", "pattern", name, _contrast(effect), check, ambiguity(effect))


def _classified(loss: Loss, maps: list[WaferMap], usual: list[WaferMap], name: str) -> Cause | None:
    """The pattern, if half of the hit wafers have it. On wafers of normal yield it must be beyond doubt."""
    if not loss.abnormal and not loss.asked.all() and name != "Scratch":
        return None
    least = 0 if loss.abnormal else _SURE
    having = [
        wafer
        for wafer, pattern in zip(maps, wafer_patterns(maps), strict=True)
        if pattern.name == name and pattern.confidence >= least
    ]
    chronic = (
        2 * sum(pattern.name == name for pattern in wafer_patterns(usual)) > len(usual) if having else False
    )
    if not having or chronic or (loss.abnormal and 2 * len(having) < len(maps)):
        return None
    wafers = wording.listing(wafer.wafer_key or wafer.label for wafer in having)
    evidence = f"the pattern classifier finds {name} on {'wafer' if len(having) == 1 else 'wafers'} {wafers}"
    return Cause(Rank.PATTERN, "likely", "pattern", _CLASSES[name][0], evidence, _CLASSES[name][1])
