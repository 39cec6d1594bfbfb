"""Tokens, cost and time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, print_rows, say

if TYPE_CHECKING:
    from fabsleuth.core.finding import Row

_OF_MODELS = ("input_tokens", "cached_tokens", "output_tokens", "cost")


def usage(
    days: Annotated[int, typer.Option(help="How many days, today among them.")] = 30,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show tokens, cost and time by component, model and day."""
    from fabsleuth.core.wording import count, listing

    with open_workspace(workspace) as opened:
        report = opened.usage(days)
    if as_json:
        print_json(report)
        return
    total = report.total
    cost = "" if total["cost"] is None else f", at a cost of {total['cost']:,.4f}"
    say(
        f"Since {report.since} (UTC): {count(total['calls'], 'model call')}, with {total['input_tokens']:,} "
        f"tokens in and {total['output_tokens']:,} out{cost}.",
        bold=True,
    )
    if report.unpriced:
        say(f'No cost is counted for {listing(report.unpriced)}. Add [prices."PROVIDER:NAME"].', fg="yellow")
    for rows in filter(None, (report.components, report.models, report.days)):
        say()
        print_rows([_shown(row) for row in rows], len(rows))


def _shown(row: Row) -> Row:
    """Runs and tools have no tokens of their own, which is not the same as having used none."""
    return row if row.get("kind", "model") == "model" else row | dict.fromkeys(_OF_MODELS)
