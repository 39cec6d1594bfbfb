"""Wafers that resemble one another."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Literal

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import plots
from fabsleuth.testdata.arguments import Top
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, cohorts, each_cohort, paragraphs
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.spatial.maps import Floats, Integers
from fabsleuth.testdata.spatial.patterns import wafer_patterns

if TYPE_CHECKING:
    from fabsleuth.testdata.spatial.traits import Traits

By = Literal["map", "bins"]

# Two maps of scattered failures seldom correlate this well.
_ALIKE = 0.6
_MOST_CLUSTERED = 5000
_NOUNS = {"map": "map", "bins": "bin signature"}


@tool(needs=[TestData])
def similar_wafers(
    lab: Lab,
    scope: Scope,
    by: By = "map",
    top: Top = 25,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    first_pass: bool = False,
) -> Finding:
    """Find other wafers and lots whose map or bin signature is like that of the given wafers or lot.

    The scope names the reference. Every other wafer of its product and stage is searched.

    Args:
        by: Compare where the dies fail, or the rates of the failing bins.
        top: The most wafers to list.
        bin: Compare the maps of this bin alone.
        bin_kind: Hard or soft bins.
        first_pass: Use first insertions rather than final ones.
    """
    from fabsleuth.testdata.spatial.similarity import correlation, overlap
    from fabsleuth.testdata.spatial.traits import traits

    _check(by, bin)

    def analyse(cohort: Cohort) -> Finding:
        given = set(traits(cohort, by, bin, bin_kind).labels)
        pool = select(lab, Scope(products=[cohort.product] if cohort.product else []))
        whole = next(other for other in cohorts(pool, first_pass) if other.columns == cohort.columns)
        known = traits(whole, by, bin, bin_kind)
        is_given = np.array([label in given for label in known.labels])
        if is_given.all() or not is_given.any():
            raise CannotAnswer(
                f"No other {known.noun} of the same product and stage is loaded to compare with "
                f"{cohort.subject}. Name the wafer or lot to match, or load more."
            )
        rates, measure = known.profiles.rates, correlation if by == "map" else overlap
        reference, typical = rates[is_given].mean(axis=0), np.median(rates[~is_given], axis=0)
        score = measure(rates, reference)
        # Every wafer shares the product's usual losses, so a match must be nearer the reference than those.
        nearer = np.linalg.norm(rates - reference, axis=1) < np.linalg.norm(rates - typical, axis=1)
        ordinary = measure(typical[None], reference)[0] >= 0.8
        alike = (score >= _ALIKE) & (nearer | ordinary) & ~is_given
        ranked = [index for index in np.lexsort((-score, ~alike)) if not is_given[index]]
        listed = ranked[: min(top, alike.sum() or 5)]
        named = [f"{known.labels[index]} ({score[index]:.2f})" for index in ranked[: alike.sum() or 1]]
        like = f"a {_NOUNS[by]} like that of {cohort.subject}"
        others = wording.count(len(ranked), f"other {known.noun}")
        lead, detail = f"None of the {others} has {like}. The nearest is {named[0]}.", ""
        if alike.any():
            lots = Counter(known.rows[index]["lot"] for index in ranked if alike[index])
            dies = sum(known.rows[index]["dies"] for index in np.flatnonzero(alike))
            have = "has" if alike.sum() == 1 else "have"
            lead = f"Of {others}, {alike.sum():,} {have} {like}: {wording.listing(named, 6)}."
            spread = wording.listing(f"{lot} ({wafers})" for lot, wafers in lots.most_common())
            detail = f"The matches hold {cohort.count(dies)}, in {wording.count(len(lots), 'lot')}: {spread}."
        if ordinary:
            lead += f" The reference is itself like a typical {known.noun}, so a match says little."
        mark = _mark(known, np.flatnonzero(is_given), typical)
        scale = (
            "a correlation of fail rates over 31 patches of the wafer"
            if by == "map"
            else "the share of bin losses in common"
        )
        drawn = [np.flatnonzero(is_given)[rates[is_given].sum(axis=1).argmax()], *listed]
        notes = ["reference", *(f"{score[index]:.2f}" for index in listed)]
        figure = (
            known.study.gallery([known.maps[index] for index in drawn], notes)
            if known.study
            else plots.bars(
                "Bin signatures like the reference",
                [(known.labels[i], score[i]) for i in listed],
                "Similarity",
            )
        )
        return Finding(
            summary=paragraphs(
                lead, f"{detail} The reference has {mark}. Similarity is {scale}, and 1 at most."
            ),
            rows=[
                known.rows[index] | {"similarity": score[index], "alike": alike[index]} for index in listed
            ],
            figures=[figure],
            caveats=[*known.caveats] + [f"Only the closest {top} are in the rows."] * bool(alike.sum() > top),
        )

    return each_cohort(select(lab, scope), analyse, first_pass)


@tool(needs=[TestData])
def wafer_clusters(
    lab: Lab,
    scope: Scope,
    by: By = "bins",
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    first_pass: bool = False,
) -> Finding:
    """Group wafers by their bin signature or their map, and pick out the groups with low yield.

    Args:
        by: Group by the rates of the failing bins, or by where the dies fail.
        bin: Group the maps of this bin alone.
        bin_kind: Hard or soft bins.
        first_pass: Use first insertions rather than final ones.
    """
    from fabsleuth.testdata.spatial.similarity import ENOUGH_FOR_SPREAD, clusters
    from fabsleuth.testdata.spatial.traits import traits

    _check(by, bin)
    alpha = analysis_settings(lab).significance

    def analyse(cohort: Cohort) -> Finding:
        known = traits(cohort, by, bin, bin_kind)
        size = len(known.labels)
        if not 3 <= size <= _MOST_CLUSTERED:
            raise CannotAnswer(
                f"Grouping takes 3 to {_MOST_CLUSTERED:,} {known.noun}s, and {cohort.subject} has {size:,}."
            )
        classes = [str(pattern.name) for pattern in wafer_patterns(known.maps)] or [""] * size
        cluster = clusters(known.profiles, classes, alpha)
        members = {number: np.flatnonzero(cluster == number) for number in range(1, cluster.max() + 1)}
        yields = {number: [known.rows[index]["yield_pct"] for index in of] for number, of in members.items()}
        mean = {number: float(np.mean(values)) for number, values in yields.items()}
        # The excursion itself may be the largest group.
        best = max(
            (number for number in members if len(members[number]) >= size / 4),
            key=mean.__getitem__,
            default=1,
        )
        low = sorted((number for number in members if mean[number] < mean[best]), key=mean.__getitem__)
        usual = known.profiles.rates[members[best]].mean(axis=0)

        def tell(number: int) -> str:
            of = members[number]
            lots = wording.listing(dict.fromkeys(known.rows[index]["lot"] for index in of), 4)
            where = known.labels[of[0]] if len(of) == 1 else f"{wording.count(len(of), known.noun)} of {lots}"
            mark = "" if number == best else f", with {_mark(known, of, usual)}"
            return f"Group {number} ({where}) yields {wording.percent(mean[number])}{mark}."

        whole = f"By {_NOUNS[by]}, the " + f"{size:,} wafers of " * (known.noun == "wafer") + cohort.subject
        told = [tell(number) for number in dict.fromkeys([*low, best, *members])]
        summary = (
            f"{whole} form one group, with a mean yield of {wording.percent(mean[1])}: none stands apart."
        )
        if len(members) > 1:
            lead = (
                f"{whole} form {len(members)} groups, {len(low) or 'none'} of them below the "
                f"{wording.percent(mean[best])} yield of group {best}. {told[0]}"
            )
            summary = paragraphs(lead, " ".join(told[1:12]))
        rows = [
            known.rows[index] | {"group": number, "group_yield_pct": mean[number], "low_yield": number in low}
            for number in dict.fromkeys([*low, *members])
            for index in members[number]
        ]
        groups = {f"Group {number}": values for number, values in yields.items()}
        figure = plots.strips(f"Groups by {_NOUNS[by]}", groups, "Yield (%)", {f"Group {n}" for n in low})
        caveats = list(known.caveats)
        if size < ENOUGH_FOR_SPREAD and len(members) > 1:
            caveats.append(f"With so few {known.noun}s, the groups may be their ordinary variation.")
        return Finding(summary=summary, rows=rows, figures=[figure], caveats=caveats)

    return each_cohort(select(lab, scope), analyse, first_pass)


def _check(by: By, bin: int | None) -> None:
    if by == "bins" and bin is not None:
        raise UsageError(
            'A bin signature takes in every bin. To compare the maps of one bin, set by to "map".'
        )


def _mark(known: Traits, members: Integers, usual: Floats) -> str:
    """What sets these wafers apart: their commonest pattern, or the bin that is furthest from usual."""
    if known.maps:
        names = Counter(
            pattern.name for pattern in wafer_patterns([known.maps[index] for index in members[:200]])
        )
        del names["none"]
        if not names:
            return "no named pattern"
        name, wafers = names.most_common(1)[0]
        return f"the {name} pattern" + f" on {wording.count(wafers, 'wafer')}" * (len(members) > 1)
    if not known.features:
        return "no failures"
    rates = known.profiles.rates[members].mean(axis=0)
    at = int(abs(rates - usual).argmax())
    own, others = (wording.percent(100 * of[at]) for of in (rates, usual))
    return f"{known.features[at]} at {own} against a usual {others}"
