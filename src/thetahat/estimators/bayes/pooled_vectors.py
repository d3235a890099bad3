"""The posterior of the normal-inverse-Wishart prior that groups of multivariate normal rows share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import hyperposterior
from thetahat.estimators.bayes.hyperposterior import Hyperposterior, Peak, hyperprior_kernel
from thetahat.estimators.direct.gaussian import singularity
from thetahat.models.moments import Moments
from thetahat.typing import Floats, Label

STRENGTHS = 2  # the first coordinates: one for the mean, and one for the covariance
MOST_COLUMNS = 6  # beyond them the typical covariance has too many entries to sample, and stays at its mode
STRONGEST = 15.0  # a strength; beyond it the evidence is rounding
STEP = 1e-4  # of the differences that give the curvature
CELLS = 2**20  # at a time


def learn(data: Moments, labels: list[Label]) -> tuple[Moments, Floats, float]:
    """Learn the prior from the moments of groups that have rows.

    Return its kappa, mean and scale, and its degrees of freedom, in the order of `Sampled.points`. The last result is
    the effective number of draws.
    """
    group_count = len(data.n)
    grand_mean = data.n @ data.mean / data.n.sum()
    within_cov = data.scatter.sum(axis=0) / (data.n.sum() - group_count)
    if data.n.sum() <= group_count or singularity(within_cov[None], labels)[0][0]:
        raise DataError('prior="pooled" has nothing to learn cov from: within groups, the columns are dependent.')
    root = np.linalg.cholesky(within_cov)
    whitening = np.linalg.inv(root)
    evidence = Evidence(Moments(data.n, (data.mean - grand_mean) @ whitening.T, whitening @ data.scatter @ whitening.T))

    points, ess = _sampled(evidence)
    kappa, df, mean, factor = evidence.parameters(points)
    scale = df[:, None, None] * (root @ factor) @ (root @ factor).mT
    return Moments(kappa, grand_mean + mean @ root.T, scale), df, ess


def _sampled(evidence: Evidence) -> hyperposterior.Sampled:
    """Sample the first k coordinates, which with few columns are all of them, and hold the others at the mode."""
    mode, p = evidence.mode(), evidence.p
    group_count, cost = len(evidence.data.n), evidence.data.scatter.size
    k = len(mode) if p <= MOST_COLUMNS else STRENGTHS + p

    def completed(points: Floats) -> Floats:
        return np.hstack([points, np.tile(mode[k:], (len(points), 1))])

    def log_density(points: Floats) -> Floats:
        pieces = np.array_split(completed(points), min(len(points), 1 + len(points) * cost // CELLS))
        return np.concatenate([evidence.log_density(piece) for piece in pieces])

    gradient = evidence.gradient(mode)
    falls = np.array([gradient - evidence.gradient(mode + step) for step in STEP * np.eye(k, len(mode))])
    information = falls[:, :k] / STEP
    target = Hyperposterior(
        log_density,
        Peak(mode[:k], (information + information.T) / 2),
        owners=[0] * p + [1] * (k - STRENGTHS - p),
        least_worth=[0.0, (p - 1) / evidence.typical_df],
        groups=group_count,
        cost=cost,
    )
    sampled = hyperposterior.sample(target)
    points = completed(sampled.points)
    if k < len(mode):  # a covariance that is held cannot be surer than the other groups' rows make it
        shrinkage = scipy.special.expit(points[1:, 1])
        points[1:, 1] = scipy.special.logit(shrinkage * (1 - 1 / group_count))
    return hyperposterior.Sampled(points, sampled.ess)


class _Parameters(NamedTuple):
    """Normal-inverse-Wishart priors, along a first axis of points. The scale is df·factor·factorᵀ."""

    kappa: Floats
    df: Floats
    mean: Floats
    factor: Floats  # lower triangular


class Evidence:
    """The log posterior of the prior's parameters, for data in the units of the covariance within groups.

    The coordinates are the two strengths, the mean, and the lower triangle of the factor, with logarithms on its
    diagonal. Only the strengths have a prior that is not flat.
    """

    def __init__(self, data: Moments) -> None:
        self.data = data
        self.p = data.mean.shape[1]
        self.unit_of_mean = np.sqrt(1 + data.mean.var(axis=0))
        self.typical_n = np.median(data.n)
        self.typical_df = max(self.typical_n - 1, 1)
        self._rows, self._columns = np.tril_indices(self.p)

    def parameters(self, points: Floats) -> _Parameters:
        """Return the prior at each row of `points`."""
        kappa = self.typical_n * np.exp(points[:, 0])
        df = self.p - 1 + self.typical_df * np.exp(points[:, 1])
        mean = self.unit_of_mean * points[:, STRENGTHS : STRENGTHS + self.p]
        entries = points[:, STRENGTHS + self.p :]
        factor = np.zeros((len(points), self.p, self.p))
        factor[:, self._rows, self._columns] = np.where(self._rows == self._columns, np.exp(entries), entries)
        return _Parameters(kappa, df, mean, factor)

    def _scales(self, prior: _Parameters) -> tuple[Floats, Floats]:
        """Return the priors' scales, as (points, p, p), and the groups' posteriors', as (points, groups, p, p)."""
        n, means, scatters = self.data
        scale = prior.df[:, None, None] * prior.factor @ prior.factor.mT
        gaps = means - prior.mean[:, None]
        weights = prior.kappa[:, None] * n / (prior.kappa[:, None] + n)
        between = weights[..., None, None] * gaps[..., None] * gaps[..., None, :]
        return scale, scale[:, None] + scatters + between

    def _gamma_changes(self, function: Callable[[Floats], Floats], df: Floats) -> Floats:
        """Return the change that all groups' rows make in the multivariate log gamma function, or in its derivative."""
        sizes, repeats = np.unique(self.data.n, return_counts=True)
        before = (df[:, None, None] - np.arange(self.p)) / 2
        return (function(before + sizes[:, None] / 2) - function(before)).sum(axis=2) @ repeats

    def log_density(self, points: Floats) -> Floats:
        """Return the log density at each row of `points`, up to a constant."""
        prior, n = self.parameters(points), self.data.n
        log_det_before, log_det_after = (np.linalg.slogdet(scale)[1] for scale in self._scales(prior))
        of_scales = (prior.df * log_det_before)[:, None] - (prior.df[:, None] + n) * log_det_after
        each_group = of_scales - self.p * np.log1p(n / prior.kappa[:, None])
        log_evidence = self._gamma_changes(scipy.special.gammaln, prior.df) + each_group.sum(axis=1) / 2
        strengths = points[:, :STRENGTHS]
        log_prior = hyperprior_kernel()(strengths)[0].sum(axis=1)
        return np.where(strengths.max(axis=1) <= STRONGEST, log_evidence + log_prior, -np.inf)

    def gradient(self, point: Floats) -> Floats:
        """Return the gradient of `log_density` at one point. Each `by_x` is a derivative with respect to x."""
        prior, n, p = self.parameters(point[None]), self.data.n, self.p
        kappa, df, mean, factor = (each[0] for each in prior)
        scale, posterior_scales = (each[0] for each in self._scales(prior))
        inverses = np.linalg.inv(posterior_scales)
        gaps = self.data.mean - mean
        data_shares = n / (kappa + n)  # of each group's posterior mean
        scaled_gaps = (df + n)[:, None] * (inverses @ gaps[..., None])[..., 0]

        by_log_kappa = (p * data_shares - kappa * data_shares**2 * np.vecdot(scaled_gaps, gaps)).sum() / 2
        by_mean = kappa * data_shares @ scaled_gaps
        twice_by_scale = len(n) * df * np.linalg.pinv(scale) - np.tensordot(df + n, inverses, 1)
        by_factor = df * twice_by_scale @ factor * np.where(np.eye(p, dtype=bool), factor, 1)  # its diagonal is logged

        digammas = self._gamma_changes(scipy.special.digamma, prior.df)[0]
        log_det_changes = (np.linalg.slogdet(scale)[1] - np.linalg.slogdet(posterior_scales)[1]).sum()
        through_scale = (twice_by_scale * scale).sum() / df  # which is proportional to df
        by_df = (digammas + log_det_changes + through_scale) / 2

        of_hyperprior = hyperprior_kernel()(point[:STRENGTHS])[1]
        by_strengths = np.array([by_log_kappa, by_df * (df - p + 1)]) + of_hyperprior
        return np.concatenate([by_strengths, self.unit_of_mean * by_mean, by_factor[self._rows, self._columns]])

    def mode(self) -> Floats:
        """Return the coordinates of the highest density, by L-BFGS."""
        group_count = len(self.data.n)
        start = np.zeros(STRENGTHS + self.p + len(self._rows))
        start[0] = -np.log(self.typical_n * self.unit_of_mean.max() ** 2)
        upper = np.full(len(start), np.inf)
        upper[:STRENGTHS] = STRONGEST

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            return -self.log_density(point[None])[0] / group_count, -self.gradient(point) / group_count

        options = {"ftol": 1e-15, "gtol": 1e-9, "maxcor": 30}
        bounds = scipy.optimize.Bounds(-np.inf, upper)
        return scipy.optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x
