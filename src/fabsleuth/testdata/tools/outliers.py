"""Passing dies that are likely to fail later: parametric outliers, and those among failing neighbours."""

from collections import Counter
from typing import Annotated

import numpy as np
from pydantic import Field

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Artifact, Figure, Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, points
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.outliers.neighbourhood import exposed_dies
from fabsleuth.testdata.outliers.part_average import Limits, Peers, screen
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.spatial.maps import WaferMap, cohort_maps, limitations
from fabsleuth.testdata.spatial.plots import MOST_WAFERS, OTHER, PASS, label_maps

Neighbours = Annotated[int, Field(ge=1, le=8)]

_MOST_ROWS = 5000
_PAT, _GDBN = "PAT", "GDBN"


@tool(needs=[TestData])
def part_average_test(
    lab: Lab,
    scope: Scope,
    test: str | None = None,
    limits: Limits = "dynamic",
    by: Peers = "wafer",
    skewed: bool = False,
) -> Finding:
    """Run part average testing (PAT, DPAT): find passing dies with outlying readings, and their yield cost.

    Args:
        test: A test's name or number. By default, every measured test.
        limits: Dynamic limits come from each die's own peers, and static ones from the product's other lots.
        by: A die's peers: its wafer, its site on that wafer, or its lot.
        skewed: Widen the limit on the long side of a skewed test, such as a leakage.
    """

    def analyse(cohort: Cohort) -> Finding:
        found = screen(lab, cohort, test, limits, by, skewed)
        over = f"on {test}" if test and found.tests == 1 else f"over {wording.count(found.tests, 'test')}"
        lead, detail = f"{found.rule} {over} flags {_cost(cohort, len(found.dies))}. {found.limits}", ""
        if found.dies:
            die = found.dies[0]
            value, low, high = (
                wording.quantity(die[name], die["unit"]) for name in ("value", "pat_low", "pat_high")
            )
            detail = (
                f"The furthest is {_where(die)}: {test_label(die)} reads {value}, "
                f"{abs(die['sigmas']):.1f} robust sigmas from the median, against limits of {low} to {high}."
            )
        tests = found.by_test.most_common()
        if found.tests > 1 and tests:
            most = wording.listing((f"{name} with {dies:,}" for name, dies in tests), 3)
            detail += f" The most come from {most}."
        figures = [plots.bars("Outliers by test", tests, f"{cohort.noun.title()}s")] if len(tests) > 1 else []
        if len(tests) == 1:
            names = [(_where(die), die["sigmas"]) for die in found.dies]
            figures = [plots.bars(f"Outliers of {tests[0][0]}", names, "Robust sigmas from the median")]
        caveats = found.caveats + _cut(found.dies)
        return Finding(
            summary=paragraphs(f"{lead} {found.set_aside}", detail),
            rows=found.dies[:_MOST_ROWS],
            figures=figures,
            caveats=caveats,
        )

    return each_cohort(select(lab, scope), analyse)


@tool(needs=[TestData])
def bad_neighbourhood(lab: Lab, scope: Scope, neighbours: Neighbours = 4) -> Finding:
    """Flag good dies in a bad neighbourhood (GDBN): passing dies with many failing dies around them.

    Args:
        neighbours: How many of a die's eight neighbours must fail.
    """

    def analyse(cohort: Cohort) -> Finding:
        maps = cohort_maps(cohort)
        dies = [die for wafer in maps for die in exposed_dies(wafer, neighbours)]
        lead = f"{_gdbn(neighbours)} flags {_cost(cohort, len(dies))}."
        wafers = Counter(groupings.name(die, ["wafer"]) for die in dies).most_common()
        most = f"The most are on {wording.listing((f'{name} ({number:,})' for name, number in wafers), 3)}."
        places = f"They are at {wording.listing('x {x} y {y}'.format(**die) for die in dies)}."
        return Finding(
            summary=paragraphs(lead, most if len(wafers) > 1 else places * bool(dies)),
            rows=dies[:_MOST_ROWS],
            figures=[_marked(cohort, maps, {die["part_id"]: _GDBN for die in dies})],
            caveats=limitations(maps, "Only tested dies count as neighbours") + _cut(dies),
        )

    return each_cohort(select(lab, scope), analyse)


