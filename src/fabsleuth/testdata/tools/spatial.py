"""Tests of where on the wafer dies fail."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.spatial.maps import limitations
from fabsleuth.testdata.spatial.study import Study, study

if TYPE_CHECKING:
    from fabsleuth.testdata.spatial.signature import Signature

ShotSide = Annotated[int, Field(ge=1, le=100)]

_KINDS = {"zone": "zone", "reticle": "reticle position", "site": "site", "order": "stretch of the test order"}


@tool(needs=[TestData])
def spatial_analysis(
    lab: Lab,
    scope: Scope,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    shot_width: ShotSide | None = None,
    shot_height: ShotSide | None = None,
    first_pass: bool = True,
) -> Finding:
    """Test whether failures follow a wafer zone (edge, centre), the reticle, a site or the touchdown order.

    Args:
        bin: Study this bin rather than all failures.
        bin_kind: Whether `bin` is a hard or a soft bin.
        shot_width: Dies across a reticle shot, in x. Without it, sizes up to 8 by 8 are searched.
        shot_height: Dies down a reticle shot, in y.
        first_pass: Use first insertions, as a retest can hide a probing fault.
    """
    from fabsleuth.testdata.spatial.signature import spatial_signature

    if (shot_width is None) != (shot_height is None):
        raise UsageError("spatial_analysis needs both shot_width and shot_height, or neither.")
    shot = (shot_width, shot_height) if shot_width and shot_height else None
    alpha = analysis_settings(lab).significance

    def analyse(cohort: Cohort) -> Finding:
        of = study(cohort, bin, bin_kind)
        found = spatial_signature(of.maps, shot=shot, alpha=alpha)
        if not found.tested:
            raise CannotAnswer(limitations(of.maps, "There are too few dies to test where they fail")[0])
        standing = {effect.name for effect in found.effects}
        rows = [
            cohort.columns
            | {"kind": effect.kind, "region": effect.name, "site": effect.site, "dies": effect.dies}
            | {"fail_pct": effect.inside_pct, "elsewhere_pct": effect.outside_pct}
            | {"extra_dies": effect.excess_dies, "p": effect.p, "significant": effect.significant}
            | {"stands_out": effect.name in standing, "wafers_showing": effect.wafers}
            for effect in found.effects + [effect for effect in found.tested if effect.name not in standing]
        ]
        verdicts = [Verdict(subject=effect.name, value="significant") for effect in found.effects]
        return Finding(
            summary=_tell(of, found),
            rows=rows,
            figures=[of.stacked() if len(of.maps) > 1 else of.gallery(of.maps)],
            caveats=_caveats(of, found, searched=shot is None),
            verdicts=verdicts + [Verdict(subject=noun, value="not significant") for noun in _clear(found)],
        )

    return each_cohort(select(lab, scope), analyse, first_pass)


def _clear(found: Signature) -> list[str]:
    """The kinds that were tested and in which nothing is significant."""
    quiet = {effect.kind for effect in found.tested} - {
        effect.kind for effect in found.tested if effect.significant
    }
    return [noun for kind, noun in _KINDS.items() if kind in quiet]


def _tell(of: Study, found: Signature) -> str:
    from fabsleuth.testdata.spatial.effects import ring_rates
    from fabsleuth.testdata.spatial.signature import ambiguity

    clear = wording.listing(_clear(found), joiner="or")
    results = f"the {of.cohort.basis} results of {of.subject}"
    rings = ", ".join(f"{name} {wording.percent(rate)}" for name, rate in ring_rates(of.maps).items())
    zones = f"By zone, these shares of the dies {of.verb}: {rings}." if rings else ""
    if not found.effects:
        return paragraphs(f"No {clear} stands out in {results}. {found.describe_patterns()}", zones)
    first, *others = (f"{effect.describe(of.verb)} {ambiguity(effect)}" for effect in found.effects)
    return paragraphs(
        f"In {results}, {first[0].lower()}{first[1:]}",
        " ".join([*others, f"No {clear} stands out." if clear else ""]),
        f"{zones} {found.describe_patterns()}",
    )


def _caveats(of: Study, found: Signature, searched: bool) -> list[str]:
    tried = {effect.kind for effect in found.tested}
    caveats = limitations(of.maps, "Left out of the zones")
    if "site" not in tried:
        caveats.append(f"Sites were not compared, as no wafer of {of.subject} records more than one.")
    if "reticle" not in tried:
        caveats.append("The reticle was not tested, as that takes eight shots of two dies or more.")
    if any(
        effect.kind == "reticle" or (effect.kind == "site" and effect.inseparable_from)
        for effect in found.effects
    ):
        multiple = " The shot size was searched for, so the real one may be a multiple of it."
        caveats.append("A position in a shot is (x mod width, y mod height)." + multiple * searched)
    return caveats
