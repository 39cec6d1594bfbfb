"""A measure over time: its points, its control chart, its movement, and what changed when it moved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.finding import Figure, Row, Verdict
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.cohorts import Cohort, chance, significance
from fabsleuth.testdata.compare.splits import SETUP, other_differences
from fabsleuth.testdata.groupings import Period
from fabsleuth.testdata.stats import series
from fabsleuth.testdata.stats.screening import Floats

# Side 0 is before `$when`, and side 1 from then on.
SINCE = "CAST(tested_at >= $when AS INTEGER)"
_NEAR = timedelta(days=7)
_CONTROL_SIGMAS = 3


def periods(cohort: Cohort, asked: Period | None) -> tuple[str, str]:
    """What to plot by, and the unit that movement is tested on. Wafers of a lot are not independent."""
    if asked in groupings.CALENDAR:
        return asked, asked
    if cohort.lots >= series.FEWEST_POINTS:
        return asked or "lot", "lot"
    if asked or cohort.wafers > 1 or cohort.lots > 1:
        by = asked or ("wafer" if cohort.wafers > 1 else "lot")
        return by, by
    days = cohort.rows("SELECT count(DISTINCT CAST(tested_at AS DATE)) AS days FROM cohort")[0]["days"]
    by = "week" if days > 45 else "day"
    return by, by


@dataclass(frozen=True)
class Trend:
    """Points in time order, each with its grouping's columns and `tested_at`.

    Attributes:
        by: The grouping of the points.
        movement: None with too few points to judge.
        steps: The first point of each new level.
        sigma: For each point, the spread that it would have if nothing were wrong.
    """

    by: str
    points: list[Row]
    values: Floats
    movement: series.Movement | None
    moving: bool
    steps: list[int]
    sigma: Floats

    @classmethod
    def of(
        cls, by: str, points: list[Row], column: str, alpha: float, least_sigma: Floats | float = 0.0
    ) -> Trend:
        values = np.array([point[column] for point in points], dtype=float)
        movement = series.movement(values) if len(values) >= series.FEWEST_POINTS else None
        moving = movement is not None and movement.p < alpha
        steps = series.change_points(values, alpha) if moving else []
        sigma = np.maximum(series.short_term_sigma(values), np.broadcast_to(least_sigma, values.shape))
        return cls(by, points, values, movement, moving, steps, sigma)

    @property
    def fitted(self) -> Floats:
        if self.movement and self.moving and not self.steps:
            return np.linspace(self.movement.start, self.movement.end, len(self.values))
        return series.levels(self.values, self.steps)

    @property
    def outliers(self) -> list[int]:
        """The points beyond the control limits about their own level, furthest first."""
        gaps = np.abs(self.values - self.fitted)
        beyond = np.flatnonzero(
            (gaps > _CONTROL_SIGMAS * self.sigma) & (self.sigma > 0) & bool(self.movement)
        )
        return sorted(beyond.tolist(), key=lambda index: -gaps[index])

    @property
    def split(self) -> int:
        """Where before ends and after begins: at the largest step, else halfway."""
        jumps = np.abs(np.diff(self.fitted))
        return max(self.steps, key=lambda at: jumps[at - 1], default=len(self.values) // 2)

    def name(self, index: int) -> str:
        return groupings.name(self.points[index], [self.by])

    def dated(self, index: int) -> str:
        at = self.points[index]["tested_at"]
        timeless = self.by in groupings.CALENDAR or at is None
        return self.name(index) if timeless else f"{self.name(index)}, tested on {at:%Y-%m-%d}"

    def conclusion(self, what: str, say: Callable[[float], str]) -> str:
        size = wording.count(len(self.values), groupings.noun(self.by))
        if self.movement is None:
            each = wording.listing(f"{say(value)} for {self.name(i)}" for i, value in enumerate(self.values))
            return (
                f"{what} is {each}. {size} cannot show a trend: that takes at least {series.FEWEST_POINTS}."
            )
        fitted = self.fitted
        evidence = chance(self.movement.p) + ("" if size in what else f" over {size}")
        if self.steps:
            before, after = fitted[self.split - 1], fitted[self.split]
            others = [f"to {say(fitted[at])} at {self.dated(at)}" for at in self.steps if at != self.split]
            return (
                f"{what} stepped {'up' if after > before else 'down'} from {say(before)} to {say(after)} at "
                f"{self.dated(self.split)}, and that is real, not noise ({evidence})."
                + (f" It also stepped {wording.listing(others, 3, 'and')}." if others else "")
            )
        if self.moving:
            return (
                f"{what} is drifting {'up' if fitted[-1] > fitted[0] else 'down'}, from {say(fitted[0])} to "
                f"{say(fitted[-1])}, and that is real, not noise ({evidence})."
            )
        return (
            f"{what} shows no drift or step beyond noise ({evidence}): its median is {say(fitted[0])}, "
            f"and it runs from {say(self.values.min())} to {say(self.values.max())}."
        )

    def out_of_control(self, say: Callable[[float], str]) -> str:
        named = [f"{self.name(index)} ({say(self.values[index])})" for index in self.outliers]
        return f"Outside the control limits: {wording.listing(named, 6)}." if named else ""

    def verdicts(self, subject: str) -> list[Verdict]:
        return [significance(subject, self.moving)] if self.movement else []

    def rows(self) -> list[Row]:
        outliers, fitted = set(self.outliers), self.fitted
        return [
            point
            | {
                "level": fitted[index],
                "out_of_control": index in outliers,
                "change_point": index in self.steps,
            }
            for index, point in enumerate(self.points)
        ]

    def chart(self, title: str, axis: str, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Figure:
        labels = [groupings.tick(point, [self.by]) for point in self.points]
        reach = _CONTROL_SIGMAS * self.sigma * bool(self.movement)
        lower, upper = (
            [
                at if width and bounds[0] < at < bounds[1] else None
                for at, width in zip(line, reach, strict=True)
            ]
            for line in (self.fitted - reach, self.fitted + reach)
        )
        flagged = {labels[index] for index in self.outliers}
        return plots.run_chart(
            title,
            labels,
            self.values.tolist(),
            axis,
            flagged,
            fitted=self.fitted.tolist(),
            control=(lower, upper),
        )

    def following(self, lots: Trend) -> Trend:
        """These wafers, with the movement that their lots show: a lot's wafers move together by nature."""
        if lots is self:
            return self
        names = [point["lot"] for point in self.points]
        starts = [lots.points[at]["lot"] for at in lots.steps]
        steps = sorted({names.index(lot) for lot in starts if lot in names} - {0})
        sigma = np.hypot(self.sigma, np.median(lots.sigma))
        return replace(self, movement=lots.movement, moving=lots.moving, steps=steps, sigma=sigma)


