"""Variance components by the analysis-of-variance method for unbalanced data (Henderson's method 1)."""

import numpy as np
from numpy.typing import NDArray

from fabsleuth.testdata.stats.screening import Floats

Codes = NDArray[np.intp]


def components(
    sizes: Floats, means: Floats, squares: Floats, lots: Codes, wafers: Codes, sites: Codes
) -> dict[str, float | None]:
    """Variance between lots, between wafers, between sites and within, from a cell for each wafer and site.

    Wafers are nested in lots. The same sites serve every wafer, so they are crossed with both, and
    their offsets are taken out first. A component that the layout cannot show is None, and a
    negative estimate is 0.

    Args:
        sizes: The number of values in each cell.
        means: Their mean.
        squares: Their sum of squares about that mean.
        lots: Each cell's lot, numbered from 0 with no gaps, as are the others.
        wafers: Its wafer, numbered across all lots.
        sites: Its site.
    """

    def mean_of(values: Floats, codes: Codes) -> Floats:
        return (np.bincount(codes, sizes * values) / np.bincount(codes, sizes))[codes]

    total = sizes.sum()
    n_lots, n_wafers, n_sites = (int(codes.max()) + 1 for codes in (lots, wafers, sites))
    offsets = np.zeros(len(means))
    for _ in range(20):
        offsets = mean_of(means - mean_of(means - offsets, wafers), sites)
    level = means - offsets
    of_wafer, of_lot = mean_of(level, wafers), mean_of(level, lots)

    freedom = total - n_wafers - (n_sites - 1)
    within = (squares.sum() + sizes @ (level - of_wafer) ** 2) / freedom if freedom > 0 else 0.0
    in_wafer, in_lot = np.bincount(wafers, sizes)[wafers], np.bincount(lots, sizes)[lots]

    site = wafer = lot = None
    if n_sites > 1 and (weight := total - sizes @ (sizes / in_wafer)) > 0:
        explained = sizes @ (offsets - mean_of(offsets, wafers)) ** 2
        site = (explained - (n_sites - 1) * within) / weight
    nesting = sizes @ (in_wafer / in_lot)
    if n_wafers > n_lots:
        wafer = (sizes @ (of_wafer - of_lot) ** 2 - (n_wafers - n_lots) * within) / (total - nesting)
    if n_lots > 1:
        between = sizes @ (of_lot - sizes @ level / total) ** 2 - (n_lots - 1) * within
        lot = (between - (nesting - sizes @ in_wafer / total) * (wafer or 0)) / (
            total - sizes @ in_lot / total
        )
    found = {"lot": lot, "wafer": wafer, "site": site, "within": within if freedom > 0 else None}
    return {name: None if value is None else max(0.0, float(value)) for name, value in found.items()}
