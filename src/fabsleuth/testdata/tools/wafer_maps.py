"""Wafer maps and the patterns on them."""

from collections import Counter
from typing import Literal

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import parametric
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, upper_first
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.spatial import patterns, plots
from fabsleuth.testdata.spatial.maps import (
    Floats,
    Integers,
    WaferMap,
    cohort_maps,
    joined,
    limitations,
    stack,
)
from fabsleuth.testdata.spatial.study import Study, study

PatternName = Literal[
    "Center", "Donut", "Edge-Loc", "Edge-Ring", "Loc", "Near-full", "Random", "Scratch", "none"
]

_DOUBTFUL = 0.7


@tool(needs=[TestData])
def wafer_map(
    lab: Lab,
    scope: Scope,
    test: str | None = None,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    first_pass: bool = False,
) -> Finding:
    """Draw the wafer map of bins or of one test's values, stacked if there are several wafers.

    Args:
        test: A test's name or number, to map its values.
        bin: Show only this bin.
        bin_kind: Hard or soft bins. By default hard, unless only a soft bin has the number.
        first_pass: Map first insertions rather than final ones.
    """
    if test and bin is not None:
        raise UsageError("wafer_map draws a test or a bin, not both.")
    selection = select(lab, scope)
    if len(scope.wafers) == 1 and not scope.lots and not scope.last_lots:
        lots = [row["lot"] for row in selection.rows("SELECT DISTINCT lot FROM parts ORDER BY lot")]
        if len(lots) > 1:
            raise CannotAnswer(f"Wafer {scope.wafers[0]} of which lot? It is in {wording.listing(lots)}.")
    if test:
        return parametric.each_measured(parametric.all_measured(selection, test, first_pass), _value_map)
    return each_cohort(selection, lambda cohort: _bin_map(study(cohort, bin, bin_kind)), first_pass)


def _bin_map(of: Study) -> Finding:
    maps, failed, passed = of.maps, joined(of.maps, "failed"), joined(of.maps, "passed")
    losses = Counter(np.concatenate([wafer.bins(of.kind)[wafer.failed] for wafer in maps]).tolist())
    share = f"{wording.count(int(failed.sum()), 'die')} ({wording.percent(100 * failed.mean())}) {of.verb}"
    what = "map" if len(maps) == 1 else f"stacked map ({len(maps):,} wafers)"
    lead = (
        f"The {what} of {of.subject} has {wording.count(len(passed), 'die')} and a {of.cohort.basis} "
        f"yield of {wording.percent(100 * passed.mean())}; {share}."
    )
    if losses and of.bin is None:
        top = (
            f"{of.names[number]} with {wording.count(dies, 'die')}" for number, dies in losses.most_common(3)
        )
        lead += f" The largest losses are {wording.listing(top)}."
    figures, detail = [of.gallery(sorted(maps, key=lambda wafer: -wafer.failed.mean()))], ""
    if len(maps) > 1:
        x, y, hits, dies = stack(joined(maps, "x"), joined(maps, "y"), failed)
        worst = hits.argmax()
        if hits[worst] > 1:
            place = f"x {x[worst]}, y {y[worst]}"
            detail = f"The worst place is {place}: {hits[worst]:.0f} of its {dies[worst]} dies {of.verb}."
            if tied := int((hits == hits[worst]).sum()) - 1:
                detail += f" As many do at {wording.count(tied, 'other place')}."
        figures.insert(0, of.stacked())
    rows = [
        of.row(wafer) | {"failed": wafer.failed.sum(), "fail_pct": 100 * wafer.failed.mean()}
        for wafer in maps
    ]
    caveats = limitations(maps, "Not a whole wafer")
    return Finding(summary=paragraphs(lead, detail), rows=rows, figures=figures, caveats=caveats)


def _value_map(measured: parametric.Measured) -> Finding:
    maps = cohort_maps(measured.cohort)
    read = measured.arrays(
        "SELECT part_id, avg(value) AS value, count(*) AS readings FROM readings GROUP BY 1 ORDER BY 1"
    )

    def values(wafer: WaferMap) -> Floats:
        at = np.searchsorted(read["part_id"], wafer.part_id).clip(max=len(read["part_id"]) - 1)
        return np.where(read["part_id"][at] == wafer.part_id, read["value"][at], np.nan)

    each = {wafer: found for wafer in maps if not np.isnan(found := values(wafer)).all()}
    if not each:
        raise CannotAnswer(f"No die with x/y coordinates has a value of {measured.subject}.")
    maps, every = list(each), np.concatenate(list(each.values()))
    has = ~np.isnan(every)
    x: Integers = joined(maps, "x")[has]
    y, value, radius = joined(maps, "y")[has], every[has], joined(maps, "radius")[has]
    low, high = (
        f"{measured.quantity(value[at])} (x {x[at]}, y {y[at]})" for at in (value.argmin(), value.argmax())
    )
    summary = (
        f"The map of {measured.subject} has {wording.count(len(value), 'die')} on "
        f"{wording.count(len(maps), 'wafer')}, with a median of "
        f"{measured.quantity(float(np.median(value)))}, from {low} to {high}."
    )
    centre, edge = value[radius < 0.35], value[radius >= 0.85]
    if len(centre) and len(edge) and not any(wafer.limitation for wafer in maps):
        inner, outer = (measured.quantity(float(np.median(zone))) for zone in (centre, edge))
        summary += f" The median is {inner} at the centre and {outer} at the edge."
    caveats = measured.pooling + limitations(maps, "Not a whole wafer")
    if read["readings"].max() > 1:
        caveats.append("A die with several readings shows their mean.")
    if not has.all():
        caveats.append(
            f"Dies with no value ({np.count_nonzero(~has):,}), as after an earlier fail, are left out."
        )
    rows = [
        wafer.columns
        | measured.columns
        | {"dies": np.count_nonzero(~np.isnan(found)), "median": np.nanmedian(found)}
        | {"min": np.nanmin(found), "max": np.nanmax(found), "unit": measured.test["unit"]}
        for wafer, found in each.items()
    ]
    title = upper_first(measured.subject) + f", mean of {len(maps):,} wafers" * (len(maps) > 1)
    figure = plots.value_map(title, x, y, value, measured.axis)
    return Finding(summary=summary, rows=rows, figures=[figure], caveats=caveats)


