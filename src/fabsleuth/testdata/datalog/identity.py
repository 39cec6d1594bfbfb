"""What, in one datalog, says that two insertions are of the same unit. `merge.sql` uses it across files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SAME_SERIAL = 1
SAME_PLACE = 2
NO_COORDINATE = -(1 << 31)

# What testers write when no prober tells them where the part is.
_PLACEHOLDERS = {(0, 0), (-1, -1), (32767, 32767), (-32767, -32767)}
_MOST_PROBES_OF_ONE_DIE = 4


def located(
    x: NDArray[Any], y: NDArray[Any], site: NDArray[Any], supersedes: NDArray[Any], on_wafer: bool
) -> NDArray[np.bool_]:
    """Which parts of one wafer or lot have coordinates that identify a die."""
    given: NDArray[np.bool_] = (x != NO_COORDINATE) & (y != NO_COORDINATE)
    if not given.any():
        return given
    # A flagged retest repeats a place for a stated reason, so it is no sign of false coordinates.
    unflagged = given & (supersedes == 0)
    sample = unflagged if unflagged.any() else given
    parts = int(sample.sum())
    places = _distinct(x[sample] << 32 | y[sample] & 0xFFFFFFFF)
    placeholder = places == 1 and (x[sample][0], y[sample][0]) in _PLACEHOLDERS
    if on_wafer:
        false = placeholder and parts > _MOST_PROBES_OF_ONE_DIE
    else:
        # A handler may report a socket's or a tray's position, which comes round again and again.
        false = placeholder or (places < parts and (places <= _distinct(site[sample]) or places * 2 <= parts))
    return given & (not false)


def origins(serials: Sequence[str | None], supersedes: NDArray[Any], lot: NDArray[Any]) -> NDArray[np.int64]:
    """For each part, the row of the first insertion of the part id that it supersedes, or its own."""
    origin = np.arange(len(serials))
    latest: dict[tuple[int, str], int] = {}
    for row, (serial, flag, group) in enumerate(zip(serials, supersedes.tolist(), lot.tolist(), strict=True)):
        if serial:
            if flag & SAME_SERIAL:
                origin[row] = latest.get((group, serial), row)
            latest[group, serial] = int(origin[row])
    return origin


def _distinct(values: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + 1
