"""Image files as arrays, with what their metadata says."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from fabsleuth.core.errors import FabsleuthError, InputError, UsageError
from fabsleuth.core.wording import count

MAX_PIXELS = 250_000_000
MAX_PAGE_BYTES = 2_000_000_000
MAX_PAGES = 500
MIN_SIDE = 16

# The size is checked here, with a message; Pillow's own guard would stop at 89 megapixels.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MICRONS = {"nm": 1e-3, "um": 1, "µm": 1, "\\u00b5m": 1, "micron": 1, "microns": 1, "mm": 1e3, "cm": 1e4}
_INCH = 25_400
# Resolutions that programs write for screens and printers, which say nothing about the specimen.
_DISPLAY_DPI = {0, 1, 72, 75, 96, 100, 110, 120, 144, 150, 168, 180, 192, 200, 220, 240, 300, 330, 400, 600}


@dataclass(frozen=True)
class RawImage:
    """One page: (height, width), or (height, width, 3) for colour, in the file's own number type."""

    pixels: NDArray[Any]
    pixel_size_um: float | None = None
    machine: str | None = None


def count_pages(path: Path) -> int:
    with _explained(path):
        if not _is_tiff(path):
            with _open(path):
                return 1
        with tifffile.TiffFile(path) as tiff:
            return len(_pages(tiff, path))


def read_image(path: Path, page: int = 1) -> RawImage:
    """A page (from 1) of a TIFF, PNG, JPEG or BMP file, whatever its name ends in."""
    with _explained(path):
        if _is_tiff(path):
            return _read_tiff(path, page)
        _check_page(path, page, 1)
        with _open(path) as image:
            grey = image.mode in ("L", "I", "F") or image.mode.startswith("I;16")
            pixels = np.asarray(image if grey else _without_transparency(image))
            return RawImage(pixels, _from_dpi(image.info.get("dpi", (0,))[0]))


def read_labels(path: Path) -> NDArray[Any]:
    """The numbers in a mask file. A palette's colours are only there to show them."""
    with _explained(path):
        if _is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                plane = _plane(_pages(tiff, path)[0])
        else:
            with _open(path) as image:
                plane = np.asarray(image)
    if plane.ndim == 3 and plane.shape[2] > 2 and np.ptp(plane[..., :3], axis=2).any():
        raise InputError(
            f"{path.name} is in colour. A mask holds 0 for background, 1 for region, 2 for void."
        )
    return plane[..., 0] if plane.ndim == 3 else plane


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FabsleuthError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(
            f"{path.name} has over {MAX_PIXELS // 10**6} megapixels, which is the limit."
        ) from None
    except UnidentifiedImageError:
        raise InputError(f"{path.name} is not a TIFF, PNG, JPEG or BMP image.") from None
    except Exception as error:
        # Decoders report damage with every kind of exception, each codec its own.
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"{path.name} cannot be read as an image: {reason}.") from error


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    with Image.open(path, formats=["PNG", "JPEG", "BMP", "WEBP", "GIF"]) as image:
        _check_size(path, *image.size)
        yield image


def _without_transparency(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)
    return paper


def _check_size(path: Path, width: int, height: int) -> None:
    if min(width, height) < MIN_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"{path.name} is {width:,} × {height:,} pixels. An image needs {MIN_SIDE} pixels a side, "
            f"and may have at most {MAX_PIXELS // 10**6} megapixels."
        )


def _check_page(path: Path, page: int, pages: int) -> None:
    if not 1 <= page <= pages:
        raise UsageError(f"{path.name} has {count(pages, 'page')}, so there is no page {page}.")


def _pages(tiff: tifffile.TiffFile, path: Path) -> list[tifffile.TiffPage]:
    """The pages that are images of their own, without thumbnails."""
    if len(tiff.pages) > MAX_PAGES:
        raise InputError(f"{path.name} has {len(tiff.pages):,} pages, and at most {MAX_PAGES} are read.")
    pages = [page.aspage() for page in tiff.pages]
    pages = [page for page in pages if not page.is_reduced] or pages
    if not pages:
        raise InputError(f"{path.name} holds no image: it is damaged or cut short.")
    for page in pages:
        _check_size(path, page.imagewidth, page.imagelength)
        if page.imagedepth > 1 or page.samplesperpixel > 4 or page.dtype is None or page.dtype.kind == "c":
            raise InputError(f"{path.name} is not a grey or colour picture. Save each slice as a page.")
        if max(page.size, math.prod(page.chunks)) * page.dtype.itemsize > MAX_PAGE_BYTES:
            raise InputError(f"{path.name} unpacks to over the limit of {MAX_PAGE_BYTES // 10**9} GB a page.")
    return pages


def _plane(page: tifffile.TiffPage) -> NDArray[Any]:
    pixels = page.asarray()
    return np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels


def _read_tiff(path: Path, number: int) -> RawImage:
    with tifffile.TiffFile(path) as tiff:
        pages = _pages(tiff, path)
        _check_page(path, number, len(pages))
        page = pages[number - 1]
        pixels = _plane(page)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            pixels = (page.colormap.T >> 8).astype(np.uint8)[pixels]
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = -pixels if pixels.dtype.kind == "f" else ~pixels
        if pixels.ndim == 3:
            pixels = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
        maker = (str(pages[0].tags.valueof(tag, "")).strip() for tag in ("Make", "Model"))
        return RawImage(pixels, _tiff_pixel_size(tiff, page), " ".join(filter(None, maker)) or None)


def _tiff_pixel_size(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> float | None:
    ome = tiff.ome_metadata or ""
    if size := re.search(r'PhysicalSizeX="([\d.eE+-]+)"', ome):
        unit = re.search(r'PhysicalSizeXUnit="(\w+)"', ome)
        return float(size[1]) * _MICRONS.get(unit[1] if unit else "um", 0) or None
    pixels, units = page.tags.valueof("XResolution", (0, 0))
    if not pixels or not units:
        return None
    if microns := _MICRONS.get(str((tiff.imagej_metadata or {}).get("unit")).lower()):
        return float(microns * units / pixels)
    # TIFF 6.0 has inches (2) and centimetres (3); tifffile adds millimetres (4) and micrometres (5).
    return _from_dpi(pixels / units * {2: 1, 3: 2.54, 4: 25.4, 5: _INCH}.get(page.resolutionunit, 0))


def _from_dpi(dpi: float) -> float | None:
    return _INCH / float(dpi) if dpi > 0 and round(dpi) not in _DISPLAY_DPI else None
