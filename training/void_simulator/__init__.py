"""Simulated X-rays and acoustic scans with known truth, for training and testing the void segmenter."""

import numpy as np

from .acoustic import acoustic_die_attach, acoustic_scan
from .camera import foreign_picture
from .canvas import Scene
from .xray import xray

__all__ = ["Scene", "acoustic_die_attach", "acoustic_scan", "foreign_picture", "training_scene", "xray"]


def training_scene(rng: np.random.Generator, size: int) -> Scene:
    draw = rng.choice([xray, acoustic_scan, acoustic_die_attach, foreign_picture], p=[0.6, 0.21, 0.04, 0.15])
    return draw(rng, size)
