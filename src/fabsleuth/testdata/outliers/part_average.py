"""Part average testing (AEC-Q001): passing parts whose readings lie far from those of their peers."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import Cohort, cohorts
from fabsleuth.testdata.parametric import find_measured, id_list
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

Limits = Literal["dynamic", "static"]
Peers = Literal["wafer", "site", "lot"]

FEWEST_PEERS = 30
MOST_REFERENCE_LOTS = 24
# A test that flags more of the good parts than this has several peaks, as a trim code does, not outliers.
_MOST_FLAGGED_PCT = 5
_MOST_READINGS, _MOST_READINGS_ON_TRINO = 2_000_000, 50_000_000

_POPULATIONS = {"wafer": "lot, wafer_key", "site": "lot, wafer_key, site", "lot": "lot"}
_KEY = ("population", "test_id", "pin", "occurrence")
_QUANTILES = {"p10": 0.1, "q1": 0.25, "median": 0.5, "q3": 0.75, "p90": 0.9}

_READINGS = """
    good AS (SELECT part_id, {population} AS population FROM counted WHERE passed),
    readings AS NOT MATERIALIZED (
        SELECT part_id, population, test_id, coalesce(CAST(pin AS VARCHAR), '') AS pin, occurrence,
               CAST(value AS DOUBLE) AS value, CAST(low AS DOUBLE) AS low, CAST(high AS DOUBLE) AS high
        FROM results JOIN good USING (part_id) WHERE value IS NOT NULL {only})"""
_SPREAD = f"""
    SELECT {", ".join(_KEY)}, peers, {", ".join(f"q[{i}] AS {name}" for i, name in enumerate(_QUANTILES, 1))}
    FROM (SELECT {", ".join(_KEY)}, count(*) AS peers, quantile_cont(value, {list(_QUANTILES.values())}) AS q
          FROM readings GROUP BY {", ".join(_KEY)})"""
_OUT = "usable AND (value < pat_low OR value > pat_high)"
# g is the skew of Tukey's g-distribution, a shifted lognormal, read from the outer deciles. Its standard
# error on normal data is 1.62 / √n. Limits that the median itself breaks are placeholders, such as 0 to 0.
_JUDGED = f"""
    shaped AS (
        SELECT *, (q3 - q1) / $iqr_per_sigma AS sigma,
               CASE WHEN p10 < median AND median < p90 THEN ln((p90 - median) / (median - p10)) / 1.2816
                    ELSE 0 END AS g
        FROM spread),
    reach AS (
        SELECT *, $sigmas * sigma AS plain, peers >= {FEWEST_PEERS} AND sigma > 0 AS usable,
               CASE WHEN $skewed AND bend > 1e-6
                    THEN 0.6745 * sigma * (exp(bend * $sigmas) - 1) / sinh(bend * 0.6745)
                    ELSE $sigmas * sigma END AS long
        FROM (SELECT *, least(abs(g), 3) AS bend FROM shaped)),
    judged AS (
        SELECT *,
            greatest(median - CASE WHEN g < 0 THEN long ELSE plain END,
                     CASE WHEN low < median THEN low END) AS pat_low,
            least(median + CASE WHEN g > 0 THEN long ELSE plain END,
                  CASE WHEN high > median THEN high END) AS pat_high
        FROM readings LEFT JOIN reach USING ({", ".join(_KEY)}))
    SELECT test_id, pin, coalesce(usable, false) AS usable, coalesce(peers, 0) AS peers,
           coalesce(abs(g) > greatest(0.15, 4.9 / sqrt(peers)), false) AS is_skewed,
           min(pat_low) AS pat_low, max(pat_high) AS pat_high, count(*) AS readings,
           array_agg(CASE WHEN {_OUT} THEN [part_id, value, pat_low, pat_high, (value - median) / sigma] END)
               FILTER (WHERE {_OUT}) AS outliers
    FROM judged GROUP BY {", ".join(_KEY)}, judged.usable, judged.peers, g
    ORDER BY {", ".join(_KEY)}"""


@dataclass(frozen=True)
class Screen:
    """What part average testing found.

    Attributes:
        dies: A row for each outlier, with its furthest reading; the furthest of all first.
        by_test: The number of outliers of each test.
        tests: How many tests were screened.
        limits: The test's limits in words, if one test was screened.
        set_aside: In words, the tests that were left out for flagging too many.
    """

    rule: str
    dies: list[Row]
    by_test: Counter[str]
    tests: int
    limits: str
    set_aside: str
    caveats: list[str]


def screen(
    lab: Lab, cohort: Cohort, test: str | None = None, limits: Limits = "dynamic", by: Peers = "wafer",
    skewed: bool = False,
) -> Screen:  # fmt: skip
    """Judge each reading of each passing part, pin by pin. Raises CannotAnswer if no test can be."""
    settings = analysis_settings(lab)
    only, width = "", len(cohort.selection.tests)
    if test:
        found = find_measured(cohort, test, most=len(cohort.selection.tests))
        only = f"AND test_id IN ({id_list(measured.test['test_id'] for measured in found)})"
        width = sum(measured.pins or 1 for measured in found)
    params: Row = {
        "sigmas": settings.pat_sigmas,
        "iqr_per_sigma": settings.pat_iqr_per_sigma,
        "skewed": skewed,
    }
    caveats: list[str] = []
    if limits == "dynamic":
        population, spread = f"dense_rank() OVER (ORDER BY {_POPULATIONS[by]})", _SPREAD
        peers = by if cohort.wafers or by == "site" else "lot"
        rule = f"dynamic part average testing per {peers}"
    else:
        population = "coalesce(site, -1)" if by == "site" else "0"
        reference, origin, caveats = _reference(lab, cohort, settings.baseline_lots)
        fixed = reference.arrays(f"WITH {_READINGS.format(population=population, only=only)} {_SPREAD}")
        params |= {name: values.tolist() for name, values in fixed.items()}
        spread = "SELECT " + ", ".join(f"unnest(${name}) AS {name}" for name in fixed)
        rule = f"static part average testing{' per site' * (by == 'site')}, with limits from {origin},"
        if not len(fixed["peers"]):
            raise CannotAnswer(
                f"No passing {cohort.noun} of {origin} has such a reading to set static limits from."
            )
    readings = _READINGS.format(population=population, only=only)
    # A reading's peers are all in its own lot.
    most = _MOST_READINGS_ON_TRINO if cohort.selection.trino else _MOST_READINGS
    judged = [
        replace(cohort, selection=lots).arrays(f"WITH {readings}, spread AS ({spread}), {_JUDGED}", **params)
        for lots in cohort.selection.in_batches(most // (width or 1))
    ]
    groups = {name: np.concatenate([batch[name] for batch in judged]) for name in judged[0]}
    usable = groups["usable"].astype(bool)
    if not usable.any():
        raise CannotAnswer(
            f"Part average testing needs a measured test that varies among at least {FEWEST_PEERS} passing "
            f"{cohort.noun}s, and there is none in {cohort.subject}."
        )
    tests = {
        row["test_id"]: {
            "test": row["name"] or str(row["number"]),
            "number": row["number"],
            "unit": row["unit"],
        }
        for row in cohort.selection.tests
    }
    screened, set_aside = np.unique(groups["test_id"][usable]), ""
    if not test and (unsuited := _unsuited(groups)):
        names = wording.listing(
            (f"{test_label(tests[key])} at {wording.percent(share)}" for key, share in unsuited.items()), 3
        )
        set_aside = (
            f"Some tests were left out for flagging over {_MOST_FLAGGED_PCT} % of their readings, "
            "which points to several peaks, a skew or a site offset rather than outliers: "
            f"{names}. Name such a test to apply it."
        )
        groups = {
            name: values[~np.isin(groups["test_id"], list(unsuited))] for name, values in groups.items()
        }
        screened, usable = np.setdiff1d(screened, list(unsuited)), groups["usable"].astype(bool)
    dies, by_test = _outliers(cohort, groups, tests)
    words = _limits(groups, usable, tests[screened[0]]["unit"]) if len(screened) == 1 else ""
    caveats += _caveats(cohort, groups, tests, skewed)
    if dies and len(screened) > 50:
        caveats.append("The cost adds up over many tests: screen only those that bear on reliability.")
    return Screen(rule + " for skewed data" * skewed, dies, by_test, len(screened), words, set_aside, caveats)


def _reference(lab: Lab, cohort: Cohort, fewest: int) -> tuple[Cohort, str, list[str]]:
    """The lots that static limits come from: the latest others of the product, if there are enough."""

    def narrowed(lots: list[str]) -> Cohort:
        scope = Scope(products=[cohort.product] if cohort.product else [], lots=lots)
        return next(other for other in cohorts(select(lab, scope)) if other.columns == cohort.columns)

    latest = """SELECT lot FROM cohort WHERE lot IS NOT NULL
                GROUP BY lot ORDER BY max(tested_at) DESC NULLS LAST, lot"""
    whole = narrowed([])
    own, every = ([row["lot"] for row in of.rows(latest)] for of in (cohort, whole))
    others = [lot for lot in every if lot not in own]
    if len(others) >= fewest:
        lots = others[:MOST_REFERENCE_LOTS]
        return narrowed(lots), wording.count(len(lots), "other lot"), []
    lots = every[:MOST_REFERENCE_LOTS]
    caveats = [f"Static limits should come from at least {fewest} other lots, so these are provisional."]
    return narrowed(lots), f"the {wording.count(len(lots), 'lot')} loaded" if lots else "these parts", caveats


def _unsuited(groups: dict[str, NDArray[Any]]) -> dict[int, float]:
    """The percentage of its readings that each test flags, where that is too many; the most first."""
    tests, index = np.unique(groups["test_id"], return_inverse=True)
    flagged = np.bincount(index, [0 if found is None else len(found) for found in groups["outliers"]])
    share = 100 * flagged / np.bincount(index, groups["readings"])
    return {
        tests[at]: share[at]
        for at in np.argsort(-share)
        if share[at] > _MOST_FLAGGED_PCT and flagged[at] > 10
    }


def _outliers(
    cohort: Cohort, groups: dict[str, NDArray[Any]], tests: dict[int, Row]
) -> tuple[list[Row], Counter[str]]:
    furthest: dict[int, Row] = {}
    flagged: set[tuple[int, str]] = set()
    for test_id, pin, outliers in zip(groups["test_id"], groups["pin"], groups["outliers"], strict=True):
        for part, value, low, high, sigmas in () if outliers is None else outliers:
            flagged.add((int(part), test_label(tests[test_id])))
            if int(part) not in furthest or abs(sigmas) > abs(furthest[int(part)]["sigmas"]):
                reading = {
                    "pin": pin or None,
                    "value": value,
                    "pat_low": low,
                    "pat_high": high,
                    "sigmas": sigmas,
                }
                furthest[int(part)] = tests[test_id] | reading
    parts = cohort.rows(
        """SELECT part_id, lot, wafer, x, y, site, serial, chip_id, sequence FROM counted
           WHERE part_id IN (SELECT unnest($parts)) ORDER BY part_id""",
        parts=list(furthest) or [-1],
    )
    per_part = Counter(part for part, _ in flagged)
    dies = [part | furthest[part["part_id"]] | {"tests": per_part[part["part_id"]]} for part in parts]
    return sorted(dies, key=lambda die: -abs(die["sigmas"])), Counter(label for _, label in sorted(flagged))


def _limits(groups: dict[str, NDArray[Any]], usable: NDArray[np.bool_], unit: str | None) -> str:
    low, high = (
        wording.quantity(float(np.median(groups[side][usable])), unit) for side in ("pat_low", "pat_high")
    )
    typical = "limits are" if usable.sum() == 1 else f"median of the {usable.sum():,} sets of limits is"
    return f"The {typical} {low} to {high}."


def _caveats(
    cohort: Cohort, groups: dict[str, NDArray[Any]], tests: dict[int, Row], skewed: bool
) -> list[str]:
    def names(chosen: NDArray[Any]) -> str:
        return wording.listing((test_label(tests[key]) for key in np.unique(groups["test_id"][chosen])), 3)

    few, usable = groups["peers"] < FEWEST_PEERS, groups["usable"].astype(bool)
    lopsided = groups["is_skewed"].astype(bool) & np.array(
        [found is not None for found in groups["outliers"]], bool
    )
    caveats = []
    if few.any():
        caveats.append(
            f"Readings with fewer than {FEWEST_PEERS} passing {cohort.noun}s to compare with were not judged "
            f"({groups['readings'][few].sum():,} of {groups['readings'].sum():,})."
        )
    if (flat := ~usable & ~few).any():
        caveats.append(f"Not judged where the middle half of the readings are equal: {names(flat)}.")
    if lopsided.any() and not skewed:
        caveats.append(
            f"The readings of {names(lopsided)} are skewed, so symmetric limits cut into their natural tail. "
            "Limits for skewed data would flag fewer."
        )
    return caveats
