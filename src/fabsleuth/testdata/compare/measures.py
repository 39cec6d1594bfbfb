"""What a comparison measures: yield, a bin's rate or a test's readings."""

from collections.abc import Callable
from dataclasses import dataclass

from fabsleuth.core.wording import listing, percent
from fabsleuth.testdata import bins
from fabsleuth.testdata.bins import BinKind, bin_label
from fabsleuth.testdata.cohorts import Cohort, points
from fabsleuth.testdata.compare.contrasts import Cell, Split, by_group, cells, pooled
from fabsleuth.testdata.compare.splits import Labels
from fabsleuth.testdata.parametric import find_measured, id_list


@dataclass(frozen=True)
class Measure:
    """`worse` is the direction to look in: -1 for low, 1 for high, 0 for either."""

    name: str
    column: str
    axis: str
    worse: int
    cells: list[Cell]
    say: Callable[[float], str] = percent
    say_gap: Callable[[float], str] = points
    among: str = ""
    note: str = ""


def of_yield(cohort: Cohort, split: Split) -> Measure:
    return Measure(f"{cohort.basis} yield", "yield_pct", "Yield (%)", -1, cells(cohort, split))


def of_test(cohort: Cohort, split: Split, text: str) -> Measure:
    test = find_measured(cohort, text, most=1)[0]
    return Measure(
        name=f"the median of {test.label}",
        column="median",
        axis=test.axis,
        worse=0,
        cells=cells(test, split),
        say=test.quantity,
        say_gap=lambda gap: test.quantity(abs(gap)),
        note=" ".join(["Medians are taken on each wafer or lot, then averaged.", *test.pooling]),
    )


def of_bin(cohort: Cohort, split: Split, labels: Labels, number: int, asked: BinKind | None) -> Measure:
    found, kind = bins.find_bin(cohort, number, asked)
    name, hit = f"the rate of {bin_label(found, kind)}", f"{kind}_bin = {number}"
    plain = cells(cohort, split, hit)
    if found["good"]:
        return Measure(name, "rate_pct", "Rate (%)", -1, plain)
    reached = _reached(cohort, kind, number)
    if reached is None:
        note = "The datalog does not show which test leads to this bin, so an earlier fail can hide it."
        return Measure(name, "rate_pct", "Rate (%)", 1, plain, note=note)
    fair = cells(cohort, split, hit, reached)
    stopped = sum(cell.size for cell in plain) - sum(cell.size for cell in fair)
    if not stopped:
        return Measure(name, "rate_pct", "Rate (%)", 1, plain)
    raw = listing([f"{percent(pooled(own))} for {labels[name]}" for name, own in by_group(plain).items()], 4)
    note = (
        f"The rates leave out {cohort.count(stopped)} that stopped at an earlier fail and so could not land "
        f"in this bin. Over all {cohort.noun}s, which stop-on-fail biases, they are {raw}."
    )
    among = f", among {cohort.noun}s that reached its test,"
    return Measure(name, "rate_pct", "Rate (%)", 1, fair, among=among, note=note)


def _reached(cohort: Cohort, kind: BinKind, number: int) -> str | None:
    """SQL for the parts that could have landed in this bin: all but those that failed before its tests."""
    tests = cohort.rows(
        f"""SELECT test_id FROM failures JOIN counted USING (part_id) WHERE position = 1
            GROUP BY test_id HAVING mode({kind}_bin ORDER BY {kind}_bin) = $bin""",
        bin=number,
    )
    if not tests:
        return None
    ran = f"SELECT part_id FROM results WHERE test_id IN ({id_list(row['test_id'] for row in tests)})"
    return f"(passed OR {kind}_bin = {number} OR part_id IN ({ran}))"
