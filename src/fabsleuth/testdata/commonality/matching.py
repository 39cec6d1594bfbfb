"""How well a tool, tester or date accounts for a set of affected wafers, and how easily chance would.

The test is exact. It shuffles which lots are affected, and which wafers within each affected lot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import comb, exp, log

import numpy as np

from fabsleuth.testdata.commonality.factors import Level
from fabsleuth.testdata.commonality.population import Indices
from fabsleuth.testdata.stats.screening import Flags, Floats, overlap

# Three in four, allowing for rounding.
_CLOSE_FIT = 0.74
_LOOSE_RECALL, _LOOSE_PRECISION = 0.5, 0.3
_CLEAN_FIT = 0.9
_CONFOUNDED = 0.85


@dataclass(frozen=True)
class Match:
    """A level against the affected rows.

    Attributes:
        members: The level's rows: all of them, or those within `window`.
        window: The first and last time, if the level fits only for a while.
        precision: The share of members that are affected.
        recall: The share of affected rows that are members.
        p: The probability that this level would fit as well by luck.
        chance: The probability that any of the levels screened would.
        least_p: The smallest `p` that a level of this size can reach.
    """

    level: Level
    members: Flags
    window: tuple[float, float] | None
    precision: float
    recall: float
    p: float
    least_p: float
    chance: float = 1.0

    @property
    def close(self) -> bool:
        return min(self.precision, self.recall) >= _CLOSE_FIT

    def proven(self, alpha: float) -> bool:
        """Beyond chance, and fitting well enough for a fault that comes and goes."""
        return self.chance < alpha and self.recall >= _LOOSE_RECALL and self.precision >= _LOOSE_PRECISION


def match(
    levels: Sequence[Level], affected: Flags, lots: Indices, usable: Flags | None = None
) -> list[Match]:
    """The levels that hold affected rows, best first. Rows that are not `usable` count for nothing."""
    usable = np.ones(len(lots), dtype=bool) if usable is None else usable
    found, reach = [], []
    for level in levels:
        known, units = level.known & usable, lots if level.fab_lots is None else level.fab_lots
        whole = _test(level, level.members & known, known, affected & known, units)
        reach.append(whole.least_p)
        if whole.recall:
            windowed = _windowed(whole, known, affected & known, units)
            found.append(windowed if windowed and windowed.p < whole.p else whole)
    floors = np.array(reach)
    # Tarone's count: a level too large or too small to fit this well is not a chance to do so.
    tries = [len(levels) if item.window else max(1, int((floors <= item.p * 1.001).sum())) for item in found]
    scored = [
        replace(item, chance=max(item.p, 1 - exp(-item.p * n))) for item, n in zip(found, tries, strict=True)
    ]
    return sorted(
        scored, key=lambda item: (round(log(max(item.p, 1e-300)), 6), -item.precision * item.recall)
    )


def rivals(lead: Match, matches: Sequence[Match]) -> list[Match]:
    """Other levels with nearly the same rows, which the data cannot tell from the lead."""
    return [
        other
        for other in matches
        if other is not lead
        and (not other.window or (lead.window and other.level.kind != "period"))
        and not (other.level.tool and other.level.tool == lead.level.tool)
        and overlap(lead.members, other.members) >= _CONFOUNDED
    ]


def _test(level: Level, members: Flags, known: Flags, affected: Flags, lots: Indices) -> Match:
    size, inside, hit, both = (
        np.bincount(lots[rows], minlength=lots.max() + 1)
        for rows in (known, members, affected, members & affected)
    )
    count = np.count_nonzero
    between = _overlaps(int(count(size)), int(count(hit)), int(count(inside)))
    within, split = np.ones(1), (hit > 0) & (hit < size) & (inside > 0) & (inside < size)
    for lot in np.flatnonzero(split):
        within = np.convolve(within, _overlaps(int(size[lot]), int(hit[lot]), int(inside[lot])))
    tails = float(between[count(hit * inside) :].sum()), float(within[both[split].sum() :].sum())
    p, least = min(1.0, tails[0] * tails[1]), float(between[-1] * within[-1])
    if least < p and max(tails) < 0.999 and p > 0:
        # Fisher's rule for a product of two p-values. The best possible fit needs no such allowance.
        p *= 1 + log(p / max(least, p * p))
    precision, recall = (float(both.sum() / max(1, rows.sum())) for rows in (inside, hit))
    return Match(level, members, None, precision, recall, min(1.0, p), least)


def _windowed(whole: Match, known: Flags, affected: Flags, lots: Indices) -> Match | None:
    """The level from its first affected row to its last, paying for every window of that length."""
    level, times = whole.level, whole.level.times
    hit = whole.members & affected
    if whole.precision >= _CLEAN_FIT or times is None or np.isnan(times[whole.members]).any():
        return None
    spans = times[np.isin(lots, lots[hit]) & whole.members]
    start, end = float(spans.min()), float(spans.max())
    members = whole.members & (times >= start) & (times <= end)
    inside = len(np.unique(lots[members]))
    windows = len(np.unique(lots[whole.members])) - inside + 1
    sole = level.kind != "period" and not (known & ~whole.members).any()
    if inside < 2 or windows == 1 or sole or (level.since is not None and start > times[whole.members].min()):
        return None
    lasting = level.kind == "period" and end >= times[whole.members].max()
    found = _test(level, members, known, affected, lots)
    if found.precision < _CLOSE_FIT:
        return None
    return replace(found, window=(start, end), p=min(1.0, found.p * (1.5 if lasting else windows)))


@cache
def _overlaps(total: int, first: int, second: int) -> Floats:
    """The hypergeometric probabilities that random sets of these sizes share 0, 1, ... members."""
    ways = comb(total, second)
    return np.array(
        [comb(first, k) * comb(total - first, second - k) / ways for k in range(min(first, second) + 1)]
    )
