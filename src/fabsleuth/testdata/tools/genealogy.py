"""Where lots have been, what they were made from, and what changed when."""

from datetime import date

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab
from fabsleuth.testdata import context


@tool(needs=[context.LotRecords])
def lot_history(
    lab: Lab,
    lots: list[str] | None = None,
    step: str | None = None,
    tool: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Finding:
    """List a lot's fab steps, tools, splits and related lots, the lots that a tool ran, or dated changes.

    Args:
        lots: Lot ids. With no lot, step or tool, the dated changes are listed.
        step: Only this process step, or those whose names hold this word.
        tool: Only this fab tool.
        since: First date.
        until: Last date.
    """
    from fabsleuth.testdata.context import routes

    return routes.look_up(lab, lots or [], routes.Filter(step, tool, since, until))
