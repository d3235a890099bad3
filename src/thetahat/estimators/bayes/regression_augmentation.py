"""The posterior of a regression with missing responses, by the data augmentation of `augmentation`.

Terms and responses are handed to it as one normal row, of which only responses are ever missing.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.bayes import matrix_normal, wishart
from thetahat.estimators.bayes.augmentation import (
    CHAINS,
    KEPT,
    LEAST_ESS,
    UNVERIFIED,
    WARM_UP,
    GibbsDraws,
    PatternSampler,
    effective_size,
)
from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior
from thetahat.families.calls import generator
from thetahat.families.elliptical import Elliptical
from thetahat.models import coefficients
from thetahat.models.cross_products import least_squares
from thetahat.models.moments import Moments

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats

MOST_CELLS = 2**20  # patterns × (terms + responses)², in each chain's step
LARGEST_DF = 1e6
THINNINGS = (1, 4, 12)  # steps to each draw, in turn


def posterior(problem: Problem) -> DrawnRegressionPosterior:
    """Run the chains of each group, and keep the draws of those that mix."""
    sums, prior = problem.cross_products, matrix_normal.conjugate_prior(problem)
    count, k, p = sums.provisional.shape
    if np.bincount(sums.patterns.groups).max() * (k + p) ** 2 > MOST_CELLS:
        raise DataError('The gaps have too many patterns for a posterior. Use distribution, or pass missing="drop".')
    rng = generator(problem.spec.seed)
    drawn = np.full((CHAINS * KEPT, count, k, p), np.nan)
    covs = np.full((CHAINS * KEPT, count, p, p), np.nan)
    sizes = np.full(count, np.nan)
    for group in np.unique(sums.patterns.groups).tolist():
        try:
            steps, own_covs, sizes[group] = _mixed_chains(problem, group, prior, rng)
        except (np.linalg.LinAlgError, FloatingPointError):  # the chain ran off, as where the posterior is improper
            continue
        if sizes[group] >= LEAST_ESS:
            drawn[:, group] = sums.coefficients(steps, group).reshape(-1, k, p)
            covs[:, group] = own_covs.reshape(-1, p, p)
    faults = np.where(sizes >= LEAST_ESS, "", UNVERIFIED).astype(object)
    return DrawnRegressionPosterior(problem, faults, drawn, covs, sizes, priors=prior.shown)


def _mixed_chains(
    problem: Problem, group: int, prior: matrix_normal.ConjugatePrior, rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """Return `_run_chains` and the effective number of draws. Chains that mix slowly are run again for longer."""
    for thinning in THINNINGS:
        steps, covs = _run_chains(problem, group, prior, thinning, rng)
        size = effective_size(steps.reshape(KEPT, CHAINS, -1), covs[..., :0, :0] if problem.spec.fixed else covs)
        if not LEAST_ESS / 20 < size < LEAST_ESS:  # far fewer are the sign of an improper posterior
            break
    return steps, covs, size


def _run_chains(
    problem: Problem, group: int, prior: matrix_normal.ConjugatePrior, thinning: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return one group's steps from the provisional coefficients, as (draws, chains, k, p), and its covariances."""
    sums, held = problem.cross_products, problem.spec.fixed.get("cov")
    _, k, p = sums.provisional.shape
    patterns = sums.patterns.of_group(group)
    sampler = _sampler(patterns.seen, patterns.products)
    df = np.full(CHAINS, problem.sample.rows.n[group] + prior.df)
    if held is None and df[0] <= p - 1:
        raise FloatingPointError

    # Start from each response's own fit, with its gaps left out.
    step, squares = (each[group] for each in sums.marginal_fit())
    variances = (squares + prior.products[group].diagonal()[k:-1]) / np.maximum(sampler.observed.n @ patterns.seen, 1)
    root = np.linalg.cholesky(np.diag(variances) if held is None else held)
    joint_root = np.tile(np.eye(k + p), (CHAINS, 1, 1))  # the terms' own spread plays no part
    products, zero = np.zeros((CHAINS, k + p + 1, k + p + 1)), np.zeros((CHAINS, k + p))
    steps, covs = [], []
    for _ in range((WARM_UP + KEPT) * thinning):
        joint_root[:, k:, :k], joint_root[:, k:, k:] = step.mT, root
        products[:, :-1, :-1] = sampler.draw_filled_moments(zero, joint_root, rng).about(zero)
        fit = least_squares(products + prior.products[group], k)
        if fit.flat.any():
            raise FloatingPointError
        if held is None:
            _, root = wishart.draw_mean_and_root(Moments(df, 0 * fit.step[:, 0], fit.squares), df, (CHAINS,), rng)
        step = fit.step + fit.spread @ rng.standard_normal((CHAINS, k, p)) @ root.mT
        steps.append(step)
        covs.append(np.broadcast_to(root @ root.mT, (CHAINS, p, p)))
    return np.array(steps[::thinning][WARM_UP:]), np.array(covs[::thinning][WARM_UP:])


