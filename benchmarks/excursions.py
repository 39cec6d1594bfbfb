"""How often `explain_excursion` ranks the planted cause first, and how often it accuses a healthy lot.

Every lab is simulated, and differs in its number of lots, wafers, dies and causes. Half of the labs lack
the fab tables that their causes do not need. Pass a first seed to try other labs than those reported.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from fabsleuth.core.errors import UsageError
from fabsleuth.evaluation.simulator import KINDS, write_lab
from fabsleuth.workspace import Workspace

# Thresholds were set on seeds below 10,000.
FIRST_SEED, LABS, HEALTHY_A_LAB = 50_000, 64, 3
NEEDS = {
    "etest": {"etest_shift"},
    "lot_history": {"tool", "chamber", "process_change"},
    "changes": {"process_change"},
}
# The kinds of row that can be right. The row must also hold the planted name.
ROW_KINDS = {
    "site": {"site"},
    "probe_card": {"probe_card"},
    "tester": {"tester"},
    "contact": {"contact"},
    "limit_change": {"limit_change"},
    "etest_shift": {"etest"},
    "tool": {"tool"},
    "chamber": {"chamber"},
    "process_change": {"change"},
    "reticle": {"reticle"},
    "edge_ring": {"pattern"},
    "centre": {"pattern"},
    "scratch": {"pattern"},
    "odd_slots": {"slot"},
    "single_wafer": {"wafer"},
    "random_defects": {"defects"},
}


def simulate(folder, seed):
    rng = np.random.default_rng(seed)
    lots = int(rng.integers(8, 25))
    shape = {
        "lots": lots,
        "products": 1 + int(lots >= 20 and rng.random() < 0.5),
        "wafers": int(rng.choice([4, 6, 8])),
        "dies": int(rng.choice([300, 450, 700])),
    }
    first = KINDS[seed % len(KINDS)]
    others = [kind for kind in rng.permutation(KINDS).tolist() if kind != first]
    causes = [first, *others[: lots // 7]]
    while True:
        try:
            truth = write_lab(folder, seed, final_lots=0, jobs=0, causes=causes, **shape)
            break
        except UsageError:
            causes.pop()
    for table, kinds in NEEDS.items():
        if not kinds & set(causes) and rng.random() < 0.5:
            (folder / f"synthetic_{table}.csv").unlink()
    return truth, rng


def main(first_seed=FIRST_SEED, labs=LABS):
    os.environ["FABSLEUTH_SEARCH__EMBEDDER"] = "none"
    planted, right, healthy, alarms, sure, sure_right = Counter(), Counter(), 0, 0, 0, 0
    for seed in range(first_seed, first_seed + labs):
        with tempfile.TemporaryDirectory() as temp, Workspace(Path(temp) / "workspace") as workspace:
            truth, rng = simulate(Path(temp) / "files", seed)
            workspace.ingest(truth.folder)
            # One lot for each cause, so that those that hit three lots do not count three times.
            hit = {lot.cause.kind: lot for lot in rng.permutation(list(truth.lots.values())) if lot.cause}
            for lot in [*hit.values(), *rng.permutation(truth.healthy)[:HEALTHY_A_LAB]]:
                finding = workspace.tool("explain_excursion", lot=lot.lot)
                top, cause = finding.rows[0], lot.cause
                if cause is None:
                    correct = not finding.causes
                    healthy, alarms = healthy + 1, alarms + (not correct)
                else:
                    correct = top.get("kind") in ROW_KINDS[cause.kind] and cause.name in top["cause"]
                    planted[cause.kind] += 1
                    right[cause.kind] += correct
                if top.get("confidence") in ("strong", "likely"):
                    sure, sure_right = sure + 1, sure_right + correct
                if not correct:
                    wanted = f"{cause.kind}: {cause.name}" if cause else "healthy"
                    print(f"seed {seed}, {lot.lot} ({wanted}): {finding.causes[:2] or 'nothing stands out'}")

    print("\n" + ", ".join(f"{kind} {right[kind]}/{planted[kind]}" for kind in KINDS))
    accuracy, alarm_rate = 100 * right.total() / planted.total(), 100 * alarms / healthy
    met = {True: "met", False: "missed"}
    print(f"Top cause right: {accuracy:.1f} % of {planted.total()}; target 90 %: {met[accuracy >= 90]}")
    print(f"False alarms: {alarm_rate:.1f} % of {healthy} healthy lots; target 5 %: {met[alarm_rate <= 5]}")
    print(f"Top causes called strong or likely that are right: {100 * sure_right / sure:.1f} % of {sure}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
