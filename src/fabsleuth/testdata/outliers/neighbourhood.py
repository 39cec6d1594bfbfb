"""Good dies in a bad neighbourhood (GDBN)."""

import numpy as np

from fabsleuth.core.finding import Row
from fabsleuth.testdata.spatial.maps import WaferMap


def exposed_dies(wafer: WaferMap, least: int) -> list[Row]:
    """The passing dies with at least `least` of their eight neighbours failing.

    A die at the edge has fewer neighbours: it takes the same share of them, but three or more.
    """
    tested, failing = wafer.neighbours()
    exposed = np.flatnonzero(wafer.passed & (8 * failing >= least * tested) & (failing >= min(least, 3)))
    return [
        wafer.columns
        | {"part_id": int(wafer.part_id[die]), "x": int(wafer.x[die]), "y": int(wafer.y[die])}
        | {"failing_neighbours": int(failing[die]), "neighbours": int(tested[die])}
        for die in exposed[np.lexsort((wafer.x[exposed], wafer.y[exposed]))]
    ]
