"""The shapes of voids: round, crowded against each other, merged into lakes, or channel-like."""

import numpy as np

from .canvas import ANGLES, CIRCLE, blur, box, curve, disc, log_uniform, smooth_noise


def _pack(rng, half_width, half_height, share, largest, smallest):
    """Centres and radii of circles that barely overlap and cover about `share` of a rectangle."""
    tries = 420
    slope = rng.uniform(0.3, 1.7)
    low, high = smallest**-slope, max(largest, smallest * 1.2) ** -slope
    radii = np.sort((low + rng.random(tries) * (high - low)) ** (-1 / slope))[::-1]
    radii[0] = max(largest, smallest)
    wanted = share * 4 * half_width * half_height
    if (np.pi * radii**2).sum() > 2.2 * wanted:
        keep = rng.random(tries) < 2.2 * wanted / (np.pi * radii**2).sum()
        keep[0] = True
        radii = radii[keep]
    room = np.maximum((half_width, half_height) - radii[:, None] * rng.uniform(0.6, 1.1), 0)
    spots = rng.uniform(-1, 1, (len(radii), 5, 2)) * room[:, None]
    spots = spots[..., 0] + 1j * spots[..., 1]
    squeeze = rng.uniform(0.75, 1.15)
    centres, sizes, placed = np.zeros(len(radii), complex), np.zeros(len(radii)), 0
    for options, radius in zip(spots[:260], radii, strict=False):
        free = (np.abs(options[:, None] - centres[:placed]) > (sizes[:placed] + radius) * squeeze).all(1)
        if free.any():
            centres[placed], sizes[placed] = options[free.argmax()], radius
            placed += 1
    return np.stack([centres.real, centres.imag], 1)[:placed], sizes[:placed]


def _outlines(rng, centres, radii, pixel):
    """Large bubbles lose their roundness, and flatten where they meet a neighbour."""
    wobble = rng.uniform(0.02, 0.3) * np.clip(radii / (22 * pixel), 0.15, 1)[:, None]
    reach = np.ones((len(radii), len(ANGLES)))
    for order in (2, 3, 4, 5):
        phase, weight = rng.uniform(0, 7, (len(radii), 1)), rng.uniform(0, 1, (len(radii), 1))
        reach += wobble * weight * (2 / order) ** 1.5 * np.cos(order * ANGLES + phase)
    reach *= radii[:, None]
    big = min(len(radii), 50)
    towards = centres[None, :big] - centres[:big, None]
    distance = np.linalg.norm(towards, axis=2) + 1e-9
    wall = distance * radii[:big, None] / (radii[:big, None] + radii[:big]) - rng.uniform(0.3, 2.5) * pixel
    wall = np.maximum(wall, 0.4 * radii[:big, None]) + np.eye(big)
    facing = (towards / distance[..., None]) @ CIRCLE.T
    limit = (wall[..., None] / np.maximum(facing, 1e-3)).min(1)
    reach[:big] = np.minimum(reach[:big], limit)
    for _ in range(3):
        reach = (reach + np.roll(reach, 1, 1) + np.roll(reach, -1, 1)) / 3
    return centres[:, None] + reach[..., None] * CIRCLE


def _lake(rng, layer, x, y, half_width, half_height, pixel):
    """Bubbles that have run together: kidneys, tongues and branched lakes."""
    span = min(half_width, half_height)
    start = rng.uniform(-0.55, 0.55, 2) * (half_width, half_height)
    base = span * rng.uniform(0.1, 0.45)
    strokes = []
    for _ in range(rng.integers(1, 4)):
        end = np.clip(start + rng.normal(0, 0.5 * span, 2), -0.8 * np.array([half_width, half_height]), None)
        end = np.minimum(end, (0.8 * half_width, 0.8 * half_height))
        path = curve(start, (start + end) / 2 + rng.normal(0, 0.25 * span, 2), end, 22)
        radii = np.interp(np.arange(22), [0, 11, 21], base * rng.uniform((0.8, 0.4, 0.25), 1.1))
        strokes += zip(path, radii, strict=True)
    for margin, value in ((rng.uniform(1.5, 6) * pixel, 0), (0, 1)):
        for centre, radius in strokes:
            layer.fill(disc(x + centre[0], y + centre[1], radius + margin), value)


