"""The columns of whatever table a user passes to a distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.families.labelled import labels_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.typing import Data, Label


class NamedColumns(Protocol):
    """A table, or one labelled row, whose columns are taken by name."""

    def __getitem__(self, name: Label, /) -> ArrayLike: ...


def column_names(x: Data) -> list[Label] | None:
    """Return the names in an Arrow table, a data frame, a Series or a dict, and None for a plain array."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    if names is None and isinstance(x, np.ndarray):
        names = x.dtype.names
    return labels_of(x) if names is None else list(names)


def as_text(keys: ArrayLike) -> list[str]:
    """Return a column of keys as text, so that it can be compared with another of any type."""
    return [str(key) for key in np.ravel(keys).tolist()]
