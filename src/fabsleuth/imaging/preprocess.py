"""The first stage: any image as 8-bit grey levels that span their range."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from fabsleuth.imaging.reading import RawImage
from fabsleuth.imaging.settings import Denoising

Plane = NDArray[np.uint8]

PERCENTILES = (0.2, 99.8)
_BAND_PIXELS = 4_000_000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FILTERS = {"median": ImageFilter.MedianFilter(3), "gaussian": ImageFilter.GaussianBlur(1)}


@dataclass(frozen=True)
class Picture:
    """A normalised image.

    Attributes:
        window: The file's values that became black and white.
        blank: Whether those lie too close together to show anything.
        colour_share: The share of the pixels that had a strong colour.
    """

    grey: Plane
    window: tuple[float, float]
    blank: bool
    colour_share: float
    pixel_size_um: float | None

    def png(self) -> bytes:
        dpi = {"dpi": (25_400 / self.pixel_size_um,) * 2} if self.pixel_size_um else {}
        Image.fromarray(self.grey).save(saved := io.BytesIO(), "PNG", compress_level=1, **dpi)
        return saved.getvalue()


def preprocess(raw: RawImage, denoise: Denoising = "none", pixel_size_um: float | None = None) -> Picture:
    """Stretch between two percentiles, so that dead and hot pixels do not set the range.

    Values that are not numbers become black. Large scans are converted in bands, to spare memory.
    """
    height, width = raw.pixels.shape[:2]
    step = max(1, int((height * width / 250_000) ** 0.5))
    sample = raw.pixels[::step, ::step]
    levels = _grey(sample)
    levels = levels[np.isfinite(levels)]
    low, high = map(float, np.percentile(levels, PERCENTILES)) if levels.size else (0.0, 0.0)
    grey = np.empty((height, width), np.uint8)
    rows = max(1, _BAND_PIXELS // width)
    for top in range(0, height, rows):
        band = np.clip(np.nan_to_num(_grey(raw.pixels[top : top + rows]), nan=low), low, high)
        grey[top : top + rows] = (band - low) / (high - low or 1) * 255 + 0.5
    if denoise != "none":
        grey = np.asarray(Image.fromarray(grey).filter(_FILTERS[denoise]))
    colour = float(np.mean(np.ptp(sample, axis=2) > 0.2 * abs(high))) if sample.ndim == 3 else 0.0
    blank = high - low <= (8 if raw.pixels.dtype.kind in "iu" else 0)
    return Picture(grey, (low, high), blank, colour, pixel_size_um or raw.pixel_size_um)


def resized(plane: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """An 8-bit or float32 plane at another size, averaged where it shrinks."""
    return np.asarray(
        Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    )


def _grey(pixels: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        values = pixels.astype(np.float32)
        return values @ _LUMA if values.ndim == 3 else values
