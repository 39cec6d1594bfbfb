"""What the rows of an evaluation add up to, and how sure that is."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import NormalDist, median

from pydantic import BaseModel

from fabsleuth.evaluation.results import PASS_MARK, Result

_Z = NormalDist().inv_cdf(0.975)


class Share(BaseModel):
    """Right answers, with Wilson's 95 % interval."""

    right: int
    cases: int
    right_pct: float
    low_pct: float
    high_pct: float

    def __str__(self) -> str:
        return f"{self.right_pct:.1f} % ({self.low_pct:.1f} to {self.high_pct:.1f})"


class Change(BaseModel):
    """One arm against another, on the cases that both answered. `p` is from McNemar's exact test."""

    gained: int
    lost: int
    p: float


class Arm(Share):
    """The figures of one arm. Runs that an outage spoilt are in none but `outages`.

    Attributes:
        anywhere: Answers that are right if a whole answer counts as its conclusion.
        unsupported: Answers that state a figure which their tools did not give.
        seconds: In all, as are the tokens and the cost.
        change: Against the first arm.
    """

    arm: str
    wrong: int
    declined: int
    outages: int
    anywhere: int
    unsupported: int
    seconds: float
    median_seconds: float
    median_model_calls: float
    input_tokens: int
    output_tokens: int
    cost: float | None
    categories: dict[str, Share]
    components: dict[str, int]
    change: Change | None


class Agreement(BaseModel):
    """The judge's pass or fail against the objective one. `kappa` is None where neither ever varies."""

    judged: int
    agreed_pct: float
    kappa: float | None


def share(right: int, cases: int) -> Share:
    if not cases:
        return Share(right=0, cases=0, right_pct=0, low_pct=0, high_pct=100)
    centre = (right + _Z**2 / 2) / (cases + _Z**2)
    half = _Z * math.sqrt(right * (cases - right) / cases + _Z**2 / 4) / (cases + _Z**2)
    low, high = max(0, centre - half), min(1, centre + half)
    return Share(
        right=right, cases=cases, right_pct=100 * right / cases, low_pct=100 * low, high_pct=100 * high
    )


def mcnemar(gained: int, lost: int) -> float:
    tail = sum(math.comb(gained + lost, fewer) for fewer in range(min(gained, lost) + 1))
    return min(1.0, 2 * tail / (1 << (gained + lost)))


def kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """Cohen's, for two raters who say yes or no."""
    first, second = (sum(said) / len(pairs) for said in zip(*pairs, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    observed = sum(one == other for one, other in pairs) / len(pairs)
    return (observed - chance) / (1 - chance) if chance < 1 else None


def agreement(rows: Sequence[Result]) -> Agreement | None:
    pairs = [(row.passed, row.judge >= PASS_MARK) for row in rows if row.objective and row.judge]
    if not pairs:
        return None
    agreed = sum(objective == judged for objective, judged in pairs)
    return Agreement(judged=len(pairs), agreed_pct=100 * agreed / len(pairs), kappa=kappa(pairs))


def summarise(rows: Sequence[Result]) -> list[Arm]:
    """In the order in which the arms first appear."""
    arms = _grouped(rows, lambda row: row.arm)
    baseline = next(iter(arms.values()), [])
    return [_arm(name, own, None if own is baseline else baseline) for name, own in arms.items()]


def _arm(name: str, every: list[Result], baseline: list[Result] | None) -> Arm:
    rows = [row for row in every if not row.outage]
    outcomes = Counter(row.outcome for row in rows)
    costs = [row.cost for row in rows if row.cost is not None]
    categories = _grouped([row for row in rows if row.category], lambda row: row.category)
    return Arm(
        **share(outcomes["right"], len(rows)).model_dump(),
        arm=name,
        wrong=outcomes["wrong"],
        declined=outcomes["declined"],
        outages=len(every) - len(rows),
        anywhere=sum(row.anywhere for row in rows),
        unsupported=sum(bool(row.unsupported) for row in rows),
        seconds=round(sum(row.seconds for row in rows), 3),
        median_seconds=median([row.seconds for row in rows] or [0]),
        median_model_calls=median([row.model_calls for row in rows] or [0]),
        input_tokens=sum(row.input_tokens for row in rows),
        output_tokens=sum(row.output_tokens for row in rows),
        cost=sum(costs) if costs else None,
        categories={
            kind: share(sum(row.passed for row in own), len(own)) for kind, own in categories.items()
        },
        components=Counter(row.component for row in rows if row.component),
        change=None if baseline is None else _change(baseline, rows),
    )


def _change(before: list[Result], after: list[Result]) -> Change:
    passed = {row.case: row.passed for row in before if not row.outage}
    pairs = Counter((passed[row.case], row.passed) for row in after if row.case in passed)
    gained, lost = pairs[False, True], pairs[True, False]
    return Change(gained=gained, lost=lost, p=mcnemar(gained, lost))


def _grouped(rows: Sequence[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups
