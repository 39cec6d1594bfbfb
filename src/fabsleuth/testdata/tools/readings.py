"""Counts of the dies whose readings lie in a range."""

from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import percent
from fabsleuth.lab import Lab
from fabsleuth.testdata.arguments import Finite
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import Measured, all_measured, each_measured
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select


@tool(needs=[TestData])
def count_readings(
    lab: Lab,
    scope: Scope,
    test: str,
    above: Finite | None = None,
    below: Finite | None = None,
    pin: str | None = None,
    first_pass: bool = False,
) -> Finding:
    """Count the dies that read above or below a value on a test, whatever its limits.

    Args:
        test: The test's name or number.
        above: Readings over this count, in base units (0.002 for 2 mA).
        below: Readings under this count. With `above`, those between the two.
        pin: One pin of a multi-pin test.
        first_pass: Use first insertions, before any retest.
    """
    if above is None and below is None:
        raise UsageError("Give a value for the readings to be above or below.")
    if above is not None and below is not None and above >= below:
        raise UsageError(f"No reading is both above {above:g} and below {below:g}. Ask for each in turn.")
    found = all_measured(select(lab, scope), test, first_pass, pin)
    return each_measured(found, lambda measured: _count(measured, above, below))


def _count(measured: Measured, above: float | None, below: float | None) -> Finding:
    bounds = {name: value for name, value in (("above", above), ("below", below)) if value is not None}
    # Testers store single precision, in which 0.1 is a little over 0.1.
    within = " AND ".join(
        f"CAST(value AS REAL) {'>' if name == 'above' else '<'} CAST(${name} AS REAL)" for name in bounds
    )
    (row,) = measured.rows(
        f"""SELECT count(DISTINCT part_id) FILTER (WHERE {within}) AS dies,
                   count(DISTINCT part_id) AS measured, min(value) AS min, max(value) AS max FROM readings""",
        **bounds,
    )
    row["rate_pct"] = 100 * row["dies"] / row["measured"]
    where = " and ".join(f"{name} {measured.quantity(value)}" for name, value in bounds.items())
    summary = (
        f"On {measured.subject}, {row['dies']:,} of the {measured.cohort.count(row['measured'])} measured "
        f"({percent(row['rate_pct'])}) read {where}. "
        f"The readings run from {measured.quantity(row['min'])} to {measured.quantity(row['max'])}."
    )
    rows = [measured.columns | row | measured.cohort.columns]
    return Finding(summary=summary, rows=rows, caveats=measured.pooling)
