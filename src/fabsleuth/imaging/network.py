"""Segmentation by an ONNX network, the shipped one or a lab's own, at a scale that suits the regions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from fabsleuth.core.errors import UsageError
from fabsleuth.imaging.preprocess import Plane, resized
from fabsleuth.imaging.segmentation import CERTAIN, LIKELY, Segmentation
from fabsleuth.imaging.settings import Polarity
from fabsleuth.store.sources import file_digest

SHIPPED = Path(__file__).with_name("voids.onnx")
XRAY, INVERTED, ACOUSTIC, OTHER = range(4)
# Sizes in the network's pixels. It was trained on whole parts in images about 320 wide.
OVERVIEW, TILE, OVERLAP, STRIDE = 384, 704, 160, 32
BALL_SIZE, PAD_SIZE = 30, 110
# A bare pad looks much the same in both kinds of scan, so the caller's word that it is an X-ray counts.
XRAY_PRIOR = np.array([1, 1, 0.1, 1], np.float32)

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class _Look:
    """Beliefs (region, void) at the working size, and the chance of each kind of image."""

    maps: Plane
    kinds: Floats | None
    inverted: bool = False


class Network:
    """A lab's own network takes (1, 1 or 3, height, width) grey levels from 0 to 1, dense material dark,
    and gives (1, 3, height, width) probabilities or logits for background, region and void."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Spinning threads would take the cores from the measuring that follows each run.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise UsageError(f"[imaging] model: {path} cannot be loaded: {error}") from None
        self._input = self._session.get_inputs()[0]
        self._shipped_layout = [output.name for output in self._session.get_outputs()] == ["maps", "kind"]
        if len(self._input.shape) != 4:
            raise UsageError(f"[imaging] model: {path.name} must take (1, channels, height, width).")
        self.name = f"{path.name} {file_digest(path)[:8]}"

    def segment(self, grey: Plane, polarity: Polarity = "auto", acoustic: bool = False) -> Segmentation:
        """Look at the whole image, then closer and in tiles for as long as its regions are too small."""
        polarity = "dense_dark" if acoustic else polarity
        scale = min(OVERVIEW / grey.size**0.5, 2.5 * TILE / max(grey.shape) if grey.size < TILE**2 else 1)
        look = self._look(grey, scale, polarity, acoustic)
        while (closer := min(1.0, scale * _zoom(look.maps[0]))) > 1.4 * scale:
            scale, look = closer, self._look(grey, closer, polarity, acoustic)
        region, void = (_enlarged(plane, grey.shape) for plane in (_tidy(*look.maps), look.maps[1]))
        kinds = None
        if look.kinds is not None:
            chances = look.kinds[[XRAY, ACOUSTIC, OTHER]].tolist()
            kinds = dict(zip(("xray", "acoustic", "other"), chances, strict=True))
        return Segmentation(region, void, kinds, look.inverted, min(1.0, scale))

    def _look(self, grey: Plane, scale: float, polarity: Polarity, acoustic: bool) -> _Look:
        height, width = (max(2, round(side * scale / STRIDE)) * STRIDE for side in grey.shape)
        small = resized(grey, height, width)
        if polarity == "dense_bright":
            return _Look(*self._tiles(255 - small, acoustic), inverted=True)
        maps, kinds = self._tiles(small, acoustic)
        if polarity == "auto" and kinds is not None and kinds[XRAY] < 0.9:
            other_maps, other_kinds = self._tiles(255 - small, acoustic)
            if other_kinds is not None and other_kinds[XRAY] > max(kinds[XRAY], kinds[ACOUSTIC]):
                # Both views must agree: the negative of many a photograph passes for an X-ray.
                agreed = np.mean([other_kinds, kinds[[INVERTED, XRAY, ACOUSTIC, OTHER]]], 0)
                return _Look(other_maps, agreed, inverted=True)
        return _Look(maps, kinds)

    def _tiles(self, small: Plane, acoustic: bool) -> tuple[Plane, Floats | None]:
        maps = np.zeros((2, *small.shape), np.uint8)
        rows, columns = _spans(small.shape[0]), _spans(small.shape[1])
        kinds, weights = [], []
        for down, keep_down in rows:
            for across, keep_across in columns:
                tile = np.divide(small[down, across], 255, dtype=np.float32)
                found, kind = self._predict(tile, acoustic)
                if small.size < 2 * OVERVIEW**2:
                    # Where a second, mirrored view disagrees, the belief falls and the case goes to review.
                    mirrored, _ = self._predict(tile.T[::-1, ::-1], acoustic)
                    found = (found + mirrored[:, ::-1, ::-1].transpose(0, 2, 1)) / 2
                kept = found[:, keep_down, keep_across]
                maps[:, down, across][:, keep_down, keep_across] = kept * 255 + 0.5
                if kind is not None:
                    kinds.append(kind)
                    weights.append(kept[0].sum() + 1)
        return maps, np.average(kinds, 0, weights) if kinds else None

    def _predict(self, tile: Floats, acoustic: bool) -> tuple[Floats, Floats | None]:
        if self._shipped_layout:
            maps, kind = self._session.run(None, {self._input.name: np.ascontiguousarray(tile)[None, None]})
            odds = kind[0] * (1 if acoustic else XRAY_PRIOR)
            return maps[0, 2:] if acoustic else maps[0, :2], odds / odds.sum()
        wanted = zip(self._input.shape[1:], (1, *tile.shape), strict=True)
        channels, height, width = (fixed if isinstance(fixed, int) else free for fixed, free in wanted)
        given = np.repeat(resized(np.ascontiguousarray(tile), height, width)[None, None], channels, 1)
        try:
            scores = self._session.run(None, {self._input.name: given})[0]
        except Exception as error:
            raise UsageError(f"[imaging] model: {self.name} failed: {error}") from None
        if scores.ndim != 4 or scores.shape[1] != 3 or not np.isfinite(scores).all():
            raise UsageError(
                f"[imaging] model: {self.name} must give finite scores of shape (1, 3, height, width), "
                f"and gave {scores.shape}."
            )
        scores = scores[0].astype(np.float32)
        if scores.min() < 0 or not np.allclose(scores.sum(0), 1, atol=1e-2):
            scores = np.exp(scores - scores.max(0))
            scores /= scores.sum(0)
        return np.stack([resized(plane, *tile.shape) for plane in (1 - scores[0], scores[2])]).clip(
            0, 1
        ), None


