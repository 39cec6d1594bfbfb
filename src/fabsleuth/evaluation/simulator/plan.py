"""Which lot goes where and when, and which cause it suffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from fabsleuth.core.errors import UsageError
from fabsleuth.evaluation.simulator.products import ETEST, SITES, Product
from fabsleuth.evaluation.simulator.truth import Cause, Kind

T = TypeVar("T")

_ROUTE = {
    "GATE_OXIDE": ["FURN01", "FURN02"],
    "POLY_LITHO": ["SCAN01", "SCAN02", "SCAN03"],
    "POLY_ETCH": ["ETCH01", "ETCH02", "ETCH03"],
    "SD_IMPLANT": ["IMP01", "IMP02"],
    "ILD_CMP": ["CMP01", "CMP02", "CMP03"],
    "M1_DEPOSITION": ["PVD01", "PVD02", "PVD03"],
    "PASSIVATION": ["CVD01", "CVD02"],
}
_CHAMBERED = ("POLY_ETCH", "M1_DEPOSITION")
_CELL = {
    "tester": ["T01", "T02", "T03"],
    "probe_card": ["PC-11", "PC-12", "PC-13", "PC-14"],
    "load_board": ["LB-1", "LB-2"],
    "facility": ["OSAT-A", "OSAT-B"],
}
_ROUTINE_CHANGES = [
    ("GATE_OXIDE", "Quartz tube replaced at scheduled maintenance"),
    ("POLY_LITHO", "New photoresist batch released"),
    ("POLY_ETCH", "Focus ring replaced"),
    ("M1_DEPOSITION", "Sputter target changed"),
    ("PASSIVATION", "Software upgrade"),
]
_LOTS_HIT: dict[Kind, int] = {
    "probe_card": 3,
    "tester": 3,
    "tool": 3,
    "chamber": 3,
    "process_change": 3,
    "limit_change": 2,
}
# These last from a date on, so they take a product's last lots.
_LASTING = ("limit_change", "process_change")
_START = datetime(2026, 3, 2, 6)
# How many standard deviations a test moves for each one of the e-test parameter that it follows.
FOLLOWING = 0.35


@dataclass
class LotPlan:
    """`equipment` maps each process step and part of the test cell to what the lot ran on.

    `etest` holds each parameter's level on each wafer, and `limits` a test's changed high limit,
    both in standard deviations.
    """

    name: str
    product: Product
    wafers: tuple[int, ...]
    equipment: dict[str, str]
    chambers: dict[str, list[str]]
    times: dict[str, datetime]
    tested_at: datetime
    etest: dict[str, Any]
    revision: str = "A"
    limits: dict[str, float] = field(default_factory=dict)
    cause: Cause | None = None


@dataclass(frozen=True, order=True)
class Change:
    time: datetime
    area: str
    tool: str
    description: str


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def plan_lots(
    rng: np.random.Generator, products: list[Product], count: int, wafers: int
) -> tuple[list[LotPlan], list[Change]]:
    """Healthy lots four days apart, and routine changes that harm nothing."""
    lots = []
    for index in range(count):
        start = _START + timedelta(days=4 * index)
        times = [start + timedelta(days=5 * step, minutes=int(rng.integers(2000))) for step in range(9)]
        levels = {name: rng.normal(0, 0.85) + rng.normal(0, 0.5, wafers) for name in ETEST}
        levels["IDSAT_N"] = 0.9 * levels["IDSAT_N"] - 0.4 * levels["VTH_N"]
        lot = LotPlan(
            name=f"A{101 + index}",
            product=products[index % len(products)],
            wafers=tuple(range(1, wafers + 1)),
            equipment={name: pick(rng, options) for name, options in (_ROUTE | _CELL).items()},
            chambers={step: ["AB"[n % 2] for n in rng.permutation(wafers)] for step in _CHAMBERED},
            times=dict(zip(_ROUTE, times, strict=False)),
            tested_at=times[-1],
            etest=levels,
        )
        if index >= count // 2:
            lot.revision, lot.limits = "B", {"VIH": 5.0}
        lots.append(lot)
    changes = [
        Change(pick(rng, lots).times[step] - timedelta(days=2), step, pick(rng, _ROUTE[step]), description)
        for step, description in _ROUTINE_CHANGES
    ]
    released = lots[count // 2].tested_at - timedelta(days=1)
    return lots, [*changes, Change(released, "TEST", "", "Program revision B: VIH high limit relaxed")]


def plant(
    rng: np.random.Generator, lots: list[LotPlan], kinds: Sequence[Kind], loss: float | None
) -> list[Change]:
    """Give each cause lots of its own, all of one product, and return the changes that this makes."""
    changes = []
    for kind in sorted(kinds, key=lambda kind: kind not in _LASTING):
        hit = _choose_lots(rng, lots, kind)
        size = loss or rng.uniform(0.06, 0.2)
        name, test, pattern = _choose_fault(rng, kind, hit[0].product)
        if kind in ("tool", "chamber", "process_change", "tester", "probe_card"):
            place, bad = _choose_equipment(rng, kind)
            _route_through(lots, hit, place, bad, earlier_too=kind == "process_change" or rng.random() < 0.5)
            name = f"{bad} chamber B" if kind == "chamber" else bad
            if kind == "process_change":
                name = "Polish pressure raised from 3.0 to 3.6 psi"
                changes.append(Change(hit[0].times[place] - timedelta(days=1), place, bad, name))
        if kind == "limit_change":
            description = f"Program revision C: {test} high limit tightened"
            changes.append(Change(hit[0].tested_at - timedelta(days=1), "TEST", "", description))
        for lot in hit:
            hard_bin = lot.product.tests[lot.product.index(test)].hard_bin if test else None
            wafers = _choose_wafers(rng, kind, lot)
            named = f"wafer {wafers[0]}" if kind == "single_wafer" else name
            lot.cause = Cause(kind, named, test, hard_bin, wafers, size * rng.uniform(0.85, 1.15), pattern)
            _apply_to_plan(lot, lot.cause)
    return changes


def _choose_lots(rng: np.random.Generator, lots: list[LotPlan], kind: Kind) -> list[LotPlan]:
    wanted = _LOTS_HIT.get(kind, 1)
    by_product: dict[str, list[LotPlan]] = {}
    for lot in lots:
        by_product.setdefault(lot.product.name, []).append(lot)
    pools = [own[-wanted:] if kind in _LASTING else own for own in by_product.values()]
    free = max(([lot for lot in pool if lot.cause is None] for pool in pools), key=len)
    if len(free) < wanted:
        raise UsageError(f"There are too few lots to plant {kind}, which needs {wanted} of one product.")
    return [free[index] for index in sorted(rng.choice(len(free), wanted, replace=False))]


def _choose_fault(rng: np.random.Generator, kind: Kind, product: Product) -> tuple[str, str | None, Any]:
    """The cause's name, the test that it fails and its pattern on the wafer."""
    if kind == "etest_shift":
        parameter, test = pick(
            rng, sorted((test.follows, test.name) for test in product.tests if test.follows)
        )
        return parameter, test, None
    if kind == "limit_change":
        name = pick(rng, ["IDD_ACTIVE", "TPD", "ADC_INL"])
        return name, name, None
    in_fab = pick(rng, ["SRAM_VMIN", "SRAM_RETENTION", "TPD", "IDD_ACTIVE", "ADC_INL", "IIH_LEAK"])
    faults: dict[Kind, tuple[str, str | None, Any]] = {
        "site": (f"site {rng.integers(SITES) + 1}", pick(rng, ["VOH", "VREF", "LDO_VOUT"]), None),
        "probe_card": ("", "IIL_LEAK", None),
        "tester": ("", pick(rng, ["VREF", "ADC_OFFSET", "VOH"]), None),
        "contact": ("contact", "CONT_IO", None),
        "tool": ("", in_fab, pick(rng, ["edge", "centre", None])),
        "chamber": ("", "SRAM_VMIN", "edge"),
        "process_change": ("", in_fab, pick(rng, ["centre", None])),
        "reticle": ("reticle", in_fab, "reticle"),
        "edge_ring": ("edge", in_fab, "edge"),
        "centre": ("centre", in_fab, "centre"),
        "scratch": ("scratch", in_fab, "scratch"),
        "odd_slots": ("odd slots", in_fab, None),
        "single_wafer": ("", in_fab, None),
        "random_defects": ("random defects", None, None),
    }
    return faults[kind]


