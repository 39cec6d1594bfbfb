"""Generated STDF for the benchmarks, shaped like a real 4-site wafer datalog with limits in every record."""

import os
import struct
import subprocess
import tempfile
import venv
from pathlib import Path

import numpy as np

CACHE = Path(tempfile.gettempdir()) / "fabsleuth-benchmarks"
REAL = Path(__file__).parents[2] / "shared" / "data" / "stdf"
SITES = 4


def _record(kind, sub, body):
    return struct.pack("<HBB", len(body), kind, sub) + body


def _text(text):
    return bytes([len(text)]) + text.encode()


def write_wafers(path, lot, wafers, dies, tests, seed=0, first_wafer=1, brief=False):
    """Write `wafers` x `dies` x `tests` random results. `brief` leaves limits out after the first record."""
    rng = np.random.default_rng(seed)
    centres = 10.0 ** np.random.default_rng(0).uniform(-6, 1, tests)

    def touchdown(full):
        block, places = bytearray(), []
        for site in range(SITES):
            block += _record(5, 10, bytes([1, site]))
        for test, centre in enumerate(centres):
            limits = (
                struct.pack("<Bbbbff", 0x0E, 0, 0, 0, centre * 0.5, centre * 1.5) + _text("V") + bytes(11)
            )
            tail = _text(f"block{test // 20}_parameter_{test}") + b"\0" + limits if full else b""
            for site in range(SITES):
                places.append(len(block) + 10)
                block += _record(15, 10, struct.pack("<IBBBBf", 1000 + test, 1, site, 0, 0xC0, 0) + tail)
        return np.frombuffer(block, np.uint8), np.array(places)

    blocks = [touchdown(True)]
    blocks.append(touchdown(False) if brief else blocks[0])
    started = 1_700_000_000 + seed * 3600
    names = [lot, "BENCH", "tester1", "generated", "program", "A"]
    width = int(dies**0.5) + 1
    partial = path.with_suffix(".part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("wb") as file:
        file.write(_record(0, 10, b"\2\4"))
        mir = struct.pack("<IIB3sHc", started, started, 1, b"P  ", 65535, b" ")
        file.write(_record(1, 10, mir + b"".join(map(_text, names))))
        for wafer in range(first_wafer, first_wafer + wafers):
            file.write(_record(2, 10, struct.pack("<BBI", 1, 255, started + wafer) + _text(str(wafer))))
            for die in range(0, dies, SITES):
                block, places = blocks[die > 0]
                values = rng.normal(1, 0.05, (tests, SITES))
                failing = rng.random(SITES) < 0.08
                culprit = rng.zipf(1.5, SITES) % tests
                values[culprit[failing], np.flatnonzero(failing)] = 2
                measured = (values * centres[:, None]).astype("<f4")
                block[places[:, None] + np.arange(2, 6)] = measured.view(np.uint8).reshape(-1, 4)
                block[places] = (values.ravel() == 2) * 0x80
                file.write(block)
                for site, failed in enumerate(failing.tolist()):
                    y, x = divmod(die + site, width)
                    bin_ = 2 + culprit[site] % 8 if failed else 1
                    prr = struct.pack("<BBBHHHhhI", 1, site, 8 * failed, tests, bin_, bin_, x, y, 900)
                    file.write(_record(5, 20, prr + _text(str(die + site + 1))))
            file.write(_record(2, 20, struct.pack("<BBII", 1, 255, started + wafer, dies)))
        file.write(_record(1, 20, struct.pack("<I", started + 3000)))
    partial.replace(path)


def cached(name, *arguments, **options):
    path = CACHE / name
    if not path.exists():
        write_wafers(path, *arguments, **options)
    return path


def peer_python():
    """A Python that has stdf-convert, in an environment of its own."""
    home = CACHE / "stdf-convert"
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (home / "ready").exists():
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "stdf-convert==0.3.0", "numpy"], check=True)
        (home / "ready").touch()
    return python


def report(what, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{what:62} {figure:30} {target:16} {verdict}".rstrip(), flush=True)
