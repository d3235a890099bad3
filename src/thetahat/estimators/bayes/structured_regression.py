"""What `predict` uses for several responses whose noise has a structure. It is `structured`, with terms for a mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators import predictions
from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior, PosteriorMoments, distinct_groups
from thetahat.estimators.bayes.structured import held_out
from thetahat.estimators.direct.vector_least_squares import fit_vector_least_squares
from thetahat.families.elliptical import StretchedStudent
from thetahat.families.held_out_student import HeldOutStudent
from thetahat.families.structures.held_out import HeldOut
from thetahat.models import coefficients
from thetahat.models.cross_products import least_squares
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints, Label


def posterior(problem: Problem) -> StructuredRegressionPosterior:
    """Return the stand-in for a posterior, from the products of complete rows."""
    structure, sums, n = problem.spec.structure, problem.cross_products, problem.sample.rows.n
    assert structure is not None
    at_maximum = problem.with_changes(debias=False)
    at_maximum.cross_products = sums
    estimates, fit = fit_vector_least_squares(at_maximum), least_squares(sums.products, sums.basis.size)
    is_usable = estimates.status <= Status.BOUNDARY
    dof = np.where(is_usable, n - sums.basis.size, np.nan)
    scale, samples = held_out(structure, estimates.params["cov"], estimates.params.get("noise"), fit.squares, n, dof)
    centre = np.where(is_usable[:, None, None], sums.coefficients(fit.step), np.nan)
    faults = np.where(is_usable, "", "There is no estimate.").astype(object)
    spread = sums.basis.to_coefficients @ fit.spread
    return StructuredRegressionPosterior(problem, faults, estimates, centre, spread, scale, dof, samples)


@dataclass(eq=False)
class StructuredRegressionPosterior(ParameterPosterior):
    """cov is `scale` over χ²/dof, and given that, the coefficients are centre + spread·Z·cov^½ for normal Z."""

    estimates: Estimates
    centre: Floats  # (groups, k, p)
    spread: Floats  # (groups, k, k)
    scale: Floats  # (groups, p, p)
    dof: Floats
    samples: list[HeldOut | None]

    method = "held-out rows"

    def moments(self) -> PosteriorMoments:
        return PosteriorMoments(self.estimates.params, dict(self.estimates.se))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        dof = np.nan_to_num(self.dof[groups], nan=1)
        cov = self.scale[groups] * (dof / rng.chisquare(dof, (count, len(groups))))[..., None, None]
        root = np.linalg.cholesky(np.where(np.isnan(cov), np.eye(cov.shape[-1]), cov))
        noise = rng.standard_normal((count, *self.centre[groups].shape))
        drawn = self.centre[groups] + self.spread[groups] @ noise @ root.mT
        return coefficients.by_name(self.problem, drawn) | {"cov": cov}

    def marginal(self, at: predictions.Conditions) -> HeldOutStudent:
        design, rows = predictions.design_at(at)
        groups = coefficients.one_if_same(at.groups)
        loc = coefficients.means(design, self.centre, groups, rows)
        stretch = 1 + coefficients.leverages(design, self.spread, groups, rows)
        params = {"df": self.dof[groups], "loc": loc, "scatter": self.scale[groups]}
        distinct, places = distinct_groups(at)
        samples = [self.samples[group] for group in distinct]
        return _Stretched(params, self.problem.sample.labels, samples, places, stretch)


class _Stretched(HeldOutStudent, StretchedStudent):
    """Entries that share one matrix, each widened by its row's leverage."""

    def __init__(
        self,
        params: dict[str, Floats],
        columns: list[Label],
        samples: list[HeldOut | None],
        places: Ints,
        stretch: Floats,
    ) -> None:
        StretchedStudent.__init__(self, columns, params["loc"], params["scatter"], params["df"], stretch)
        self.samples, self.places, self.tail_df = samples, places, np.inf
