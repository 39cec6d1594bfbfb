"""How much the suspects lost, in which bins and tests, and which other lots look the same."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.testdata import bins
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.commonality.baseline import Baseline, Norm
from fabsleuth.testdata.commonality.population import Population
from fabsleuth.testdata.stats.screening import Flags, Floats

_REFERENCE_LOTS, _MOST_PEERS, _MOST_TESTS = 4, 40, 5
_ALIKE = 0.75
# One bin or test "makes" a loss when it holds this share of it.
MOST = 0.6


@dataclass(frozen=True)
class Loss:
    """The first-pass loss of some rows of one lot.

    Attributes:
        asked: The rows in question.
        hit: Those of them that are abnormal; all of them if none is.
        columns: The bins that make up the loss, greatest first.
        norm: The normal level of those bins together.
        tests: The tests with the greatest excess of fails in the hit rows, as rows with `excess`.
        affected: The rows of the whole product, `hit` among them, that lost dies in the same way.
        unlike: Rows of other lots that lost as much to the same test, but elsewhere on the wafer. They may
            or may not share the cause, so they count neither for nor against one.
        reference: A few normal lots tested near in time, whose dies are read for comparison.
        cohort: Holds the dies of `asked`, `affected` and `reference`.
    """

    baseline: Baseline
    asked: Flags
    abnormal: bool
    hit: Flags
    columns: list[int]
    norm: Norm
    affected: Flags
    unlike: Flags
    reference: Flags
    cohort: Cohort
    tests: list[Row]

    @property
    def population(self) -> Population:
        return self.baseline.population

    @cached_property
    def excess(self) -> float:
        """The dies lost beyond normal in the hit rows; with nothing to compare, all that were lost."""
        return self.norm.excess(self.hit) if self.abnormal else float(self.norm.counts[self.hit].sum())

    @cached_property
    def bin_excess(self) -> Floats:
        """For every bin, the dies that the hit rows lost beyond normal."""
        if not self.abnormal:
            return np.asarray(self.population.fails[self.hit].sum(axis=0))
        return np.array([norm.excess(self.hit) for norm in self.baseline.bins])

    @property
    def one_bin(self) -> int | None:
        """The column of the bin that makes the loss, if one does."""
        lead = self.columns[0] if self.columns else None
        return lead if lead is not None and self.bin_excess[lead] >= MOST * self.excess > 0 else None

    @property
    def one_test(self) -> Row | None:
        return self.tests[0] if self.tests and self.tests[0]["excess"] >= MOST * self.excess else None

    @property
    def failing(self) -> str:
        """An SQL condition for a part that is lost in `columns`."""
        numbers = ", ".join(str(self.population.bins[column]) for column in self.columns) or "NULL"
        return f"(NOT p.passed AND coalesce({self.population.bin_kind}_bin, -1) IN ({numbers}))"

    def within(self, parameter: str) -> str:
        """An SQL condition for a part of the rows whose keys are in this parameter."""
        return f"{self.population.key_sql} IN (SELECT unnest(CAST(${parameter} AS VARCHAR[])))"

    def keys(self, rows: Flags) -> list[str]:
        return list(self.population.keys[rows])


def measure_loss(lab: Lab, baseline: Baseline, asked: Flags, column: int | None) -> Loss:
    """Judge the rows, by one bin or by all."""
    population = baseline.population
    columns, hit = signature(baseline, asked, column)
    abnormal = bool(hit.any())
    norm = baseline.of_bins(columns)
    hit = hit if abnormal else asked
    affected = hit | look_alikes(baseline, norm, hit) if abnormal else hit
    reference = _nearest(baseline, baseline.normal() & ~affected & ~asked, hit)
    cohort = population.narrowed(lab, asked | reference | _nearest(baseline, affected, hit, _MOST_PEERS))
    loss = Loss(
        baseline, asked, abnormal, hit, columns, norm, affected, np.zeros_like(hit), reference, cohort, []
    )
    return _with_tests(loss) if abnormal or asked.all() else loss


def signature(baseline: Baseline, asked: Flags, column: int | None = None) -> tuple[list[int], Flags]:
    """The bins that make up the rows' abnormal loss, and the rows that show it."""
    if column is not None:
        return [column], baseline.high(baseline.bins[column], asked)
    by_bin = [baseline.high(norm, asked) for norm in baseline.bins]
    overall = baseline.high(baseline.first, asked)
    hit = np.logical_or.reduce([overall, *by_bin])
    if not hit.any():
        counts = baseline.population.fails[asked].sum(axis=0)
        return np.argsort(-counts).tolist(), baseline.high(baseline.final, asked)
    excess = np.array([norm.excess(hit) for norm in baseline.bins])
    order: list[int] = np.argsort(-excess).tolist()
    lead = [column for column in order if by_bin[column].any() and excess[column] >= excess[order[0]] / 4]
    if lead and (not overall.any() or excess[lead].sum() >= MOST * excess.sum()):
        refined = baseline.high(baseline.of_bins(lead), asked)
        return lead, refined if refined.any() else hit
    return order, hit


