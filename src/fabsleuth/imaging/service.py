"""Segmentation by a lab's own HTTP detection service."""

import io

import httpx
import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, SecretStr, ValidationError, model_validator

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.tool import describe_invalid
from fabsleuth.imaging.preprocess import Plane
from fabsleuth.imaging.segmentation import Segmentation
from fabsleuth.imaging.settings import Polarity

TIMEOUT_SECONDS = 60


class Detection(BaseModel, allow_inf_nan=False):
    """A polygon of (x, y) points, or a box (x, y, width, height), in the image's pixels."""

    polygon: list[tuple[float, float]] | None = Field(None, min_length=3)
    box: tuple[float, float, float, float] | None = None
    confidence: float = Field(1, ge=0, le=1)

    @model_validator(mode="after")
    def _has_a_shape(self) -> "Detection":
        if not self.polygon and not (self.box and min(self.box[2:]) >= 1):
            raise ValueError("needs a polygon, or a box at least one pixel wide and high")
        return self


class Reply(BaseModel):
    regions: list[Detection] = []
    voids: list[Detection]


class Service:
    """Posts the normalised image as PNG, and takes JSON with `regions` and `voids`."""

    def __init__(self, url: str, key: SecretStr | None) -> None:
        self._url = url
        self._headers = {"Content-Type": "image/png"} | (
            {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        )
        self.name = f"service at {url.partition('?')[0].rpartition('@')[2]}"

    def segment(self, grey: Plane, polarity: Polarity = "auto", acoustic: bool = False) -> Segmentation:
        inverted = polarity == "dense_bright" and not acoustic
        Image.fromarray(255 - grey if inverted else grey).save(sent := io.BytesIO(), "PNG", compress_level=1)
        try:
            response = httpx.post(
                self._url, content=sent.getvalue(), headers=self._headers, timeout=TIMEOUT_SECONDS
            )
            if not response.is_success:
                raise Unavailable(f"The detection {self.name} answered with status {response.status_code}.")
            reply = Reply.model_validate_json(response.content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"The detection {self.name} cannot be reached: {error}") from None
        except ValidationError as error:
            raise Unavailable(
                f"The detection {self.name} gave a bad reply: {describe_invalid(error)}"
            ) from None
        region = _paint(reply.regions, grey.shape, "rectangle")
        void = _paint(reply.voids, grey.shape, "ellipse")
        return Segmentation(region, void, inverted=inverted)


def _paint(detections: list[Detection], shape: tuple[int, ...], box_as: str) -> Plane:
    image = Image.new("L", (shape[1], shape[0]))
    draw = ImageDraw.Draw(image)
    for found in sorted(detections, key=lambda found: found.confidence):
        belief = round(found.confidence * 255)
        if found.polygon:
            draw.polygon(found.polygon, belief)
        elif found.box:
            x, y, width, height = found.box
            getattr(draw, box_as)([x, y, x + width - 1, y + height - 1], belief)
    return np.asarray(image)
