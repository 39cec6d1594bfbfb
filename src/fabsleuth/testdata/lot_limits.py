"""Statistical yield and bin limits (AEC-Q002): each lot against the mean and sigma of the others."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata import bins
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.settings import AnalysisSettings
from fabsleuth.testdata.stats.differences import FAR_OUT, chance_of_at_least
from fabsleuth.testdata.stats.screening import Floats
from fabsleuth.testdata.yields import yields

Standing = Literal["past limit 2", "past limit 1", "masked", "marginal", "within"]
STANDINGS: tuple[Standing, ...] = ("past limit 2", "past limit 1", "masked", "marginal", "within")

# The one-sided chance of a normal value beyond three sigma.
_THREE_SIGMA_TAIL = 0.00135
# A lot that trips no limit is worth a review only if it loses this many points more than a normal one.
_LEAST_MASKED = 1.0


@dataclass(frozen=True)
class LotCounts:
    lot: str
    dies: int
    good: int
    tested: int
    bins: dict[int, int]


@dataclass(frozen=True)
class Check:
    """A lot's yield (`bin` is None) or one bin's rate against its limits, in percent.

    A standing is "marginal" if a bin is over its limit by so few dies that counting noise explains it, and
    "masked" if the lot is within limits only because other lots as abnormal as itself widen them.
    """

    bin: int | None
    value: float
    dies: int
    mean: float
    sigma: float
    limits: tuple[float, float]
    standing: Standing
    clean_limit: float


def lot_counts(cohort: Cohort, kind: BinKind) -> list[LotCounts]:
    binned = {row["lot"]: row for row in bins.bin_rates(cohort, kind, ["lot"])}
    prefix = "first_pass_" if cohort.first_pass else ""
    return [
        LotCounts(row["lot"], row[f"{prefix}dies"], row[f"{prefix}good"], own["dies"], own["bins"])
        for row in yields(cohort, ["lot"])
        if row["lot"] and row[f"{prefix}dies"] and (own := binned.get(row["lot"]))
    ]


class Baseline:
    """Lots' losses as a matrix: all fails in the first column, then a column for each bin."""

    def __init__(self, lots: list[LotCounts], judged: list[LotCounts], settings: AnalysisSettings) -> None:
        self.lots, self.settings = lots, settings
        self.bins = sorted({number for lot in (*lots, *judged) for number in lot.bins})
        self.losses = np.array([self._losses(lot) for lot in lots]).reshape(len(lots), len(self.bins) + 1)
        self.names = np.array([lot.lot for lot in lots], dtype=object)
        self.tested = sum(lot.tested for lot in lots)

    def _losses(self, lot: LotCounts) -> list[float]:
        return [100 * (1 - lot.good / lot.dies), *(100 * lot.bins.get(b, 0) / lot.tested for b in self.bins)]

    def size_without(self, lot: LotCounts) -> int:
        return int(np.count_nonzero(self.names != lot.lot))

    def judge(self, lot: LotCounts | None) -> list[Check]:
        """The lot against the other lots. With no lot, only the limits mean anything."""
        others = self.losses[self.names != lot.lot] if lot else self.losses
        losses = self._losses(lot) if lot else others.mean(axis=0).tolist()
        sigmas = np.array([self.settings.review_sigmas, self.settings.hold_sigmas])
        means, spreads = others.mean(axis=0), others.std(axis=0, ddof=1)
        clean_means, clean_spreads = self._without_outliers(others)
        checks = []
        for index, number in enumerate([None, *self.bins]):
            loss, limits = losses[index], means[index] + sigmas * spreads[index]
            clean = (
                clean_means[index] + np.array([sigmas[0], self.settings.pat_sigmas]) * clean_spreads[index]
            )
            dies = 0 if lot is None else lot.dies - lot.good if number is None else lot.bins.get(number, 0)
            standing: Standing = "within"
            if lot and loss > min(limits[0], clean[1]) + 1e-9:
                past = int(np.count_nonzero(loss > limits))
                usual = max(means[index] if past else clean_means[index], 100 / (self.tested + 1)) / 100
                by_chance = chance_of_at_least(dies, lot.tested, usual) > _THREE_SIGMA_TAIL / len(losses)
                if past:
                    standing = "marginal" if by_chance and number is not None else STANDINGS[2 - past]
                elif not by_chance and loss - clean_means[index] >= _LEAST_MASKED:
                    standing = "masked"
            values = np.array([loss, means[index], *limits, clean[0]])
            value, mean, first, second, clean_limit = (
                (100 - values if number is None else values).clip(0, 100).tolist()
            )
            checks.append(
                Check(number, value, dies, mean, spreads[index], (first, second), standing, clean_limit)
            )
        return checks

    def _without_outliers(self, losses: Floats) -> tuple[Floats, Floats]:
        distances = losses - np.median(losses, axis=0)
        typical = np.median(np.abs(distances), axis=0)
        kept = (distances <= FAR_OUT * typical) | (typical == 0)
        clean = np.where(kept | (kept.sum(axis=0) < self.settings.baseline_lots), losses, np.nan)
        return np.nanmean(clean, axis=0), np.nanstd(clean, axis=0, ddof=1)


def worst(checks: list[Check]) -> Standing:
    return min((check.standing for check in checks), key=STANDINGS.index)


def as_row(check: Check) -> Row:
    return {
        "measure": "yield" if check.bin is None else "bin rate",
        "bin": check.bin,
        "value_pct": check.value,
        "mean_pct": check.mean,
        "sigma_pct": check.sigma,
        "limit_1_pct": check.limits[0],
        "limit_2_pct": check.limits[1],
        "standing": check.standing,
    }
