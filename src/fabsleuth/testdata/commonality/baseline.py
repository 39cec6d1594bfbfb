"""What loss is normal for a product, and which lots and wafers lie beyond it.

Rates are compared as angles (arcsine of the square root), on which counting noise is the same at any
rate. The spread comes from lot-to-lot and wafer-to-wafer variation, never from dies alone.
"""

from dataclasses import dataclass

import numpy as np

from fabsleuth.testdata.commonality.population import Indices, Population
from fabsleuth.testdata.stats.screening import Flags, Floats, group_medians

# Few lots say little about their own spread, so it is pooled with two imagined lots that vary by 20 %.
_PRIOR_LOTS, _PRIOR_VARIATION = 2, 0.2
_JOINS_WITHIN, _JOINS_MINORITY_WITHIN = 3.0, 6.0
_LEAST_SIGMAS, _TAIL = 3.5, 0.001
# A lot has many wafers, so one of them must be further out, and lose more, to count by itself.
_WAFER_MARGIN, _WAFER_MATERIAL = 0.7, 2.25
_FEWEST_DIES = 8
_MATERIAL_SHARE, _MATERIAL_POINTS = 0.35, (0.5, 2.5)


@dataclass(frozen=True)
class Norm:
    """The normal level of one count. `usual` marks the rows that set it, and variances are of angles."""

    counts: Floats
    dies: Floats
    usual: Flags
    percent: float
    between: float
    within: float
    sigmas: float

    def excess(self, rows: Flags) -> float:
        """How many dies more than normal these rows count."""
        return float(self.counts[rows].sum() - self.dies[rows].sum() * self.percent / 100)

    def scores(self, counts: Floats, dies: Floats, wafers: Floats | int) -> Floats:
        spread = np.sqrt(self.between + self.within / wafers + 0.25 / dies)
        return np.asarray((angle(counts, dies) - np.arcsin(np.sqrt(self.percent / 100))) / spread)


@dataclass(frozen=True)
class Baseline:
    """The norms of first-pass loss, final loss and each bin.

    Attributes:
        unit: What was compared: "lot", "week", "wafer" (only one lot is loaded) or "" (nothing).
        groups: Each row's lot, or itself when wafers are compared.
        material: The least excess, in points of yield, that is worth calling an excursion.
    """

    population: Population
    unit: str
    groups: Indices
    first: Norm
    final: Norm
    bins: list[Norm]
    material: float

    def of_bins(self, columns: list[int]) -> Norm:
        if len(columns) == len(self.bins):
            return self.first
        counts = self.population.fails[:, columns].sum(axis=1)
        usual = np.logical_and.reduce([self.bins[column].usual for column in columns])
        return fit(counts, self.population.dies, self.groups, usual if usual.any() else self.first.usual)

    def high(self, norm: Norm, among: Flags | None = None, slack: float = 1.0) -> Flags:
        """The rows with an abnormal count, judged lot by lot and wafer by wafer.

        Args:
            among: The rows to judge; by default all.
            slack: Scales the thresholds, to look for a signature that is already known.
        """
        rows = np.ones(len(self.groups), dtype=bool) if among is None else among
        found = np.zeros(len(rows), dtype=bool)
        if not self.unit or not rows.any():
            return found
        counts, dies = norm.counts[rows], norm.dies[rows]
        groups = np.unique(self.groups[rows], return_inverse=True)[1]

        def beyond(counts: Floats, dies: Floats, wafers: Floats | int, alone: bool) -> Flags:
            excess = counts - dies * norm.percent / 100
            least = np.maximum(_FEWEST_DIES, dies * self.material * (_WAFER_MATERIAL if alone else 1) / 100)
            unlikely = norm.scores(counts, dies, wafers) > slack * (norm.sigmas + _WAFER_MARGIN * alone)
            return np.asarray(unlikely & (excess >= slack * least))

        sizes = np.bincount(groups).astype(float)
        alone = beyond(counts, dies, 1, alone=True)
        together = beyond(_sums(groups, counts), _sums(groups, dies), sizes, alone=False)
        # In an abnormal lot, a wafer is hit if it is nearer the clearly hit wafers than it is to normal.
        lift = angle(counts, dies) - np.arcsin(np.sqrt(norm.percent / 100))
        clear = np.where((np.bincount(groups, alone) > 0)[groups], alone, together[groups])
        level = np.bincount(groups, lift * clear) / np.bincount(groups, clear).clip(min=1)
        found[rows] = alone | ((level[groups] > 0) & (lift > level[groups] / 2))
        return found

    def abnormal(self) -> Flags:
        return np.asarray(np.any([self.high(norm) for norm in (self.first, self.final, *self.bins)], axis=0))

    def normal(self) -> Flags:
        """The rows that stand for normal: of lots, or wafers, in which nothing is abnormal."""
        clean = self.first.usual & ~np.isin(self.groups, self.groups[self.abnormal()])
        return clean if clean.any() else self.first.usual