@tool(needs=[TestData])
def wafer_patterns(
    lab: Lab,
    scope: Scope,
    pattern: PatternName | None = None,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    first_pass: bool = False,
) -> Finding:
    """Name the failure pattern on each wafer (edge ring, centre, scratch, ...) and count those that recur.

    Args:
        pattern: List only the wafers with this pattern.
        bin: Read the pattern of this bin alone.
        bin_kind: Whether `bin` is a hard or a soft bin.
        first_pass: Use first insertions rather than final ones.
    """

    def analyse(cohort: Cohort) -> Finding:
        of = study(cohort, bin, bin_kind)
        found = dict(zip(of.maps, patterns.wafer_patterns(of.maps), strict=True))
        classed = [wafer for wafer in of.maps if found[wafer].name]
        if not classed:
            raise CannotAnswer(limitations(of.maps, "No pattern can be named")[0])
        groups = patterns.recurring(of.maps, list(found.values()))
        if pattern:
            groups = {pattern: [wafer for wafer in classed if found[wafer].name == pattern]}
        shown = [wafer for members in groups.values() for wafer in members]
        rows = [
            of.row(wafer) | {"pattern": found[wafer].name, "confidence_pct": _confidence(found[wafer])}
            | {"second_choice": found[wafer].second, "limitation": wafer.limitation}
            for wafer in dict.fromkeys(shown if pattern else shown + of.maps)
        ]  # fmt: skip
        drawn = shown or ([] if pattern else classed)
        return Finding(
            summary=_tell_patterns(of, {wafer: found[wafer] for wafer in classed}, groups),
            rows=rows,
            figures=[of.gallery(drawn, [str(found[wafer].name) for wafer in drawn])] if drawn else [],
            caveats=limitations(of.maps, "No pattern is named") + _doubts({w: found[w] for w in classed}),
            verdicts=[Verdict(subject=w.name, value="abnormal") for w in shown if found[w].name != "none"],
        )

    finding = each_cohort(select(lab, scope), analyse, first_pass)
    named = [row["pattern"] for row in finding.rows if row["pattern"]]
    if len({(row["product"], row["stage"]) for row in finding.rows}) > 1 and not pattern:
        counts = [f"{name} on {wafers:,}" for name, wafers in Counter(named).most_common() if name != "none"]
        total = f"{len(named):,} wafer maps classed"
        lead = (
            f"Of the {total}, there is {wording.listing(counts)}."
            if counts
            else f"None of the {total} shows a pattern."
        )
        finding.summary = paragraphs(lead, finding.summary)
    return finding


def _confidence(pattern: patterns.Pattern) -> float | None:
    # Calibration was not measured finely enough to promise more.
    return min(99.9, round(100 * pattern.confidence, 1)) if pattern.name else None


def _sure(pattern: patterns.Pattern) -> str:
    return wording.percent(_confidence(pattern) or 0)


def _tell_patterns(
    of: Study, found: dict[WaferMap, patterns.Pattern], groups: dict[str, list[WaferMap]]
) -> str:
    among = f" among the dies in {of.names[of.bin]}" if of.bin is not None else ""
    if len(found) == 1:
        ((wafer, pattern),) = found.items()
        shows = "no pattern (class none)" if pattern.name == "none" else f"the {pattern.name} pattern"

        return upper_first(f"{wafer.name} shows {shows}{among}, with {_sure(pattern)} confidence.")
    wafers = f"the {len(found):,} wafers classed in {of.subject}"
    if not any(groups.values()):
        wanted = f"the {next(iter(groups))} pattern" if groups else "a pattern"
        return f"None of {wafers} shows {wanted}{among}."
    counts = wording.listing((f"{name} on {len(members):,}" for name, members in groups.items()), 9)
    total = sum(map(len, groups.values()))
    details = [
        f"{name}: {wording.listing(f'{w.label} ({_sure(found[w])} confidence)' for w in members)}, "
        f"in {wording.count(len({wafer.lot for wafer in members}), 'lot')}."
        for name, members in groups.items()
    ]
    shows = f"show{'s' * (total == 1)} {'no' if 'none' in groups else 'a'} pattern"
    lead = f"Of {wafers}, {total:,} {shows}{among}: {counts}."
    return f"{lead} {' '.join(details[:1])}\n\n{' '.join(details[1:])}".strip()


def _doubts(found: dict[WaferMap, patterns.Pattern]) -> list[str]:
    unsure = [
        f"{wafer.label} ({it.name} or {it.second})"
        for wafer, it in found.items()
        if it.confidence < _DOUBTFUL
    ]
    caveats = [f"The class is doubtful for {wording.listing(unsure, 5)}: look at the map."] if unsure else []
    if any(len(wafer.x) < patterns.SMALLEST_KNOWN for wafer in found):
        caveats.append(
            f"The classifier was checked on wafers of {patterns.SMALLEST_KNOWN} dies or more, so on "
            "smaller ones its confidence may be too high."
        )
    return caveats
