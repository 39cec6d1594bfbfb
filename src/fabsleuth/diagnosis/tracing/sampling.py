"""Picks the dies that best stand for a failing bin, each with a good die to compare it with."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.diagnosis.tracing.standing import routine_failures
from fabsleuth.diagnosis.tracing.surroundings import marked_map
from fabsleuth.testdata.bins import BinKind, bin_counts, failing_tests, test_label
from fabsleuth.testdata.cohorts import Cohort, paragraphs
from fabsleuth.testdata.spatial.maps import WaferMap, joined
from fabsleuth.testdata.spatial.study import Study, study

_MOST_WAFERS, _MOST_DRAWN = 25, 3
_CLUSTER_NEIGHBOURS = 2
_ONE_SITE = 0.8

# Of a test with several pins or runs, a die's failing reading stands for it.
_DIES = """
    SELECT c.part_id, insertions, bins, value, coalesce(fails, false) AS fails
    FROM counted c
    JOIN (SELECT unit_id, count(*) AS insertions, count(DISTINCT coalesce({kind}_bin, -1)) AS bins
          FROM cohort GROUP BY unit_id) u ON u.unit_id = c.unit_id
    LEFT JOIN (SELECT part_id, bool_or(NOT passed) AS fails,
                      coalesce(max(value) FILTER (WHERE NOT passed), median(value)) AS value
               FROM results WHERE test_id = $test_id GROUP BY part_id) r ON r.part_id = c.part_id
    WHERE c.part_id IN (SELECT unnest($parts))
"""


@dataclass(frozen=True)
class _Die:
    """`oddness` is 0 at the median reading of its kind (rejects or good dies), and 1 at either end."""

    wafer: WaferMap
    x: int
    y: int
    site: int
    neighbours: int
    alike: int
    insertions: int
    steady: bool
    fails_test: bool
    value: float | None
    oddness: float

    def distance(self, other: "_Die") -> int:
        return max(abs(self.x - other.x), abs(self.y - other.y))


def choose(cohort: Cohort, bin: int | None, kind: BinKind | None, top: int) -> Finding:
    if bin is None:
        losses = [r for r in bin_counts(cohort, kind or "hard") if r["failed"] and r["bin"] is not None]
        if not losses:
            raise CannotAnswer(f"No die of {cohort.subject} is in a failing bin.")
        bin, kind = losses[0]["bin"], kind or "hard"
    found = study(cohort, bin, kind)
    label = found.names[bin]
    hit = [wafer for wafer in found.maps if (wafer.failed & ~wafer.passed).any()]
    if not hit:
        raise CannotAnswer(f"No die of {cohort.subject} ends as a reject in {label}.")
    hit.sort(key=lambda wafer: -wafer.failed.mean())
    routine = {test["test_id"] for test in routine_failures(cohort)}
    test = next((t for t in failing_tests(cohort, found.kind, bin) if t["test_id"] not in routine), None)
    unit = next((t["unit"] for t in cohort.selection.tests if test and t["test_id"] == test["test_id"]), None)
    rejects, good = _dies(found, hit[:_MOST_WAFERS], test)
    clustered = _clustered(rejects)
    rows: list[Row] = []
    pairs = []
    for die in _representatives(rejects, top, clustered):
        reference = _reference(die, good.get(die.wafer, []))
        pairs.append((die, reference))
        rows.append(_row(len(pairs), "reject", die) | {"bin": bin, "why": _why(die, test, unit)})
        if reference:
            good[die.wafer].remove(reference)
            why = _why_reference(reference, die, test, unit)
            rows.append(_row(len(pairs), "reference", reference) | {"bin": None, "why": why})
    dies = sum(int((wafer.failed & ~wafer.passed).sum()) for wafer in hit)
    places = listing((f"x {die.x}, y {die.y} of {die.wafer.name}" for die, _ in pairs), 5)
    lead = f"For {label} of {found.subject}, send {count(len(pairs), 'die')} to FA: {places}."
    if not all(reference for _, reference in pairs):
        lead += " Not all have a good die on their wafer to serve as a reference."
    else:
        lead += " Each has a good die of its wafer as a reference."
    layout = ", in clusters" if clustered else ", with no clear cluster" * (dies > 1)
    extent = f"The bin holds {count(dies, 'die')} on {count(len(hit), 'wafer')}{layout}."
    if test:
        extent += f" Its main test is {test_label(test)}, failed by {test['dies']:,}."
        if 2 * test["dies"] < test["explained"]:
            extent += " Most fail other tests, so the bin may hold more than one mechanism."
    listed = "".join(map(_line, rows))
    figures = [
        marked_map(
            found, wafer, _marks([pair for pair in pairs if pair[0].wafer is wafer]), "the dies for FA"
        )
        for wafer in list(dict.fromkeys(die.wafer for die, _ in pairs))[:_MOST_DRAWN]
    ]
    caveats = [] if test else ["The datalog names no failing test for this bin, so only the maps were used."]
    summary = paragraphs(f"{lead} {_site_warning(hit)}", extent, listed)
    return Finding(
        summary=summary, rows=[row | cohort.columns for row in rows], figures=figures, caveats=caveats
    )


def _dies(
    found: Study, maps: list[WaferMap], test: Row | None
) -> tuple[list[_Die], dict[WaferMap, list[_Die]]]:
    """The bin's rejects, and each wafer's good dies."""
    rows = found.cohort.rows(
        _DIES.format(kind=found.kind),
        test_id=test["test_id"] if test else -1,
        parts=joined(maps, "part_id").tolist(),
    )
    facts = {row["part_id"]: row for row in rows}
    places = [(wafer, wafer.neighbours()) for wafer in maps]

    def of_kind(passed: bool) -> list[_Die]:
        members = [
            (wafer, index, int(around[0][index]), int(around[1][index]), facts[int(wafer.part_id[index])])
            for wafer, around in places
            for index in np.flatnonzero(wafer.passed if passed else wafer.failed & ~wafer.passed)
        ]
        usual = np.sort([r["value"] for *_, r in members if r["value"] is not None and r["fails"] != passed])

        def oddness(value: float | None) -> float:
            if value is None or not len(usual):
                return 1.0
            return float(
                abs((usual.searchsorted(value) + usual.searchsorted(value, "right")) / len(usual) - 1)
            )

        return [
            _Die(
                wafer, int(wafer.x[at]), int(wafer.y[at]), int(wafer.site[at]), tested, alike,
                row["insertions"], row["bins"] == 1, row["fails"], row["value"], oddness(row["value"]),
            )
            for wafer, at, tested, alike, row in members
        ]  # fmt: skip

    good: dict[WaferMap, list[_Die]] = {}
    for die in of_kind(passed=True):
        good.setdefault(die.wafer, []).append(die)
    return of_kind(passed=False), good


def _clustered(rejects: list[_Die]) -> bool:
    """Whether rejects touch each other well beyond what their wafers' rates would give by chance."""
    rates = {wafer: float(wafer.failed.mean()) for wafer in {die.wafer for die in rejects}}
    touching = sum(die.alike for die in rejects) / 2
    expected = sum(die.neighbours * rates[die.wafer] for die in rejects) / 2
    return bool(touching > expected + 3 * np.sqrt(expected) + 2)