def _sampler(seen: np.ndarray, products: Floats) -> PatternSampler:
    """Return what fills the gaps of rows that have these products for each pattern."""
    n, totals = products[:, -1, -1], products[:, -1, :-1]
    mean = totals / n[:, None]
    scatter = products[:, :-1, :-1] - totals[..., None] * mean[:, None]
    terms_seen = np.ones((len(n), mean.shape[1] - seen.shape[1]), bool)
    return PatternSampler(np.hstack([terms_seen, seen]), Moments(np.round(n, 6), mean, scatter))


@dataclass(eq=False)
class DrawnRegressionPosterior(GibbsDraws, ParameterPosterior):
    """The draws of the Gibbs sampler. Its predictive is the multivariate t that matches them."""

    coefficients: Floats  # (draws, groups, k, p)
    covs: Floats  # (draws, groups, p, p)
    sizes: Floats  # the effective numbers of draws

    @cached_property
    def _by_parameter(self) -> ByParameter:
        return coefficients.by_name(self.problem, self.coefficients) | {"cov": self.covs}

    def marginal(self, at: predictions.Conditions) -> Elliptical:
        """Return the t that has the draws' mean and covariance of a new row, and tails like those of their noise."""
        design, rows = predictions.design_at(at)
        _, _, k, p = self.coefficients.shape
        groups = np.broadcast_to(at.groups, len(rows))
        centre = self.coefficients.mean(axis=0)
        scatter, df = np.full((len(rows), p, p), np.nan), np.full(len(rows), np.nan)
        for group in np.intersect1d(groups, np.flatnonzero(self.faults == "")):
            own, covs = np.flatnonzero(groups == group), self.covs[:, group]
            # For an inverse Wishart, E[cov]·E[cov⁻¹] is the identity times (df + p − 1) / (df − 2), for the t's df.
            ratio = np.trace(covs.mean(axis=0) @ np.linalg.inv(covs).mean(axis=0)) / p
            df[own] = 2 + (p + 1) / max(ratio - 1, 1 / LARGEST_DF)
            deviations = (self.coefficients[:, group] - centre[group]).reshape(len(covs), k * p)
            root = np.asarray(np.linalg.qr(deviations / np.sqrt(len(covs)), mode="r")).reshape(-1, k, p)
            for chunk in np.array_split(own, 1 + len(own) * root.size // (k * coefficients.CELLS)):
                errors = np.tensordot(design.dense(rows[chunk]), root, (0, 1))
                scatter[chunk] = (covs.mean(axis=0) + errors.mT @ errors) * (1 - 2 / df[chunk, None, None])
        loc = coefficients.means(design, centre, coefficients.one_if_same(at.groups), rows)
        params = {"df": df, "loc": loc, "scatter": scatter}
        return Elliptical("multivariate_t", dict(params), self.problem.sample.labels, loc, scatter, df)
