"""The posterior with which a regression of very many levels predicts, in time that grows in proportion to them.

A Gaussian's is exact. No sampler could explore so many coefficients of another family in a useful time, so it gets a
normal about its maximum. Both need only the estimates and the sparse root of their covariance, which a saved fit keeps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import linear
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.models.coefficients import CELLS
from thetahat.models.effects.margins import moved_within
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.models.formulas.design import Design
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

MOST_SAMPLED = 400  # coefficients
PAIRS = 512  # of draws, on opposite sides of the maximum


def follows_from(problem: Problem, estimates: Estimates) -> bool:
    """Return whether a fit's posterior is this module's, and needs nothing but these estimates."""
    spec = problem.spec
    if spec.prior is not None or estimates.free <= MOST_SAMPLED or estimates.status[0] != Status.CONVERGED:
        return False
    is_known_sd = linear.is_gaussian(spec) and bool(spec.fixed)
    return not is_known_sd and spec.cov == "model" and estimates.cov.sparse_root() is not None


def is_needed(problem: Problem, estimates: Estimates) -> bool:
    """Return whether a fit's posterior is this module's."""
    spec = problem.spec
    if not spec.formulas or spec.has_several_responses or spec.prior is not None:
        return False
    is_too_wide = problem.model.has_many_levels and problem.model.size > MOST_SAMPLED
    return (is_too_wide and not linear.is_gaussian(spec)) or follows_from(problem, estimates)


def posterior(problem: Problem, estimates: Estimates) -> ParameterPosterior:
    """Return the posterior of a fit for which it `is_needed`."""
    from thetahat.optimize.many_levels import covariance_at

    model = problem.model
    assert isinstance(model, RegressionModel)
    if follows_from(problem, estimates):
        values, root = np.concatenate([*estimates.params.values()]), estimates.cov.sparse_root()
    elif estimates.status[0] == Status.CONVERGED and estimates.points is not None:
        values, root = model.values(estimates.points)[0], covariance_at(model, estimates.points[0]).sparse_root()
    else:
        raise DataError(
            f"With {model.size:,} coefficients, predict needs a maximum inside the parameters' range, and this one is "
            "at a limit. Fit the limiting family, or use distribution()."
        )
    assert root is not None
    return _exact(problem, values, root) if linear.is_gaussian(problem.spec) else _drawn(problem, model, values, root)


def _drawn(problem: Problem, model: RegressionModel, values: Floats, root: csr_array) -> WeightedDraws:
    errors = (root @ np.random.default_rng(0).standard_normal((root.shape[1], PAIRS))).T
    errors = np.vstack([errors, -errors])
    draws = values + errors
    for place in model.curved:
        if errors[:, place].any():
            allowed = model.ranges[place]
            draws[:, place] = moved_within(values[place], errors[:, place], allowed.low, allowed.high)
    found = WeightedDraws.empty(problem, {}, model.names, "normal approximation")
    found.record_evenly(0, draws)
    return found


def _exact(problem: Problem, values: Floats, root: csr_array) -> SparseLinearPosterior:
    """Return a Gaussian's posterior under the default prior, which is flat in the coefficients and in log sd."""
    coefficients, sd, n = values[:-1], values[-1], problem.sample.rows.n
    df = n - len(coefficients)
    return SparseLinearPosterior(
        problem,
        np.full(1, "", object),
        problem.model.names,
        centre=coefficients[None],
        spread=np.empty((1, len(coefficients), 0)),
        df=df,
        scale=sd * np.sqrt((df if problem.spec.debias else n) / df),
        root=root[:-1] / sd,
    )


@dataclass(eq=False)
class SparseLinearPosterior(linear.LinearPosterior):
    """The same for one group, with a sparse `root` in the place of `spread`."""

    root: csr_array

    @property
    def _noises(self) -> int:
        return int(self.root.shape[1])

    def _lengths(self) -> Floats:
        return np.asarray(scipy.sparse.linalg.norm(self.root, axis=1)[None])

    def _spread_times(self, groups: Ints, normal: Floats) -> Floats:
        return np.array([self.root @ each for each in np.broadcast_to(normal, (len(groups), *normal.shape[-2:]))])

    def _leverages(self, design: Design, groups: int | Ints, rows: Ints) -> Floats:
        is_level = np.zeros(len(design.names), bool)
        for piece in design.sparse:
            is_level[piece.columns[piece.columns >= 0]] = True
        others, of_others = replace(design, sparse=[]), self.root[~is_level]

        leverages = []
        for chunk in np.array_split(rows, 1 + len(rows) * len(design.names) // CELLS):
            whitened = scipy.sparse.csr_array(others.dense(chunk)[~is_level].T) @ of_others
            for piece in design.sparse:
                places = piece.columns[piece.codes[chunk]]
                entries = (places >= 0) * (1.0 if piece.multiplier is None else piece.multiplier[chunk])
                whitened += self.root[places.clip(0)] * entries[:, None]
            leverages.append((whitened * whitened).sum(axis=1))
        return np.concatenate(leverages)
