"""What past inspections show."""

from datetime import date

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count
from fabsleuth.imaging import memory
from fabsleuth.imaging.needs import Inspections
from fabsleuth.imaging.trend import Grouping, trend
from fabsleuth.lab import Lab


@tool(needs=[Inspections])
def void_trend(
    lab: Lab,
    by: Grouping = "lot",
    lots: list[str] | None = None,
    machines: list[str] | None = None,
    products: list[str] | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Finding:
    """Trend the void share and verdicts of inspected X-rays by lot, machine, product or day.

    Args:
        by: The grouping.
        lots: Only these lots.
        machines: Only these machines.
        products: Only these products.
        since: The first day.
        until: The last day.
    """
    return trend(
        lab, by, {"lot": lots or [], "machine": machines or [], "product": products or []}, since, until
    )


@tool(needs=[Inspections])
def known_defects(lab: Lab) -> Finding:
    """List the void signatures that people have decided on, and how often each has come back."""
    rows = sorted(memory.entries(lab), key=lambda row: -row["seen"])
    if not rows:
        return Finding(summary="No void signature is remembered. One is kept when its review is decided.")
    top, rejected = rows[0], sum(row["decision"] == "reject" for row in rows)
    summary = (
        f"Remembered: {count(len(rows), 'void signature')}, {rejected:,} rejected and "
        f"{len(rows) - rejected:,} approved. The most frequent is entry {top['entry']}, first seen in "
        f"{top['image']} and now in {count(top['seen'], 'image')}."
    )
    return Finding(summary=summary, rows=rows)
