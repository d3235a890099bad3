"""Maximum-likelihood factor analysis: where to start, which maximum to keep, and noise variances of exactly 0."""

import numpy as np

from thetahat.families.structures.base import SINGULAR, standardized, with_positive_sums
from thetahat.families.structures.noise_search import Runs, Spectrum, minimize
from thetahat.typing import Bools, Floats

LEAST_WARM_START = 1e-4  # of a noise variance, so that one at 0 can leave it
RIDGE = 0.05  # added to the correlations' diagonal for the first start, since they may be singular
CLEAR_GAP = 4.0  # the last factor's eigenvalue over the next, beyond which no other direction competes for a factor
NO_FACTOR = 2.0  # an eigenvalue below which a direction has less common variance than one column has noise
SMALL_NOISE = 0.01  # as a share of the variance
MOST_ROUNDS = 5
BETTER = 1e-6  # a fall of the loss that shows another maximum
WORK = 2e6  # columns that are tried in a round, times the cube of the width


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
    """Return the best run of each matrix (groups, p, p). Where the first is open to doubt, others are tried."""
    width = correlation.shape[-1]
    unexplained = 1 / np.linalg.inv(correlation + RIDGE * np.eye(width)).diagonal(axis1=1, axis2=2)
    best = minimize(correlation, rank, np.log(unexplained))
    values = Spectrum.at(correlation, rank, best.log_noise).values
    last_factor, next_factor = values[:, rank - 1], values[:, rank]
    is_clear = (last_factor > CLEAR_GAP * next_factor) & (next_factor < NO_FACTOR) & ~best.is_vanishing.any(axis=1)
    doubtful = np.flatnonzero(~is_clear).tolist()
    for _ in range(MOST_ROUNDS):
        doubtful = [group for group in doubtful if _improved(correlation[group], rank, best, group)]
    return best


def _improved(correlation: Floats, rank: int, best: Runs, group: int) -> bool:
    """Search from the neighbours of one group's best run, and return whether one of them has taken its place."""
    starts = _neighbours(correlation, rank, best.log_noise[group])
    runs = minimize(np.broadcast_to(correlation, (len(starts), *correlation.shape)), rank, starts)
    winner = int(runs.loss.argmin())
    if runs.loss[winner] > best.loss[group] - BETTER:
        return False
    for kept, found in zip(best, runs, strict=True):
        kept[group] = found[winner]
    return True


def _neighbours(correlation: Floats, rank: int, log_noise: Floats) -> Floats:
    """Return starts, as (starts, p), that spend the factors in other ways than these log noise variances do.

    Maxima differ in the columns that their factors follow. So each start gives one column little noise: the columns
    that fit worst come first. Half of them keep the other noise variances, but for those near 0, and half start anew.
    """
    width = len(log_noise)
    loadings = Spectrum.at(correlation[None], rank, log_noise[None]).loadings()[0]
    spread = np.sqrt(np.maximum(np.exp(log_noise), SMALL_NOISE))
    residuals = (correlation - loadings @ loadings.T) / np.outer(spread, spread)
    np.fill_diagonal(residuals, 0)
    count = int(np.clip(WORK / width**3, 1, width))
    columns = np.argsort(-(residuals**4).sum(axis=1), kind="stable")[:count]

    anew = np.full(width, np.log(0.5))
    near = np.where(log_noise > np.log(SMALL_NOISE), log_noise, anew)
    is_favoured = np.arange(width) == columns[:, None]
    return np.vstack([anew, *(np.where(is_favoured, np.log(SMALL_NOISE), start) for start in (near, anew))])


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
