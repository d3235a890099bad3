"""Columns are paired by position. That is refused where pandas' indexes say that the rows do not match."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def require_aligned(ours: pd.Index | None, theirs: pd.Index | None, name: Hashable) -> None:
    """Refuse a column whose index, `theirs`, shows other rows than the data's, `ours`. Their lengths are equal."""
    if ours is None or theirs is None or ours.equals(theirs):
        return
    is_shared = theirs.isin(ours)
    if is_shared.all():
        raise DataError(f"{name} has the data's index in another order. Reindex it, or pass its .to_numpy().")
    if is_shared.any() and not (_counts_rows(ours) or _counts_rows(theirs) or _is_lagged(ours, theirs, is_shared)):
        raise DataError(
            f"{name} has other rows than the data, by its index. Put the columns in one DataFrame, "
            "or pass its .to_numpy() to pair them by position."
        )


def _counts_rows(index: pd.Index) -> bool:
    """Return whether an index is the 0, 1, 2 that a new Series gets, which says nothing about its rows."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _is_lagged(ours: pd.Index, theirs: pd.Index, is_shared: np.ndarray) -> bool:
    """Return whether one index is the other moved along, as x[1:] and x[:-1] are on purpose."""
    lag = int(np.count_nonzero(~is_shared))
    return ours[lag:].equals(theirs[:-lag]) or theirs[lag:].equals(ours[:-lag])
