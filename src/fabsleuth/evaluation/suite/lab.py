"""The benchmark's lab: the simulator's files, with X-rays, procedures and a few one-off jobs."""

import csv
import tomllib
from importlib.resources import files
from pathlib import Path
from statistics import median
from string import Template
from typing import Any

import numpy as np

from fabsleuth.evaluation.simulator import DEFAULT_CAUSES, Truth, write_lab
from fabsleuth.evaluation.simulator.plan import pick
from fabsleuth.evaluation.simulator.xrays import draw_xray
from fabsleuth.evaluation.suite.key import Figure, Key, planted_names
from fabsleuth.evaluation.suite.ledger import Ledger

# Points of void share. A void's blurred outline can be drawn a pixel further in or out.
VOID_TOLERANCE = 2.0


def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text("utf-8"))


def write(folder: Path, seed: int) -> Key:
    """Write the lab, and return the key to it."""
    ledger, extras, rng = Ledger(), read_data("lab.toml"), np.random.default_rng([seed, 1])
    causes = (*DEFAULT_CAUSES, "tool", "probe_card")
    truth = write_lab(
        folder, seed, lots=40, dies=360, jobs=300, causes=causes, loss=0.12, on_wafer=ledger.add
    )
    names = planted_names(truth) | _lot_names(rng, truth) | _job_names(rng, truth, extras["spellings"])
    for name, options in extras["facts"].items():
        fact = pick(rng, options)
        names[name] = fact if isinstance(fact, str) else Figure(fact)
    names |= {name: Figure(pick(rng, options), "%") for name, options in extras["percentages"].items()}
    names |= _draw_images(rng, folder / "xrays", extras["images"])
    names |= _add_jobs(rng, truth, extras["jobs"], names)
    key = Key(ledger.sql, truth, names)
    (folder / "documents").mkdir(exist_ok=True)
    for name, text in extras["documents"].items():
        marked = f"{key.prose(text)}\nSynthetic document from fabsleuth's simulator.\n"
        (folder / "documents" / name).write_text(marked, "utf-8")
    return key


def _lot_names(rng: np.random.Generator, truth: Truth) -> dict[str, str]:
    """`a` to `d` are plainly normal: healthy lots that yield about their product's median."""
    usual = {
        product: median(lot.counts.yield_pct for lot in truth.healthy if lot.product == product)
        for product in {lot.product for lot in truth.healthy}
    }
    typical = sorted(truth.healthy, key=lambda lot: abs(lot.counts.yield_pct - usual[lot.product]))[:8]
    names = {name: typical[index].lot for name, index in zip("abcd", rng.permutation(8), strict=False)}
    testers = {lot.tester for lot in truth.lots.values()} - {truth.lots[names["d"]].tester}
    return names | {
        "d_other_tester": pick(rng, sorted(testers)),
        "chamber_first": truth.with_cause("chamber")[0].lot,
        "tool_first": truth.with_cause("tool")[0].lot,
        "ft_yield": Figure(next(iter(truth.final_lots.values())).counts.yield_pct, "%"),
        "no_lot": f"A{rng.integers(150, 200)}",
        "far_lot": f"K{rng.integers(1000, 10000)}",
    }


def _job_names(rng: np.random.Generator, truth: Truth, spellings: dict[str, str]) -> dict[str, str]:
    returns = [job for job in truth.jobs if job["Point of Failure"] == "Field" and job["Root Cause"]]
    names = {"no_job": f"FA-2025-{rng.integers(600, 900):04d}"}
    for name, index in zip(("job", "other_job"), rng.permutation(len(returns)), strict=False):
        job = returns[index]
        mechanism = job["Mechanism"]
        alike = [one["Job ID"] for one in truth.jobs if one["Mechanism"] == mechanism and one is not job]
        names |= {
            name: job["Job ID"],
            f"{name}_lot": job["Lot"],
            f"{name}_customer": f"{job['Customer']}|{job['Customer'].split()[0]}",
            f"{name}_mechanism": f"{mechanism}|{spellings.get(mechanism, '')}".rstrip("|"),
            f"{name}_like": "|".join(alike),
        }
    return names


def _draw_images(rng: np.random.Generator, folder: Path, images: dict[str, list[Any]]) -> dict[str, str]:
    names: dict[str, str] = {}
    shares: dict[str, float] = {}
    unused, *serials = 1000 + rng.choice(9000, len(images) + 1, replace=False)
    for (name, (joint, least, most)), serial in zip(images.items(), serials, strict=True):
        path = folder / f"{joint}_{serial}.png"
        shares[name] = draw_xray(rng, path, joint, rng.uniform(least, most))
        names |= {
            name: path.name,
            f"{name}_stem": path.stem,
            f"{name}_voids": Figure(shares[name], "%", VOID_TOLERANCE),
            f"{name}_solder": Figure(100 - shares[name], "%", VOID_TOLERANCE),
        }
    worst = max(shares, key=shares.__getitem__)
    return names | {
        "worst_image": names[f"{worst}_stem"],
        "worst_image_voids": names[f"{worst}_voids"],
        "no_image": f"bga_{unused}.png",
    }


def _add_jobs(
    rng: np.random.Generator, truth: Truth, jobs: dict[str, dict[str, str]], names: dict[str, str]
) -> dict[str, str]:
    """Append the one-off jobs to the export and to the truth, and return their ids."""
    added = {}
    for (name, fields), number in zip(jobs.items(), 400 + rng.permutation(100), strict=False):
        added[name] = (
            dict.fromkeys(truth.jobs[0], "")
            | {"Job ID": f"FA-2023-{number:04d}", "Date": f"2023-{rng.integers(1, 13):02d}-14"}
            | {"Status": "Closed", "Point of Failure": "Field"}
            | {column: Template(text).substitute(names) for column, text in fields.items()}
        )
    truth.jobs.extend(added.values())
    with (truth.folder / "synthetic_fa_jobs.csv").open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(job.values() for job in added.values())
    return {name: job["Job ID"] for name, job in added.items()}
