"""A model's estimates while they are being filled in."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.models.objective import Objective
from thetahat.optimize.covariance import DenseCovariance
from thetahat.optimize.estimates import Estimates, Status


def _unknown(*shape: int) -> np.ndarray:
    """Twice as quick as np.full, which a fit of few rows notices."""
    table = np.empty(shape)
    table.fill(np.nan)
    return table


class Recorder:
    """`result` is a view of the tables here. With `earlier`, they start as a copy of those estimates."""

    def __init__(self, model: Objective, earlier: Estimates | None = None) -> None:
        count, m = len(model.n), len(model.names)
        self.model, self.cov = model, _unknown(count, m, m)
        self.values, self.se = _unknown(count, m), _unknown(count, m)
        params = {name: self.values[:, at] for at, name in enumerate(model.names)}
        se = {name: self.se[:, at] for at, name in enumerate(model.names)}
        if earlier is None:
            status, loglik, free = (
                np.full(count, Status.NOT_CONVERGED),
                _unknown(count),
                model.size + len(model.nonsmooth),
            )
            self.result = Estimates(status, params, se, DenseCovariance(self.cov), loglik, free, model=model)
            return
        self.values[:], self.se[:] = (np.column_stack([*each.values()]) for each in (earlier.params, earlier.se))
        self.cov[:] = earlier.cov(slice(None))
        own = {
            name: value.copy()
            for name in ("status", "loglik", "messages", "points", "unestimated")
            if (value := getattr(earlier, name)) is not None
        }
        self.result = replace(earlier, params=params, se=se, cov=DenseCovariance(self.cov), **own)

    def record(
        self, groups: np.ndarray, points: np.ndarray, values: np.ndarray, jacobian: np.ndarray, cov: np.ndarray
    ) -> None:
        """`cov` is of the coordinates."""
        size = np.maximum.reduce(abs(jacobian), 2, initial=1e-300)  # kept apart, so that an error of 1e-200 survives
        jacobian = jacobian / size[..., None]
        cov = jacobian @ cov @ jacobian.mT
        self.values[groups], self.se[groups] = values, size * np.sqrt(cov.diagonal(0, 1, 2))
        self.cov[groups] = cov * size[..., None] * size[:, None]
        if self.result.points is None:
            self.result.points = _unknown(len(self.values), points.shape[1])
        self.result.points[groups] = points

    def boundary(self, groups: np.ndarray, limit: Any, theirs: Estimates) -> None:
        """Takes these groups' estimates from a limit's."""
        values, jacobian = limit.values(self.model.names, {name: v[groups] for name, v in theirs.params.items()})
        cov = theirs.cov(groups)
        unknown = ~np.isfinite(values) | ((jacobian != 0) @ np.isnan(cov.diagonal(axis1=1, axis2=2))[..., None])[..., 0]
        unknown |= ~jacobian.any(axis=2)
        cov = np.where(unknown[:, None] | unknown[..., None], np.nan, jacobian @ np.nan_to_num(cov) @ jacobian.mT)
        self.values[groups], self.se[groups], self.cov[groups] = values, np.sqrt(cov.diagonal(axis1=1, axis2=2)), cov
        self.result.loglik[groups] = theirs.loglik[groups]
        self.result.mark(groups, Status.BOUNDARY, limit.describe(self.model.names))
