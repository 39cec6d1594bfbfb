"""What the tester sees: readings, stop-on-fail, bins and retests."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fabsleuth.evaluation.simulator.plan import FOLLOWING, LotPlan
from fabsleuth.evaluation.simulator.products import CONTACT_BIN, NAMED_TESTS, SITES, Measurement, Product
from fabsleuth.evaluation.simulator.truth import Cause, Counts

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

OUTLIER_TEST = "IDDQ_STRESS"
_POOR_CONTACT = 0.004
_OPEN = -45.0


@dataclass(frozen=True)
class Insertions:
    """One pass over some units. `z` is units × tests, and `stop` the failing test's index or -1."""

    units: Integers
    touchdown: Integers
    site: Integers
    z: Floats
    stop: Integers
    hard_bin: Integers


def program_of(lot: LotPlan) -> list[Measurement]:
    """The product's tests with the limits of the lot's revision."""
    return [test._replace(high=lot.limits.get(test.name, test.high)) for test in lot.product.tests]


def lot_levels(rng: np.random.Generator, lot: LotPlan) -> tuple[Floats, float]:
    """What a lot's wafers share: each test's offset on each site, and the density of defects."""
    tests = len(lot.product.tests)
    offsets = rng.normal(0, 0.18, tests) + rng.normal(0, 0.05, (SITES, tests))
    return offsets, lot.product.defect_rate * rng.lognormal(0, 0.15)


def make_wafer(rng: np.random.Generator, lot: LotPlan, wafer: int, offsets: Floats, defects: float) -> Floats:
    """Every die's true value in every test, in standard deviations."""
    product, tests = lot.product, lot.product.tests
    z = 0.92 * rng.standard_normal((len(product.x), len(tests)))
    z += offsets[product.site - 1] + rng.normal(0, 0.1, len(tests))
    z += np.outer(product.radius**2 - 0.5, 0.5 * np.cos(np.arange(len(tests))))
    z[:, product.index("TPD")] = 0.6 * z[:, product.index("TPD")] - 0.75 * z[:, product.index("FMAX")]
    for index, test in enumerate(tests[:NAMED_TESTS]):
        if test.follows:
            # A lower threshold voltage leaks more; a more negative one switches more slowly.
            z[:, index] += FOLLOWING * lot.etest[test.follows][wafer - 1] * (-1 if test.name == "IDDQ" else 1)

    cause = lot.cause if lot.cause and wafer in lot.cause.wafers else None
    density = defects * rng.lognormal(0, 0.12) * (0.85 + 0.6 * product.radius**6)
    density += cause.loss if cause and cause.kind == "random_defects" else 0
    dead = np.flatnonzero(rng.random(len(z)) < density)
    weights = np.ones(NAMED_TESTS)
    weights[[product.index(name) for name in ("IDDQ", "SRAM_VMIN", "FMAX", "IIL_LEAK")]] = 9, 8, 4, 3
    weights[product.index(OUTLIER_TEST)] = 0
    victims = rng.choice(NAMED_TESTS, len(dead), p=weights / weights.sum())
    z[dead, victims] = np.array([_failing_limit(test) for test in tests[:NAMED_TESTS]])[
        victims
    ] * rng.uniform(1.05, 3, len(dead))
    if cause and cause.test and cause.kind not in ("contact", "limit_change", "etest_shift"):
        _strike(rng, product, cause, z[:, product.index(cause.test)], tests[product.index(cause.test)])
    return z


def probe(rng: np.random.Generator, lot: LotPlan, z: Floats) -> list[Insertions]:
    """Test every die, then once more those that failed continuity."""
    product = lot.product
    poor = _POOR_CONTACT * rng.lognormal(0, 0.3)
    poor += lot.cause.loss if lot.cause and lot.cause.kind == "contact" else 0
    first = insert(rng, lot, z, np.arange(len(z)), product.touchdown, product.site, poor)
    again = first.units[first.hard_bin == CONTACT_BIN]
    return [first, insert(rng, lot, z, again, np.arange(len(again)), product.site[again], 0.05)]


def insert(
    rng: np.random.Generator,
    lot: LotPlan,
    true: Floats,
    units: Integers,
    touchdown: Integers,
    site: Integers,
    poor_contact: float,
) -> Insertions:
    program = program_of(lot)
    z = true[units] + 0.08 * rng.standard_normal((len(units), len(program)))
    z[rng.random(len(units)) < poor_contact, lot.product.index("CONT_IO")] = _OPEN
    low = np.array([-np.inf if test.low is None else test.low for test in program])
    high = np.array([np.inf if test.high is None else test.high for test in program])
    failed = (z < low) | (z > high)
    stop = np.where(failed.any(axis=1), failed.argmax(axis=1), -1)
    hard_bin = np.where(stop < 0, 1, np.array([test.hard_bin for test in program])[stop])
    return Insertions(units, touchdown, site, z, stop, hard_bin)


def last_bins(passes: list[Insertions]) -> Integers:
    first, retest = passes
    bins = first.hard_bin.copy()
    bins[retest.units] = retest.hard_bin
    return bins


def count(wafers: list[list[Insertions]]) -> Counts:
    first = np.concatenate([passes[0].hard_bin for passes in wafers])
    last = np.concatenate([last_bins(passes) for passes in wafers])
    return Counts(
        units=len(first),
        first_good=int((first == 1).sum()),
        final_good=int((last == 1).sum()),
        insertions=sum(len(one.units) for passes in wafers for one in passes),
        hard_bins={number: int(dies) for number, dies in enumerate(np.bincount(last)) if dies},
    )


def _failing_limit(test: Measurement) -> float:
    return test.high if test.high is not None else test.low or 0.0


def _strike(rng: np.random.Generator, product: Product, cause: Cause, z: Floats, test: Measurement) -> None:
    """Fail about `cause.loss` of the dies in `z`: the test cell by an offset, the fab by defects."""
    limit = _failing_limit(test)
    where = product.site == int(cause.name[-1]) if cause.kind == "site" else _region(rng, product, cause)
    rate = min(0.95, cause.loss / where.mean())
    if cause.kind in ("site", "tester", "probe_card"):
        z[where] += limit + np.sign(limit) * NormalDist().inv_cdf(rate)
    else:
        struck = where & (rng.random(len(z)) < rate)
        z[struck] = limit * rng.uniform(1.05, 2, struck.sum())


def _region(rng: np.random.Generator, product: Product, cause: Cause) -> Flags:
    x, y = product.x, product.y
    if cause.pattern == "edge":
        return product.radius > 0.88
    if cause.pattern == "centre":
        return product.radius < 0.38
    if cause.pattern == "reticle":
        return np.asarray((x % 3 == 1) & (y % 3 == 2))
    if cause.pattern == "scratch":
        angle, reach = rng.uniform(0, np.pi), np.ptp(x) / 2
        along = (x - x.mean()) * np.cos(angle) + (y - y.mean()) * np.sin(angle)
        across = (y - y.mean()) * np.cos(angle) - (x - x.mean()) * np.sin(angle)
        arc = reach * rng.uniform(-0.4, 0.4) + rng.uniform(-0.3, 0.3) * along**2 / reach
        return np.asarray((abs(across - arc) < 0.6) & (abs(along) < 0.85 * reach))
    return np.ones(len(x), dtype=bool)