@tool(needs=[TestData])
def ink_list(
    lab: Lab,
    scope: Scope,
    test: str | None = None,
    limits: Limits = "dynamic",
    by: Peers = "wafer",
    skewed: bool = False,
    neighbours: Neighbours = 4,
) -> Finding:
    """Export the good dies to ink out by part average testing and bad neighbourhood, with each rule's cost.

    Args:
        test: The test for part average testing. By default, every measured test.
        limits: Dynamic limits come from each die's own peers, and static ones from the product's other lots.
        by: A die's peers: its wafer, its site on that wafer, or its lot.
        skewed: Widen the limit on the long side of a skewed test.
        neighbours: How many of a die's eight neighbours must fail.
    """
    from fabsleuth.core.export import to_csv

    files: list[Artifact] = []

    def analyse(cohort: Cohort) -> Finding:
        maps = cohort_maps(cohort)
        exposed = {die["part_id"]: die for wafer in maps for die in exposed_dies(wafer, neighbours)}
        if test:
            cohort.selection.find_tests(test)
        try:
            found = screen(lab, cohort, test, limits, by, skewed)
        except CannotAnswer as reason:
            outliers, caveats, pat = {}, [str(reason)], "Part average testing could not be run"
        else:
            outliers = {die["part_id"]: die for die in found.dies}
            caveats = [found.set_aside] * bool(found.set_aside) + found.caveats
            pat = f"{found.rule} flags {_points(cohort, len(outliers))}"
        rules = dict.fromkeys(exposed, _GDBN) | dict.fromkeys(outliers, _PAT)
        both = outliers.keys() & exposed.keys()
        rules |= dict.fromkeys(both, f"{_PAT} and {_GDBN}")
        dies = [_ink(rule, outliers.get(part, {}) | exposed.get(part, {})) for part, rule in rules.items()]
        dies.sort(key=lambda die: [(die[name] is None, die[name]) for name in ("lot", "wafer", "y", "x")])
        if dies:
            files.append(
                lab.artifacts.save("ink-list.csv", to_csv(dies), label=f"Ink list of {cohort.subject}")
            )
        summary = paragraphs(
            f"The ink list holds {_cost(cohort, len(dies))}. {pat[0].upper()}{pat[1:]}, and "
            f"{_gdbn(neighbours)} flags {_points(cohort, len(exposed))}; "
            f"the two have {len(both) or 'none'} in common."
        )
        figures = [_marked(cohort, maps, rules)]
        return Finding(summary=summary, rows=dies[:_MOST_ROWS], figures=figures, caveats=caveats + _cut(dies))

    finding = each_cohort(select(lab, scope), analyse)
    return finding.model_copy(update={"artifacts": files})


def _ink(rule: str, die: Row) -> Row:
    reasons = ("test", "pin", "value", "unit", "pat_low", "pat_high", "failing_neighbours")
    return (
        {name: die[name] for name in ("lot", "wafer", "x", "y")}
        | {"rule": rule}
        | {n: die.get(n) for n in reasons}
    )


def _gdbn(neighbours: int) -> str:
    return f"the bad-neighbourhood rule ({neighbours} or more of 8 neighbours failing)"


def _counts(cohort: Cohort) -> tuple[int, int]:
    (row,) = cohort.rows("SELECT count(*) AS dies, count(*) FILTER (WHERE passed) AS good FROM counted")
    return row["dies"], row["good"]


def _cost(cohort: Cohort, flagged: int) -> str:
    dies, good = _counts(cohort)
    among = (
        f"{flagged:,}" if flagged else "none"
    ) + f" of the {good:,} passing {cohort.noun}s in {cohort.subject}"
    before, after = (wording.percent(100 * left / dies) for left in (good, good - flagged))
    return (
        f"{among}, which costs {points(100 * flagged / dies)} of yield ({before} to {after})"
        if flagged
        else among
    )


def _points(cohort: Cohort, flagged: int) -> str:
    return f"{cohort.count(flagged)} ({points(100 * flagged / _counts(cohort)[0])})"


def _where(die: Row) -> str:
    lot = groupings.name(die, ["wafer"] if die["wafer"] else ["lot"]) if die["lot"] or die["wafer"] else ""
    place = (
        f"x {die['x']} y {die['y']}"
        if die["x"] is not None
        else f"part {die['chip_id'] or die['serial'] or die['sequence']}"
    )
    return " of ".join(filter(None, [place, lot]))


def _cut(dies: list[Row]) -> list[str]:
    return [f"The rows hold {_MOST_ROWS:,} of the {len(dies):,} dies. The ink list's file has all."] * (
        len(dies) > _MOST_ROWS
    )


def _marked(cohort: Cohort, maps: list[WaferMap], rules: dict[int, str]) -> Figure:
    """The wafers with the most flagged dies, each die coloured by its rule."""
    parts = np.fromiter(rules, np.int64)
    flagged = {wafer: int(np.isin(wafer.part_id, parts).sum()) for wafer in maps}
    maps = sorted((wafer for wafer in maps if flagged[wafer]), key=lambda wafer: -flagged[wafer]) or maps[:1]
    labels = [
        np.array(
            [
                rules.get(part, PASS if good else OTHER)
                for part, good in zip(w.part_id.tolist(), w.passed, strict=True)
            ]
        )
        for w in maps[:MOST_WAFERS]
    ]
    captions = [f"{wafer.label}: {flagged[wafer]:,} flagged" for wafer in maps]
    return label_maps(
        f"Flagged dies of {maps[0].name if len(maps) == 1 else cohort.subject}", maps, labels, captions
    )