def pad_voids(rng, view, pads):
    """The share of the solder's thickness that is missing. A pad is (x, y, half width, half height)."""
    layer, pixel = view.layer(), 1 / view.scale
    style = rng.choice(
        ["none", "sparse", "mixed", "crowded", "lakes", "channels"], p=[0.04, 0.2, 0.27, 0.2, 0.24, 0.05]
    )
    share = {"sparse": log_uniform(rng, 0.003, 0.05), "crowded": rng.uniform(0.35, 1.0)}.get(
        style, log_uniform(rng, 0.03, 0.35)
    )
    # A bubble narrower than the joint is thick does not reach both faces, so it is fainter.
    full_depth = log_uniform(rng, 1.5, 12) * pixel
    for x, y, half_width, half_height in pads if style != "none" else []:
        span = min(half_width, half_height)
        largest = min(0.85 * span, np.sqrt(share * half_width * half_height) * rng.uniform(0.2, 0.9))
        smallest = log_uniform(rng, 1.5, 7) * pixel
        centres, radii = _pack(rng, half_width, half_height, share, largest, smallest)
        depths = np.clip(radii / full_depth * rng.uniform(0.8, 1.2, len(radii)), 0.35, 1)
        depths *= np.where(rng.random(len(radii)) < 0.12, rng.uniform(0.5, 1, len(radii)), 1)
        for outline, depth in zip(_outlines(rng, centres, radii, pixel), depths, strict=True):
            layer.fill(outline + np.array([x, y]), depth)
        for _ in range(rng.integers(1, 3) if style == "lakes" else 0):
            _lake(rng, layer, x, y, half_width, half_height, pixel)
    depth = layer.array()
    if style == "channels":
        field = smooth_noise(rng, view.size, rng.uniform(6, 22))
        level = np.abs(field) - rng.uniform(0.1, 0.35) if rng.random() < 0.4 else rng.uniform(0, 0.9) - field
        inside = view.layer()
        for x, y, half_width, half_height in pads:
            inside.fill(box(x, y, half_width * 0.94, half_height * 0.94, 0.1))
        channels = blur((level < 0) * inside.array(), 2.5)
        depth = np.maximum(depth * (blur(channels, 3) < 0.05), np.clip((channels - 0.5) * 6 + 0.5, 0, 1))
    return depth


def ball_voids(rng, view, centres, radius):
    """The chord through spherical voids, as a share of the ball's diameter, and their outline."""
    layer = view.layer()
    chance, largest = rng.uniform(0.15, 1), rng.uniform(0.25, 0.72)
    gain = rng.uniform(0.8, 2.2)
    for centre in centres[rng.random(len(centres)) < chance]:
        taken = []
        for order in range(rng.integers(1, 7 if radius * view.scale > 16 else 3)):
            size = rng.uniform(0.12, largest) if order == 0 else rng.uniform(0.07, 0.22)
            spot = CIRCLE[rng.integers(40)] * np.sqrt(rng.random()) * (0.88 - size)
            clear = all(np.hypot(*(spot - other)) > size + room for other, room in taken)
            if clear and size * radius * view.scale > 1.1:
                taken.append((spot, size))
                outline = CIRCLE * rng.uniform(0.94, 1.06, 2) * size + spot
                layer.fill(centre + outline * radius, min(1, max(0.22, size * gain)))
    return layer.array()


def outline_of(depth):
    """Pixels that a void covers at least half of, whatever its depth."""
    padded = np.pad(depth, 1)
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    peak = np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return (depth > 0.08) & (depth >= 0.45 * peak)
