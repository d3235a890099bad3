"""Reads a column of labels as positions among the levels that a model was fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.labels import level_key
from thetahat.errors import LISTED_NAMES, UnseenLabel

if TYPE_CHECKING:
    from thetahat.data.columns import Reference
    from thetahat.typing import Bools, Floats, Label

UNSEEN = -1.0


def positions_among(levels: Sequence[Label], column: Reference) -> Floats:
    """Return each row's position among the levels: NaN if it has no label, and `UNSEEN` if it has another.

    A label also finds a level that is only typed differently, as a file's "2" finds 2.
    """
    codes, found = column.table.labels(column.name)
    exact = {level: position for position, level in enumerate(levels)}
    alike = {level_key(level): position for position, level in enumerate(levels)}
    positions = [exact[label] if label in exact else alike.get(level_key(label), UNSEEN) for label in found.tolist()]
    return np.array([*positions, np.nan])[codes]


def refuse_unseen(levels: Sequence[Label], column: Reference, positions: Floats, skipped: Bools | None) -> None:
    """Raise `UnseenLabel` for the first row with a label that is not among the levels, unless it is `skipped`."""
    is_unseen = positions == UNSEEN
    if skipped is not None:
        is_unseen &= ~skipped
    if not is_unseen.any():
        return
    row = int(is_unseen.argmax())
    codes, found = column.table.labels(column.name)
    known = ", ".join(map(repr, levels[:LISTED_NAMES])) + (", ..." if len(levels) > LISTED_NAMES else "")
    raise UnseenLabel(
        f"{column.place(row)}: the label {found.tolist()[codes[row]]!r} is not among the model's: {known}."
    )


def as_array(levels: Sequence[Label]) -> np.ndarray:
    """Return levels as a sample holds them: as numbers if they all are, and otherwise as objects."""
    are_numbers = all(isinstance(level, int | float) for level in levels)
    return np.array(levels) if are_numbers else np.fromiter(levels, object, len(levels))
