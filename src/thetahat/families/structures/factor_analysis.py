"""Maximum-likelihood factor analysis: where to start, which maximum to keep, and noise variances of exactly 0."""

import numpy as np

from thetahat.families.structures.base import SINGULAR, standardized, with_positive_sums
from thetahat.families.structures.noise_search import Runs, Spectrum, minimize
from thetahat.typing import Bools, Floats

LEAST_WARM_START = 1e-4  # of a noise variance, so that one at 0 can leave it


def fit_factors(mean_square: Floats, rank: int, start: Floats | None = None) -> tuple[Floats, Floats, Bools]:
    """Return the loadings (…, p, rank), the noise variances (…, p), and where the search settled (…).

    The search is on the scale of correlations. Given noise variances to `start` from, it climbs from those alone.
    Where the likelihood has no bound, the covariance that comes back is singular.
    """
    shape, width = mean_square.shape[:-2], mean_square.shape[-1]
    sd, correlation = standardized(mean_square.reshape(-1, width, width))
    correlation[~(sd > 0).all(axis=1)] = np.eye(width)  # the sds bring the failure back
    if start is None:
        runs = _best_runs(correlation, rank)
    else:
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(start.reshape(-1, width) / sd**2, nan=0.5, posinf=0.5)
        runs = minimize(correlation, rank, np.log(np.where(shares > 0, shares, LEAST_WARM_START)))
    loadings, noise, is_settled = _solutions(correlation, rank, runs)
    loadings = sd[..., None] * with_positive_sums(loadings)
    return loadings.reshape(*shape, width, rank), (sd**2 * noise).reshape(*shape, width), is_settled.reshape(shape)


def _best_runs(correlation: Floats, rank: int) -> Runs:
    return minimize(correlation, rank, np.log(np.full(correlation.shape[:2], 0.5)))


def _solutions(cov: Floats, rank: int, runs: Runs) -> tuple[Floats, Floats, Bools]:
    """Return the loadings, noise variances and verdicts of the runs, with vanishing noise set to exactly 0."""
    loadings, noise = Spectrum.at(cov, rank, runs.log_noise).loadings(), np.exp(runs.log_noise)
    is_settled = runs.is_settled.copy()
    for run in np.flatnonzero(runs.is_vanishing.any(axis=1)):
        loadings[run], noise[run], is_settled[run] = _on_boundary(
            cov[run], rank, runs.log_noise[run], runs.is_vanishing[run]
        )
    return loadings, noise, is_settled


def _on_boundary(cov: Floats, rank: int, log_noise: Floats, is_exact: Bools) -> tuple[Floats, Floats, bool]:
    """Return the solution in which the marked columns have no noise: a Heywood case.

    Each of those columns is then a factor, and the other factors are fitted to what they leave (Jöreskog, 1967).
    """
    width, count = len(cov), int(is_exact.sum())
    loadings, noise = np.zeros((width, rank)), np.zeros(width)
    variances, axes = np.linalg.eigh(cov[np.ix_(is_exact, is_exact)])
    if count > rank or variances[0] < SINGULAR * width:
        spectrum = Spectrum.at(cov[None], rank, log_noise[None])
        return spectrum.loadings()[0], np.where(is_exact, 0, np.exp(log_noise)), True
    loadings[:, :count] = (cov[:, is_exact] @ axes / np.sqrt(variances))[:, ::-1]
    left = (cov - loadings @ loadings.T)[np.ix_(~is_exact, ~is_exact)][None]
    runs = minimize(left, rank - count, log_noise[None, ~is_exact])
    (loadings[~is_exact, count:],), (noise[~is_exact],), (is_settled,) = _solutions(left, rank - count, runs)
    return loadings, noise, is_settled
