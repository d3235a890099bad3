"""Arrow columns to NumPy. Arrow's own conversion would import pandas, which takes a third of a second."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import DTypeLike


def values_of(array: pa.Array, dtype: DTypeLike, missing: float) -> np.ndarray:
    """Return a fixed-width array where it lies, or if it has nulls a copy with `missing` in their place."""
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    values = np.frombuffer(data, dtype, array.offset + len(array))[array.offset :]
    if not array.null_count:
        return values
    is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(is_valid[array.offset :], values, np.array(missing, dtype))


def joined(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, which is copied only if it has several chunks."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def floats(array: pa.Array) -> np.ndarray:
    """Return an array of numbers, or of their text, as float64 with NaN for null."""
    return values_of(array if array.type == "double" else array.cast("double", safe=False), np.float64, np.nan)


def encoded(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return codes, with -1 for null, and the distinct values."""
    coded = array.dictionary_encode()
    return values_of(coded.indices, np.int32, -1), coded.dictionary
