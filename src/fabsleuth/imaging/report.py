"""What is kept of an inspection, and how a measurement is put into rows and words."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from fabsleuth.core.finding import Artifact, Row
from fabsleuth.core.run import Step
from fabsleuth.core.wording import count, percent
from fabsleuth.imaging.settings import Rule

if TYPE_CHECKING:
    from fabsleuth.imaging.measure import Check, Region

Outcome = Literal["pass", "fail", "review"]

_CRITERIA = {
    "total": "voids take",
    "single": "the largest void takes",
    "corner": "a corner void takes",
    "across": "a void from side to side takes",
}


class Doubt(BaseModel):
    kind: Literal["near the limit", "uncertain", "implausible", "unfamiliar"]
    reason: str


class Report(BaseModel):
    """An inspection before any person's decision. Artifacts are named without their folder."""

    outcome: Outcome
    doubts: list[Doubt]
    rule: Rule
    reading: str
    detail: str
    rows: list[Row]
    totals: Row
    artifacts: list[Artifact]
    caveats: list[str]
    stages: list[Step]


def region_rows(regions: list[Region], checks: list[Check], pixel_size_um: float | None) -> list[Row]:
    over = {check.region.number for check in checks if check.excess > 0}
    limit = next((check.limit for check in checks if check.criterion == "total"), None)
    return [
        {
            "region": region.number,
            "void_pct": round(region.void_pct, 2),
            "largest_void_pct": round(region.share(region.voids[0].area), 2) if region.voids else 0.0,
            "voids": len(region.voids),
            "limit_pct": limit,
            "over_limit": region.number in over,
            "cut_off": region.cut,
            **_geometry(region.area, region.box, region.confidence, pixel_size_um),
        }
        for region in regions
    ]


def void_rows(regions: list[Region], pixel_size_um: float | None) -> list[Row]:
    return [
        {
            "region": region.number,
            "void": number,
            "void_pct": round(region.share(void.area), 3),
            **_geometry(void.area, void.box, void.confidence, pixel_size_um),
        }
        for region in regions
        for number, void in enumerate(region.voids, 1)
    ]


def totals(regions: list[Region]) -> Row:
    """The whole image in one row. The worst region is one that is wholly seen, if any is."""
    if not regions:
        return {
            "regions": 0,
            "voids": 0,
            "void_pct": None,
            "worst_region_pct": None,
            "largest_void_pct": None,
        }
    whole = [region for region in regions if not region.cut] or regions
    return {
        "regions": len(regions),
        "voids": sum(len(region.voids) for region in regions),
        "void_pct": round(100 * sum(r.void_area for r in regions) / sum(r.area for r in regions), 2),
        "worst_region_pct": round(max(region.void_pct for region in whole), 2),
        "largest_void_pct": round(max((r.share(r.voids[0].area) for r in whole if r.voids), default=0.0), 2),
    }


def measured(check: Check, rule: Rule, alone: bool = False) -> str:
    """ "voids take 12.0 % of ball 3"."""
    place = f"the {rule.region}" if alone else f"{rule.region} {check.region.number}"
    return f"{_CRITERIA[check.criterion]} {percent(check.value)} of {place}"


def reading(regions: list[Region], checks: list[Check], rule: Rule) -> str:
    """The measurement that comes closest to its limit, or exceeds it most."""
    if not checks:
        return "no region was measured"
    worst = next((check for check in checks if not check.region.cut), checks[0])
    among = f", the worst of {len(regions):,}," if len(regions) > 1 else ","
    side = "over" if worst.excess > 0 else "against"
    return f"{measured(worst, rule, len(regions) == 1)}{among} {side} a limit of {percent(worst.limit)}"


def detail(regions: list[Region], checks: list[Check], rule: Rule, pixel_size_um: float | None) -> str:
    sentences = []
    if voided := [region for region in regions if region.voids]:
        whole = totals(regions)
        holder = max(voided, key=lambda region: region.voids[0].area)
        area = holder.voids[0].area
        size = f"{_diameter(area) * (pixel_size_um or 1):,.0f} {'µm' if pixel_size_um else 'pixels'} across"
        sentences.append(
            f"With {count(whole['voids'], 'void')} in {count(len(regions), rule.region)}, "
            f"{percent(whole['void_pct'])} of the area is void and "
            f"{percent(100 - whole['void_pct'])} is covered. "
            f"The largest void takes {percent(holder.share(area))} of its {rule.region} and is about {size}."
        )
    elif regions:
        sentences.append(f"No void was found in {count(len(regions), rule.region)}.")
    if len(regions) > 1 and (over := {check.region.number for check in checks if check.excess > 0}):
        sentences.append(f"Over the limit: {len(over):,} of {len(regions):,}.")
    return " ".join([*sentences, f"The rule is {rule.name} ({rule.source})."])


def _diameter(area: int) -> float:
    return 2 * math.sqrt(area / math.pi)


def _geometry(area: int, box: tuple[int, ...], confidence: float, pixel_size_um: float | None) -> Row:
    row: Row = {"area_px": area}
    if pixel_size_um:
        row["area_um2"] = round(area * pixel_size_um**2, 1)
        row["diameter_um"] = round(_diameter(area) * pixel_size_um, 1)
    return (
        row
        | dict(zip(("x", "y", "width", "height"), box, strict=True))
        | {"confidence": round(confidence, 3)}
    )
