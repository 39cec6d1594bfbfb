"""Plain X-rays whose void shares are known from geometry. They owe nothing to the training simulator."""

import numpy as np
from PIL import Image
from scipy import ndimage

SIZE = 300
PAD = (slice(50, 250), slice(50, 250))


def circle(x, y, radius, size=SIZE):
    down, across = np.ogrid[:size, :size]
    return (across - x) ** 2 + (down - y) ** 2 <= radius**2


def pad_mask(*voids):
    """A 200 × 200 pad. A void is a circle (x, y, radius) or a rectangle (x, y, width, height)."""
    mask = np.zeros((SIZE, SIZE), np.uint8)
    mask[PAD] = 1
    for x, y, *size in voids:
        if len(size) == 1:
            mask[circle(x, y, *size) & (mask > 0)] = 2
        else:
            mask[y : y + size[1], x : x + size[0]] = 2
    return mask


def ball_mask(void_radii):
    """Three rows of three balls of radius 30. A void of radius 15 is a quarter of one."""
    mask = np.zeros((SIZE, SIZE), np.uint8)
    for number in range(9):
        x, y = 50 + 100 * (number % 3), 50 + 100 * (number // 3)
        mask[circle(x, y, 30)] = 1
        if radius := void_radii.get(number + 1):
            mask[circle(x + 3, y - 2, radius)] = 2
    return mask


def radiograph(mask, seed=0, levels=(220, 60, 130)):
    clean = ndimage.gaussian_filter(np.array(levels, float)[mask], 0.8)
    return np.clip(clean + np.random.default_rng(seed).normal(0, 3, mask.shape), 0, 255).astype(np.uint8)


def tray(seed=0):
    """An acoustic scan of four packages in dark water, with two bright voids in the second."""
    mask = np.zeros((SIZE, SIZE), np.uint8)
    for x in (25, 165):
        for y in (25, 165):
            mask[y : y + 110, x : x + 110] = 1
    mask[circle(195, 55, 7) | circle(245, 105, 5)] = 2
    return radiograph(mask, seed, (10, 110, 245))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return str(path)


def case(folder, name, mask, seed=0):
    """The arguments that inspect a drawn image with its exact mask."""
    image = save(folder / f"{name}.png", radiograph(mask, seed))
    return {"image": image, "mask": save(folder / f"{name}-mask.png", mask)}


def iou(one, other):
    return (one & other).sum() / (one | other).sum()
