"""The estimate and the uncertainty of each level's random effects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.effects.degrees import Reference
from thetahat.inference.effects.uncertainty import multipliers
from thetahat.models.effects.rows import seen_levels
from thetahat.typing import Floats, GroupIndex

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.inference.effects.intervals import MarginalIntervals
    from thetahat.inference.effects.uncertainty import Uncertainty

COLUMNS = ("parameter", "factor", "level", "effect", "estimate", "se", "low", "high")


def effects_frame(intervals: MarginalIntervals, index: GroupIndex, p: Floats) -> pd.DataFrame:
    """Return the table of `Fit.effects`, for one group or for all that have estimates."""
    return frame_of(intervals, index, COLUMNS, partial(effect_columns, p=p))


def frame_of(
    intervals: MarginalIntervals,
    index: GroupIndex,
    names: tuple[str, ...],
    columns_of: Callable[[Uncertainty], Iterator[dict[str, np.ndarray]]],
) -> pd.DataFrame:
    """Return a table of the pieces that `columns_of` yields for each group, after the groups' keys."""
    import pandas as pd

    keys = intervals.problem.sample.keys
    key_columns = {} if keys is None or isinstance(index, int) else keys.columns
    titled = {f"{name} (group)" if name in names else name: column for name, column in key_columns.items()}
    groups = np.atleast_1d(np.arange(len(intervals.is_usable))[index])
    parts = [
        {title: column[np.full(len(own["estimate"]), group)] for title, column in titled.items()} | own
        for group in groups[intervals.is_usable[groups]].tolist()
        for own in columns_of(intervals.uncertainty(group))
    ]
    titles = [*titled, *names]
    return pd.DataFrame({title: np.concatenate([part[title] for part in parts] or [[]]) for title in titles})


def effect_columns(uncertainty: Uncertainty, p: Floats) -> Iterator[dict[str, np.ndarray]]:
    """Yield the `COLUMNS` of each effect of each grouped term, for the levels that the group has rows in.

    The error is the root of the mean squared error of prediction. It allows for the error of the coefficients and of
    the spreads, which counts twice (Prasad and Rao, 1990). `p` has the probabilities of the interval's ends.
    """
    adjusted = uncertainty.adjusted
    terms = uncertainty.branch.model.covariates.grouped
    for term, reported, effects in zip(terms, uncertainty.own.fit.effects, adjusted.fit.effects, strict=True):
        seen = np.flatnonzero(seen_levels(effects))
        levels = np.fromiter(term.levels, object, term.count)[seen]
        for e, effect in enumerate(term.effects):
            estimates, slopes = reported.modes[seen, e] + 0.0, effects.slopes[seen, e]
            variances = effects.covariances[seen, e, e] + np.vecdot(slopes @ adjusted.cov, slopes)
            drifts = slopes * ~uncertainty.variances.root.any(axis=1)  # in all but the coefficients
            variances += np.vecdot(drifts @ adjusted.cov, drifts)
            variances += (effects.modes[seen, e] - estimates) ** 2
            # The shrinkage itself rests on the spread, which Satterthwaite's rule does not see.
            of_spread = Reference(variances, np.full(len(seen), max(len(seen) - 1.0, 1)))
            references = *uncertainty.variances.references(slopes, variances), of_spread
            low, high = estimates + multipliers(references, p[:, None])
            labels = [np.full(len(seen), label, object) for label in (term.param, term.factor, effect)]
            values = (*labels[:2], levels, labels[2], estimates, np.sqrt(variances), low, high)
            yield dict(zip(COLUMNS, values, strict=True))
