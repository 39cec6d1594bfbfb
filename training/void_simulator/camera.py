"""What happens to an image between the detector and the file: blur, noise, filters, marks and JPEG."""

import io
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .canvas import CIRCLE, Scene, View, blur, log_uniform, rotation, smooth_noise

LETTERS = list(string.ascii_letters + string.digits * 3 + "()%.:    ")


def write(rng, draw, spot, height, shade, outline=None):
    text = "".join(rng.choice(LETTERS, rng.integers(1, 16)))
    stroke = {"stroke_width": 1, "stroke_fill": outline} if outline is not None else {}
    draw.text(tuple(spot), text, fill=shade, font=ImageFont.load_default(max(6, int(height))), **stroke)


def _annotate(rng, image, void):
    draw, size = ImageDraw.Draw(image), image.width
    shade = int(rng.choice([255, 255, 0, rng.integers(60, 220)]))
    for _ in range(rng.integers(0, 4)):
        spot = rng.uniform(0, 0.9, 2) if rng.random() < 0.4 else rng.choice([0.01, 0.05, 0.75, 0.9], 2)
        outline = rng.choice([None, shade, 255 - shade])
        write(rng, draw, spot * size, size * log_uniform(rng, 0.025, 0.13), shade, outline)
    if rng.random() < 0.4:
        x, y = rng.uniform(0.02, 0.8) * size, rng.uniform(0.88, 0.96) * size
        draw.rectangle([x, y, x + size * rng.uniform(0.08, 0.2), y + size * rng.uniform(0.005, 0.05)], shade)
    spots = np.argwhere(void)[:, ::-1]
    for _ in range(rng.integers(1, 8) if len(spots) and rng.random() < 0.5 else 0):
        spot, reach = spots[rng.integers(len(spots))], size * rng.uniform(0.015, 0.1)
        ink, width = int(rng.integers(40, 256)), int(rng.integers(1, 3))
        mark = rng.choice([draw.ellipse, draw.ellipse, draw.rectangle])
        mark([*(spot - reach), *(spot + reach)], outline=ink, width=width)
        if rng.random() < 0.3:
            draw.line([*spot.astype(float), *(spot + rng.normal(0, 0.2 * size, 2))], ink, width)
    if rng.random() < 0.15:
        x, y = rng.uniform(0.3, 0.7, 2) * size
        draw.line([x, 0, x, size], shade)
        draw.line([0, y, size, y], shade)
    if len(spots) and rng.random() < 0.2:
        # Inspection software often saves its own outlines into the picture.
        edge = (void != np.roll(void, 1, 0)) | (void != np.roll(void, 1, 1))
        image.paste(int(rng.integers(40, 256)), mask=Image.fromarray(edge))
    if rng.random() < 0.15:
        draw.rectangle([0, 0, size - 1, size - 1], outline=shade, width=int(rng.integers(1, 8)))


def photograph(rng, level, void):
    """An 8-bit image from grey levels between 0 and 1, stretched as the product's preprocessing does."""
    size = len(level)
    level = np.clip(level, 0, 1).astype(np.float32)
    if rng.random() < 0.7:
        level = blur(level, log_uniform(rng, 0.3, 1.7))
    grain = smooth_noise(rng, size, size / rng.choice([1, 1, rng.uniform(1, 2.5)]))
    level = level + grain * log_uniform(rng, 0.002, 0.04) * (0.5 + level * rng.uniform(-0.3, 1))
    if rng.random() < 0.3:
        # Few photons pass the densest parts, and contrast enhancement turns their noise into bright specks.
        specks = smooth_noise(rng, size, size / rng.uniform(1.2, 3.5)) - rng.uniform(0, 0.8)
        starved = np.clip(1 - (level - level.min()) / rng.uniform(0.15, 0.6), 0, 1)
        level = level + np.maximum(specks, -0.3) * starved * log_uniform(rng, 0.03, 0.2)
    if rng.random() < 0.35:
        level = np.clip(level, 0, 1)
        level = level + (level - blur(level, log_uniform(rng, 1, 25))) * rng.uniform(0.2, 1.3)
    if rng.random() < 0.08:
        level = level + rng.normal(0, 0.01, (size, 1))
    image = Image.fromarray((np.clip(level, 0, 1) * 255).astype(np.uint8))
    if rng.random() < 0.35:
        _annotate(rng, image, void)
    if rng.random() < 0.4:
        image = image.resize((int(size * rng.uniform(0.35, 0.9)),) * 2, Image.Resampling.LANCZOS)
    if rng.random() < 0.65:
        image.save(saved := io.BytesIO(), "JPEG", quality=int(rng.integers(35, 96)))
        image = Image.open(saved)
    return np.asarray(ImageOps.autocontrast(image.resize((size, size), Image.Resampling.BICUBIC), 0.5))


