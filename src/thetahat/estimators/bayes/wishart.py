"""The posterior of a multivariate normal: exact for complete rows, and by data augmentation for rows with gaps."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators.bayes.posterior import IMPROPER, ParameterPosterior
from thetahat.estimators.direct.gaussian import singularity
from thetahat.estimators.direct.vectors import each_group
from thetahat.estimators.predictions import Conditions
from thetahat.families import catalog
from thetahat.families.distribution import floats
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.vector import restricted
from thetahat.models.moments import Moments, by_pattern
from thetahat.models.problem import Problem

CHAINS, WARM_UP, KEPT = 16, 60, 400
LEAST_ESS = 400
COV_DRAWS, MOST_KNOTS = 2**15, 65  # for a covariance's interval, and correlations between which it is interpolated


def updated(prior: NormalInverseWishart | None, data: Moments) -> tuple[Moments, np.ndarray]:
    """The posterior's kappa, mean and scale, and its df. Without a prior, Jeffreys' |cov|^(−(p + 1)/2)."""
    if prior is None:
        return data, data.n - 1
    return Moments(np.array([float(prior.kappa)]), floats(prior.mean)[None], floats(prior.scale)[None]).merged(
        data
    ), prior.df + data.n


def _drawn(
    posterior: Moments, df: np.ndarray, size: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Means, and square roots of covariances, by Bartlett's decomposition."""
    p = posterior.mean.shape[-1]
    lower = (
        np.tril(rng.standard_normal((*size, p, p)), -1)
        + np.eye(p) * np.sqrt(rng.chisquare(df[..., None] - np.arange(p), (*size, p)))[..., None]
    )
    root = np.linalg.cholesky(posterior.scatter) @ np.linalg.inv(lower).mT
    return posterior.mean + (root @ rng.standard_normal((*size, p, 1)))[..., 0] / np.sqrt(posterior.n)[..., None], root


