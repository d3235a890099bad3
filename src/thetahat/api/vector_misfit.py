"""A quick look at whether one multivariate normal or t describes its rows, which needs no refits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.multivariate import Multivariate
from thetahat.inference import anderson_darling
from thetahat.inference.scoring import fitted_at

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.results.fit import Fit, Fits
    from thetahat.typing import Floats


def of_worst_column(fit: Fit | Fits, rows: Rows) -> Floats:
    """Return each group's largest Anderson-Darling statistic of one column, reduced for their number."""
    names, statistics = rows.response_names, []
    by_group = fitted_at(fit.problem, fit.estimates, rows, np.arange(len(rows.sizes)))
    assert isinstance(by_group, Multivariate)
    for place, name in enumerate(names):
        seen = rows.where(~np.isnan(rows[name]))
        column = by_group.conditional(np.full(len(names), np.nan), np.array([place])).univariate()
        values = seen.replacing(**dict.fromkeys(names), x=seen[name])
        statistics.append(anderson_darling.of_each_group(column[seen.owners], values))
    return np.asarray(np.max(statistics, axis=0) / (1 + np.log(len(names)) / 5))
