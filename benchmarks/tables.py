"""How fast large tables and ATDF load, and how the e-test screens behave when there is nothing to find."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fabsleuth import Workspace
from fabsleuth.evaluation.simulator import write_lab

CACHE = Path(tempfile.gettempdir()) / "fabsleuth-table-benchmark"
# The project sets no figure for these, so the target is this script's own.
TARGET_VALUES_A_SECOND = 500_000
SEEDS = range(300, 316)


def write(name, columns, **options):
    pyarrow.csv.write_csv(pa.table(columns), CACHE / name, pyarrow.csv.WriteOptions(**options))


def readings(rng, rows, tests):
    return {f"T{n} (mA)": rng.normal(10, 1, rows).round(4) for n in range(tests)}


def dies(rows):
    die = np.arange(rows)
    return {
        "Lot": ["A1"] * rows,
        "Wafer": die // 400,
        "X": die % 20,
        "Y": die // 20 % 20,
        "Bin": 1 + (die % 31 == 0),
    }


def make_inputs():
    CACHE.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    write("wide.csv", dies(10_000) | readings(rng, 10_000, 1_000))
    write("20000-tests.csv", dies(400) | readings(rng, 400, 20_000))
    row = np.arange(2_000_000)
    tests = {
        "Test": [f"T{n}" for n in row % 200],
        "Value": rng.normal(size=len(row)).round(4),
        "High": row * 0 + 4,
    }
    write("long.csv", {"Lot": ["A1"] * len(row), "Part ID": row // 200} | tests)
    site = np.arange(22_500)
    places = {"Lot": [f"L{n}" for n in site // 225], "Wafer": site // 9 % 25 + 1, "Site": site % 9}
    write("etest.csv", places | readings(rng, len(site), 100))
    (CACHE / "decimal-commas.csv").write_text(
        (CACHE / "etest.csv").read_text().replace(",", ";").replace(".", ",")
    )
    with (CACHE / "log.atdf").open("w") as file:
        file.write("FAR:A|4|2|U\nMIR:A1|P\n")
        for part, values in enumerate(rng.normal(10, 1, (5_000, 200))):
            results = "".join(
                f"PTR:{n}|1|1|{value:.4f}|P||T{n}|||mA|1|20\n" for n, value in enumerate(values)
            )
            file.write(f"PIR:1|1\n{results}PRR:1|1|{part}|200|P|1\n")
        file.write("MRR:\n")


def load_speeds():
    values = {"wide.csv": 10e6, "20000-tests.csv": 8e6, "long.csv": 2e6, "etest.csv": 2.25e6}
    for name, size in (values | {"decimal-commas.csv": 2.25e6, "log.atdf": 1e6}).items():
        with tempfile.TemporaryDirectory() as folder, Workspace(folder) as workspace:
            wall, cpu = time.perf_counter(), time.process_time()
            [loaded] = workspace.ingest(CACHE / name).files
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            assert loaded.status == "added", loaded.message
            met = "met" if size / wall >= TARGET_VALUES_A_SECOND else "missed"
            print(
                f"{name}: {size:,.0f} values in {wall:.1f} s ({cpu:.1f} s of CPU), "
                f"{size / wall:,.0f} a second; "
                f"target {TARGET_VALUES_A_SECOND:,}: {met}"
            )


def screens():
    """On simulated labs in which only one lot has an e-test shift."""
    found = alarms = healthy = relations = screened = 0
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder, Workspace(Path(folder) / "workspace") as workspace:
            truth = write_lab(Path(folder) / "files", seed=seed, jobs=0, final_lots=0)
            workspace.ingest(truth.folder)
            [shifted] = truth.with_cause("etest_shift")
            for lot in [shifted, *truth.healthy]:
                abnormal = workspace.tool("etest_summary", lots=lot.lot).verdicts[0].value == "abnormal"
                found, alarms = (
                    found + (abnormal and lot is shifted),
                    alarms + (abnormal and lot is not shifted),
                )
            healthy += len(truth.healthy)
            # Contact failures are drawn without regard to e-test.
            for verdict in workspace.tool("etest_correlation", bin=2, top=1).verdicts:
                relations, screened = relations + (verdict.value == "significant"), screened + 1
    for what, hits, size, met, target in [
        (
            "Shifted lots that etest_summary flags",
            found,
            len(SEEDS),
            found >= 0.9 * len(SEEDS),
            "90 % or more",
        ),
        ("Healthy lots that it flags", alarms, healthy, alarms <= 0.05 * healthy, "5 % or less"),
        (
            "Screens of an unrelated bin with a finding",
            relations,
            screened,
            relations <= 0.05 * screened,
            "5 % or less",
        ),
    ]:
        print(f"{what}: {hits} of {size}; target {target}: {'met' if met else 'missed'}")


if __name__ == "__main__":
    if not (CACHE / "log.atdf").exists():
        make_inputs()
    load_speeds()
    screens()
