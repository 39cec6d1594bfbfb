"""Whether an e-test parameter moved on the wafers that lost yield."""

import numpy as np

from fabsleuth.core import wording
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, plots
from fabsleuth.testdata.cohorts import chance
from fabsleuth.testdata.etest import Screen, screen_etest
from fabsleuth.testdata.etest.medians import by_group, column_medians, robust_sigmas
from fabsleuth.testdata.excursion.causes import Cause, Grade, Inquiry, Rank
from fabsleuth.testdata.excursion.loss import Loss
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stats.screening import Flags, Floats, benjamini_hochberg

_FEWEST_NORMAL = 3
_WILD = 8.0
_CLEAR_SIGMAS, _LEAST_SIGMAS = 3.5, 2.0
_LEAD_Q = 0.25


def check_etest(lab: Lab, loss: Loss, inquiry: Inquiry) -> None:
    """Ranks cannot see one shifted lot, so the hit wafers are also set against the normal spread."""
    population = loss.population
    if not context.ETest.met(lab):
        inquiry.caveats.append("No e-test data is loaded, so process parameters were not screened.")
        return
    normal = loss.baseline.normal() & ~loss.affected
    rates = 100 * loss.norm.counts / population.dies
    # Wafers that are low for other reasons would only blur the relation.
    response = np.where(normal | population.whole_lots(loss.affected), rates, np.nan)
    screen = screen_etest(lab, list(population.lots), list(population.wafers), response)
    sigmas, p = _departures(loss, screen, normal)
    if np.isnan(p).all():
        inquiry.caveats.append(
            "E-test does not cover these wafers and enough normal ones, so it was not screened."
        )
        return

    names, alpha = screen.medians.names, analysis_settings(lab).significance
    related = {found.name: found for found in screen.associations if found.q < alpha / 5}
    q = benjamini_hochberg(p)
    follows = np.array([name in related for name in names]) & (abs(sigmas) >= _LEAST_SIGMAS)
    moved = np.flatnonzero(((q < _LEAD_Q) & (abs(sigmas) >= _CLEAR_SIGMAS)) | follows)
    if not len(moved):
        inquiry.cleared.append(
            f"none of {wording.count(int(np.isfinite(p).sum()), 'e-test parameter')} moved"
        )
        return

    best, *others = sorted(moved.tolist(), key=lambda column: p[column])
    name, values = names[best], screen.values[:, best]
    rank: Rank
    grade: Grade
    if q[best] < alpha / 25 or (q[best] < alpha and follows[best]):
        rank, grade = Rank.STRONG_ETEST, "strong"
    elif q[best] < alpha / 2 or follows[best]:
        rank, grade = Rank.LIKELY_ETEST, "likely"
    else:
        rank, grade = Rank.ETEST_LEAD, "possible"
    now, usual = (screen.medians.say(best, float(np.nanmedian(values[rows]))) for rows in (loss.hit, normal))
    evidence = (
        f"it reads {now} on these wafers against {usual} on normal ones, {abs(sigmas[best]):.1f} σ "
        f"{'high' if sigmas[best] > 0 else 'low'}"
    )
    detail = f"Adjusted for {wording.count(len(names), 'parameter')}, {chance(float(q[best]))}."
    if name in related:
        detail += (
            f" It also tracks this loss {related[name].unit} (rank correlation {related[name].rho:.2f})."
        )
    if others:
        detail += f" {wording.listing((names[column] for column in others), 4)} moved too."
    check = f"Trace {name} to the steps that set it, and check their inline data for this lot."
    inquiry.causes.append(
        Cause(rank, grade, "etest", f"a process shift in e-test {name}", evidence, check, detail)
    )
    if grade != "possible":
        known = np.isfinite(values) & np.isfinite(response)
        axes = name, "First-pass loss (%)"
        inquiry.figures.append(
            plots.scatter(f"Loss against {name}", values[known].tolist(), rates[known].tolist(), axes)
        )


def _departures(loss: Loss, screen: Screen, normal: Flags) -> tuple[Floats, Floats]:
    """For each parameter, the hit wafers' distance from normal in sigmas, and its p-value.

    Between lots, affected lots are set against normal lots. If only some of the lot's wafers are hit,
    they are also set against its others, and must stand out there.
    """
    population, values = loss.population, screen.values
    blank = np.full(values.shape[1], np.nan)
    if not values.shape[1]:
        return blank, blank
    lots = np.array(screen.fab_lots, dtype=object)
    sigmas, p = blank, blank
    if loss.baseline.unit == population.noun and normal.any():
        usual, affected = (by_group(values[rows], list(lots[rows]))[1] for rows in (normal, loss.affected))
        sigmas, alone = _student(column_medians(values[loss.hit])[None], usual)
        # Other lots with the same loss are further evidence, but may have a cause of their own.
        together, pooled = _student(affected, usual)
        p = np.where((together * sigmas > 0) & (len(affected) > 1), np.fmin(alone, pooled) * 2, alone).clip(
            max=1
        )

    mates = population.whole_lots(loss.hit) & ~loss.affected
    if mates.any():
        gap = column_medians(values[loss.hit]) - column_medians(values[mates])
        rows = (normal | mates) & (np.bincount(population.codes)[population.codes] > 1)
        names, centres = by_group(values[rows], list(lots[rows]))
        place = {lot: index for index, lot in enumerate(names)}
        scatter = values[rows] - centres[[place[lot] for lot in lots[rows]]]
        measured = np.isfinite(values[loss.hit]).sum(axis=0).clip(min=1)
        within, q = _student(
            np.where(np.arange(loss.hit.sum())[:, None] < measured, gap, np.nan), scatter, mates.sum()
        )
        # A parameter that the whole lot shares cannot be why only some of its wafers are hit.
        agrees = ~(abs(within) < _LEAST_SIGMAS / 2)
        p = np.where(agrees, (np.fmin(p, q) * 2).clip(max=1), np.where(np.isnan(p), np.nan, 1.0))
        sigmas = np.where(np.isnan(sigmas) | (abs(within) > abs(sigmas)), within, sigmas)
    return sigmas, p


def _student(sample: Floats, usual: Floats, controls: int | None = None) -> tuple[Floats, Floats]:
    """Student's t for each column, on the spread of `usual` alone and without its wild values."""
    from scipy.special import stdtr

    tame = np.ma.masked_invalid(np.where(abs(robust_sigmas(usual, usual)) > _WILD, np.nan, usual))
    own, size = np.ma.masked_invalid(sample), tame.count(axis=0)
    spread = np.ma.masked_where(size < _FEWEST_NORMAL, np.ma.masked_equal(tame.std(axis=0, ddof=1), 0))
    sigmas = ((own.mean(axis=0) - tame.mean(axis=0)) / spread).filled(np.nan)
    error = np.sqrt(1 / own.count(axis=0).clip(min=1) + 1 / (controls or size.clip(min=1)))
    return sigmas, 2 * stdtr((size - 1).clip(min=1), -abs(sigmas) / error)
