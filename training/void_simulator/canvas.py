"""Shapes in a part's own coordinates, drawn as anti-aliased layers."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
CIRCLE = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
OVERSAMPLING = 2


@dataclass
class Scene:
    """An 8-bit image and its truth. `void` also marks voids outside `region`, such as those in leads."""

    image: np.ndarray
    region: np.ndarray
    void: np.ndarray
    kind: str
    part: str = ""


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def rotation(angle):
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def disc(x, y, radius):
    return CIRCLE[::2] * radius + (x, y) if radius < 0.04 else CIRCLE * radius + (x, y)


def box(x, y, half_width, half_height, corner=0.0):
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    corner = min(corner, half_width, half_height)
    centres = signs * (half_width - corner, half_height - corner) + (x, y)
    if not corner:
        return centres
    return np.repeat(centres, 10, axis=0) + CIRCLE * corner


def curve(start, bend, end, points=12):
    t = np.linspace(0, 1, points)[:, None]
    return (1 - t) ** 2 * np.asarray(start) + 2 * t * (1 - t) * np.asarray(bend) + t**2 * np.asarray(end)


def blur(values, sigma):
    """Gaussian blur of values from 0 to 1, in constant time for any width."""
    image = Image.fromarray((values * 255 + 0.5).astype(np.uint8))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(float(sigma))), np.float32) / 255


def smooth_noise(rng, size, cells):
    coarse = rng.standard_normal((int(cells) + 1, int(cells) + 1), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC))


class View:
    """Where a part lies in the image. `scale` is pixels to one unit of the part."""

    def __init__(self, size, scale, angle=0.0, centre=(0.5, 0.5), squash=1.0):
        self.size, self.scale = size, scale
        self.matrix = rotation(angle) * (scale, scale * squash) * OVERSAMPLING
        self.offset = np.asarray(centre) * size * OVERSAMPLING

    def layer(self):
        return Layer(self)


class Layer:
    def __init__(self, view):
        self.view = view
        self.image = Image.new("L", (view.size * OVERSAMPLING,) * 2)
        self._draw = ImageDraw.Draw(self.image)

    def _pixels(self, points):
        return (np.asarray(points) @ self.view.matrix + self.view.offset).ravel().tolist()

    def fill(self, points, value=1.0):
        self._draw.polygon(self._pixels(points), fill=int(value * 255))
        return self

    def line(self, points, width, value=1.0):
        pixels = max(1, round(width * self.view.scale * OVERSAMPLING))
        self._draw.line(self._pixels(points), fill=int(value * 255), width=pixels)
        return self

    def array(self):
        return np.asarray(self.image.reduce(OVERSAMPLING), np.float32) / 255
