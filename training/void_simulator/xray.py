"""An X-ray of one part, or of a panel of parts, from attenuation to grey levels."""

import numpy as np

from . import parts
from .camera import photograph
from .canvas import Scene, View, log_uniform, smooth_noise

# Each part's share of the scenes, and the least and most of the image's width that its joint takes.
PARTS = {
    "thermal_pad": (0.3, 0.3, 0.95),
    "pad_array": (0.3, 0.42, 1.15),
    "die_attach": (0.12, 0.4, 1.08),
    "power_tab": (0.1, 0.4, 1.0),
    "ball_grid": (0.18, 0.6, 1.05),
}


def _angle(rng):
    return rng.choice([0, rng.normal(0, 0.03), rng.uniform(0, 7)], p=[0.45, 0.45, 0.1])


def _panel(rng, size, name):
    count, angle = rng.integers(2, 4), _angle(rng)
    scale = size / count * rng.uniform(0.2, 0.24 if name in ("thermal_pad", "power_tab") else 0.36)
    steps = (np.arange(count) + 0.5 + rng.uniform(-0.3, 0.3)) / count
    views = [View(size, scale, angle, (x, y)) for x in steps for y in steps]
    drawn = [getattr(parts, name)(rng, view) for view in views if view is views[0] or rng.random() < 0.8]
    region, void = np.any([p.region for p in drawn], 0), np.any([p.void for p in drawn], 0)
    return parts.Part(sum(p.attenuation for p in drawn), region, void)


def _grey_levels(rng, attenuation, part):
    """The detector's response and the operator's window, which is set so that the joint can be seen."""
    solder = part.region & ~part.void
    typical = np.median(attenuation[solder][::7]) if solder.any() else 1.0
    level = np.exp(-attenuation * log_uniform(rng, 0.25, 2.0) / max(typical, 0.3))
    if rng.random() < 0.4:
        # A logarithmic display, on which everything much denser than the joint is black.
        clear = np.percentile(attenuation[::4, ::4], 2)
        level = np.clip(1 - (attenuation - clear) / (max(typical - clear, 0.3) * rng.uniform(1.15, 3)), 0, 1)
    sample = level[::4, ::4]
    low, high = np.percentile(sample, [rng.choice([0, 0.5, rng.uniform(1, 9)]), 100])
    if solder.any():
        low = min(low, np.percentile(level[solder][::7], 30))
    if rng.random() < 0.25:
        high -= (high - np.percentile(level[part.region], 95) if solder.any() else 0) * rng.uniform(0, 0.7)
    level = np.clip((level - low) / max(high - low, 1e-3), 0, 1) ** log_uniform(rng, 0.55, 1.35)
    return rng.uniform(0, 0.2) * rng.integers(2) + level * rng.uniform(0.55, 1.0)


def xray(rng, size, name=None):
    name = name or rng.choice(list(PARTS), p=[share for share, _, _ in PARTS.values()])
    scale = size / 2 * rng.uniform(*PARTS[name][1:])
    centre = 0.5 + rng.normal(0, 0.2 if rng.random() < 0.15 else 0.025, 2)
    view = View(size, scale, _angle(rng), centre, 1 if rng.random() < 0.85 else rng.uniform(0.8, 1))
    if name != "ball_grid" and rng.random() < 0.04:
        part = _panel(rng, size, name)
    else:
        part = getattr(parts, name)(rng, view)
    if rng.random() < 0.01:
        part = parts.Part(part.attenuation * 0, part.region & False, part.void & False)
    attenuation = part.attenuation + parts.board(rng, view)
    attenuation += smooth_noise(rng, size, rng.uniform(1, 3)) * rng.uniform(0, 0.1)
    image = photograph(rng, _grey_levels(rng, attenuation, part), part.void & part.region)
    return Scene(image, part.region, part.void, "xray", str(name))
