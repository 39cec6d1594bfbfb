"""What the low lots of a product share, as a finding."""

from dataclasses import dataclass

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row, Verdict
from fabsleuth.core.wording import listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings
from fabsleuth.testdata.cohorts import Cohort, chance, paragraphs, upper_first
from fabsleuth.testdata.commonality import evidence, factors
from fabsleuth.testdata.commonality.baseline import Baseline, baseline
from fabsleuth.testdata.commonality.factors import Level
from fabsleuth.testdata.commonality.matching import Match, match, rivals
from fabsleuth.testdata.commonality.population import TEST_CELL, Population
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stats.screening import Contrast, Flags, Floats, confounded_with, screen_levels

_MOST_ROWS, _MOST_TOLD = 20, 3
_LEAD_P = 0.1
_KINDS = {"tool": factors.IN_FAB, "test_cell": TEST_CELL}


@dataclass(frozen=True)
class Group:
    """Low rows that may share a cause. Rows that are not `usable` count neither way."""

    rows: Flags
    usable: Flags
    state: str


@dataclass(frozen=True)
class Lead:
    """A level that goes with the loss. `chance` allows for everything that was screened."""

    level: Level
    members: Flags
    title: str
    evidence: str
    chance: float
    confounded: list[str]


def commonality_of(
    lab: Lab,
    cohort: Cohort,
    population: Population,
    column: int | None,
    *,
    factor: str | None,
    step: str | None,
    below: float | None,
    first_pass: bool,
) -> Finding:
    """Two screens: which level holds the low rows, and which has a steadily greater loss."""
    asked, norms = population.rows_in(cohort), baseline(population)
    counts = population.fails.sum(axis=1) if first_pass else population.rejects
    counts = counts if column is None else population.fails[:, column]
    everything = factors.all_levels(lab, population)
    levels = _wanted(everything, factor, step)
    varying = [level for level in levels if (level.known & ~level.members).any() and level.kind != "period"]
    if not varying:
        shared = listing(level.name for level in levels if level.kind in TEST_CELL + factors.IN_FAB)
        reason = f"all of it shares {shared}" if shared else "it records no equipment"
        raise CannotAnswer(f"There is nothing to tell apart in the data of {cohort.subject}: {reason}.")

    alpha = analysis_settings(lab).significance
    low, groups = _low(norms, cohort, asked, counts, column, below)
    response = np.where(asked, 100 * counts / population.dies, np.nan)
    contrasts = _contrasts(varying, response, population)
    leads = [lead for group in groups for lead in _matches(population, levels, group, len(groups), alpha)]
    leads += _steady(population, varying, contrasts, counts, column, alpha)
    leads = _distinct(sorted(leads, key=lambda lead: lead.chance))
    sure = [lead for lead in leads if lead.chance < alpha]

    caveats = [
        f"{upper_first(lead.title)} is confounded with {listing(lead.confounded, 4)}."
        for lead in leads
        if lead.confounded
    ]
    if not any(level.kind in factors.IN_FAB for level in everything) and factor is None:
        caveats.append(factors.NO_HISTORY)
    if column is not None:
        caveats.append("Where testing stops at the first fail, a loss at an earlier test hides this bin's.")
    kinds = len({level.factor for level in varying})
    screened = f"{wording.count(len(varying), 'level')} of {wording.count(kinds, 'factor')}"
    rows = _rows(population, varying, contrasts, leads, low, counts, alpha)
    return Finding(
        summary=_summary(population, cohort, low, leads, sure, screened, column),
        rows=rows,
        figures=[evidence.chart(population, lead.level, lead.members, counts) for lead in leads[:1]],
        caveats=caveats,
        verdicts=[
            Verdict(
                subject=lead.level.value, value="significant" if lead.chance < alpha else "not significant"
            )
            for lead in leads
        ],
        causes=[lead.title for lead in sure],
    )


