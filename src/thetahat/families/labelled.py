"""Vectors and matrices whose entries have labels, as dicts and pandas' objects do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.families.distribution import floats


def are_names(labels: Sequence[Any] | None) -> bool:
    """0, 1, 2 in that order are only an array's places."""
    return labels is not None and list(labels) != list(range(len(labels)))


def labels_of(value: Any) -> list[Any] | None:
    return list(value.keys()) if hasattr(value, "keys") else None


def entries_of(value: Any) -> np.ndarray:
    return floats(list(value.values()) if isinstance(value, Mapping) else value)


def arranged(values: np.ndarray, labels: Any, wanted: Sequence[Any] | None, title: str, axes: int = 1) -> np.ndarray:
    """With the last `axes` in the order of the `wanted` labels. Where either has only places, those decide."""
    if labels is None or wanted is None:
        return values
    places = {str(label): at for at, label in enumerate(labels)} | {label: at for at, label in enumerate(labels)}
    order = [places.get(label, places.get(str(label), -1)) for label in wanted]
    if sorted(order) != list(range(len(labels))):
        if are_names(labels) and are_names(wanted):
            raise DataError(f"{title} has the labels {list(labels)}, but must have {list(wanted)}.")
        return values
    for axis in range(-axes, 0):
        values = values.take(order, axis)
    return values
