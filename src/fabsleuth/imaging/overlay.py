"""The image with its regions and voids drawn on it."""

import io
from collections.abc import Container

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fabsleuth.core.charts import ALERT, PALETTE
from fabsleuth.imaging.measure import Region
from fabsleuth.imaging.preprocess import Plane, resized
from fabsleuth.imaging.segmentation import VOID

SMALLEST_SIDE, LARGEST_SIDE = 640, 3000
REGION_COLOUR, VOID_COLOUR = PALETTE[4], PALETTE[6]


def draw_overlay(
    grey: Plane | None, mask: Plane, regions: list[Region], flagged: Container[int] = ()
) -> bytes:
    """A JPEG with regions outlined in blue and voids in yellow. Flagged regions are labelled in red."""
    scale = float(np.clip(max(mask.shape), SMALLEST_SIDE, LARGEST_SIDE)) / max(mask.shape)
    height, width = (max(1, round(side * scale)) for side in mask.shape)
    shown = np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
    image = Image.fromarray(shown * 70 if grey is None else resized(grey, height, width)).convert("RGB")
    void = shown == VOID
    image.paste(VOID_COLOUR, mask=Image.fromarray(np.multiply(void, 40, dtype=np.uint8)))
    for colour, inside in ((REGION_COLOUR, shown > 0), (VOID_COLOUR, void)):
        image.paste(colour, mask=Image.fromarray(_outline(inside, 1 + max(height, width) // 1000)))
    text_height = max(12, max(height, width) // 90)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(text_height)
    for region in regions:
        alert = region.number in flagged
        x, y, across, _ = (value * scale for value in region.box)
        text = f"{region.number}: {region.void_pct:.1f} %"
        if alert or (len(regions) <= 100 and draw.textlength(text, font) < 1.3 * across):
            spot = (x + 2, max(0, y - 1.3 * text_height))
            left, top, right, bottom = draw.textbbox(spot, text, font)
            draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), ALERT if alert else "black")
            draw.text(spot, text, "white", font)
    image.save(saved := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return saved.getvalue()


def _outline(inside: NDArray[np.bool_], width: int) -> NDArray[np.bool_]:
    padded = np.pad(inside, width)
    a, b = width, 2 * width
    return inside & ~(padded[:-b, a:-a] & padded[b:, a:-a] & padded[a:-a, :-b] & padded[a:-a, b:])
