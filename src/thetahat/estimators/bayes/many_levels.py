"""The posterior with which a regression of very many levels predicts, in time that grows in proportion to them.

A Gaussian's is exact. No sampler could explore so many coefficients of another family in a useful time, so it gets a
normal near its maximum. Both hold a sparse root of the covariance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import linear
from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.estimators.with_effects import Branch, Entries
from thetahat.models.coefficients import CELLS
from thetahat.models.effects.distributions import Spreading, averaged
from thetahat.models.effects.margins import moved_within
from thetahat.models.effects.precision import triangular_root
from thetahat.models.effects.rows import coordinate_slopes
from thetahat.models.formulas.design import Design
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from collections.abc import Iterator

    from scipy.sparse import csr_array

    from thetahat.estimators.predictions import Conditions
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

MOST_SAMPLED = 400  # coefficients, of a fit that ends at a limit


def is_needed(problem: Problem, estimates: Estimates) -> bool:
    """Return whether a fit's posterior is this module's."""
    spec = problem.spec
    if not spec.formulas or spec.has_several_responses or spec.prior is not None or not problem.model.has_many_levels:
        return False
    is_converged = estimates.status[0] == Status.CONVERGED
    if linear.is_gaussian(spec):
        return bool(is_converged and not spec.fixed and estimates.cov.sparse_root() is not None)
    return bool(is_converged or problem.model.size > MOST_SAMPLED)


def posterior(problem: Problem, estimates: Estimates) -> ParameterPosterior:
    """Return the posterior of a fit for which it `is_needed`."""
    from thetahat.optimize.many_levels import normal_approximation

    model = problem.model
    assert isinstance(model, RegressionModel)
    if estimates.status[0] != Status.CONVERGED or estimates.points is None:
        raise DataError(
            f"With {model.size:,} coefficients, predict needs a maximum inside the parameters' range, and this one is "
            "at a limit. Fit the limiting family, or use distribution()."
        )
    if not linear.is_gaussian(problem.spec):
        return SparseNormalPosterior(problem, np.full(1, "", object), *normal_approximation(model, estimates.points[0]))
    root = estimates.cov.sparse_root()
    assert root is not None
    return _exact(problem, np.concatenate([*estimates.params.values()]), root)


@dataclass(eq=False)
class SparseNormalPosterior(ParameterPosterior):
    """One group's parameters are `centre` + `root`·z for normal z. One with a bounded range is so on its link."""

    centre: Floats
    root: csr_array

    method = "normal approximation"

    def moments(self) -> PosteriorMoments:
        sds = scipy.sparse.linalg.norm(self.root, axis=1)
        return PosteriorMoments(self._by_parameter(self.centre[:, None]), self._by_parameter(sds[:, None]))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        errors = self.root @ rng.standard_normal((self.root.shape[1], count))
        values = self.centre[:, None] + errors
        for place, allowed in enumerate(self.problem.model.ranges):
            if allowed.low > -np.inf and errors[place].any():
                values[place] = moved_within(self.centre[place], errors[place], allowed.low, allowed.high)
        return self._by_parameter(values[..., None])

    def marginal(self, at: Conditions) -> AnyDistribution:
        """Average each row over the normal of its own few predictors, which takes no time for the other levels."""
        centre = self.estimates_at(self._by_parameter(self.centre[:, None, None]), np.zeros(1, int))
        entries = Entries(Branch(centre, np.ones(1, bool)), at)
        covariances = _row_covariances([*self._sources(entries)], entries.rows)
        return averaged(Spreading(entries.family, entries.fixed, triangular_root(covariances)))

    def _sources(self, entries: Entries) -> Iterator[tuple[Design, csr_array]]:
        """Yield for each row coordinate a design, and the root of the covariance of that design's coefficients."""
        model, errors = entries.branch.model, scipy.sparse.linalg.norm(self.root, axis=1)
        for name in model.coordinates.free:
            if name in model.bases:
                first, count = model.names.index(model.titles(name)[0]), model.bases[name].size
                yield entries.covariates.designs[model.formula_of(name)], self.root[first : first + count]
            else:
                slopes = coordinate_slopes(model, name, model.names, self.centre, errors)
                yield Design(["Intercept"], intercept=0), scipy.sparse.csr_array(slopes[None]) @ self.root

    def _by_parameter(self, values: Floats) -> ByParameter:
        return dict(zip(self.problem.model.names, values, strict=True))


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
        return _row_covariances([(design, self.root)], rows)[:, 0, 0]


def _row_covariances(sources: list[tuple[Design, csr_array]], rows: Ints) -> Floats:
    """Return the covariance of q predictors at each row, as (rows, q, q), given each one's design and root."""
    width, covariances = max(len(design.names) for design, _ in sources), []
    for chunk in np.array_split(rows, 1 + len(rows) * width // CELLS):
        roots = [_sparse_rows(design, chunk) @ root for design, root in sources]
        covariances.append([[(left * right).sum(axis=1) for left in roots] for right in roots])
    return np.concatenate(covariances, axis=2).T


def _sparse_rows(design: Design, rows: Ints) -> csr_array:
    """Return some rows of a design, without ever writing to the columns of its many levels."""
    is_level = np.zeros(len(design.names), bool)
    places, values = [], []
    for piece in design.sparse:
        is_level[piece.columns[piece.columns >= 0]] = True
        own = piece.columns[piece.codes[rows]]
        places.append(own.clip(0))
        values.append((own >= 0) * (1.0 if piece.multiplier is None else piece.multiplier[rows]))
    others = np.flatnonzero(~is_level)
    columns = np.column_stack([*places, np.tile(others, (len(rows), 1))])
    entries = np.column_stack([*values, replace(design, sparse=[]).dense(rows)[others].T])
    starts = columns.shape[1] * np.arange(len(rows) + 1)
    return scipy.sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(rows), len(design.names)))
