"""The Gaussian from complete rows, in 1 and in p dimensions: closed forms in the moments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.estimators.covariances import DiagonalCovariance
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import Moments, by_precision, log_precision, moments
from thetahat.optimize.covariance import LazyCovariance
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Ints, Label, Numbers, Objects

SINGULAR = 1e-13  # an eigenvalue of the correlation matrix, for each column
SMALLEST_SD = 1e-140  # below it the squares may have underflowed
ALL_EQUAL = "All the values are equal. The likelihood grows without bound as sd falls."
TRY_A_STRUCTURE = 'Leave a column out, or add rows. With few rows, use a structure such as "shrunk" or "factor(2)".'


def fit_normal(sample: Sample, fixed: Mapping[str, Numbers], debias: bool) -> Estimates:
    """Return each group's mean and sd. With `debias`, the squares about a free mean are divided by n − 1."""
    rows, count = sample.rows, len(sample.rows.n)
    n, mean, spread = _size_mean_and_sd(rows)
    # Bad values show in the sums, so good data is read only once.
    is_doubtful = np.count_nonzero((spread > SMALLEST_SD) & (spread < np.inf)) < count
    if is_doubtful:
        sample.check("normal")
        mean, spread = _without_overflow(rows, mean, spread)

    zero = 0 * n  # gives a constant the shape of n
    root_precision, log_constant = zero + 1, zero  # of a typical row, and of the density
    if "precision" in rows.columns:
        root_precision = np.sqrt(by_precision(rows).n / rows.n).reshape(n.shape)
        log_constant = log_precision(rows).reshape(n.shape) / 2
    if "mean" in fixed:
        spread = np.hypot(spread, root_precision * (mean - fixed["mean"]))
        mean = zero + fixed["mean"]
    sd = zero + fixed["sd"] if "sd" in fixed else spread
    mean_squared_z = (spread / sd) ** 2 if "sd" in fixed else 1
    loglik = log_constant - n * (np.log(sd) + (mean_squared_z / 2 + LOG_SQRT_2PI))

    if debias and not fixed:
        sd = sd * _bessel_factor(n) ** 0.5
    error = sd / n**0.5
    mean_error = 0 * error if "mean" in fixed else error / root_precision
    sd_error = 0 * error if "sd" in fixed else error * 0.5**0.5

    table = np.array([mean, sd, mean_error, sd_error, loglik]).reshape(5, -1)  # one allocation, for a small fit's sake
    params, errors = {"mean": table[0], "sd": table[1]}, {"mean": table[2], "sd": table[3]}
    converged = np.zeros(count, int)
    estimates = Estimates(converged, params, errors, DiagonalCovariance(table[2:4].T), table[4], 2 - len(fixed))
    if (is_doubtful or debias) and (failed := ~(params["sd"] > 0)).any():
        _mark_no_maximum(estimates, failed, "sd", ALL_EQUAL, rows.n)
    return estimates