def _choose_equipment(rng: np.random.Generator, kind: Kind) -> tuple[str, str]:
    if kind == "chamber":
        return "POLY_ETCH", "ETCH02"
    steps = {"tool": pick(rng, ["POLY_LITHO", "M1_DEPOSITION", "PASSIVATION"]), "process_change": "ILD_CMP"}
    place = steps.get(kind, kind)
    return place, pick(rng, (_ROUTE | _CELL)[place])


def _route_through(lots: list[LotPlan], hit: list[LotPlan], place: str, bad: str, earlier_too: bool) -> None:
    """Send the hit lots through `bad`, and no others but, if it was once good, those before them."""
    others = [name for name in (_ROUTE | _CELL)[place] if name != bad]
    names = {lot.name for lot in hit}
    for index, lot in enumerate(lots):
        if lot.name in names:
            lot.equipment[place] = bad
        elif lot.equipment[place] == bad and not (earlier_too and lot.tested_at < hit[0].tested_at):
            lot.equipment[place] = others[index // 2 % len(others)]


def _choose_wafers(rng: np.random.Generator, kind: Kind, lot: LotPlan) -> tuple[int, ...]:
    if kind == "chamber":
        return tuple(wafer for wafer in lot.wafers if lot.chambers["POLY_ETCH"][wafer - 1] == "B")
    if kind == "odd_slots":
        return lot.wafers[::2]
    if kind == "scratch":
        return tuple(sorted({pick(rng, lot.wafers), pick(rng, lot.wafers)}))
    return (pick(rng, lot.wafers),) if kind == "single_wafer" else lot.wafers


def _apply_to_plan(lot: LotPlan, cause: Cause) -> None:
    if cause.kind == "limit_change":
        lot.revision = "C"
        lot.limits = lot.limits | {cause.name: NormalDist().inv_cdf(1 - cause.loss)}
    elif cause.kind == "etest_shift":
        sign = -1 if cause.name.startswith("VTH") else 1
        shift = sign * (3.5 + NormalDist().inv_cdf(cause.loss)) / FOLLOWING
        lot.etest[cause.name] += shift - lot.etest[cause.name].mean()
        lot.etest["IDSAT_N"] -= 0.4 * shift * (cause.name == "VTH_N")