def baseline(population: Population, suspects: Flags | None = None) -> Baseline:
    """The norms without the suspects' lots. With one lot loaded they come from its other wafers."""
    rows = len(population.dies)
    suspects = np.zeros(rows, dtype=bool) if suspects is None else suspects
    unit, groups, others = population.noun, population.codes, ~population.whole_lots(suspects)
    if len(population.lot_names) == 1:
        unit, groups = "wafer" if rows > 1 else "", np.arange(rows)
        others = ~suspects
    others = others if others.any() else ~others

    def fitted(among: Flags) -> Baseline:
        first, final, *bins = (
            fit(counts, population.dies, groups, among)
            for counts in (population.fails.sum(axis=1), population.rejects, *population.fails.T)
        )
        material = float(np.clip(_MATERIAL_SHARE * first.percent, *_MATERIAL_POINTS))
        return Baseline(population, unit, groups, first, final, bins, material)

    # An excursion that is plain in its own bin can hide in the total, so its lot is left out of every norm.
    rough = fitted(others)
    clean = others & ~np.isin(groups, groups[rough.abnormal()])
    return fitted(clean) if clean.any() and (clean != others).any() else rough


def angle(counts: Floats, dies: Floats) -> Floats:
    """Anscombe's transform of a binomial rate, whose variance is 1 / (4 × dies)."""
    return np.asarray(np.arcsin(np.sqrt((counts + 0.375) / (dies + 0.75))))


def fit(counts: Floats, dies: Floats, groups: Indices, among: Flags) -> Norm:
    """A norm that other excursions cannot drag: groups join it from the best up, until one is far off."""
    from scipy.special import stdtrit

    codes = np.unique(groups[among], return_inverse=True)[1]
    hits, sizes, wafers = (
        _sums(codes, counts[among]),
        _sums(codes, dies[among]),
        np.bincount(codes),
    )
    levels = angle(hits, sizes)
    kept = _forward_search(levels, 0.25 / sizes)
    usual = among.copy()
    usual[among] = kept[codes]

    within, shared = 0.0, usual[among] & (wafers[codes] > 1)
    if shared.any():
        own = angle(counts[among], dies[among])
        scatter = (own - group_medians(own, codes)[codes])[shared]
        # Cut at 4 robust sigmas, so that one bad wafer does not widen the norm.
        reach = 4 * max(1.4826 * float(np.median(abs(scatter))), float(np.median(0.25 / dies[usual])) ** 0.5)
        within = max(
            0.0, float(np.mean(scatter.clip(-reach, reach) ** 2) - np.mean(0.25 / dies[among][shared]))
        )

    count = int(kept.sum())
    noise = float(np.mean(within / wafers[kept] + 0.25 / sizes[kept]))
    seen = max(0.0, float(levels[kept].var() * count - noise * (count - 1)))
    prior = float(_prior(levels[kept].mean()))
    between = (seen + _PRIOR_LOTS * prior) / (count - 1 + _PRIOR_LOTS)
    # The centre is itself uncertain.
    between += (between + noise) / count
    sigmas = float(np.clip(stdtrit(count + 2 * _PRIOR_LOTS, 1 - _TAIL), _LEAST_SIGMAS, 4.5))
    return Norm(
        counts, dies, usual, float(100 * hits[kept].sum() / sizes[kept].sum()), between, within, sigmas
    )


def _sums(codes: Indices, values: Floats) -> Floats:
    return np.bincount(codes, values).astype(float)


def _prior(level: Floats | float) -> Floats:
    return np.asarray((_PRIOR_VARIATION * np.sin(level) / 2) ** 2)


def _forward_search(levels: Floats, noise: Floats) -> Flags:
    order = np.argsort(levels)
    x, size = levels[order], np.arange(1, len(levels) + 1)
    mean = x.cumsum() / size
    squares = ((x**2).cumsum() - size * mean**2).clip(min=0)
    variance = (squares + _PRIOR_LOTS * _prior(mean)) / (size - 1 + _PRIOR_LOTS)
    gap = (x[1:] - mean[:-1]) / np.sqrt((variance[:-1] + noise[order][1:]) * (1 + 1 / size[:-1]))
    # Calling most lots abnormal takes a far wider gap, and a good group that is more than a fluke.
    minority = np.where(size[:-1] >= max(2, len(x) / 4), _JOINS_MINORITY_WITHIN, np.inf)
    breaks = np.flatnonzero(gap > np.where(size[:-1] >= len(x) / 2, _JOINS_WITHIN, minority))
    kept = np.ones(len(x), dtype=bool)
    if len(breaks):
        kept[order[breaks[0] + 1 :]] = False
    return kept
