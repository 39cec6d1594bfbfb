"""Test limits: what a change would do, and what has changed."""

from dataclasses import replace
from typing import Literal, NamedTuple

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding, Row, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import limits, plots
from fabsleuth.testdata.arguments import Finite
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import Cohort, each_cohort, paragraphs, points
from fabsleuth.testdata.distributions import histogram
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import (
    Measured,
    all_measured,
    each_measured,
    limit_lines,
    statistics,
)
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select

_MOST_TOLD = 8
Side = Literal["low", "high"]


@tool(needs=[TestData])
def limit_what_if(
    lab: Lab,
    scope: Scope,
    test: str,
    low: Finite | None = None,
    high: Finite | None = None,
    to: Finite | None = None,
    widen: Finite | None = None,
    widen_pct: Finite | None = None,
    side: Side | None = None,
    pin: str | None = None,
    first_pass: bool = False,
) -> Finding:
    """Work out the yield that would be gained or lost with a new low or high limit on a test.

    Args:
        test: The test's name or number.
        low: The new low limit, in base units (0.002 for 2 mA).
        high: The new high limit, in base units.
        to: The new value of whichever limit is nearer to it.
        widen: Move the limits outwards by this much, in base units, or inwards if it is negative.
        widen_pct: The same, as a percentage of each limit's value.
        side: The one limit that `widen` or `widen_pct` moves.
        pin: Change it for one pin only.
        first_pass: Use first insertions, before any retest.
    """
    change = _Change(low, high, to, widen, widen_pct, side)
    if all(value is None for value in (low, high, to, widen, widen_pct)):
        raise UsageError("A what-if needs a new `low` or `high` limit, or how far to move one.")
    found = all_measured(select(lab, scope), test, first_pass, pin)
    return each_measured(found, lambda measured: _what_if(measured, change))


class _Change(NamedTuple):
    low: float | None
    high: float | None
    to: float | None
    widen: float | None
    widen_pct: float | None
    side: Side | None

    def applied(self, stats: Row) -> tuple[float | None, float | None]:
        """The new low and high limits, given the present ones. None leaves a limit as it is."""
        new = {"low": self.low, "high": self.high}
        present = {side: stats[side] for side in new if stats[side] is not None and self.side in (None, side)}
        if not present and self.low is None and self.high is None:
            raise CannotAnswer("That test has no such limit to move. Give a new low or high limit.")
        if (to := self.to) is not None and present:
            new[min(present, key=lambda side: abs(present[side] - to))] = to
        for side, limit in present.items() if (self.widen, self.widen_pct) != (None, None) else []:
            distance = (self.widen or 0) + abs(limit) * (self.widen_pct or 0) / 100
            new[side] = limit + distance if side == "high" else limit - distance
        low, high = new.values()
        if low is not None and high is not None and low > high:
            raise UsageError(f"The new low limit, {low:g}, is above the new high limit, {high:g}.")
        return low, high


def _what_if(measured: Measured, asked: _Change) -> Finding:
    cohort = measured.cohort.judged()
    measured = replace(measured, cohort=cohort)
    stats = statistics(cohort, [measured.test["test_id"]], pin=measured.pin, per_pin=False)[0]
    low, high = asked.applied(stats)
    effect = limits.what_if(measured, low, high)
    net = effect["gained"] - effect["lost"]
    before, after = (100 * good / effect["dies"] for good in (effect["good"], effect["good"] + net))
    moves = listing(
        f"the {side} limit"
        + (f" from {measured.quantity(stats[side])}" if stats[side] is not None else "")
        + f" to {measured.quantity(new)}"
        for side, new in (("low", low), ("high", high))
        if new is not None
    )
    bound = effect["cut_short"] > 0
    if net:
        change = (
            f"{'gain' if net > 0 else 'lose'} "
            f"{'at most ' if bound and net > 0 else ''}{cohort.count(abs(net))}"
        )
        outcome = (
            f"would {change} ({points(after - before)}): {cohort.basis} "
            f"yield goes from {percent(before)} to {percent(after)}"
        )
    else:
        outcome = f"would leave {cohort.basis} yield at {percent(before)}"
    lead = f"Moving {moves} on {measured.subject} {outcome}."
    if bound:
        lead += (
            f" The gain is an upper bound: {effect['cut_short']:,} of the {effect['gained']:,} "
            "stopped at this fail, and may fail tests that they never reached."
        )
    detail = f"Of {cohort.count(effect['dies'])}, {effect['lost']:,} that were good would now fail. "
    if effect["failing"]:
        detail += (
            f"This test failed on {count(effect['failing'], 'reject')}: {effect['cleared']:,} would now pass "
            f"it, and {effect['gained']:,} of those fail no other test."
        )
    else:
        detail += "No reject failed this test."
    caveats = list(measured.pooling)
    if effect["unmeasured"]:
        caveats.append(
            f"{effect['unmeasured']:,} good {cohort.noun}s have no logged reading, so the loss may be larger."
        )
    scale = max(abs(stats[column] or 0) for column in ("p1", "p99", "low", "high"))
    if any(new and scale and not 0.01 < abs(new) / scale < 100 for new in (low, high)):
        lead += (
            " Check the units: limits are taken in base units, and the median reading is "
            f"{measured.quantity(stats['median'])}."
        )
    row = measured.columns | {
        "old_low": stats["low"],
        "old_high": stats["high"],
        "new_low": low,
        "new_high": high,
    }
    row |= effect | {
        "yield_pct": before,
        "new_yield_pct": after,
        "change_points": after - before,
        "upper_bound": bound,
    }
    lines = {**limit_lines(stats), "New low": low, "New high": high}
    chart = plots.histogram(
        f"{measured.label} with old and new limits", histogram(measured, stats)[0], measured.axis, lines
    )
    return Finding(
        summary=paragraphs(lead, detail), rows=[row | cohort.columns], figures=[chart], caveats=caveats
    )


