"""Round wafers with failures planted on them."""

from dataclasses import replace

import numpy as np

from fabsleuth.testdata.spatial.maps import WaferMap


def wafer(rng, chance=lambda x, y, r: 0.0, across=36, background=0.04, lot="L", number=1, order=None):
    """Probed row by row with a 2 × 2 card. `chance` is each die's extra risk; `r` is 1 at the edge."""
    y, x = np.indices((across, across)).reshape(2, -1)
    r = np.hypot(x - (across - 1) / 2, y - (across - 1) / 2) / (across / 2)
    x, y, r = x[r <= 1], y[r <= 1], r[r <= 1]
    failed = rng.random(len(x)) > (1 - background) * (1 - chance(x, y, r))
    bins, site = 1 + failed.astype(int), 1 + x % 2 + 2 * (y % 2)
    turn = np.lexsort((site, x // 2, y // 2)).argsort() if order is None else order
    names = "P", "sort", lot, str(number), str(number)
    return WaferMap(*names, x, y, ~failed, failed, bins, bins, np.arange(len(x)), site, (turn + 0.5) / len(x))


def lot(rng, chance=lambda x, y, r: 0.0, wafers=6, name="L", **options):
    return [wafer(rng, chance, lot=name, number=number + 1, **options) for number in range(wafers)]


def part_of(whole, kept):
    arrays = {name: value for name, value in vars(whole).items() if name in whole.__dataclass_fields__}
    return replace(whole, **{name: value[kept] for name, value in arrays.items() if np.ndim(value)})
