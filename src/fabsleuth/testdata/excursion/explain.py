"""Runs every check on a loss, and chooses the losses that are worth it."""

from dataclasses import dataclass

import numpy as np

from fabsleuth.core import wording
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.commonality.baseline import baseline
from fabsleuth.testdata.commonality.population import Population, with_bin
from fabsleuth.testdata.excursion import artefacts, equipment, etest, geometry
from fabsleuth.testdata.excursion.causes import Cause, Inquiry, Rank
from fabsleuth.testdata.excursion.loss import Loss, measure_loss
from fabsleuth.testdata.stats.screening import Flags


@dataclass(frozen=True)
class Explanation:
    """`causes` are best first, and empty if nothing stands out."""

    loss: Loss
    causes: list[Cause]
    inquiry: Inquiry

    @property
    def covers(self) -> Flags:
        """The rows that need no explanation of their own after this one."""
        shared = self.causes and self.causes[0].shared and self.causes[0].grade != "possible"
        return self.loss.population.whole_lots(self.loss.affected if shared else self.loss.asked)


def explain(lab: Lab, population: Population, asked: Flags, column: int | None = None) -> Explanation:
    """Explain some rows of one lot. Each check may lean on those before it."""
    everything = bool(asked.all())
    loss = measure_loss(lab, baseline(population, None if everything else asked), asked, column)
    inquiry = Inquiry()
    artefacts.check_sites(loss, inquiry)
    if loss.abnormal or loss.baseline.unit != population.noun:
        artefacts.check_retests(loss, inquiry)
    artefacts.check_readings(loss, inquiry)
    loss = geometry.check_maps(lab, loss, inquiry)
    if loss.abnormal:
        etest.check_etest(lab, loss, inquiry)
        equipment.check_equipment(lab, loss, inquiry)
        if not any(cause.rank <= Rank.SINGLE_WAFER or cause.kind == "shift" for cause in inquiry.causes):
            inquiry.causes.append(_scattered(loss))
    return Explanation(loss, inquiry.ranked(), inquiry)


@dataclass(frozen=True)
class Survey:
    """A first look at a cohort.

    Attributes:
        asked: The cohort's rows in its population.
        column: The bin in question, if there is one.
        suspects: The asked rows of each lot that looks abnormal, the greatest loss first.
        worst: The first suspect's loss, for ranking cohorts.
    """

    cohort: Cohort
    population: Population
    asked: Flags
    column: int | None
    suspects: list[Flags]
    worst: float


def survey(lab: Lab, cohort: Cohort, bin: int | None, bin_kind: BinKind | None) -> Survey:
    population, column = with_bin(lab, cohort, bin, bin_kind)
    asked, norms = population.rows_in(cohort), baseline(population)
    judged = [norms.first, norms.final, *norms.bins] if column is None else [norms.bins[column]]
    high = np.logical_or.reduce([norms.high(norm, asked) for norm in judged])

    def size(rows: Flags) -> float:
        # A die lost for good counts twice, and one that retest won back once.
        return float(sum(norm.excess(rows) for norm in judged[:2]) / population.dies[rows].sum())

    lots = [asked & (population.codes == code) for code in np.unique(population.codes[high])]
    lots.sort(key=size, reverse=True)
    return Survey(cohort, population, asked, column, lots, size(lots[0]) if lots else 0.0)


def _scattered(loss: Loss) -> Cause:
    """What is left when nothing else accounts for the loss."""
    risen = int((loss.bin_excess > loss.excess / 20).sum())
    if loss.one_bin is None and risen > 1:
        name, evidence = "a rise in random defects", f"the loss is spread over {wording.count(risen, 'bin')}"
    else:
        what = loss.one_test["label"] if loss.one_test else loss.population.bin_label(loss.columns[0])
        name, evidence = f"random defects that fail {what}", "nothing else that was checked accounts for them"
    check = "Review inline defect counts and particle monitors, and send a few rejects to failure analysis."
    return Cause(Rank.DEFECTS, "possible", "defects", name, evidence, check)
