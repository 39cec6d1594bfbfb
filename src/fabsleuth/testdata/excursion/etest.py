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
from fabsleuth.testdata.stats.screening import Floats, benjamini_hochberg

_FEWEST_NORMAL, _FEWEST_PARAMETERS = 3, 5
# The degrees of freedom that a parameter's spread borrows from the others.
_BORROWED = 3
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
    sigmas, p = _departures(loss, screen)
    if np.isnan(p).all() or not normal.any():
        inquiry.caveats.append(
            "E-test does not cover these wafers and enough normal ones, so it was not screened."
        )
        return

    names, alpha = screen.medians.names, analysis_settings(lab).significance
    related = {found.name: found for found in screen.associations if found.q < alpha / 5}
    q = benjamini_hochberg(p)
    follows = np.array([name in related for name in names])
    clear = (q < _LEAD_Q) & (abs(sigmas) >= _CLEAR_SIGMAS)
    moved = np.flatnonzero(clear | ((follows | (q < alpha)) & (abs(sigmas) >= _LEAST_SIGMAS)))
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
    elif (q[best] < alpha / 2 or follows[best]) and not inquiry.has("pattern"):
        rank, grade = Rank.LIKELY_ETEST, "likely"
    else:
        rank, grade = Rank.ETEST_LEAD, "possible"
    now, usual = (
        screen.medians.say(best, float(column_medians(screen.values[rows])[best]))
        for rows in (loss.hit, normal)
    )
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


def _departures(loss: Loss, screen: Screen) -> tuple[Floats, Floats]:
    """For each parameter, the hit wafers' distance from the others in sigmas, and its p-value.

    Affected lots are set against the other lots. If only some of the lot's wafers are hit, they are also
    set against its others, and must stand out there.
    """
    population, values = loss.population, screen.values
    sigmas = p = np.full(values.shape[1], np.nan)
    others = ~loss.affected & ~loss.unlike
    if not values.shape[1] or not others.any():
        return sigmas, p
    lots = np.array(screen.fab_lots, dtype=object)
    names, centres = by_group(values[others], list(lots[others]))
    place = {lot: index for index, lot in enumerate(names)}
    scatter = values[others] - centres[[place[lot] for lot in lots[others]]]
    _, within, readings = _spread(scatter)
    own = column_medians(values[loss.hit])

    if loss.baseline.unit == population.noun:
        centre, between, size = _spread(centres)
        between, freedom = _moderated(between, size - 1, within)
        sigmas = (own - centre) / between
        p = _student(sigmas, 1, size, freedom)
        # Other lots with the same loss are further evidence, but may have a cause of their own.
        affected = by_group(values[loss.affected], list(lots[loss.affected]))[1]
        together, measured = (column_medians(affected) - centre) / between, np.isfinite(affected).sum(axis=0)
        pooled = _student(together, measured, size, freedom)
        p = np.where((together * sigmas > 0) & (measured > 1), np.fmin(p, pooled) * 2, p).clip(max=1)

    mates = population.whole_lots(loss.hit) & others
    if mates.any():
        gap = (own - column_medians(values[mates])) / within
        hit, spared = (np.isfinite(values[rows]).sum(axis=0) for rows in (loss.hit, mates))
        best = np.fmin(p, _student(gap, hit, spared, readings - len(names)))
        # A parameter that the whole lot shares cannot be why only some of its wafers are hit.
        p = np.where(abs(gap) < _LEAST_SIGMAS / 2, np.maximum(best, 1), (2 * best).clip(max=1))
        sigmas = np.where(np.isnan(sigmas) | (abs(gap) > abs(sigmas)), gap, sigmas)
    return sigmas, p


def _spread(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, standard deviation and count, without its wild values. NaN if too few vary."""
    tame = np.ma.masked_invalid(np.where(abs(robust_sigmas(values, values)) > _WILD, np.nan, values))
    size = tame.count(axis=0)
    deviation = np.ma.filled(tame.std(axis=0, ddof=1), 0) if len(values) > 1 else np.zeros(len(size))
    usable = (size >= _FEWEST_NORMAL) & (deviation > 0)
    return np.ma.filled(tame.mean(axis=0), np.nan), np.where(usable, deviation, np.nan), size.astype(float)


def _moderated(between: Floats, freedom: Floats, within: Floats) -> tuple[Floats, Floats]:
    """Among many parameters and few lots, one will look steady by luck.

    So each lot-to-lot spread is raised towards the typical multiple of its wafer-to-wafer spread.
    """
    ratios = between / within
    if np.isfinite(ratios).sum() < _FEWEST_PARAMETERS:
        return between, freedom
    expected = np.nanmedian(ratios) * within
    pooled = np.sqrt((freedom * between**2 + _BORROWED * expected**2) / (freedom + _BORROWED))
    return np.where(pooled > between, pooled, between), freedom + _BORROWED * np.isfinite(expected)


def _student(sigmas: Floats, first: Floats | int, second: Floats, freedom: Floats) -> Floats:
    """The two-sided p of a gap between the means of two samples of these sizes."""
    from scipy.special import stdtr

    error = np.sqrt(1 / np.maximum(first, 1) + 1 / np.maximum(second, 1))
    return np.asarray(2 * stdtr(np.maximum(freedom, 1), -abs(sigmas) / error))
