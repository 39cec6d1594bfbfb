"""Kills, a full disk and loads from two processes: each time the workspace must open, hold whole files only,
and give the clean result when the work is run again.

    python -m benchmarks.faults [--kills 200] [--full-disks 33] [--races 3] [--postgres-kills 0] [--seed 0]

The disk is a small tmpfs where one may be mounted (root on Linux), else a limit on the size of a file.
PostgreSQL is started from the conda folder POSTGRES_PREFIX.
"""

import argparse
import os
import pkgutil
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import fabsleuth
from tests.postgres_server import PASSWORD, running_postgres
from tests.store import crashes, races
from tests.store.scenarios import SCENARIOS

WORKING = ("agent", "diagnosis", "imaging", "knowledge", "reports", "testdata")
DISK_BYTES = 16 << 20


def sound(trial, *arguments):
    try:
        trial(*arguments)
    except Exception:
        traceback.print_exc(limit=-3)
        return False
    return True


def report(what, passed, of):
    if of:
        print(
            f"{what}: {passed} of {of} sound; target all: {'met' if passed == of else 'MISSED'}", flush=True
        )
    return passed == of


def shares(total, names):
    return Counter(names[n % len(names)] for n in range(total)).items()


def kills(folder, total, names, rng, postgres=None):
    passed = 0
    for name, share in shares(total, names):
        trials = crashes.Trials(name, folder / name, postgres=postgres)
        good = sum(sound(trials.kill, rng) for _ in range(share))
        print(f"  {name}: {good} of {share} kills among {trials.steps:,} steps", flush=True)
        passed += good
    return report("Kills on PostgreSQL" if postgres else "Kills", passed, total)


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        yield None
        return
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def run_out_of_room(trials, disk, rng, enough):
    """Leave less room until the work fails, and it must say why. `enough` lists what has sufficed."""
    message = ""
    while not message:
        room = rng.randrange(min(enough))
        trials.reset()
        if disk:
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))
        try:
            _, message = trials.attempt(largest_file=None if disk else room)
        finally:
            if disk:
                (disk / "ballast").unlink()
        trials.check(f"with room for {room:,} bytes", finished=not message)
        enough += [] if message else [room]
    assert all("disk" in line and "full" in line for line in message.splitlines()), (
        f"{trials.name}: {message}"
    )


def full_disks(folder, total, names, rng):
    passed = 0
    with small_disk(folder / "disk") as disk:
        for name, share in shares(total, names):
            trials = crashes.Trials(name, folder / name, disk and disk / "workspace")
            enough = [DISK_BYTES // 8]
            good = sum(sound(run_out_of_room, trials, disk, rng, enough) for _ in range(share))
            print(f"  {name}: {good} of {share}", flush=True)
            passed += good
    return report(f"Full disks ({'tmpfs' if disk else 'RLIMIT_FSIZE'})", passed, total)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for option, default in {
        "kills": 200,
        "postgres-kills": 0,
        "full-disks": 33,
        "races": 3,
        "seed": 0,
    }.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    given = parser.parse_args()
    rng = random.Random(given.seed)
    modules = (module.name for module in pkgutil.walk_packages(fabsleuth.__path__, "fabsleuth."))
    crashes.WARM += ["duckdb", *(name for name in modules if name.split(".")[1] in WORKING)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        met = [
            kills(folder / "kills", given.kills, given.only, rng),
            full_disks(folder / "full", given.full_disks, given.only, rng),
        ]
        if given.postgres_kills:
            names = [name for name in given.only if name != "migration"]
            os.environ["FABSLEUTH_DATABASE__PASSWORD"] = PASSWORD
            with running_postgres() as postgres:
                met.append(kills(folder / "postgres", given.postgres_kills, names, rng, postgres))
        passed = sum(sound(races.race, folder / f"race-{n}", rng, 40) for n in range(given.races))
        met.append(report("Two loaders, a reader and a backup", passed, given.races))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
