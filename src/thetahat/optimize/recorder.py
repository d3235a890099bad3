"""Fills in a model's `Estimates`, some groups at a time."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.optimize.covariance import DenseCovariance
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.families.limits import Limit
    from thetahat.models.objective import Objective


class Recorder:
    """Tables of every group's values, standard errors and covariance, which start as NaN or as `earlier` estimates.

    `result` is made of views of these tables, so it shows whatever is written to them. `earlier` is never changed.
    """

    def __init__(self, model: Objective, earlier: Estimates | None = None) -> None:
        count, m = len(model.n), len(model.names)
        self.model = model
        self.values = _unknown(count, m)
        self.se = _unknown(count, m)
        self.cov = _unknown(count, m, m)
        params = {name: self.values[:, at] for at, name in enumerate(model.names)}
        se = {name: self.se[:, at] for at, name in enumerate(model.names)}
        cov = DenseCovariance(self.cov)

        if earlier is None:
            status = np.full(count, Status.NOT_CONVERGED)
            free = model.size + len(model.nonsmooth)
            self.result = Estimates(status, params, se, cov, _unknown(count), free, model=model)
            return
        self.values[:] = np.column_stack([*earlier.params.values()])
        self.se[:] = np.column_stack([*earlier.se.values()])
        self.cov[:] = earlier.cov(slice(None))
        self.result = replace(
            earlier,
            params=params,
            se=se,
            cov=cov,
            status=earlier.status.copy(),
            loglik=earlier.loglik.copy(),
            messages=copy.copy(earlier.messages),
            points=copy.copy(earlier.points),
            unestimated=copy.copy(earlier.unestimated),
        )

    def record(self, groups: Ints, points: Floats, values: Floats, jacobian: Floats, cov: np.ndarray) -> None:
        """Write these groups' values, and their errors by the delta method. `cov` is of the coordinates."""
        sizes = np.abs(jacobian.T, order="C")  # a short axis is reduced quickly only if it comes first
        size = np.maximum.reduce(sizes, initial=1e-300).T  # kept apart, so that an error of 1e-200 survives
        scaled = jacobian / size[..., None]
        scaled_cov = scaled @ cov @ scaled.mT.copy()
        self.values[groups] = values
        self.se[groups] = size * np.sqrt(scaled_cov.diagonal(0, 1, 2))
        self.cov[groups] = scaled_cov * size[..., None] * size[:, None]
        if self.result.points is None:
            self.result.points = _unknown(len(self.values), points.shape[1])
        self.result.points[groups] = points

    def drop_errors(self, groups: Ints, is_dropped: Bools) -> None:
        """Set to NaN the errors and covariances of some parameters, given as (groups, names)."""
        self.se[groups] = np.where(is_dropped, np.nan, self.se[groups])
        self.cov[groups] = np.where(is_dropped[:, None] | is_dropped[..., None], np.nan, self.cov[groups])

    def boundary(self, groups: Ints, limit: Limit, theirs: Estimates) -> None:
        """Take these groups' estimates from `theirs`, which are a limiting family's."""
        their_params = {name: values[groups] for name, values in theirs.params.items()}
        their_cov = theirs.cov(groups)
        values, jacobian = limit.values(self.model.names, their_params)
        cov = jacobian @ np.nan_to_num(their_cov) @ jacobian.mT
        self.values[groups] = values
        self.se[groups] = np.sqrt(cov.diagonal(axis1=1, axis2=2))
        self.cov[groups] = cov

        they_lack_error = np.isnan(their_cov.diagonal(axis1=1, axis2=2))
        inherits_lack = ((jacobian != 0) & they_lack_error[:, None]).any(axis=2)
        is_constant = ~jacobian.any(axis=2)
        self.drop_errors(groups, ~np.isfinite(values) | inherits_lack | is_constant)
        self.result.loglik[groups] = theirs.loglik[groups]
        self.result.mark(groups, Status.BOUNDARY, limit.describe(self.model.names))


def _unknown(*shape: int) -> Floats:
    """Return an array of NaN. This is twice as quick as np.full, which a fit of few rows notices."""
    table = np.empty(shape)
    table.fill(np.nan)
    return table
