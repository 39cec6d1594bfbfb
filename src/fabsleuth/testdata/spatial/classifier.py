"""The wafer pattern classifier, a small network trained by training/wafer_patterns.py."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib import resources
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fabsleuth.core.errors import InputError

CLASSES = ("Center", "Donut", "Edge-Loc", "Edge-Ring", "Loc", "Near-full", "Random", "Scratch", "none")

# These two are as the network was trained and calibrated.
_SIDE = 128
_SURE = 0.9
_BATCH = 32


def classify_wafer_maps(maps: Iterable[ArrayLike]) -> list[str]:
    """The WM-811K class of each map: a 2-D array of any size, with 0 off wafer, 1 pass and 2 fail."""
    return [CLASSES[best] for best in probabilities(maps).argmax(axis=1)]


def probabilities(maps: Iterable[ArrayLike]) -> NDArray[np.float32]:
    """Calibrated probabilities, of shape (maps, classes). A doubtful map is judged in four turns."""
    images = (_image(wafer, number) for number, wafer in enumerate(maps, 1))
    found = [np.empty((0, len(CLASSES)), np.float32)]
    while batch := list(islice(images, _BATCH)):
        logits = _logits(batch)
        doubtful = np.flatnonzero(_softmax(logits).max(axis=1) < _SURE)
        if turned := [np.rot90(batch[index], turns) for turns in (1, 2, 3) for index in doubtful]:
            logits[doubtful] = (logits[doubtful] + sum(np.split(_logits(turned), 3))) / 4
        found.append(_softmax(logits))
    return np.concatenate(found)


def _image(wafer: ArrayLike, number: int) -> NDArray[np.uint8]:
    """The map without its margins, sampled to the network's size."""
    try:
        grid = np.asarray(wafer)
    except ValueError:
        raise InputError(f"Wafer map {number} has rows of different lengths.") from None
    if grid.ndim != 2:
        raise InputError(f"Wafer map {number} is not a 2-D array. Give a list of maps, even for one.")
    if grid.dtype.kind not in "iuf" or not ((grid == 0) | (grid == 1) | (grid == 2)).all():
        raise InputError(f"Wafer map {number} must hold only 0 (off wafer), 1 (pass) and 2 (fail).")
    if not grid.any():
        raise InputError(f"Wafer map {number} has no dies.")
    for axis in (0, 1):
        used = np.flatnonzero(grid.any(axis=1 - axis))
        length = used[-1] - used[0] + 1
        grid = grid.take(used[0] + (2 * np.arange(_SIDE) + 1) * length // (2 * _SIDE), axis)
    return grid.astype(np.uint8)


def _logits(images: list[NDArray[np.uint8]]) -> NDArray[np.float32]:
    return np.asarray(_session().run(None, {"maps": np.stack(images)})[0])


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@cache
def _session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Spinning threads would starve the preprocessing, and other runs, on a small machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = resources.files("fabsleuth.testdata.spatial").joinpath("patterns.onnx").read_bytes()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
