"""Writes a whole simulated lab as the files that a real one would export."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path

import numpy as np

from fabsleuth.evaluation.simulator import jobs as fa
from fabsleuth.evaluation.simulator import testing
from fabsleuth.evaluation.simulator.datalog import Datalog
from fabsleuth.evaluation.simulator.plan import LotPlan, plan_lots, plant
from fabsleuth.evaluation.simulator.products import ETEST, NAMED_TESTS, SITES, make_product
from fabsleuth.evaluation.simulator.truth import Kind, LotTruth, Return, Truth

DEFAULT_CAUSES: tuple[Kind, ...] = (
    "site",
    "chamber",
    "etest_shift",
    "contact",
    "limit_change",
    "reticle",
    "centre",
    "scratch",
    "odd_slots",
    "single_wafer",
)
_ETEST_SITES = 5
_PACKAGED_WAFERS = 2

# A wafer's number, its dies' true values, and which of them passed sort.
Sorted = tuple[int, testing.Floats, testing.Integers]
OnWafer = Callable[[LotPlan, int, list[testing.Insertions]], None]


def write_lab(
    folder: str | PathLike[str],
    seed: int = 0,
    *,
    lots: int = 32,
    wafers: int = 6,
    dies: int = 450,
    tests: int = NAMED_TESTS,
    products: int = 2,
    final_lots: int = 4,
    jobs: int = 80,
    causes: Sequence[Kind] = DEFAULT_CAUSES,
    loss: float | None = None,
    on_wafer: OnWafer = lambda lot, wafer, passes: None,
) -> Truth:
    """Write a synthetic lab under `folder`. The same arguments give the same bytes.

    Args:
        dies: About how many dies a wafer has.
        tests: How many tests a program has; at least the 20 named ones.
        final_lots: How many healthy lots go on to final test.
        jobs: How many closed FA jobs there are. With any, there is also an open return.
        causes: What to plant. Each takes one to three lots of its own, and the rest are healthy.
        loss: The fraction of dies that a cause fails on the wafers it hits; by default 6 to 20 %.
        on_wafer: Is given each sorted wafer's readings, which are too many for the truth to keep.
    """
    root, rng = Path(folder), np.random.default_rng(seed)
    (root / "sort").mkdir(parents=True, exist_ok=True)
    plans, changes = plan_lots(rng, [make_product(n, dies, tests) for n in range(products)], lots, wafers)
    changes += plant(rng, plans, causes, loss)
    healthy = [plan for plan in plans if plan.cause is None]
    packaged = {plan.name for plan in healthy[:final_lots]}
    returned = healthy[0] if jobs and healthy else None

    final: dict[str, LotTruth] = {}
    sort_lots, chips, outlier = {}, [], 0
    for plan in plans:
        outlier = len(plan.product.x) // 3 if plan is returned else outlier
        sort_lots[plan.name], good = _sort(rng, root, plan, outlier if plan is returned else None, on_wafer)
        if plan.name in packaged:
            lot, rows = _final_test(rng, root, plan, good, rescreen=not final)
            final[lot.lot] = lot
            chips += rows

    _write_fab_data(rng, root, plans)
    _write_csv(root / "changes.csv", ["Date", "Area", "Tool", "Description"], map(astuple, sorted(changes)))
    if final:
        families = [(lot.parent, lot.lot, "assembly") for lot in final.values()]
        _write_csv(root / "genealogy.csv", ["Parent Lot", "Child Lot", "Type"], families)
        _write_csv(root / "chip_ids.csv", ["Chip ID", "Lot", "Wafer", "X", "Y"], chips)

    records, customer_return = fa.closed_jobs(rng, plans, jobs), None
    if returned:
        customer_return = _add_return(root, records, returned, outlier)
    if records:
        _write_csv(root / "fa_jobs.csv", list(records[0]), (job.values() for job in records))
    return Truth(root, sort_lots, final, records, customer_return)


def _sort(
    rng: np.random.Generator, root: Path, lot: LotPlan, outlier: int | None, on_wafer: OnWafer
) -> tuple[LotTruth, list[Sorted]]:
    offsets, defects = testing.lot_levels(rng, lot)
    probed, good = {}, []
    with (root / "sort" / f"synthetic_{lot.name}_sort.stdf").open("wb") as file:
        datalog = Datalog(file, lot)
        datalog.start(lot.name, "SORT")
        for wafer in lot.wafers:
            z = testing.make_wafer(rng, lot, wafer, offsets, defects)
            if outlier is not None and wafer == 1:
                z[outlier] = z[outlier].clip(-1.5, 1.5)
                z[outlier, lot.product.index(testing.OUTLIER_TEST)] = 11
            passes = testing.probe(rng, lot, z)
            datalog.wafer(wafer, passes)
            on_wafer(lot, wafer, passes)
            probed[wafer] = [replace(one, z=one.z[:0].copy()) for one in passes]
            if wafer <= _PACKAGED_WAFERS:
                good.append((wafer, z, np.flatnonzero(testing.last_bins(passes) == 1)))
        datalog.finish()
    counts = {wafer: testing.count([passes]) for wafer, passes in probed.items()}
    return replace(_truth(lot, list(probed.values())), wafers=counts), good


def _final_test(
    rng: np.random.Generator, root: Path, parent: LotPlan, good: list[Sorted], rescreen: bool
) -> tuple[LotTruth, list[tuple[object, ...]]]:
    """Package and test the good dies. A rescreen puts the rejects through again, in a file of its own."""
    product = parent.product
    cell = {"tester": "FT01", "load_board": "LB-F1", "facility": parent.equipment["facility"]}
    lot = replace(
        parent, name=f"F{parent.name[1:]}", equipment=cell, tested_at=parent.tested_at + timedelta(days=21)
    )
    chips = [
        (_chip_id(parent, wafer, die), parent.name, wafer, product.x[die], product.y[die])
        for wafer, _, dies in good
        for die in dies
    ]
    order = rng.permutation(len(chips))
    ids = np.array([f"ECID={chip[0]}" for chip in chips], dtype="S")[order]
    z = np.concatenate([values[dies] for _, values, dies in good])[order]
    z[:, 2:] += rng.normal(0, 0.2, z[:, 2:].shape)
    z[rng.random(len(z)) < 0.005, product.index("CONT_VDD")] = -40

    (root / "final").mkdir(exist_ok=True)
    passes, units = [], np.arange(len(z))
    for again, name in enumerate(["final", "rescreen"]):
        turn = np.arange(len(units))
        passes.append(testing.insert(rng, lot, z, units, turn // SITES, 1 + turn % SITES, 0.015))
        if len(units):
            with (root / "final" / f"synthetic_{lot.name}_{name}.stdf").open("wb") as file:
                datalog = Datalog(file, replace(lot, tested_at=lot.tested_at + timedelta(hours=6 * again)))
                datalog.start(lot.name, "FT", rescreen=bool(again))
                datalog.parts(passes[-1], chip_ids=ids[units])
                datalog.finish()
        units = units[(passes[-1].stop >= 0) & rescreen]
    return replace(_truth(lot, [passes]), stage="final", parent=parent.name), list(chips)


def _truth(lot: LotPlan, wafers: list[list[testing.Insertions]]) -> LotTruth:
    return LotTruth(
        lot=lot.name,
        product=lot.product.name,
        stage="sort",
        cause=lot.cause,
        counts=testing.count(wafers),
        wafers={},
        tester=lot.equipment["tester"],
        probe_card=lot.equipment.get("probe_card"),
        facility=lot.equipment["facility"],
        revision=lot.revision,
        tested_at=lot.tested_at,
        fab_tools={step: tool for step, tool in lot.equipment.items() if step in lot.times},
    )


def _chip_id(lot: LotPlan, wafer: int, die: int) -> str:
    return f"{lot.name}-{wafer:02d}-{lot.product.x[die]:03d}-{lot.product.y[die]:03d}"


def _add_return(root: Path, records: list[fa.Job], lot: LotPlan, die: int) -> Return:
    job, mechanism = fa.open_return(records, lot, 1, die)
    precedents = tuple(record["Job ID"] for record in records if record["Mechanism"] == mechanism)
    fa.write_reports(root / "reports", records, mechanism)
    records.append(job)
    place = 1, int(job["X"]), int(job["Y"]), _chip_id(lot, 1, die)
    return Return(
        job["Job ID"], lot.product.name, lot.name, *place, testing.OUTLIER_TEST, mechanism, precedents
    )


def _write_fab_data(rng: np.random.Generator, root: Path, lots: list[LotPlan]) -> None:
    nominal, sigma = np.array([values[:2] for values in ETEST.values()]).T
    readings, moves = [], []
    for lot in lots:
        for wafer in lot.wafers:
            level = np.array([lot.etest[name][wafer - 1] for name in ETEST])
            sites = nominal + sigma * (level + rng.normal(0, 0.35, (_ETEST_SITES, len(ETEST))))
            for site, values in enumerate(sites, 1):
                readings.append((lot.name, wafer, site, *(f"{value:.5g}" for value in values)))
            for step, time in lot.times.items():
                chamber = lot.chambers[step][wafer - 1] if step in lot.chambers else ""
                moves.append(
                    (lot.name, wafer, step, lot.equipment[step], chamber, time + timedelta(minutes=3 * wafer))
                )
    _write_csv(root / "etest.csv", ["Lot", "Wafer", "Site", *ETEST], readings)
    _write_csv(root / "lot_history.csv", ["Lot", "Wafer", "Step", "Tool", "Chamber", "Time"], moves)


def _write_csv(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    with path.with_name(f"synthetic_{path.name}").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