@tool(needs=[TestData])
def limit_changes(lab: Lab, scope: Scope, test: str | None = None) -> Finding:
    """List the test limits that changed between program revisions or lots, and the tests added or removed.

    With one revision named, it is compared with what ran before it.

    Args:
        test: Only this test, by name or number.
    """
    selection, only = select(lab, scope), None
    if len(selection.scope.revisions) == 1:
        only = selection.scope.revisions[0]
        selection = select(lab, scope.model_copy(update={"revisions": []}))
    tests = [row["test_id"] for row in selection.find_tests(test)] if test else []
    return each_cohort(selection, lambda cohort: _changes(cohort, tests, only), basis="all insertions")


def _changes(cohort: Cohort, tests: list[int], only: str | None) -> Finding:
    runs = cohort.rows(
        "SELECT revision, count(DISTINCT file) AS files FROM cohort GROUP BY 1 ORDER BY min(tested_at), 1"
    )
    revisions = [run["revision"] for run in runs if run["revision"]]
    if only and only not in revisions[1:]:
        raise CannotAnswer(f"Nothing that ran before revision {only} is loaded for {cohort.subject}.")
    if sum(run["files"] for run in runs) < 2:
        raise CannotAnswer(
            f"There is one file for {cohort.subject}, so there are no other limits to compare with."
        )
    changes, per_part, compared = limits.changes(cohort, tests)
    if tests and not compared and not changes:
        raise CannotAnswer(f"That test has no results in {cohort.subject}.")
    rows = [row | cohort.columns for row in changes if only in (None, row["revision"])]
    moved = [row for row in rows if row["change"] not in ("added", "removed")]
    across = f" across {'revisions ' + listing(revisions) if len(revisions) > 1 else 'its files'}"
    if moved:
        more = f" The other {len(moved) - _MOST_TOLD:,} are in the rows." if len(moved) > _MOST_TOLD else ""
        lead = (
            f"{count(len(moved), 'limit change')} in {cohort.subject}: "
            f"{'; '.join(map(_tell, moved[:_MOST_TOLD]))}.{more}"
        )
    else:
        lead = (
            f"No limit of the {count(compared, 'test')} changed in "
            f"{cohort.subject}{f' with revision {only}' if only else across}."
        )
    details = [
        f"Tests {change}: {listing(f'{test_label(r)} in revision {r[key]}' for r in own)}."
        for change, key in (("added", "revision"), ("removed", "revision"))
        if (own := [row for row in rows if row["change"] == change])
    ]
    caveats = [
        f"{count(per_part, 'test')} with limits that change from part to part could not be compared."
    ] * bool(per_part)
    caveats += ["A test counts as added or removed by whether a revision logged any result for it."] * bool(
        details
    )
    finding = Finding(summary=paragraphs(lead, " ".join(details)), rows=rows, caveats=caveats)
    finding.verdicts = (
        [Verdict(subject=f"limit changes in {cohort.subject}", value="significant")] if rows else []
    )
    return finding


def _tell(row: Row) -> str:
    def say(value: float | None) -> str:
        return "none" if value is None else quantity(value, row["unit"])

    sides = listing(
        f"{side} limit from {say(row[f'old_{side}'])} to {say(row[side])}"
        for side in ("low", "high")
        if row[side] != row[f"old_{side}"]
    )
    where = (
        f"from revision {row['old_revision']} to {row['revision']}"
        if row["revision"] != row["old_revision"]
        else "with no change of revision"
    )
    first = ", ".join(
        filter(None, [row["lot"] and f"lot {row['lot']}", row["date"] and f"{row['date']:%Y-%m-%d}"])
    )
    return (
        f"{test_label(row)} was {row['change']} {where}, {sides}{f' (first seen: {first})' if first else ''}"
    )
