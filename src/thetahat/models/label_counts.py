"""What follows when a group has no row of some label: why it has no maximum, and which cuts can meet."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.blockwise import additive

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.models.likelihood import Likelihood
    from thetahat.typing import Floats, Ints

MOST_NAMED = 4


def counts_of(rows: Rows, levels: int) -> np.ndarray:
    """Return the total weight of each label in each group, as (groups, levels)."""
    cells = rows["x"].astype(np.intp)
    if len(rows.n) > 1:
        cells += rows.owners * levels
    return np.bincount(cells, rows.columns.get("w"), len(rows.n) * levels).reshape(-1, levels)


def gaps_that_can_close(model: Likelihood) -> list[str]:
    """Return in words the gaps between cuts that may be best at 0, since some group may have no row between the two.

    Any other gap has rows that keep it open.
    """
    cuts, levels = model.family.cuts, model.family.levels or ()
    if len(cuts) < 2 or (sample := model.sample.subsample).is_absent:
        return []
    counts = counts_of(sample.rows, len(cuts) + 1)[sample.rows.sizes > 0]
    is_lacking = (counts == 0).any(axis=0)
    return [f"the probability of {levels[at]!r}" for at in range(1, len(cuts)) if is_lacking[at]]


def lacking_labels(model: Likelihood, groups: Ints) -> np.ndarray:
    """Return for each group a sentence that names the labels of which it has no row, or else ""."""
    levels = model.family.levels
    assert levels is not None
    patterns, which = np.unique(_all_counts(model)[groups] == 0, axis=0, return_inverse=True)
    sentences = []
    for is_lacking in patterns:
        names = [repr(level) for level, lacks in zip(levels, is_lacking, strict=True) if lacks]
        more = f" or {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        sentences.append(f"No row has the label {' or '.join(names[:MOST_NAMED])}{more}." if names else "")
    return np.array(sentences, object)[which.ravel()]


@additive
def _all_counts(model: Likelihood) -> Floats:
    return counts_of(model.sample.rows, len(model.family.levels or ())).astype(float)
