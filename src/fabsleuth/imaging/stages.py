"""The steps that the pipeline and the tools share, each entered in the run's trace."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fabsleuth.core.errors import FabsleuthError, UsageError
from fabsleuth.core.run import Step
from fabsleuth.imaging.library import ImageFile, find_image
from fabsleuth.imaging.measure import Check, Region, judge, measure, mostly_round
from fabsleuth.imaging.preprocess import Picture, Plane, preprocess
from fabsleuth.imaging.reading import read_image
from fabsleuth.imaging.report import totals
from fabsleuth.imaging.segmentation import BOX, Segmentation, read_mask, read_region
from fabsleuth.imaging.settings import Denoising, Polarity, Rule, imaging_settings
from fabsleuth.lab import Lab


class Segmenter(Protocol):
    name: str

    def segment(self, grey: Plane, polarity: Polarity = "auto", acoustic: bool = False) -> Segmentation: ...


def configured_segmenter(lab: Lab) -> Segmenter:
    settings = imaging_settings(lab)
    if settings.model and settings.service_url:
        raise UsageError("[imaging] sets both model and service_url. Keep one.")
    if settings.service_url:
        from fabsleuth.imaging.service import Service

        return Service(settings.service_url, settings.service_key)
    from fabsleuth.imaging.network import Network, shipped_network

    return Network(lab.root / settings.model.expanduser()) if settings.model else shipped_network()


def region_given(lab: Lab, region: str | None) -> str | Path | None:
    """A box as it was written, or the path of a region file."""
    return region if region is None or BOX.fullmatch(region) else find_image(lab, region).path


@dataclass
class Stages:
    """`steps` collects what was done, for the inspection's own record."""

    lab: Lab
    steps: list[Step] = field(default_factory=list)

    @contextmanager
    def traced(self, title: str, **details: Any) -> Iterator[dict[str, Any]]:
        start, error = time.perf_counter(), None
        try:
            yield details
        except FabsleuthError as failure:
            error = str(failure)
            raise
        finally:
            seconds = time.perf_counter() - start
            self.steps.append(Step(kind="stage", title=title, details=details, error=error, seconds=seconds))
            self.lab.record(self.steps[-1])

    def preprocess(self, image: ImageFile, page: int, denoise: Denoising) -> tuple[Picture, str | None]:
        """The picture, and the machine that its metadata names."""
        with self.traced("Preprocess", image=image.name, page=page, denoise=denoise) as details:
            raw = read_image(image.path, page)
            picture = preprocess(raw, denoise, imaging_settings(self.lab).pixel_size_um)
            height, width = picture.grey.shape
            details.update(width=width, height=height, window=list(picture.window))
            details.update(pixel_size_um=picture.pixel_size_um)
            return picture, raw.machine

    def segment(
        self, picture: Picture, acoustic: bool, region: str | Path | None = None, mask: Path | None = None
    ) -> Segmentation:
        with self.traced("Segment", region=region and str(region)) as details:
            given = None if region is None else read_region(region, picture.grey.shape)
            if mask:
                details["mask"] = mask.name
                return read_mask(mask, picture.grey.shape, given)
            segmenter = self.lab.shared(configured_segmenter)
            found = segmenter.segment(picture.grey, imaging_settings(self.lab).polarity, acoustic)
            if given is not None:
                found = _within(given, found, segmenter, picture.grey, acoustic)
            details.update(segmenter=segmenter.name, inverted=found.inverted, kinds=found.kinds)
            details.update(scale=round(found.scale, 3))
            return replace(found, pixel_size_um=picture.pixel_size_um)

    def measure(
        self, found: Segmentation, rules: tuple[Rule, Rule]
    ) -> tuple[list[Region], Rule, list[Check]]:
        """`rules` are for round regions and for others."""
        with self.traced("Measure and judge") as details:
            regions = measure(found)
            rule = rules[0] if mostly_round(regions) else rules[1]
            details.update(totals(regions), rule=rule.model_dump(exclude_none=True))
            return regions, rule, judge(regions, rule)


def _within(
    region: Plane, found: Segmentation, segmenter: Segmenter, grey: Plane, acoustic: bool
) -> Segmentation:
    """The voids in a given region. One that was a small part of the view gets a closer look of its own."""
    found = replace(found, region=region)
    rows, columns = np.flatnonzero(region.any(1)), np.flatnonzero(region.any(0))
    if not rows.size or found.scale == 1:
        return found
    margin = max(32, min(np.ptp(rows), np.ptp(columns)) // 3)
    window = tuple(slice(max(0, span[0] - margin), span[-1] + margin) for span in (rows, columns))
    if grey[window].size > grey.size / 3:
        return found
    closer = segmenter.segment(grey[window], "dense_bright" if found.inverted else "dense_dark", acoustic)
    void = np.zeros_like(grey)
    void[window] = closer.void
    return replace(found, void=void, scale=closer.scale)