def _cov_quantiles(scale: np.ndarray, df: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Quantiles of each entry of inverse Wishart matrices, as (probabilities, groups, columns, columns).

    `df` is that of a variance, which is its scale over a χ². In units of the scale's diagonal, an entry with the
    correlation r there is (r + t·√((1 − r²) / (df + 1))) / χ², where t has df + 1. So entries and groups share draws.
    """
    sd = np.sqrt(scale.diagonal(axis1=1, axis2=2))
    units = sd[:, None] * sd[..., None]
    angles, found = np.arcsin((scale / units).clip(-1, 1)), np.full((len(p), *scale.shape), np.nan)
    for own_df in np.unique(df[~np.isnan(df)]):
        rng, own = np.random.default_rng(0), df == own_df
        chi_square, student = rng.chisquare(own_df, COV_DRAWS), rng.standard_t(own_df + 1, COV_DRAWS)
        knots = np.unique(angles[own])
        knots = knots if len(knots) <= MOST_KNOTS else np.linspace(knots[0], knots[-1], MOST_KNOTS)
        entries = (np.sin(knots)[:, None] + np.cos(knots)[:, None] * student / np.sqrt(own_df + 1)) / chi_square
        found[:, own] = [np.interp(angles[own], knots, ends) for ends in np.quantile(entries, p, axis=1)]
    columns = np.arange(scale.shape[1])
    found[..., columns, columns] = 1 / scipy.special.chdtri(df, p[:, None])[..., None]
    return found * units


class Wishart(ParameterPosterior):
    def __init__(self, problem: Problem, prior: NormalInverseWishart | None, data: Moments) -> None:
        self.problem, self._prior, self._n, p = problem, prior, data.n, data.mean.shape[1]
        self.priors = {"mean and cov": prior or f"∝ |cov|^−{(p + 1) / 2:g}"}
        self.posterior, self.df = updated(prior, data)
        if (mean := problem.spec.fixed.get("mean")) is not None:  # as if known from endless rows; only under Jeffreys'
            self.priors = {"cov": self.priors["mean and cov"]}
            self.posterior = Moments(np.full(len(data.n), np.inf), np.tile(mean, (len(data.n), 1)), data.about(mean))
            self.df = data.n
        is_proper = (self.df > p - 1) & ~singularity(self.posterior.scatter, problem.sample.labels)[0]
        self.faults = np.where(is_proper, "", IMPROPER.format("cov")).astype(object)
        self.df = np.where(is_proper, self.df, np.nan)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        if self._prior is None:
            return np.nan * self.df
        p = len(self._prior.mean)

        def normaliser(kappa: Any, df: Any, scale: Any) -> Any:
            gammas = scipy.special.gammaln((np.asarray(df)[..., None] - np.arange(p)) / 2).sum(axis=-1)
            return gammas - df / 2 * np.linalg.slogdet(scale)[1] - p / 2 * np.log(kappa)

        before = normaliser(self._prior.kappa, self._prior.df, self._prior.scale)
        return normaliser(self.posterior.n, self.df, self.posterior.scatter) - before - self._n * p / 2 * np.log(np.pi)

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        kappa, mean, scale = self.posterior
        spare, diagonal = (self.df - mean.shape[1])[:, None, None], scale.diagonal(axis1=1, axis2=2)
        cov = scale / np.maximum(spare - 1, 0)
        spread = ((spare + 1) * scale**2 + (spare - 1) * diagonal[:, None] * diagonal[..., None]) / (
            spare * (spare - 1) ** 2 * (spare - 3)
        )
        sds = {
            "mean": np.sqrt(
                np.where(np.isinf(kappa[:, None]), 0 * spare[:, 0], cov.diagonal(0, 1, 2) / kappa[:, None])
            ),
            "cov": np.where(spare <= 3, np.inf, np.sqrt(spread)),
        }
        return {"mean": mean + 0 * spare[:, 0], "cov": cov}, sds

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        own, df = Moments(*(each[groups] for each in self.posterior)), self.df[groups]
        p, unknown = own.mean.shape[1], 0 * df[:, None]
        usable = own._replace(scatter=np.where(np.isnan(df)[:, None, None], np.eye(p), own.scatter))
        mean, root = _drawn(usable, np.nan_to_num(df, nan=p), (count, len(groups)), rng)
        return {"mean": mean + unknown, "cov": root @ root.mT + unknown[..., None]}

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        kappa, mean, scale = (each[groups] for each in self.posterior)
        if name == "cov":
            return _cov_quantiles(scale, self.df[groups] - mean.shape[1] + 1, p)
        df = (self.df[groups] - mean.shape[1] + 1)[:, None]
        return mean + scipy.special.stdtrit(df, p[:, None, None]) * np.sqrt(
            scale.diagonal(axis1=1, axis2=2) / kappa[:, None] / df
        )

    def marginal(self, at: Conditions) -> Any:
        kappa, mean, scale = (each[at.groups] for each in self.posterior)
        df = self.df[at.groups] - mean.shape[-1] + 1
        params = {"df": df[()], "loc": mean, "scatter": scale * np.asarray((1 + 1 / kappa) / df)[..., None, None]}
        student = catalog.named("multivariate_t").make(params, self.problem.sample.labels)
        student.is_from_sample = self.problem.spec.prior is None
        return student


class Augmented(Wishart):
    """Gibbs sampling: fill the gaps from the parameters, then draw the parameters from the filled rows.

    The predictive is that of the normal-inverse-Wishart with the draws' E mean, E cov and E cov⁻¹.
    """

    method = "data augmentation"

    def __init__(
        self, problem: Problem, prior: NormalInverseWishart | None, first: dict[str, np.ndarray], rng: Any
    ) -> None:
        p, count = len(problem.sample.labels), len(problem.sample.rows.n)
        self.means, self.covs = (
            np.full((CHAINS * KEPT, count, p), np.nan),
            np.full((CHAINS * KEPT, count, p, p), np.nan),
        )
        self.sizes, df = np.full(count, np.nan), np.full(count, np.nan)
        for group, rows in enumerate(each_group(problem.sample.rows)):
            try:
                means, covs = _gibbs(rows, prior, first["mean"][group], first["cov"][group], rng)
                precision = np.linalg.inv(covs).mean(axis=(0, 1))
            except (np.linalg.LinAlgError, ValueError):  # the chain ran off, as it does where the posterior is improper
                continue
            traces = np.concatenate([means, np.log(covs.diagonal(axis1=2, axis2=3))], axis=2)
            self.sizes[group] = min(
                CHAINS * KEPT,
                (traces.var(axis=(0, 1)) / traces.reshape(4, -1, CHAINS, 2 * p).mean(axis=1).var(axis=(0, 1))).min()
                * 4
                * CHAINS,
            )
            if self.sizes[group] >= LEAST_ESS:
                self.means[:, group], self.covs[:, group] = means.reshape(-1, p), covs.reshape(-1, p, p)
                excess = np.trace(covs.mean(axis=(0, 1)) @ precision) / p
                df[group] = (p + 1) * excess / (excess - 1)
        scatter = self.covs.mean(axis=0) * (df - p - 1)[:, None, None]
        super().__init__(problem, None, Moments(df + 1, self.means.mean(axis=0), scatter))
        self.priors = {"mean and cov": prior} if prior else self.priors
        self.faults[np.isnan(df)] = (
            "The posterior could not be verified: too few cells are seen. Give a normal_inverse_wishart prior."
        )

    ess = property(lambda self: self.sizes)

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        drawn = {"mean": self.means, "cov": self.covs}
        return {name: each.mean(axis=0) for name, each in drawn.items()}, {
            name: each.std(axis=0) for name, each in drawn.items()
        }

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        picked = rng.integers(len(self.means), size=(count, len(groups)))
        return {"mean": self.means[picked, groups], "cov": self.covs[picked, groups]}

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.quantile((self.means if name == "mean" else self.covs)[:, groups], p, axis=0)


def _gibbs(
    rows: Rows, prior: Any, mean: np.ndarray, cov: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As (steps, chains, …). Each pattern's rows are replaced by a few with the same moments, and a Wishart
    remainder."""
    (seen, cells), p = by_pattern(rows), len(mean)
    if np.any(cells.n != np.round(cells.n)):
        raise DataError('A posterior with missing="use" needs weights that are whole numbers.')
    spread, axes = np.linalg.eigh(cells.scatter)
    # Per pattern, n rows are their mean's row and n − 1 contrasts, of which at most p carry the observed scatter.
    contrasts = (axes * np.sqrt(spread.clip(0))[:, None]).mT[:, ::-1]
    exists, rest = (
        (np.arange(p) < cells.n[:, None] - 1)[..., None],
        np.maximum(cells.n - 1 - p, 0)[:, None] - np.arange(p),
    )
    pairs, means, covs = seen[:, None] & seen[..., None], [], []
    mean, root = np.tile(mean, (CHAINS, 1)), np.tile(np.linalg.cholesky(cov), (CHAINS, 1, 1))
    for _ in range(WARM_UP + KEPT):
        cov = (root @ root.mT)[:, None]
        gain = (np.linalg.inv(restricted(cov, seen)) * pairs) @ cov  # a row's seen cells to all its expected cells
        noise = root.mT[:, None] @ (np.eye(p) - gain)
        size = (CHAINS, len(seen), p)
        centres = (
            mean[:, None]
            + (
                (cells.mean - mean[:, None])[..., None, :] @ gain
                + rng.standard_normal(size)[..., None, :] @ noise / np.sqrt(cells.n)[:, None, None]
            )[..., 0, :]
        )
        filled = exists * (contrasts @ gain + rng.standard_normal((*size, p)) @ noise)
        remainder = (
            (rest > 0)[..., None]
            * (
                np.triu(rng.standard_normal((*size, p)), 1)
                + np.eye(p) * np.sqrt(rng.chisquare(rest.clip(1), size))[..., None]
            )
            @ noise
        )
        centre = cells.n @ centres / cells.n.sum()
        stacked = np.concatenate(
            [(np.sqrt(cells.n)[:, None] * (centres - centre[:, None]))[:, :, None], filled, remainder], axis=2
        ).reshape(CHAINS, -1, p)
        mean, root = _drawn(
            *updated(prior, Moments(np.full(CHAINS, cells.n.sum()), centre, stacked.mT @ stacked)), (CHAINS,), rng
        )
        means.append(mean)
        covs.append(root @ root.mT)
    return np.array(means[WARM_UP:]), np.array(covs[WARM_UP:])