def _wanted(levels: list[Level], factor: str | None, step: str | None) -> list[Level]:
    kinds = _KINDS.get(factor or "", (factor,))
    if (step or set(kinds) <= set(factors.IN_FAB)) and not any(
        level.kind in factors.IN_FAB for level in levels
    ):
        raise CannotAnswer(
            "No fab history is loaded for these lots, so process tools and chambers cannot be compared. "
            "Load a table of lot, step, tool and chamber."
        )
    if step:
        steps = list(dict.fromkeys(level.step for level in levels if level.step))
        named = {name for name in steps if step.casefold() == name.casefold()}
        wanted = factors.words(step)
        found = [level for level in levels if level.step in named] or [
            level
            for level in levels
            if level.step and wanted and wanted <= factors.words(f"{level.step} {level.tool}")
        ]
        if not found:
            raise CannotAnswer(wording.unknown("step", step, steps))
        levels = [level for level in levels if level.step in {one.step for one in found}]
    kept = [level for level in levels if factor is None or level.kind in kinds]
    if not kept:
        raise CannotAnswer(
            f"The data records no {groupings.noun(factor or '')}" + (f" at {step}." if step else ".")
        )
    return kept


def _low(
    norms: Baseline, cohort: Cohort, asked: Flags, counts: Floats, column: int | None, below: float | None
) -> tuple[Flags, list[Group]]:
    """The low rows in scope, as one group and as a group for each bin that several lots lose to."""
    population, scope = norms.population, cohort.selection.scope
    abnormal = norms.abnormal() if column is None else norms.high(norms.bins[column])
    state = "are low" if column is None else f"are high in {population.bin_label(column)}"
    if below is not None:
        losses = population.rejects if column is not None else counts
        yields = 100 - 100 * np.bincount(norms.groups, losses) / np.bincount(norms.groups, population.dies)
        abnormal, state = yields[norms.groups] < below, f"yield below {percent(below)}"
    low = abnormal & asked
    if below is None and not asked.all() and len(scope.lots or scope.wafers) > 1 and not low.any():
        return asked, [Group(asked, np.ones_like(asked), "were asked about")]
    if not low.any():
        return low, []
    # Outside the scope, a lot that is low in the same bin is evidence too.
    usual = np.array([norm.percent for norm in norms.bins]) / 100
    excess = (population.fails - np.outer(population.dies, usual)) * abnormal[:, None]
    by_lot = np.zeros((len(population.lot_names), len(usual) or 1))
    np.add.at(by_lot[:, : len(usual)], population.codes, excess)
    lead = by_lot.argmax(axis=1)[population.codes] if column is None else np.full(len(low), column)
    groups = [Group(low, low | ~(abnormal & np.isin(lead, lead[low])), state)]
    if len(population.lots_of(low)) == 1 and (low != population.whole_lots(low)).any():
        groups.append(Group(low, population.whole_lots(low), state))
    for index in np.unique(lead[low]) if below is None else []:
        rows = abnormal & (lead == index)
        if len(population.lots_of(rows)) > 1 and (rows != low).any():
            groups.append(Group(rows, np.ones_like(rows), f"are high in {population.bin_label(index)}"))
    return low, groups


def _matches(
    population: Population, levels: list[Level], group: Group, groups: int, alpha: float
) -> list[Lead]:
    found = [
        item
        for item in match(levels, group.rows, population.codes, group.usable)
        if item.proven(alpha) or (item.close and item.p < _LEAD_P)
    ]
    return [_from_match(population, best, found, group, groups) for best in found[:1]]


def _from_match(population: Population, best: Match, found: list[Match], group: Group, groups: int) -> Lead:
    tally = evidence.tally(population, best, group.rows, group.usable, group.state)
    text = f"{tally} ({population.name(best.members & group.rows)})"
    alike = [evidence.title(other) for other in rivals(best, found)]
    return Lead(best.level, best.members, evidence.title(best), text, min(1.0, best.chance * groups), alike)


def _contrasts(
    levels: list[Level], response: Floats, population: Population
) -> dict[tuple[str, str], Contrast]:
    labels = factors.labels_of([level for level in levels if level.kind != "change"])
    found = screen_levels(response, labels, population.lots, "greater")
    return {(contrast.factor, contrast.level): contrast for contrast in found if contrast.level}


