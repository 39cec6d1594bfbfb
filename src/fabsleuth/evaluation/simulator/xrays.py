"""Top-down X-rays of solder joints whose void shares are known to the pixel."""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from fabsleuth.evaluation.simulator.testing import Flags, Floats

Joint = Literal["bga", "pad", "die"]

_SIZE = 384
_X = np.arange(_SIZE) - (_SIZE - 1) / 2
_Y = _X[:, None]


def draw_xray(rng: np.random.Generator, path: Path, joint: Joint, void_pct: float) -> float:
    """Write a PNG whose worst region is about `void_pct` void, and return that region's exact share."""
    attenuation, region, void = _balls(rng, void_pct) if joint == "bga" else _pad(rng, void_pct, joint)
    board = 0.25 + 0.08 * (abs((_Y + rng.uniform(0, 50)) % 53) < 4) + 0.06 * (abs(_X % 71) < 3)
    board += 0.02 * np.sin(_X / 40 + rng.uniform(0, 7)) * np.sin(_Y / 55 + rng.uniform(0, 7))
    level = gaussian_filter(np.exp(-attenuation - board), 0.9)
    grey: NDArray[np.uint8] = (rng.poisson(2500 * level) * (290 / 2500)).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey).save(path)
    return float(100 * void.sum() / region.sum())


def _squared_distance(x: float, y: float) -> Floats:
    return np.asarray((_X - x) ** 2 + (_Y - y) ** 2)


def _chord(x: float, y: float, radius: float) -> Floats:
    """Half the path of a ray through a sphere."""
    return np.asarray(np.sqrt((radius**2 - _squared_distance(x, y)).clip(0)))


def _balls(rng: np.random.Generator, void_pct: float) -> tuple[Floats, Flags, Flags]:
    """Four by four balls. One has the whole share, and some others a third of it at most."""
    radius, attenuation = rng.uniform(27, 31), np.zeros((_SIZE, _SIZE))
    centres = [(88.0 * (column - 1.5), 88.0 * (row - 1.5)) for row in range(4) for column in range(4)]
    shares = void_pct * rng.uniform(0.15, 0.33, len(centres)) * (rng.random(len(centres)) < 0.4)
    shares[-1] = void_pct
    for (x, y), share in zip(rng.permutation(centres), shares, strict=True):
        size = radius * np.sqrt(share / 100)
        right, down = (radius - size) * rng.uniform(-0.3, 0.3, 2)
        ball, bubble = _chord(x, y, radius), _chord(x + right, y + down, size)
        attenuation += 0.5 * (ball > 0) + 1.3 * (ball - 0.6 * bubble) / radius - 0.25 * (bubble > 0)
    return attenuation, ball > 0, bubble > 0


def _pad(rng: np.random.Generator, void_pct: float, joint: Joint) -> tuple[Floats, Flags, Flags]:
    """A QFN's thermal pad inside its leads, or a die on its paddle, with round voids that do not touch."""
    half = rng.uniform(105, 118)
    outwards, along = np.maximum(abs(_X), abs(_Y)), np.minimum(abs(_X), abs(_Y))
    region, void = outwards < half, np.zeros((_SIZE, _SIZE), dtype=bool)
    placed: list[tuple[float, float, float]] = []
    left, largest = void_pct / 100 * region.sum(), half * (0.15 + void_pct / 200)
    while left > 30 and largest > 3:
        size = min(largest * rng.uniform(0.7, 1), np.sqrt(left / np.pi))
        x, y = rng.uniform(-1, 1, 2) * (half - size - 6)
        if all(np.hypot(x - a, y - b) > size + other + 4 for a, b, other in placed):
            placed.append((x, y, size))
            void |= _squared_distance(x, y) < size**2
            left -= np.pi * size**2
        largest *= 0.9985
    leads = (abs(outwards - half - 42) < 16) & (along < half) & (abs(along % 26 - 13) < 6)
    around = 0.9 * leads if joint == "pad" else 0.15 * (outwards < half + 22) + 0.3 * leads
    return 0.12 * (outwards < half + 56) + around + 1.0 * region - 0.6 * void, region, void
