"""Weighted draws of vector and matrix parameters. A draw is one flat row, with every entry of every parameter."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.posterior import COMPONENTS, ByParameter, distinct_groups
from thetahat.estimators.bayes.row_mixture import RowMixture
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.models.problem import Problem


def shapes_of(problem: Problem) -> dict[str, tuple[int, ...]]:
    """Return the shape of one value of each parameter."""
    width = len(problem.sample.labels)
    return {name: (width,) * domain.ndim for name, domain in problem.spec.family.params.items()}


def owners(problem: Problem) -> list[str]:
    """Return, for each entry of a flat row, the name of its parameter."""
    return [name for name, shape in shapes_of(problem).items() for _ in range(math.prod(shape))]


def shaped(problem: Problem, flat: Floats) -> ByParameter:
    """Split an array whose last axis is a flat row into the parameters, each as (…, *its shape)."""
    params, first = {}, 0
    for name, shape in shapes_of(problem).items():
        entries = flat[..., first : first + math.prod(shape)]
        params[name] = np.reshape(entries, flat.shape[:-1] + shape)
        first += math.prod(shape)
    return params


class VectorDraws(WeightedDraws):
    """The sampled posterior of a family of rows. Its `names` are the `owners` of the entries."""

    def by_parameter(self, flat: Floats) -> ByParameter:
        return shaped(self.problem, flat)

    def marginal(self, at: Conditions) -> RowMixture:
        groups, positions = distinct_groups(at)
        drawn = self.even_draws(COMPONENTS, groups)
        return RowMixture(self.problem.spec.family, self.problem.sample.labels, drawn, positions)
