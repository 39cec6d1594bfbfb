"""From a returned unit to its test data and the lots at risk, and from a bin to the dies to analyse."""

from typing import Annotated

from pydantic import Field

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import ArgumentGroup, tool
from fabsleuth.knowledge.jobs import Sample
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import each_cohort
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select


class Returned(ArgumentGroup):
    """What is known of a returned unit. Any one of a job, a chip id and a lot will do."""

    job: str | None = Field(None, description="The FA job whose samples to trace.")
    chip_id: str = Field("", description="The unit's chip id (ECID).")
    lot: str = Field("", description="Its wafer lot or assembly lot.")
    wafer: str = Field("", description="Its wafer.")
    x: int | None = Field(None, description="Its column on the wafer.")
    y: int | None = Field(None, description="Its row.")

    @property
    def sample(self) -> Sample:
        lot, _, wafer = self.wafer.strip().rpartition("/")
        return Sample(
            chip_id=self.chip_id.strip(), lot=self.lot.strip() or lot, wafer=wafer, x=self.x, y=self.y
        )


@tool(needs=[TestData])
def trace_return(lab: Lab, unit: Returned) -> Finding:
    """Trace a returned unit to its sort and final test data: was it an outlier, and what else is at risk."""
    from fabsleuth.diagnosis.tracing import account, trace

    return account.traced(lab, trace.trace(lab, unit.job, unit.sample))


@tool(needs=[TestData])
def lots_at_risk(lab: Lab, unit: Returned, test: str | None = None) -> Finding:
    """List the lots and dies at risk from a return, by genealogy and by the same signature at test.

    Args:
        test: Look for outliers on this test, instead of the one on which the unit stood out.
    """
    from fabsleuth.diagnosis.tracing import account, trace

    return account.at_risk(lab, trace.trace(lab, unit.job, unit.sample, test))


@tool(needs=[TestData])
def dies_for_fa(
    lab: Lab,
    scope: Scope,
    bin: int | None = None,
    bin_kind: BinKind | None = None,
    top: Annotated[int, Field(ge=1, le=50)] = 5,
) -> Finding:
    """Pick the dies of a failing bin or cluster to send to FA, each with a good reference die nearby.

    Args:
        bin: The bin. By default, the one that loses most dies.
        bin_kind: Hard, unless only a soft bin has that number.
        top: How many failing dies to pick.
    """
    from fabsleuth.diagnosis.tracing.sampling import choose

    return each_cohort(select(lab, scope), lambda cohort: choose(cohort, bin, bin_kind, top))
