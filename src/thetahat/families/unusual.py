"""Which cells make a row unusual: those without which it would be ordinary."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.structures.base import standardized

if TYPE_CHECKING:
    from thetahat.typing import Bools, Floats, Ints

CELLS = 2**22  # of the precision matrices that are held at a time
FARTHEST = 1e100  # standard deviations, which stand in for an infinite cell


def unusual_cells(
    rows: Floats, centres: Floats, spreads: Floats, owners: Ints, is_unusual: Callable[[Floats, Ints], Bools]
) -> list[list[int]]:
    """Return for each row (rows, p) the places of the cells that make it unusual, worst first.

    The cell that lies furthest from what the rest of its row predicts is set aside, until the row is ordinary.

    Args:
        rows: They may have gaps.
        centres: The centre of each row's distribution.
        spreads: Covariance or scatter matrices, as (matrices, p, p).
        owners: The position in `spreads` of each row's.
        is_unusual: Judges some rows, given with their positions.
    """
    width = rows.shape[1]
    found: list[list[int]] = [[] for _ in rows]
    flagged = np.flatnonzero(is_unusual(rows, np.arange(len(rows))))
    for first in range(0, len(flagged), stride := 1 + CELLS // width**2):
        positions = flagged[first : first + stride]
        left = rows[positions]
        sd, correlation = standardized(spreads[owners[positions]])
        is_seen = ~np.isnan(left)
        is_pair_seen = is_seen[:, None] & is_seen[..., None]
        precision = np.linalg.inv(np.where(is_pair_seen, correlation, np.eye(width))) * is_pair_seen
        while len(positions):
            deviations = np.nan_to_num(np.clip((left - centres[positions]) / sd, -FARTHEST, FARTHEST))
            worst = _furthest_from_the_rest(deviations, precision, ~np.isnan(left))
            for position, place in zip(positions.tolist(), worst.tolist(), strict=True):
                found[position].append(place)
            left[np.arange(len(left)), worst] = np.nan
            goes_on = is_unusual(left, positions)
            positions, left, sd = positions[goes_on], left[goes_on], sd[goes_on]
            precision = _without(precision[goes_on], worst[goes_on])
    return found


def _furthest_from_the_rest(deviations: Floats, precision: Floats, is_seen: Bools) -> Ints:
    """Return each row's cell with the largest standardized residual from its regression on the others."""
    residuals = (precision @ deviations[..., None])[..., 0]
    sizes = abs(residuals) / np.sqrt(np.where(is_seen, precision.diagonal(axis1=1, axis2=2), 1))
    return np.where(is_seen, sizes, -1).argmax(axis=1)


def _without(precision: Floats, places: Ints) -> Floats:
    """Return the precision matrices of the other cells, once one cell of each is left out."""
    each = np.arange(len(places))
    column = precision[each, places]
    reduced = precision - column[:, None] * (column / column[each, places, None])[..., None]
    reduced[each, places] = reduced[each, :, places] = 0
    return reduced
