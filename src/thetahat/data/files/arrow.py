"""Arrow columns to NumPy. Arrow's own conversion would import pandas, which takes a third of a second."""

from typing import Any

import numpy as np


def values_of(array: Any, dtype: Any, missing: Any) -> np.ndarray:
    """A fixed-width array where it lies, or a copy if it has nulls."""
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    values = np.frombuffer(data, dtype, array.offset + len(array))[array.offset :]
    if not array.null_count:
        return values
    is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(is_valid[array.offset :], values, np.array(missing, dtype))


def joined(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def floats(array: Any) -> np.ndarray:
    return values_of(array if array.type == "double" else array.cast("double", safe=False), np.float64, np.nan)


def encoded(array: Any) -> tuple[np.ndarray, Any]:
    """Codes, with -1 for null, and the distinct values."""
    coded = array.dictionary_encode()
    return values_of(coded.indices, np.int32, -1), coded.dictionary
