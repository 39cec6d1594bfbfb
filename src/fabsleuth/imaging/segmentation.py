"""What the second stage produces, and the same from a mask or a region that someone else made."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.imaging.preprocess import Plane
from fabsleuth.imaging.reading import count_pages, read_image, read_labels

BACKGROUND, REGION, VOID = range(3)
# Levels of belief, out of 255.
POSSIBLE, LIKELY, CERTAIN = 40, 128, 215
BOX = re.compile(r"\s*(\d+)[\s,]+(\d+)[\s,]+(\d+)[\s,]+(\d+)\s*")


@dataclass(frozen=True)
class Segmentation:
    """For each pixel, the belief from 0 to 255 that it lies in a region, and that it is void.

    Attributes:
        kinds: How likely the image is an "xray", "acoustic" or "other", if the segmenter can tell.
        inverted: Whether dense material is bright in the image.
        scale: The resolution that the segmenter worked at, as a share of the image's.
    """

    region: Plane
    void: Plane
    kinds: dict[str, float] | None = None
    inverted: bool = False
    scale: float = 1.0
    pixel_size_um: float | None = None

    @classmethod
    def of_mask(cls, mask: Plane) -> Segmentation:
        return cls(full_belief(mask != BACKGROUND), full_belief(mask == VOID))

    @cached_property
    def mask(self) -> Plane:
        mask = (self.region >= LIKELY).view(np.uint8)
        mask += mask & (self.void >= LIKELY)
        return mask

    def tiff(self) -> bytes:
        """The mask as the first page. The beliefs follow, so that a later step knows what was uncertain."""
        about = {name: getattr(self, name) for name in ("kinds", "inverted", "scale", "pixel_size_um")}
        with tifffile.TiffWriter(saved := io.BytesIO()) as tiff:
            for plane in (self.mask, self.region, self.void):
                tiff.write(
                    plane, compression="zlib", compressionargs={"level": 1}, metadata={"beliefs": about}
                )
        return saved.getvalue()


def full_belief(where: NDArray[np.bool_]) -> Plane:
    return np.multiply(where, 255, dtype=np.uint8)


def read_mask(path: Path, shape: tuple[int, ...] | None, region: Plane | None = None) -> Segmentation:
    """A ready mask: 0, 1 and 2, or three grey levels in that order. With a region, two will do."""
    labels = _fitting(path, shape)
    if count_pages(path) == 3:
        with tifffile.TiffFile(path) as tiff:
            about = (tiff.shaped_metadata or [{}])[0].get("beliefs")
        if about:
            found, void = (read_image(path, page).pixels for page in (2, 3))
            return Segmentation(found if region is None else region, void, **about)
    levels = np.unique(labels)
    if region is not None and len(levels) <= 2 and levels[0] == 0:
        return Segmentation(region, full_belief(labels != 0))
    if not np.isin(levels, (BACKGROUND, REGION, VOID)).all():
        if len(levels) != 3:
            raise InputError(
                f"{path.name} has {len(levels):,} grey levels. A mask holds 0 for background, 1 for "
                "region and 2 for void; one that shows only the voids needs a region too."
            )
        labels = (labels > levels[0]).view(np.uint8) + (labels > levels[1])
    given = Segmentation.of_mask(labels)
    return given if region is None else Segmentation(region, given.void)


def read_region(region: str | Path, shape: tuple[int, ...]) -> Plane:
    """A region from "x,y,width,height" in pixels, or from a file that is black outside it."""
    if isinstance(region, Path):
        return full_belief(_fitting(region, shape) != 0)
    x, y, width, height = map(int, re.findall(r"\d+", region))
    if not width or not height or x + width > shape[1] or y + height > shape[0]:
        raise UsageError(
            f"The region {region} (x, y, width, height) is empty or not inside the "
            f"{shape[1]} × {shape[0]} image."
        )
    plane = np.zeros(shape, np.uint8)
    plane[y : y + height, x : x + width] = 255
    return plane


def _fitting(path: Path, shape: tuple[int, ...] | None) -> Plane:
    labels = read_labels(path)
    if shape is not None and labels.shape != shape:
        raise InputError(
            f"{path.name} is {labels.shape[1]} × {labels.shape[0]} pixels, "
            f"and the image {shape[1]} × {shape[0]}."
        )
    return labels
