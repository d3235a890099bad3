"""The posterior of a multivariate normal from rows with gaps, by data augmentation (Tanner and Wong, 1987).

A Gibbs sampler takes turns: it fills the gaps given the parameters, and draws the parameters given the filled rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import wishart
from thetahat.estimators.bayes.posterior import ByParameter, PosteriorMoments, improper_unless
from thetahat.estimators.bayes.wishart import WishartPosterior
from thetahat.estimators.direct.elliptical import each_group
from thetahat.estimators.vectors import NormalWithGaps
from thetahat.families.calls import generator
from thetahat.families.elliptical import restricted
from thetahat.models.moments import Moments, by_pattern
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.families.joint import NormalInverseWishart
    from thetahat.models.problem import Problem

CHAINS, WARM_UP, KEPT = 16, 60, 400  # the last two are steps of each chain
BATCHES = 4  # of each chain, whose means give the effective number of draws
LEAST_ESS = 400
UNVERIFIED = "The posterior could not be verified: too few cells are seen. Give a normal_inverse_wishart prior."


class GibbsDraws:
    """The summaries of a posterior that is known by the Gibbs sampler's draws, with or without a formula."""

    sizes: Floats

    method = "data augmentation"

    @property
    def ess(self) -> Floats:
        return self.sizes

    @property
    def _by_parameter(self) -> ByParameter:
        """Each parameter's draws, as (draws, groups, …)."""
        raise NotImplementedError

    def moments(self) -> PosteriorMoments:
        means = {name: drawn.mean(axis=0) for name, drawn in self._by_parameter.items()}
        return PosteriorMoments(means, {name: drawn.std(axis=0) for name, drawn in self._by_parameter.items()})

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        picked = rng.integers(len(self._by_parameter["cov"]), size=(count, len(groups)))
        return {name: drawn[picked, groups] for name, drawn in self._by_parameter.items()}

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        return np.quantile(self._by_parameter[name][:, groups], p, axis=0)


@dataclass(eq=False)
class AugmentedPosterior(GibbsDraws, WishartPosterior):
    """The draws of the Gibbs sampler.

    Only the predictive uses the inherited closed form. That is the normal-inverse-Wishart which has the same expected
    mean, covariance and inverse covariance as the draws.
    """

    means: Floats  # (draws, groups, p)
    covs: Floats  # (draws, groups, p, p)
    sizes: Floats  # the effective numbers of draws

    @property
    def _by_parameter(self) -> ByParameter:
        return {"mean": self.means, "cov": self.covs}


def supports(problem: Problem) -> bool:
    """Return whether the prior is conjugate, but some cells are missing."""
    return wishart.has_joint_prior(problem) and wishart.has_gaps(problem)


def posterior(problem: Problem) -> AugmentedPosterior:
    """Run the chains of each group, and keep the draws of those that mix."""
    prior = wishart.joint_prior(problem)
    first_mean, first_cov = _starts(problem, prior)
    rng = generator(problem.spec.seed)
    count, p = first_mean.shape
    all_means = np.full((CHAINS * KEPT, count, p), np.nan)
    all_covs = np.full((CHAINS * KEPT, count, p, p), np.nan)
    sizes = np.full(count, np.nan)
    df = np.full(count, np.nan)
    for group, rows in enumerate(each_group(problem.sample.rows)):
        try:
            means, covs = _run_chains(rows, prior, first_mean[group], first_cov[group], rng)
            expected_precision = np.linalg.inv(covs).mean(axis=(0, 1))
        except (np.linalg.LinAlgError, ValueError):  # the chain ran off, as it does where the posterior is improper
            continue
        sizes[group] = effective_size(means, covs)
        if sizes[group] >= LEAST_ESS:
            all_means[:, group] = means.reshape(-1, p)
            all_covs[:, group] = covs.reshape(-1, p, p)
            # For an inverse Wishart, E[cov]·E[cov⁻¹] is the identity times df / (df − p − 1).
            ratio = np.trace(covs.mean(axis=(0, 1)) @ expected_precision) / p
            df[group] = (p + 1) * ratio / (ratio - 1)

    scale = all_covs.mean(axis=0) * (df - p - 1)[:, None, None]
    matched, matched_df = wishart.updated(None, Moments(df + 1, all_means.mean(axis=0), scale))
    is_proper = wishart.is_proper(problem, scale, matched_df)
    faults = improper_unless(is_proper, "cov")
    faults[np.isnan(df)] = UNVERIFIED
    matched_df = np.where(is_proper, matched_df, np.nan)
    shown = wishart.described(problem, prior)
    return AugmentedPosterior(problem, faults, matched, matched_df, all_means, all_covs, sizes, priors=shown)