def look_alikes(baseline: Baseline, norm: Norm, hit: Flags) -> Flags:
    """The rows of any lot that are high in the same bins, in like proportions."""
    population = baseline.population
    high = baseline.high(norm, slack=0.8)
    usual = np.array([one.percent for one in baseline.bins]) / 100
    excess = population.fails - np.outer(population.dies, usual)
    wanted = excess[hit].sum(axis=0)
    for lot in np.unique(population.codes[high]):
        rows = high & (population.codes == lot)
        own = excess[rows].sum(axis=0)
        if own @ wanted < _ALIKE * np.linalg.norm(own) * np.linalg.norm(wanted):
            high &= ~rows
    return high


def _nearest(baseline: Baseline, rows: Flags, hit: Flags, most: int = _REFERENCE_LOTS) -> Flags:
    groups = np.unique(baseline.groups[rows])
    nearest = groups[np.argsort(abs(groups - baseline.groups[hit][0]), kind="stable")[:most]]
    return rows & np.isin(baseline.groups, nearest)


def _with_tests(loss: Loss) -> Loss:
    """Split the loss into tests, and drop the look-alikes that fail other tests."""
    population = loss.population
    counts = loss.cohort.arrays(f"""
        SELECT {population.key_sql} AS key, test_id, count(*) AS dies
        FROM counted p JOIN failures USING (part_id) WHERE {loss.failing} GROUP BY 1, 2
    """)
    if not len(counts["key"]):
        return loss
    places = {key: row for row, key in enumerate(population.keys)}
    rows = np.array([places[key] for key in counts["key"]])
    ids, tests = np.unique(counts["test_id"], return_inverse=True)

    def fails(among: Flags) -> Floats:
        return np.asarray(np.bincount(tests, counts["dies"] * among[rows], len(ids)), dtype=float)

    usual = fails(loss.reference) / max(1, population.dies[loss.reference].sum()) * loss.abnormal
    dies, seen = population.dies[loss.hit].sum(), fails(loss.hit)
    excess = seen - usual * dies
    top = [
        index
        for index in np.argsort(-excess, kind="stable")[:_MOST_TESTS]
        if excess[index] >= loss.excess / 10
    ]
    named = {test["test_id"]: test for test in loss.cohort.selection.tests}
    found = []
    for index in top:
        test = named[ids[index]]
        label = bins.test_label({"test": test["name"] or None, "number": test["number"]})
        rates = {"fail_pct": 100 * seen[index] / dies, "normal_pct": 100 * usual[index]}
        found.append(test | rates | {"label": label, "dies": int(seen[index]), "excess": excess[index]})
    loss = replace(loss, tests=found)
    if not loss.one_test:
        return loss

    affected = loss.affected.copy()
    for lot in np.unique(population.codes[rows]):
        own = affected & (population.codes == lot) & ~loss.hit
        lead = fails(own)[top[0]] - usual[top[0]] * population.dies[own].sum()
        if own.any() and lead < loss.norm.excess(own) * MOST / 2:
            affected &= ~own
    return replace(loss, affected=affected)
