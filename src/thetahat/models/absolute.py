"""The log-likelihood of a Laplace regression, which has a kink wherever a residual is 0."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.rows import constant
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.expr import symbol
from thetahat.models import terms
from thetahat.models.blockwise import additive
from thetahat.models.regression import RegressionModel, RegressionRecipe

if TYPE_CHECKING:
    from thetahat.kernels.expr import Expr
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.objective import Packed
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints


class AbsoluteErrorModel(RegressionModel):
    """A Laplace regression on complete rows.

    Between the kinks the likelihood has no curvature in the location, so `sums` gives the expected Hessian beside the
    exact value and gradient. Newton's method needs `rounded` instead.
    """

    width = 0.0  # of the rounding, in scales

    def rounded(self, width: float) -> AbsoluteErrorModel:
        """Return the model whose `sums` are of a smooth likelihood, with √(z² + width²) in the place of each |z|."""
        twin = copy.copy(self)
        twin.width = width
        return twin

    @additive
    def sums(self, points: Floats, groups: Ints) -> Packed:
        rows = self.parts[0].rows
        if not self.width:
            return self.summed(rows, _expected_jet(self.coordinates, self.column_names(rows)), points, groups)
        rows = rows.replacing(width=constant(self.width, len(rows)))
        return self.summed(rows, _rounded_jet(self.coordinates, self.column_names(rows)), points, groups)

    def recipe(self) -> _Recipe:
        plain = replace(super().recipe(), kind=AbsoluteErrorModel)
        return _Recipe(**vars(plain), width=self.width)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Recipe(RegressionRecipe):
    width: float

    def __call__(self, block: Problem, groups: Ints | None = None, /) -> AbsoluteErrorModel:
        model = super().__call__(block, groups)
        assert isinstance(model, AbsoluteErrorModel)
        return model.rounded(self.width)


@cache
def _rounded_jet(coordinates: Coordinates, columns: tuple[str, ...]) -> tuple[Expr, ...]:
    loc, scale = coordinates.params
    z = (terms.X - loc) / scale
    value = -m.sqrt(z * z + symbol("width") ** 2) - (m.log(scale) + m.LOG_2)
    return terms.weighted(jet(m.where(scale > 0, value, -np.inf), coordinates.etas), columns)


@cache
def _expected_jet(coordinates: Coordinates, columns: tuple[str, ...]) -> tuple[Expr, ...]:
    """One row's information is 1/scale² in the location and in the scale alike, and 0 between them."""
    loc, scale = coordinates.params
    value = coordinates.log_probability("exact", columns)
    gradient = [derivative(value, eta) for eta in coordinates.etas]
    slopes = [(derivative(loc, eta) / scale, derivative(scale, eta) / scale) for eta in coordinates.etas]
    hessian = [-(a[0] * b[0] + a[1] * b[1]) for i, a in enumerate(slopes) for b in slopes[: i + 1]]
    return terms.weighted([value, *gradient, *hessian], columns)