def changes_at(lab: Lab, cohort: Cohort, trend: Trend) -> str:
    """What changed in the test cell at the trend's step, and the dated changes of the week around it."""
    if not trend.steps or (when := trend.points[trend.split]["tested_at"]) is None:
        return ""
    previous = trend.points[trend.split - 1]["tested_at"] or when
    return f"{_setup_changes(cohort, when)} {_dated_changes(lab, previous, when)}"


def _setup_changes(cohort: Cohort, when: datetime) -> str:
    changed = [
        f"the {groupings.noun(column)} (from {before} to {after})"
        for column, (before, after) in other_differences(cohort, SINCE, SETUP, {"when": when}).items()
    ]
    if not changed:
        return "No recorded tester, card, board or program change lines up with the step."
    return f"In the test cell, the step lines up with a change of {wording.listing(changed)}."


def _dated_changes(lab: Lab, previous: datetime, when: datetime) -> str:
    from fabsleuth.testdata import context

    changes = context.changes(lab).to_pylist()
    if not changes:
        return "No list of dated process or program changes is loaded."
    near = [c for c in changes if c["time"] and previous - _NEAR <= c["time"] <= when + timedelta(days=1)]
    told = [
        ", ".join(
            map(
                wording.as_name,
                filter(None, [f"{c['time']:%Y-%m-%d}", c["area"], c["tool"], c["description"]]),
            )
        )
        for c in sorted(near, key=lambda change: abs(change["time"] - when))
    ]
    if not told:
        return (
            "No dated change falls in the week before it; a fab change would come earlier, by the cycle time."
        )
    return f"Dated changes near it: {'; '.join(told[:5])}. A date alone does not prove a cause."
