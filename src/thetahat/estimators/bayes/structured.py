"""What `predict` uses under a covariance structure: the estimates, with the uncertainty of their mean and size.

It is no exact posterior. It gives each column by itself Student's t, which is exact where that column has its own
variance, and whole rows get their p-values from `families.structures.held_out`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior, PosteriorMoments, distinct_groups
from thetahat.families.held_out_student import HeldOutStudent
from thetahat.families.structures.base import Structure, Structured
from thetahat.families.structures.held_out import SPARE_ROWS, HeldOut, for_new_rows
from thetahat.models.moments import moments
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.models.problem import Problem


@dataclass(eq=False)
class StructuredPosterior(ParameterPosterior):
    """cov is `scale` over χ²/dof, and given that, mean ~ normal(centre, cov/kappa). Arrays are by group."""

    estimates: Estimates
    centre: Floats
    scale: Floats
    kappa: Floats  # infinite if the mean is fixed
    dof: Floats
    tail_df: Floats  # of the rows, which is infinite if they are Gaussian
    samples: list[HeldOut | None]

    method = "held-out rows"

    def moments(self) -> PosteriorMoments:
        return PosteriorMoments(self.estimates.params, dict(self.estimates.se))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        size, width = (count, len(groups)), self.centre.shape[1]
        dof, scale = np.nan_to_num(self.dof[groups], nan=1), self.scale[groups]
        stretch = dof / rng.chisquare(dof, size)
        root = np.linalg.cholesky(np.where(np.isnan(scale), np.eye(width), scale))
        error = (root @ rng.standard_normal((*size, width, 1)))[..., 0]
        mean = self.centre[groups] + error * np.sqrt(stretch / self.kappa[groups])[..., None]
        values = [np.broadcast_to(self.tail_df[groups], size), mean, scale * stretch[..., None, None]]
        names = self.problem.spec.family.params
        return dict(zip(names, values[-len(names) :], strict=True))

    def marginal(self, at: Conditions) -> HeldOutStudent:
        groups, places = distinct_groups(at)
        widening = np.asarray(1 + 1 / self.kappa[at.groups])[..., None, None]
        df = 1 / (1 / self.dof[at.groups] + 1 / self.tail_df[at.groups])
        params = {"df": df, "loc": self.centre[at.groups], "scatter": self.scale[at.groups] * widening}
        samples = [self.samples[group] for group in groups]
        return HeldOutStudent(params, self.problem.sample.labels, samples, places, self.tail_df[at.groups])


def structured_posterior(problem: Problem, estimates: Estimates) -> StructuredPosterior:
    """Return the stand-in for a posterior, from estimates at the maximum and, of complete normal rows, the moments."""
    spec, rows, params = problem.spec, problem.sample.rows, estimates.params
    structure, (*_, centre_name, scale_name) = spec.structure, spec.family.params
    assert structure is not None
    is_usable, is_mean_free = estimates.status <= Status.BOUNDARY, centre_name not in spec.fixed
    centre, scale = params[centre_name], params[scale_name]

    n, scatter = rows.n, np.full(scale.shape, np.nan)
    if spec.is_normal and (rows.statistics or not problem.sample.is_absent):
        scatter = moments(rows).about(centre)
    is_complete = np.isfinite(scatter).all(axis=(1, 2))
    if spec.is_normal and is_mean_free:  # a mean's error tells how many rows have its column
        seen = scale.diagonal(axis1=1, axis2=2) / estimates.se[centre_name] ** 2
        n = np.where(is_complete, n, seen.mean(axis=1))
    dof = np.where(is_usable, n - is_mean_free, np.nan)

    paired = n
    if estimates.pair_share is not None and (structure.factors or structure.has_any_correlations):
        fewest = np.minimum(n, structure.factors + SPARE_ROWS + is_mean_free)
        # A correlation rests on the rows with both its columns. A noise that all columns share rests on single cells.
        share = np.sqrt(estimates.pair_share) if structure.shares_noise else estimates.pair_share
        paired = np.maximum(rows.n * share, fewest)
    scale, samples = held_out(structure, scale, params.get("noise"), scatter, paired, dof - (n - paired))
    kappa = n if is_mean_free else np.full(len(n), np.inf)
    tail_df = params.get("df", np.full(len(n), np.inf))
    faults = np.where(is_usable, "", "There is no estimate.").astype(object)
    return StructuredPosterior(problem, faults, estimates, centre, scale, kappa, dof, tail_df, samples)


def held_out(
    structure: Structure, cov: Floats, noise: Floats | None, scatter: Floats, n: Floats, dof: Floats
) -> tuple[Floats, list[HeldOut | None]]:
    """Return each group's covariance for new rows, and its sample. `dof` is NaN without an estimate.

    `cov` and `noise` are the estimates at the maximum. `scatter` is that of the rows, or NaN if it is not known.
    """
    factor = (n if structure.is_maximum_likelihood else dof) / dof
    cov = cov * factor[:, None, None]
    extras = {} if noise is None else {"noise": (noise.T * factor).T}
    samples: list[HeldOut | None] = [None] * len(n)
    for group in np.flatnonzero(~np.isnan(dof)):
        fitted = Structured(cov[group], 0, {name: np.asarray(value[group]) for name, value in extras.items()})
        mean_square = scatter[group] / dof[group] if np.isfinite(scatter[group]).all() else None
        samples[group] = HeldOut(structure, fitted, mean_square, dof[group])
    return for_new_rows(cov, extras.get("noise"), structure.factors, dof), samples