def _lit_objects(rng, size):
    """Like a photograph: textured things that hide each other, lit from one side, with shadows."""
    level = rng.random() + smooth_noise(rng, size, rng.uniform(1, 6)) * rng.uniform(0.02, 0.25)
    light, grain = rng.integers(-6, 7, 2), smooth_noise(rng, size, log_uniform(rng, 15, 150))
    grain = np.gradient(grain, axis=int(rng.integers(2))) if rng.random() < 0.6 else grain
    grain = grain / grain.std() * rng.uniform(0.03, 0.16)
    for _ in range(rng.integers(2, 6)):
        layer, reach = View(size, size / 2).layer(), log_uniform(rng, 0.08, 0.8)
        for spot in rng.uniform(-0.9, 0.9, (int(np.ceil(rng.uniform(0.1, 1.2) / reach)), 2)):
            layer.fill(
                CIRCLE * reach * rng.uniform(rng.choice([0.3, 0.95]), 1, 2) @ rotation(rng.random() * 3)
                + spot
            )
        shape = blur(layer.array(), log_uniform(rng, 0.5, 5))
        bulge = blur(shape, rng.uniform(2, 15))
        shadow = np.roll(bulge, light, (0, 1))
        surface = rng.random() + (bulge - shadow) * rng.uniform(0.3, 2) + grain * rng.uniform(0.2, 1)
        surface = surface + smooth_noise(rng, size, rng.uniform(2, 10)) * rng.uniform(0.03, 0.2)
        level = level * (1 - 0.4 * shadow) * (1 - shape) + surface * shape
    return level


def foreign_picture(rng, size):
    """Something that is neither an X-ray nor an acoustic scan: a photograph, chart, page or wafer map."""
    style = rng.choice(["texture", "relief", "leaves", "chart", "page", "grid", *["objects"] * 5])
    roughness = rng.uniform(0, 1.3)
    level = sum(smooth_noise(rng, size, cells) / cells**roughness for cells in (2, 6, 20, 60, size))
    if style == "relief":
        level = np.gradient(np.abs(level), axis=0) + level * 0.05
    if style == "objects":
        level = _lit_objects(rng, size)
    if style == "grid":
        cells = rng.integers(8, 70)
        y, x = np.ogrid[-1 : 1 : cells * 1j, -1 : 1 : cells * 1j]
        dies = (1 + (rng.random((cells, cells)) < rng.random())) * (np.hypot(x, y) < rng.choice([1, 2]))
        shades = Image.fromarray(rng.permutation(3).astype(np.float32)[dies])
        level = np.asarray(shades.resize((size, size), Image.Resampling.NEAREST))
    level = (level - level.min()) / (np.ptp(level) + 1e-6)
    image = Image.fromarray((level * 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    if style in ("chart", "page"):
        draw.rectangle([0, 0, size, size], int(rng.choice([255, 240, 20])))
        height = log_uniform(rng, 8, 30)
        for y in np.arange(5, size, height * (1.4 if style == "page" else 6)):
            write(rng, draw, (rng.uniform(0, 30), y), height, int(rng.integers(0, 140)))
    if style == "chart":
        steps = np.linspace(0.1, 0.9, rng.integers(5, 40)) * size
        heights, bars = rng.uniform(0.1, 0.85, len(steps)) * size, rng.random() < 0.5
        draw.line([steps[0], 0, steps[0], 0.9 * size, size, 0.9 * size], 90, 2)
        for x, y in zip(steps, heights, strict=True):
            draw.rectangle([x, y, x + size * 0.6 / len(steps), 0.9 * size if bars else y + 4], 110)
    for _ in range(rng.integers(20, 150) if style == "leaves" else 0):
        corners = rng.uniform(0, size, 2) + rng.normal(0, log_uniform(rng, 5, 90), (rng.integers(3, 7), 2))
        draw.polygon(corners.ravel().tolist(), int(rng.integers(256)))
    nothing = np.zeros((size, size), bool)
    mixed = np.asarray(image) / 255 * 0.9 + level * 0.1 * (style == "leaves")
    return Scene(photograph(rng, mixed, nothing), nothing, nothing, "other")
