"""Vectors and matrices whose entries have labels, as dicts and pandas' objects do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from thetahat.errors import DataError
from thetahat.families.calls import floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.typing import Floats, Label

Labelled: TypeAlias = "ArrayLike | Mapping[Any, ArrayLike]"  # a mapping's key type is invariant, so it cannot be Label


def are_names(labels: Sequence[Label] | None) -> bool:
    """Return whether labels are real names. 0, 1, 2 in that order are only an array's places."""
    return labels is not None and list(labels) != list(range(len(labels)))


def labels_of(value: object) -> list[Label] | None:
    """Return the keys of a dict, Series or DataFrame, and None for a plain array."""
    return list(value.keys()) if hasattr(value, "keys") else None


def entries_of(value: object) -> Floats:
    """Return the numbers in a vector or matrix, whether it has labels or not."""
    return floats(list(value.values()) if isinstance(value, Mapping) else value)


def arranged(
    values: Floats, labels: Sequence[Label] | None, wanted: Sequence[Label] | None, title: str, axes: int = 1
) -> Floats:
    """Return values whose last `axes` have these `labels`, in the order of the `wanted` ones.

    A label also matches its own text. Where either side has only places, the order stays. If both have names and
    they differ, the DataError calls the values `title`.
    """
    if labels is None or wanted is None:
        return values
    places: dict[Label, int] = {str(label): at for at, label in enumerate(labels)}
    places.update({label: at for at, label in enumerate(labels)})
    order = [places.get(label, places.get(str(label), -1)) for label in wanted]
    if sorted(order) != list(range(len(labels))):
        if are_names(labels) and are_names(wanted):
            raise DataError(f"{title} has the labels {list(labels)}, but must have {list(wanted)}.")
        return values
    for axis in range(-axes, 0):
        values = values.take(order, axis)
    return values
