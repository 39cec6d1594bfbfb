"""The pattern on each wafer, where there is enough of the wafer to tell."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fabsleuth.testdata.spatial.classifier import CLASSES, probabilities
from fabsleuth.testdata.spatial.maps import WaferMap

# The fewest dies on a real wafer that the classifier was trained and calibrated on.
SMALLEST_KNOWN = 154


class Pattern(NamedTuple):
    """`name` is a WM-811K class, or None for a partial or tiny map. `second` is the next likeliest."""

    name: str | None
    confidence: float = 0.0
    second: str | None = None


def wafer_patterns(maps: Sequence[WaferMap]) -> list[Pattern]:
    whole = [wafer for wafer in maps if not wafer.limitation]
    found = {}
    for wafer, beliefs in zip(whole, probabilities(wafer.grid() for wafer in whole), strict=True):
        second, best = beliefs.argsort()[-2:]
        found[wafer] = Pattern(CLASSES[best], float(beliefs[best]), CLASSES[second])
    return [found.get(wafer, Pattern(None)) for wafer in maps]


def recurring(maps: Sequence[WaferMap], patterns: Sequence[Pattern]) -> dict[str, list[WaferMap]]:
    """The wafers of each class but `none`, the commonest first."""
    members = defaultdict(list)
    for wafer, pattern in zip(maps, patterns, strict=True):
        if pattern.name not in (None, "none"):
            members[str(pattern.name)].append(wafer)
    return dict(sorted(members.items(), key=lambda item: -len(item[1])))