def _representatives(rejects: list[_Die], top: int, clustered: bool) -> list[_Die]:
    """Typical, repeatable failures from inside the clusters, spread over wafers and never side by side."""
    chosen: list[_Die] = []
    left = list(rejects)
    worst = max(float(wafer.failed.mean()) for wafer in {die.wafer for die in rejects})
    mild = {wafer for wafer in {die.wafer for die in rejects} if wafer.failed.mean() < worst / 3}
    while left and len(chosen) < top:
        taken = Counter(die.wafer for die in chosen)

        def rank(die: _Die, taken: Counter[WaferMap] = taken) -> tuple[float, ...]:
            return (
                not die.fails_test,
                not die.steady,
                clustered and die.alike < _CLUSTER_NEIGHBOURS,
                die.wafer in mild,
                any(other.wafer is die.wafer and other.distance(die) < 2 for other in chosen),
                taken[die.wafer],
                die.oddness - clustered * die.alike / 8,
            )

        chosen.append(left.pop(min(range(len(left)), key=lambda index: rank(left[index]))))
    return chosen


def _reference(die: _Die, good: list[_Die]) -> _Die | None:
    """Near, for the same process; but clear of the bin's dies, whose good neighbours may be marginal."""

    def rank(other: _Die) -> tuple[float, ...]:
        doubtful = not other.steady or other.fails_test
        return doubtful, other.distance(die) + 2 * other.alike + 3 * other.oddness + (
            other.site != die.site
        ) / 2

    return min(good, key=rank, default=None)


def _row(pair: int, role: str, die: _Die) -> Row:
    return {"pair": pair, "role": role, **die.wafer.columns, "x": die.x, "y": die.y, "value": die.value}


def _line(row: Row) -> str:
    said = f"x {row['x']}, y {row['y']}: {row['why']}."
    if row["role"] == "reference":
        return f" Reference {said}"
    return (
        f"\n{row['pair']}. Wafer {row['wafer']}, {said}" if row["wafer"] else f"\n{row['pair']}. Die {said}"
    )


def _why(die: _Die, test: Row | None, unit: str | None) -> str:
    reasons = []
    if test and die.fails_test:
        reasons.append(f"fails {test['test']}")
        if die.value is not None:
            typical = ", a typical failing reading" if die.oddness <= 0.5 else ""
            reasons[0] += f" at {quantity(die.value, unit)}{typical}"
    elif test:
        reasons.append(f"is in the bin without failing {test['test']}")
    reasons.append(f"{die.alike or 'none'} of its {count(die.neighbours, 'neighbour')} in the same bin")
    if die.insertions > 1:
        reasons.append("same bin on retest" if die.steady else "changed bin on retest")
    return "; ".join(reasons)


def _why_reference(good: _Die, die: _Die, test: Row | None, unit: str | None) -> str:
    reasons = [f"good, {count(good.distance(die), 'die')} away"]
    if test and good.value is not None:
        reasons.append(f"reads {quantity(good.value, unit)}")
    reasons.append(f"{good.alike or 'none'} of its neighbours in the bin")
    return "; ".join(reasons + ["passed only on retest"] * (not good.steady))


def _marks(pairs: list[tuple[_Die, _Die | None]]) -> list[Row]:
    return [
        {"x": die.x, "y": die.y, "mark": mark}
        for pair in pairs
        for die, mark in zip(pair, ("Send to FA", "Good reference"), strict=True)
        if die
    ]


def _site_warning(maps: list[WaferMap]) -> str:
    """A bin that follows one test site is likelier the probe card than the silicon."""
    sites, failed = joined(maps, "site"), joined(maps, "failed")
    [(site, dies)] = Counter(sites[failed].tolist()).most_common(1)
    share = dies / failed.sum()
    if dies < 10 or share < _ONE_SITE or (sites == site).mean() > 0.55:
        return ""
    return (
        f"But first retest them on another site: {percent(100 * share)} of the bin's dies were on "
        f"site {site}, so the fault may be in the test and not in the dies."
    )
