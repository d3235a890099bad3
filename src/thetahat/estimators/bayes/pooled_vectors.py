"""The posterior of the normal-inverse-Wishart prior that groups of multivariate normal rows share."""

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import hyperposterior
from thetahat.estimators.bayes.hyperposterior import Hyperposterior, hyperprior_kernel
from thetahat.estimators.direct.gaussian import singularity
from thetahat.models.moments import Moments

MOST_COLUMNS = 6  # beyond them the typical covariance has too many entries to sample, and stays at its mode
STRONGEST = 15.0  # a log strength; beyond it the evidence is rounding
STEP = 1e-4  # of the differences that give the curvature
CELLS = 2**20  # at a time


def learn(data: Moments, labels: list[object]) -> tuple[Moments, np.ndarray, float]:
    """Return the prior's kappa, mean and scale; its df; and the effective number of draws.

    Along the first axis come the one prior that stands for the draws, and then the draws.
    """
    count, p = data.mean.shape
    centre, within = data.n @ data.mean / data.n.sum(), data.scatter.sum(axis=0) / (data.n.sum() - count)
    if data.n.sum() <= count or singularity(within[None], labels)[0][0]:
        raise DataError('prior="pooled" has nothing to learn cov from: within groups, the columns are dependent.')
    root = np.linalg.cholesky(within)
    white = np.linalg.inv(root)
    evidence = Evidence(Moments(data.n, (data.mean - centre) @ white.T, white @ data.scatter @ white.T))
    mode = evidence.mode()
    k = len(mode) if p <= MOST_COLUMNS else 2 + p

    def completed(points: np.ndarray) -> np.ndarray:
        return np.hstack([points, np.tile(mode[k:], (len(points), 1))])

    def log_density(points: np.ndarray) -> np.ndarray:
        pieces = np.array_split(completed(points), min(len(points), 1 + len(points) * data.scatter.size // CELLS))
        return np.concatenate([evidence.log_density(piece) for piece in pieces])

    slope = evidence.gradient(mode)
    bends = np.array([slope - evidence.gradient(mode + step) for step in STEP * np.eye(k, len(mode))])[:, :k] / STEP
    owners, least_worth = [0] * p + [1] * (k - 2 - p), [0.0, (p - 1) / evidence.typical_df]
    found = hyperposterior.sample(
        Hyperposterior(log_density, mode[:k], (bends + bends.T) / 2, owners, least_worth, count, data.scatter.size)
    )
    points = completed(np.vstack([found.summary, found.draws]))
    if k < len(mode):  # a covariance that is held cannot be surer than the other groups' rows make it
        points[1:, 1] = scipy.special.logit(scipy.special.expit(points[1:, 1]) * (1 - 1 / count))
    kappa, df, loc, factor = evidence.unpacked(points)
    scale = df[:, None, None] * (root @ factor) @ (root @ factor).mT
    return Moments(kappa, centre + loc @ root.T, scale), df, found.ess


class Evidence:
    """The log posterior of the prior's parameters, for data in the units of the covariance within groups.

    The coordinates are the strengths on the mean and on the covariance, the mean, and the entries of a triangle L with
    logarithms on its diagonal. The prior's scale is df·L·Lᵀ.
    """

    def __init__(self, data: Moments) -> None:
        self.data, self.p = data, data.mean.shape[1]
        self.unit = np.sqrt(1 + data.mean.var(axis=0))
        self.typical_n = np.median(data.n)
        self.typical_df = max(self.typical_n - 1, 1)
        self.rows, self.columns = np.tril_indices(self.p)

    def unpacked(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return kappa, df, the mean and L at each row of `points`."""
        entries, factor = points[:, 2 + self.p :], np.zeros((len(points), self.p, self.p))
        factor[:, self.rows, self.columns] = np.where(self.rows == self.columns, np.exp(entries), entries)
        kappa, df = self.typical_n * np.exp(points[:, 0]), self.p - 1 + self.typical_df * np.exp(points[:, 1])
        return kappa, df, self.unit * points[:, 2 : 2 + self.p], factor

    def _scales(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior's scale at each point, and each group's posterior scale there."""
        (kappa, df, loc, factor), (n, mean, scatter) = self.unpacked(points), self.data
        scale, gap = df[:, None, None] * factor @ factor.mT, mean - loc[:, None]
        weight = kappa[:, None] * n / (kappa[:, None] + n)
        return scale, scale[:, None] + scatter + weight[..., None, None] * gap[..., None] * gap[..., None, :]

    def _gamma_ratios(self, function: np.ufunc, df: np.ndarray) -> np.ndarray:
        """Return the change in the multivariate log gamma function, or its like, that all the groups' rows make."""
        sizes, counts = np.unique(self.data.n, return_counts=True)
        before = (df[:, None, None] - np.arange(self.p)) / 2
        return (function(before + sizes[:, None] / 2) - function(before)).sum(axis=2) @ counts

    def log_density(self, points: np.ndarray) -> np.ndarray:
        (kappa, df, _, _), n = self.unpacked(points), self.data.n
        before, after = (np.linalg.slogdet(each)[1] for each in self._scales(points))
        each_group = (df * before)[:, None] - (df[:, None] + n) * after - self.p * np.log1p(n / kappa[:, None])
        strengths = points[:, :2]
        log_prior = hyperprior_kernel()(strengths)[0].sum(axis=1)
        total = self._gamma_ratios(scipy.special.gammaln, df) + each_group.sum(axis=1) / 2 + log_prior
        return np.where(strengths.max(axis=1) <= STRONGEST, total, -np.inf)

    def gradient(self, point: np.ndarray) -> np.ndarray:
        (kappa,), (df,), (loc,), (factor,) = self.unpacked(point[None])
        (scale,), (own,) = self._scales(point[None])
        n, p, gap = self.data.n, self.p, self.data.mean - loc
        precision, share = np.linalg.inv(own), n / (kappa + n)
        pull = (df + n)[:, None] * (precision @ gap[..., None])[..., 0]
        by_scale = len(n) * df * np.linalg.pinv(scale) - np.tensordot(df + n, precision, 1)
        by_kappa = (p * share - kappa * share**2 * np.vecdot(pull, gap)).sum() / 2
        log_sizes = (np.linalg.slogdet(scale)[1] - np.linalg.slogdet(own)[1]).sum()
        gammas = self._gamma_ratios(scipy.special.digamma, np.array([df]))[0]
        by_df = (gammas + log_sizes + (by_scale * scale).sum() / df) / 2 * (df - p + 1)
        by_factor = df * by_scale @ factor * np.where(np.eye(p, dtype=bool), factor, 1)
        by_strengths = np.array([by_kappa, by_df]) + hyperprior_kernel()(point[:2])[1]
        return np.concatenate([by_strengths, self.unit * (kappa * share @ pull), by_factor[self.rows, self.columns]])

    def mode(self) -> np.ndarray:
        count, start = len(self.data.n), np.zeros(2 + self.p + len(self.rows))
        start[0] = -np.log(self.typical_n * self.unit.max() ** 2)
        high = np.append([STRONGEST] * 2, np.full(len(start) - 2, np.inf))
        found = scipy.optimize.minimize(
            lambda point: (-self.log_density(point[None])[0] / count, -self.gradient(point) / count),
            start,
            jac=True,
            bounds=scipy.optimize.Bounds(-np.inf, high),
            options={"ftol": 1e-15, "gtol": 1e-9, "maxcor": 30},
        )
        return found.x
