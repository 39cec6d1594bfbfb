"""Top-side acoustic scans (C-SAM) of moulded packages, alone or in a tray.

A void in the mould is a bright echo when the gate covers its depth, and a dark shadow when the gate lies
below it. Ejector-pin marks, the pin-1 dimple, laser marking and the die are not voids.
"""

import numpy as np
from PIL import Image, ImageDraw

from .bubbles import outline_of, pad_voids
from .camera import photograph, write
from .canvas import ANGLES, CIRCLE, Scene, View, blur, box, disc, log_uniform, rotation, smooth_noise


def _structure(rng, half_height):
    """One package's outlines as (points, echo), the same for every package of a tray."""
    shapes, echo = [], rng.uniform(0.6, 1)
    paddle = rng.uniform(0.3, 0.65)
    if rng.random() < 0.7:
        count = rng.integers(3, 14)
        for side in range(4) if half_height > 0.7 else (1, 3):
            stretch = np.array([1, half_height])
            for y in np.linspace(-0.8, 0.8, count):
                width, tip = 0.4 / count, paddle + 0.08
                lead = [
                    (0.98, y - width),
                    (0.98, y + width),
                    (tip, (y + width) * tip),
                    (tip, (y - width) * tip),
                ]
                shapes.append((np.array(lead) @ rotation(side * np.pi / 2) * stretch, echo))
        shapes.append((box(0, 0, paddle, paddle * half_height), echo))
    if rng.random() < 0.8:
        die = paddle * rng.uniform(0.5, 0.9)
        shapes.append((box(0, 0, die, die * half_height), rng.uniform(0.1, 1)))
    return shapes


def acoustic_scan(rng, size):
    columns = 1 if rng.random() < 0.45 else rng.integers(2, 6)
    half_height = 1 if rng.random() < 0.5 else rng.uniform(0.45, 1)
    pitch = rng.uniform(2.25, 3.2)
    rows = (
        1 if columns == 1 else max(1, int(columns * pitch / (pitch - 2 + 2 * half_height)) - rng.integers(2))
    )
    view = View(size, size / (columns * pitch), rng.normal(0, 0.015), 0.5 + rng.normal(0, 0.015, 2))
    bodies, inner, marks, voids, outer = (view.layer() for _ in range(5))
    structure, corner = _structure(rng, half_height), rng.uniform(0, 0.1)
    dimples = [(-0.75, -0.7 * half_height, rng.uniform(0.06, 0.13))] * rng.integers(2)
    if rng.random() < 0.4:
        dimples += [(0.65 * side, -0.55 * side * half_height, 0.16) for side in (-1, 1)]
    bore, most, legs = (
        rng.uniform(0.6, 0.85),
        rng.choice([1, 3, 8, 20]),
        rng.integers(2) * rng.integers(4, 14),
    )
    for column, row in np.ndindex(columns, rows):
        if column + row and rng.random() < 0.08:
            continue
        centre = np.array([column - (columns - 1) / 2, row - (rows - 1) / 2])
        centre = centre * (pitch, pitch - 2 + 2 * half_height) + rng.normal(0, 0.02, 2)
        turn = rotation(rng.normal(0, 0.025))
        bodies.fill(box(0, 0, 1, half_height, corner) @ turn + centre, rng.uniform(0.9, 1))
        for x in np.linspace(-0.85, 0.85, legs):
            outer.fill(box(x, 0, 0.35 / legs, half_height + 0.11) @ turn + centre)
        for points, echo in structure:
            inner.fill(points @ turn + centre, echo)
        for x, y, radius in dimples:
            marks.fill(disc(x, y, radius) @ turn + centre).fill(
                disc(x, y, radius * bore) @ turn + centre, 0.15
            )
        for _ in range(rng.integers(0, most + 1)):
            radius = max(1.6 / view.scale, log_uniform(rng, 0.015, 0.16))
            reach = 1 + sum(
                rng.uniform(0, 0.4 / n) * np.cos(n * ANGLES + rng.uniform(0, 7)) for n in (2, 3, 5)
            )
            spot = rng.uniform(-1, 1, 2) * np.maximum(np.array([0.92, 0.92 * half_height]) - radius, 0)
            voids.fill(CIRCLE * reach[:, None] * radius + spot + centre)
    body, void = bodies.array(), voids.array()
    region = body > 0.45
    mould = rng.uniform(0.22, 0.6)
    level = mould + inner.array() * rng.uniform(-0.15, 0.38) * rng.choice([0.2, 1, 1])
    level += smooth_noise(rng, size, size / rng.uniform(1.5, 4)) * rng.uniform(0.005, 0.05)
    level += smooth_noise(rng, size, 4) * rng.uniform(0, 0.04)
    level *= 1 - marks.array() * rng.uniform(0.2, 0.9)
    if columns < 3 and rng.random() < 0.5:
        marking = Image.new("L", (size, size))
        for line in range(rng.integers(1, 4)):
            spot = size / 2 + np.array([-0.7, (line - 1.5) * 0.3 * half_height]) * view.scale
            write(rng, ImageDraw.Draw(marking), spot, view.scale * 0.2, 255)
        level += np.asarray(marking) / 255 * rng.uniform(-0.2, 0.12)
    strength = blur(void, rng.uniform(0.4, 1.3)) * np.clip(0.8 + 0.2 * smooth_noise(rng, size, 12), 0.4, 1)
    if rng.random() < 0.55:
        level *= 1 - blur(void, 2.5) * rng.uniform(0, 0.9)
        level += (1.05 - level) * strength
    else:
        level *= 1 - 0.95 * strength
    level *= np.clip(blur(region, rng.uniform(0.5, 3.5)) * 2 - 0.8, 0.15, 1)
    water = rng.uniform(0, 0.12) if rng.random() < 0.8 else rng.uniform(0.7, 1)
    level = level * body + (1 - body) * (water + outer.array() * (rng.uniform(0.1, 0.8) - water))
    void = (void > 0.5) & region
    return Scene(photograph(rng, level, void), region, void, "acoustic", "tray" if columns > 1 else "package")


def acoustic_die_attach(rng, size):
    """A scan gated on the die attach, where air reflects nearly everything and so is bright."""
    view = View(size, size * rng.uniform(0.25, 0.48), rng.normal(0, 0.03), 0.5 + rng.normal(0, 0.02, 2))
    half_height = rng.uniform(0.55, 1)
    die = view.layer().fill(box(0, 0, 1, half_height, 0.01)).array()
    void = outline_of(pad_voids(rng, view, [(0, 0, 1, half_height)]))
    if rng.random() < 0.4:
        corner = disc(*(rng.choice([-1, 1], 2) * (1, half_height)), rng.uniform(0.2, 1))
        void |= view.layer().fill(corner).array() > 0.5
    void &= die > 0.5
    bonded = rng.uniform(0.2, 0.5) + smooth_noise(rng, size, size / rng.uniform(2, 8)) * rng.uniform(
        0.01, 0.05
    )
    level = bonded + (rng.uniform(0.75, 1.05) - bonded) * blur(void, rng.uniform(0.5, 2))
    level = level * blur(die, 1) + (1 - die) * rng.uniform(0, 0.1)
    return Scene(photograph(rng, level, void), die > 0.5, void, "acoustic", "die_attach")
