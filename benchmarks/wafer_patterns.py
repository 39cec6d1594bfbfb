"""Time `classify_wafer_maps` on the real maps of WM-811K, preprocessing included.

The shipped weights were trained on these maps, so accuracy is not measured here: see
training/wafer_patterns.py, which scores networks on lots and products that they never saw.
"""

import time
from pathlib import Path

import numpy as np

from fabsleuth import classify_wafer_maps

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "wafers" / "wm811k.npz"
TARGET = 1000


def main() -> None:
    data = dict(np.load(DATA))
    flats = np.split(data["flat"], data["shapes"].prod(1).cumsum()[:-1])
    maps = [flat.reshape(shape) for flat, shape in zip(flats, data["shapes"], strict=True)][::4]
    start, cpu = time.perf_counter(), time.process_time()
    classify_wafer_maps(maps)
    rate, per_core = len(maps) / (time.perf_counter() - start), len(maps) / (time.process_time() - cpu)
    print(
        f"{len(maps):,} maps, loading the network included: {rate:,.0f} a second "
        f"({per_core:,.0f} a CPU second); target {TARGET:,}: {'met' if rate >= TARGET else 'missed'}"
    )


if __name__ == "__main__":
    main()