def _steady(
    population: Population,
    levels: list[Level],
    contrasts: dict[tuple[str, str], Contrast],
    counts: Floats,
    column: int | None,
    alpha: float,
) -> list[Lead]:
    named = {(level.factor, level.value): level for level in levels}
    leads = []
    for key, contrast in contrasts.items():
        if contrast.q < alpha:
            inside, outside = (
                population.rate(counts, rows)
                for rows in (contrast.members, contrast.known & ~contrast.members)
            )
            where = "" if column is None else f" to {population.bin_label(column)}"
            noun = population.noun if contrast.unit == "between lots" else "wafer"
            text = (
                f"its {wording.count(contrast.n_with, noun)} lose {percent(inside)}{where} against "
                f"{percent(outside)} for the others, compared {contrast.unit}"
            )
            twins = [
                named[other.factor, other.level]
                for other in confounded_with(contrast, list(contrasts.values()))
            ]
            alike = [twin.name for twin in twins if twin.tool is None or twin.tool != named[key].tool]
            leads.append(Lead(named[key], contrast.members, named[key].name, text, contrast.q, alike))
    return leads


def _distinct(leads: list[Lead]) -> list[Lead]:
    kept: list[Lead] = []
    for lead in leads:
        if not any(
            lead.level is other.level
            or lead.title in other.confounded
            or lead.level.tool == (other.level.tool or "")
            for other in kept
        ):
            kept.append(lead)
    return kept[:_MOST_TOLD]


def _summary(
    population: Population,
    cohort: Cohort,
    low: Flags,
    leads: list[Lead],
    sure: list[Lead],
    screened: str,
    column: int | None,
) -> str:
    def told(lead: Lead) -> str:
        twins = f", though it is confounded with {listing(lead.confounded, 3)}" if lead.confounded else ""
        return f"{lead.title}: {lead.evidence}{twins}."

    loss = "loss" if column is None else f"loss to {population.bin_label(column)}"
    if sure:
        first = f"The {loss} of {cohort.subject} goes with {told(sure[0])}"
        if len(sure) > 1:
            first += f" It also goes with {listing(lead.title for lead in sure[1:])}."
    elif leads:
        first = f"No factor goes with the {loss} of {cohort.subject} beyond chance. "
        first += f"The best lead is {told(leads[0])}"
    else:
        first = f"No factor goes with the {loss} of {cohort.subject} beyond chance, among {screened}."
    detail = [
        f"{upper_first(told(lead)) if index else ''} Allowing for everything screened, {chance(lead.chance)}."
        for index, lead in enumerate(leads)
    ]
    lows = f"Taken as low: {population.name(low, 12)}." if low.any() else "No lot or wafer is abnormally low."
    closing = f"{lows} Screened: {screened}, with the {population.noun} as the unit of replication."
    return paragraphs(first, *detail, closing + " A commonality is a lead, not proof." * bool(leads))


def _rows(
    population: Population,
    levels: list[Level],
    contrasts: dict[tuple[str, str], Contrast],
    leads: list[Lead],
    low: Flags,
    counts: Floats,
    alpha: float,
) -> list[Row]:
    def row(level: Level, members: Flags, q: float, alike: list[str]) -> Row:
        others = level.known & ~members
        return population.cohort.columns | {
            "factor": level.kind,
            "step": level.step,
            "level": level.value,
            "lots": len(population.lots_of(members)),
            "low_lots": population.lots_of(members & low),
            "loss_with_pct": population.rate(counts, members),
            "loss_without_pct": population.rate(counts, others) if others.any() else None,
            "q": q,
            "significant": q < alpha,
            "confounded_with": alike,
        }

    named = {
        (level.factor, level.value): level
        for level in levels
        if all(level is not lead.level for lead in leads)
    }
    rest = [(named[key], contrast) for key, contrast in contrasts.items() if key in named][:_MOST_ROWS]
    return [row(lead.level, lead.members, lead.chance, lead.confounded) for lead in leads] + [
        row(level, contrast.members, contrast.q, []) for level, contrast in rest
    ]
