"""Arrow arrays made straight from NumPy's memory, with no copy and without importing `pyarrow.compute`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def _bits(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def column(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """The values, with NULL where `valid` is false."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def finite(values: NDArray[Any]) -> pa.Array:
    return column(values, np.isfinite(values))


def texts(utf8: bytearray, offsets: NDArray[np.int32]) -> pa.Array:
    """The texts between the offsets. An empty text is NULL."""
    buffers = [_bits(np.diff(offsets) > 0), pa.py_buffer(offsets), pa.py_buffer(utf8)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def chosen(texts: Sequence[str | None], index: NDArray[Any]) -> pa.Array:
    """`texts[i]` for each index, without repeating the text in memory. An empty text is NULL."""
    distinct = {text: code for code, text in enumerate(dict.fromkeys(filter(None, texts)))}
    codes = np.array([distinct.get(text or "", -1) for text in texts], np.int32).take(index)
    names = pa.array(list(distinct) or [""], pa.string())
    return pa.DictionaryArray.from_arrays(column(codes, codes >= 0), names, safe=False)


def numbers(values: pa.Array, missing: int) -> NDArray[np.int64]:
    """A column of integers or times as NumPy integers, with `missing` for NULL."""
    kind = f"i{values.type.byte_width}"
    validity, data = values.buffers()
    end = values.offset + len(values)
    result = np.frombuffer(data, kind, end).astype(np.int64)
    if values.null_count:
        result[np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little") == 0] = missing
    return result[values.offset :]