@cache
def shipped_network() -> Network:
    return Network(SHIPPED)


def _enlarged(plane: Plane, shape: tuple[int, ...]) -> Plane:
    """Bilinear, since bicubic overshoot would lift faint beliefs over the threshold as slivers."""
    return np.asarray(Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def _spans(length: int) -> list[tuple[slice, slice]]:
    """Overlapping tiles along one side, each with the part of it that is kept."""
    if length <= TILE + OVERLAP * 2:
        return [(slice(0, length), slice(0, length))]
    count = -(-(length - OVERLAP) // (TILE - OVERLAP))
    starts = np.linspace(0, length - TILE, count).astype(int).tolist()
    cuts = [0, *((a + TILE + b) // 2 for a, b in pairwise(starts)), length]
    return [(slice(at, at + TILE), slice(cuts[i] - at, cuts[i + 1] - at)) for i, at in enumerate(starts)]


def _zoom(region: Plane) -> float:
    """How much larger the typical region would have to be for its voids to show."""
    labels, count = ndimage.label(region >= LIKELY)
    if not count:
        return 4.0
    areas = np.bincount(labels.ravel())[1:]
    order = np.argsort(areas)
    typical = order[np.searchsorted(areas[order].cumsum(), areas.sum() / 2)]
    is_round = areas[typical] < 0.86 * labels[ndimage.find_objects(labels)[typical]].size
    return float(min(4, (BALL_SIZE if is_round else PAD_SIZE) / areas[typical] ** 0.5))


def _tidy(region: Plane, void: Plane) -> Plane:
    """A void that a region encloses belongs to it. Specks beside the real regions are only possible ones."""
    outside, count = ndimage.label(region < LIKELY)
    enclosed = np.ones(count + 1, bool)
    enclosed[np.r_[0, outside[0], outside[-1], outside[:, 0], outside[:, -1]]] = False
    region = np.where(enclosed[outside], np.maximum(region, void), region)
    del outside
    labels, count = ndimage.label(region >= LIKELY)
    if not count:
        return region
    areas = np.bincount(labels[labels > 0], minlength=count + 1)
    sure = np.bincount(labels[region >= CERTAIN], minlength=count + 1)
    speck = (areas < max(12, 0.02 * areas.max())) | ((sure < areas / 4) & (areas < 0.2 * areas.max()))
    speck[0] = False
    region[speck[labels]] = LIKELY // 2
    return region
