"""Invented FA jobs, a few of their reports, and one open customer return."""

import tomllib
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from fabsleuth.evaluation.simulator.plan import LotPlan, pick

Job = dict[str, str]

_REPORTS = 5


def _phrases() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("jobs.toml").read_text("utf-8"))


def closed_jobs(rng: np.random.Generator, lots: list[LotPlan], count: int) -> list[Job]:
    """Jobs in date order, on lots from before the loaded ones. Every mechanism gets its share."""
    phrases = _phrases()
    kinds = [kind for kind in phrases["kinds"] for _ in range(kind["weight"])]
    days = np.sort(rng.integers(1, 700, count))[::-1]
    jobs = []
    for index, (turn, ago) in enumerate(zip(rng.permutation(count), days, strict=True)):
        kind, product = kinds[turn % len(kinds)], pick(rng, lots).product
        opened = lots[0].tested_at - timedelta(days=int(ago))
        signs = list(kind["signs"])
        if rng.random() < 0.5:
            del signs[rng.integers(len(signs))]
        signs.insert(int(rng.integers(len(signs))), pick(rng, kind["negatives"]))
        point, die, traced = pick(rng, kind["points"]), rng.integers(len(product.x)), rng.random() < 0.6
        stresses = [stress for stress in kind["stresses"] if stress] or [""]
        customers = phrases["customers"]
        jobs.append(
            {
                "Job ID": f"FA-{opened.year}-{index + 1:04d}",
                "Date": opened.date().isoformat(),
                "Status": "Closed",
                "Customer": pick(rng, customers[:-1])
                if point in ("Field", "Customer line")
                else customers[-1],
                "Product": product.name,
                "Package": kind.get("package", product.package),
                "Lot": f"A{99 - ago // 8:03d}",
                "Wafer": str(rng.integers(1, 26)) if traced else "",
                "X": str(product.x[die]) if traced else "",
                "Y": str(product.y[die]) if traced else "",
                "Point of Failure": point,
                "Stress": pick(rng, stresses) if point in ("Qualification", "Burn-in") else "",
                "Summary": pick(rng, kind["summaries"]),
                "Findings": ". ".join(signs) + ".",
                "Mechanism": kind["mechanism"],
                "Root Cause": pick(rng, kind["causes"]),
            }
        )
    return jobs


def open_return(closed: list[Job], lot: LotPlan, wafer: int, die: int) -> tuple[Job, str]:
    """The job, and the mechanism that its analysis would find."""
    phrases = _phrases()
    opened = lot.tested_at + timedelta(days=150)
    job = dict.fromkeys(closed[0], "") | {
        "Job ID": f"FA-{opened.year}-{len(closed) + 1:04d}",
        "Date": opened.date().isoformat(),
        "Status": "Open",
        "Customer": phrases["customers"][0],
        "Product": lot.product.name,
        "Package": lot.product.package,
        "Lot": lot.name,
        "Wafer": str(wafer),
        "X": str(lot.product.x[die]),
        "Y": str(lot.product.y[die]),
        "Point of Failure": "Field",
        "Summary": phrases["open_return"]["summary"],
        "Findings": phrases["open_return"]["findings"],
    }
    return job, phrases["open_return"]["mechanism"]


def write_reports(folder: Path, jobs: list[Job], first: str) -> None:
    """One report each for a few mechanisms, starting with `first`."""
    latest = {job["Mechanism"]: job for job in jobs}
    folder.mkdir(exist_ok=True)
    for job in sorted(latest.values(), key=lambda job: job["Mechanism"] != first)[:_REPORTS]:
        findings = "\n".join(f"- {line}." for line in job["Findings"].rstrip(".").split(". "))
        text = (
            f"# Failure analysis report {job['Job ID']}\n\n"
            "Synthetic report from fabsleuth's simulator.\n\n"
            f"## Background\n\n{job['Summary']}. {job['Customer']} submitted one {job['Product']} in "
            f"{job['Package']} from lot {job['Lot']} on {job['Date']}.\n\n"
            f"## Findings\n\n{findings}\n\n"
            f"## Conclusion\n\nMechanism: {job['Mechanism']}. Root cause: {job['Root Cause']}.\n"
        )
        (folder / f"{job['Job ID']}.md").write_text(text, "utf-8")