def _size_mean_and_sd(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Return each group's total weight, mean and sd. One group gives scalars, on which NumPy is ten times quicker."""
    _, mean, scatter = moments(by_precision(rows))
    n = rows.n
    groups = 0 if len(n) == 1 else slice(None)
    return n[groups], mean[groups, 0], (scatter[groups, 0, 0] / n[groups]) ** 0.5


def _without_overflow(rows: Rows, mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
    """Return the mean and sd, worked out again in other units if the squares left the range of floats."""
    least, most = rows.extremes
    _, exponent = np.frexp(np.maximum(abs(least), abs(most)))
    unit = np.exp2(exponent - 1)  # a power of two, so that dividing by it is exact
    if 1e-100 < unit.min() <= unit.max() < 1e100:
        return mean, sd
    _, mean, sd = _size_mean_and_sd(rows.replacing(x=rows["x"] / np.repeat(unit, rows.sizes)))
    unit = unit.reshape(mean.shape)
    return unit * mean, unit * sd


def _bessel_factor(n: Floats) -> Floats:
    """Return n / (n − 1), which makes the squares about a sample's own mean unbiased."""
    return n / np.where(n > 1, n - 1, np.nan)


@dataclass(eq=False)
class GaussianCovariance(LazyCovariance):
    """The covariance of a multivariate normal's estimates: the mean, and then the lower triangle of `cov`."""

    cov: Floats  # (groups, p, p)
    n: Floats
    status: Ints
    is_mean_free: bool
    is_cov_free: bool

    def compute(self, groups: Ints) -> Floats:
        cov = np.where(self.status[groups, None, None] == Status.CONVERGED, self.cov[groups], np.nan)
        p = cov.shape[-1]
        k, l = np.tril_indices(p)  # noqa: E741
        i, j = k[:, None], l[:, None]
        of_entries = cov[:, i, k] * cov[:, j, l] + cov[:, i, l] * cov[:, j, k]  # Isserlis' theorem
        matrices = np.zeros((len(groups), p + len(k), p + len(k)))
        matrices[:, :p, :p] = _zero_unless(self.is_mean_free, cov)
        matrices[:, p:, p:] = _zero_unless(self.is_cov_free, of_entries)
        return matrices / self.n[groups, None, None]


def _zero_unless(is_free: bool, uncertainty: Floats) -> Floats:
    """Return 0 for a fixed parameter, though NaN stays NaN."""
    return uncertainty if is_free else 0 * uncertainty


def fit_multivariate_normal(
    summary: Moments, fixed: Mapping[str, Numbers], debias: bool, names: Sequence[Label]
) -> Estimates:
    """Return each group's mean, as (groups, p), and covariance, as (groups, p, p). `names` are the columns'."""
    n, p = summary.n[:, None, None], len(names)
    is_mean_free, is_cov_free = "mean" not in fixed, "cov" not in fixed
    mean = summary.mean if is_mean_free else 0 * summary.mean + fixed["mean"]
    mean_square = summary.about(mean) / n
    cov = mean_square if is_cov_free else 0 * n + fixed["cov"]
    is_singular, messages = singularity(cov, names)
    invertible = np.where(is_singular[:, None, None], np.eye(p), cov)
    loglik = summary.n * _mean_log_density(invertible, None if is_cov_free else mean_square)

    if debias and not fixed:
        cov = cov * _bessel_factor(n)
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))
    errors = {
        "mean": _zero_unless(is_mean_free, sd / np.sqrt(n[:, 0])),
        "cov": _zero_unless(is_cov_free, np.hypot(sd[:, None] * sd[..., None], cov) / n**0.5),
    }
    free = (p if is_mean_free else 0) + (p * (p + 1) // 2 if is_cov_free else 0)
    status = np.full(len(n), Status.CONVERGED)
    covariance = GaussianCovariance(len(n), cov, summary.n, status, is_mean_free, is_cov_free)
    estimates = Estimates(status, {"mean": mean, "cov": cov}, errors, covariance, loglik, free)
    if (failed := is_singular | np.isnan(sd[:, 0])).any():
        _mark_no_maximum(estimates, failed, "cov", messages[failed], summary.n)
    return estimates


def _mean_log_density(cov: Floats, mean_square: Floats | None) -> Floats:
    """Return the mean log density of rows whose `mean_square` about the mean is given, or else is `cov` itself.

    It is worked out on the scale of correlations, so that the columns' units do not matter.
    """
    p, sd = cov.shape[-1], np.sqrt(cov.diagonal(axis1=1, axis2=2))
    scale = sd[:, None] * sd[..., None]
    root = np.linalg.cholesky(cov / scale)
    half_log_determinant = np.log(sd * root.diagonal(axis1=1, axis2=2)).sum(axis=1)
    distance = p if mean_square is None else np.linalg.solve(cov / scale, mean_square / scale).trace(axis1=1, axis2=2)
    return -(half_log_determinant + distance / 2 + p * LOG_SQRT_2PI)


def singularity(cov: Floats, names: Sequence[Label], advice: str = TRY_A_STRUCTURE) -> tuple[Bools, Objects]:
    """Return which of the covariances (groups, p, p) are singular, and for each a message that names the columns."""
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))
    correlation = np.nan_to_num(cov / sd[:, None] / sd[..., None], posinf=0, neginf=0)
    is_singular = np.linalg.eigvalsh(correlation)[:, 0] < SINGULAR * len(names)
    null_directions = np.linalg.eigh(correlation[is_singular]).eigenvectors[..., 0]
    messages = np.full(len(cov), "", object)
    for group, direction in zip(np.flatnonzero(is_singular), null_directions, strict=True):
        involved = [repr(name) for name, weight in zip(names, direction, strict=True) if abs(weight) > 1e-5]
        if len(involved) == 1:
            cause, remedy = f"Column {involved[0]} is constant", "Leave a column out, or add rows."
        else:
            cause, remedy = f"Columns {listed(involved)} are linearly dependent", advice
        messages[group] = f"{cause}, so the likelihood grows without bound. {remedy}"
    return is_singular, messages


def _mark_no_maximum(estimates: Estimates, failed: Bools, spread: str, message: str | Objects, n: Floats) -> None:
    """Record that in the `failed` groups the parameter named `spread` collapses, and the likelihood is infinite."""
    estimates.mark(failed, Status.NO_MAXIMUM, message)
    too_few = f"One row is too few to estimate {spread}. Fix it, or add rows."
    estimates.mark(failed & (n <= 1), Status.NO_MAXIMUM, too_few)
    estimates.loglik[failed] = np.inf
    estimates.params[spread][failed] = np.nan
    for error in estimates.se.values():
        error[failed] = np.nan