def _starts(problem: Problem, prior: NormalInverseWishart | None) -> tuple[Floats, Floats]:
    """Return each group's first mean and covariance: the maximum likelihood, or where there is none, the prior's."""
    fitted = NormalWithGaps().fit(problem.with_changes(prior=None, debias=False)).params
    mean, cov = fitted["mean"], fitted["cov"]
    if prior is None:
        return mean, cov
    return np.where(np.isnan(mean), np.asarray(prior.mean), mean), np.where(np.isnan(cov), np.asarray(prior.scale), cov)


def effective_size(means: Floats, covs: Floats) -> float:
    """Return the least effective number of draws among the means and log variances, by the method of batch means."""
    traces = np.concatenate([means, np.log(covs.diagonal(axis1=2, axis2=3))], axis=2)
    batch_means = traces.reshape(BATCHES, -1, CHAINS, traces.shape[-1]).mean(axis=1)
    in_a_batch = (traces.var(axis=(0, 1)) / batch_means.var(axis=(0, 1))).min()
    return min(CHAINS * KEPT, in_a_batch * BATCHES * CHAINS)


def _run_chains(
    rows: Rows, prior: NormalInverseWishart | None, mean: Floats, cov: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return one group's means as (steps, chains, p), and its covariances as (steps, chains, p, p)."""
    patterns = PatternSampler(*by_pattern(rows))
    mean = np.tile(mean, (CHAINS, 1))
    root = np.tile(np.linalg.cholesky(cov), (CHAINS, 1, 1))
    means, covs = [], []
    for _ in range(WARM_UP + KEPT):
        filled = patterns.draw_filled_moments(mean, root, rng)
        parameters, df = wishart.updated(prior, filled)
        mean, root = wishart.draw_mean_and_root(parameters, df, (CHAINS,), rng)
        means.append(mean)
        covs.append(root @ root.mT)
    return np.array(means[WARM_UP:]), np.array(covs[WARM_UP:])


class PatternSampler:
    """One group's rows, summed within each pattern of missing cells, so that a step costs the same for any n.

    An orthogonal rotation turns a pattern's n rows into one for their mean and n − 1 contrasts. At most p contrasts
    carry the observed scatter. The others are 0 where seen, so that once filled their scatter is a Wishart.
    """

    def __init__(self, is_seen: Bools, observed: Moments) -> None:
        self.is_seen, self.observed = is_seen, observed  # with a first axis of patterns
        n, p = self.observed.n, self.is_seen.shape[1]
        if np.any(n != np.round(n)):
            raise DataError('A posterior with missing="use" needs weights that are whole numbers.')
        variances, axes = np.linalg.eigh(self.observed.scatter)
        self.contrasts = (axes * np.sqrt(variances.clip(0))[:, None]).mT[:, ::-1]  # as rows, the largest first
        self.has_contrast = (np.arange(p) < n[:, None] - 1)[..., None]
        self.remainder_df = np.maximum(n - 1 - p, 0)[:, None] - np.arange(p)  # for each row of Bartlett's triangle
        self.are_both_seen = self.is_seen[:, None] & self.is_seen[..., None]

    def draw_filled_moments(self, mean: Floats, root: Floats, rng: np.random.Generator) -> Moments:
        """Draw each chain's moments of the filled rows, given its mean and a square root of its covariance."""
        n, p = self.observed.n, mean.shape[1]
        size = (CHAINS, len(n), p)
        cov = (root @ root.mT)[:, None]
        # As (chains, patterns, p, p): from a row's seen cells to all its expected cells, and from white noise to the
        # errors about those.
        regression = (np.linalg.inv(restricted(cov, self.is_seen)) * self.are_both_seen) @ cov
        to_errors = root.mT[:, None] @ (np.eye(p) - regression)

        expected_shift = (self.observed.mean - mean[:, None])[..., None, :] @ regression
        error_of_mean = rng.standard_normal(size)[..., None, :] @ to_errors / np.sqrt(n)[:, None, None]
        pattern_means = mean[:, None] + (expected_shift + error_of_mean)[..., 0, :]

        contrasts = self.has_contrast * (self.contrasts @ regression + rng.standard_normal((*size, p)) @ to_errors)

        above_diagonal = np.triu(rng.standard_normal((*size, p)), 1)
        diagonal = np.sqrt(rng.chisquare(self.remainder_df.clip(1), size))
        bartlett = (self.remainder_df > 0)[..., None] * (above_diagonal + np.eye(p) * diagonal[..., None])
        remainder = bartlett @ to_errors

        overall_mean = n @ pattern_means / n.sum()
        between_patterns = np.sqrt(n)[:, None] * (pattern_means - overall_mean[:, None])
        rows = np.concatenate([between_patterns[:, :, None], contrasts, remainder], axis=2).reshape(CHAINS, -1, p)
        return Moments(np.full(CHAINS, n.sum()), overall_mean, rows.mT @ rows)
