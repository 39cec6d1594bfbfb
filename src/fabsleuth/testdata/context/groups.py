"""Numbering the rows of a table that belong together."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def codes(*columns: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """A number for each distinct row of these columns, in order of appearance, and each one's first row."""
    code = np.zeros(len(columns[0]), np.int64)
    for cells in columns:
        if cells.null_count < len(cells):
            whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
            coded = whole.dictionary_encode(null_encoding="encode")
            joint = pa.array(code * len(coded.dictionary) + coded.indices.to_numpy())
            code = joint.dictionary_encode().indices.to_numpy().astype(np.int64)
    return code, np.flatnonzero(np.diff(np.maximum.accumulate(code), prepend=-1))


def turns(code: NDArray[Any]) -> NDArray[np.int64]:
    """For each item, 1 if it is the first with its code, 2 if the second, and so on."""
    order = np.argsort(code, kind="stable")
    ordered = code[order]
    turn = np.empty(len(code), np.int64)
    turn[order] = np.arange(1, len(code) + 1) - np.searchsorted(ordered, ordered)
    return turn
