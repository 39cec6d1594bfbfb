"""Drawn wafer maps that fill the gaps in WM-811K.

Nearly all of its `none` maps belong to a few small products, and few of its wafers yield as well as a
mature product does. Trained on it alone, a network takes any large map for a patterned one.
"""

import numpy as np


def draw(name: str, rng: np.random.Generator) -> np.ndarray:
    """A map (0 off wafer, 1 pass, 2 fail) of this class, at a random size and background loss."""
    across = np.exp(rng.uniform(np.log(11), np.log(80 if rng.random() < 0.85 else 260)))
    stretch = np.exp(rng.normal(0, 0.15))
    height, width = max(9, round(across * stretch)), max(9, round(across / stretch))
    y, x = np.meshgrid(
        (np.arange(height) + 0.5) / height * 2 - 1, (np.arange(width) + 0.5) / width * 2 - 1, indexing="ij"
    )
    die = 2 / max(11, min(height, width))
    radius = np.hypot(x, y)
    on_wafer = radius <= rng.uniform(1 - die / 2, 1 + die / 4)
    turn = rng.uniform(0, 2 * np.pi)
    u, v = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)

    def within(distance: np.ndarray, reach: float) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((reach - distance) / (reach * rng.uniform(0.02, 0.3)))

    background = np.exp(rng.uniform(np.log(0.004), np.log(0.17)))
    strength = rng.uniform(min(0.75, 0.25 + 2 * background + 1.5 * die), 1)
    match name:
        case "Center":
            off_centre = np.hypot(u - rng.uniform(0, 0.06), v)
            shape = within(off_centre, rng.uniform(max(0.12, 1.8 * die), 0.48))
        case "Donut":
            shape = within(abs(radius - rng.uniform(0.38, 0.6)), rng.uniform(max(0.08, 0.7 * die), 0.18))
        case "Edge-Ring":
            shape = within(1 - radius, rng.uniform(max(0.04, die), 0.25))
        case "Edge-Loc" if rng.random() < 0.5:
            arc = within(abs(np.arctan2(v, u)), rng.uniform(max(0.25, 3 * die), 1.1))
            shape = arc * within(1 - radius, rng.uniform(max(0.08, 1.5 * die), 0.35))
        case "Edge-Loc":
            shape = within(np.hypot(u - rng.uniform(0.9, 1), v), rng.uniform(max(0.2, 2.6 * die), 0.55))
        case "Loc":
            reach = rng.uniform(max(0.1, 1.6 * die), 0.36)
            centre = rng.uniform(max(0.3, reach), max(0.42, 0.85 - reach))
            shape = within(np.hypot(u - centre, v * rng.uniform(0.75, 1.3)), reach)
        case "Scratch":
            path = rng.uniform(-0.6, 0.6) + rng.normal(0, 0.25) * u**2
            along = abs(u - rng.uniform(-0.25, 0.25)) < rng.uniform(max(0.3, 4 * die), 1)
            shape = along & (abs(v - path) < rng.uniform(0.45 * die, max(0.7 * die, 0.025)))
            background, strength = 0.6 * background, rng.uniform(0.8, 1)
        case "Random":
            shape, strength = 1.0, rng.uniform(0.3, 0.58)
        case "Near-full":
            shape, strength = 1.0, rng.uniform(0.78, 1.02)
        case _:
            # A reticle or probe site that repeats is none of the eight patterns.
            rows, columns = np.indices((height, width)) + rng.integers(8, size=(2, 1, 1))
            shape = (rows % rng.integers(2, 7) == 0) & (columns % rng.integers(2, 7) == 0)
            strength = rng.uniform(0.1, 0.8) if rng.random() < 0.15 else 0
    roll_off = min(0.1, background * rng.uniform(0, 1.5)) * radius**8
    failed = rng.random((height, width)) > (1 - background - roll_off) * (1 - strength * shape)
    return (on_wafer * (1 + failed)).astype(np.uint8)
