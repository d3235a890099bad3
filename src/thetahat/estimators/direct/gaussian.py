"""The Gaussian from complete rows, in 1 and p dimensions: closed forms in the moments."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import Moments, by_precision, log_precision, moments
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.estimates import Estimates, Status

SINGULAR = 1e-13  # an eigenvalue of the correlation matrix


def _bessel(n: np.ndarray) -> np.ndarray:
    """A free mean uses up one row."""
    return n / np.where(n > 1, n - 1, np.nan)


def _mean_and_sd(rows: Rows) -> tuple[Any, Any, Any]:
    """And n. One group gives scalars, on which NumPy is ten times quicker."""
    _, mean, scatter = moments(by_precision(rows))
    n = rows.n
    at = 0 if len(n) == 1 else slice(None)
    return n[at], mean[at, 0], (scatter[at, 0, 0] / n[at]) ** 0.5


def normal(sample: Sample, fixed: Mapping[str, Any], debias: bool) -> Estimates:
    rows = sample.rows
    n, mean, spread = _mean_and_sd(rows)
    is_doubtful = np.count_nonzero((spread > 1e-140) & (spread < np.inf)) < len(rows.n)
    if is_doubtful:  # bad values show in the sums, so good data is read only once
        sample.check("normal")
        unit = np.exp2(np.frexp(np.maximum(*map(abs, rows.extremes)))[1] - 1)
        if not 1e-100 < unit.min() <= unit.max() < 1e100:  # the squares left the range of floats
            _, mean, spread = _mean_and_sd(rows.replacing(x=rows["x"] / np.repeat(unit, rows.sizes)))
            mean, spread = unit.reshape(n.shape) * mean, unit.reshape(n.shape) * spread
    zero = 0 * n
    root_precision, constant = zero + 1, zero
    if "precision" in rows.columns:
        root_precision = np.sqrt(by_precision(rows).n / rows.n).reshape(n.shape)  # of their mean
        constant = log_precision(rows).reshape(n.shape) / 2
    if "mean" in fixed:
        mean, spread = zero + fixed["mean"], np.hypot(spread, root_precision * (mean - fixed["mean"]))
    sd, distance = (zero + fixed["sd"], (spread / fixed["sd"]) ** 2) if "sd" in fixed else (spread, 1)
    loglik = constant - n * (np.log(sd) + (distance / 2 + LOG_SQRT_2PI))
    if debias and not fixed:
        sd = sd * _bessel(n) ** 0.5
    error = sd / n**0.5
    errors = ("mean" not in fixed) * error / root_precision, ("sd" not in fixed) * error * 0.5**0.5
    table = np.array([mean, sd, *errors, loglik]).reshape(5, -1)
    result = Estimates(
        np.zeros(len(rows.n), int),
        {"mean": table[0], "sd": table[1]},
        {"mean": table[2], "sd": table[3]},
        lambda groups: table[2:4].T[groups, :, None] ** 2 * np.eye(2),
        table[4],
        2 - len(fixed),
    )
    if (is_doubtful or debias) and (failed := ~(table[1] > 0)).any():
        _fail(result, failed, "sd", "All the values are equal. The likelihood grows without bound as sd falls.", rows.n)
    return result


def multivariate_normal(
    summary: Moments, fixed: Mapping[str, Any], debias: bool, names: Sequence[Hashable]
) -> Estimates:
    n, p = summary.n[:, None, None], len(names)
    mean = 0 * summary.mean + fixed["mean"] if "mean" in fixed else summary.mean
    mean_square = summary.about(mean) / n
    cov = 0 * n + fixed["cov"] if "cov" in fixed else mean_square
    singular, messages = singularity(cov, names)
    usable = np.where(singular[:, None, None], np.eye(p), cov)
    sd = np.sqrt(usable.diagonal(axis1=1, axis2=2))
    scale = sd[:, None] * sd[..., None]
    root = np.linalg.cholesky(usable / scale)
    distance = np.linalg.solve(usable / scale, mean_square / scale).trace(axis1=1, axis2=2) if "cov" in fixed else p
    loglik = -summary.n * (np.log(sd * root.diagonal(axis1=1, axis2=2)).sum(axis=1) + distance / 2 + p * LOG_SQRT_2PI)

    if debias and not fixed:
        cov = cov * _bessel(n)
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))
    free_mean, free_cov = "mean" not in fixed, "cov" not in fixed
    se = {
        "mean": free_mean * sd / np.sqrt(n[:, 0]),
        "cov": free_cov * np.hypot(sd[:, None] * sd[..., None], cov) / n**0.5,
    }

    def covariance(groups: Any) -> np.ndarray:
        s, (a, b) = np.where(result.status[groups, None, None] == 0, cov[groups], np.nan), np.tril_indices(p)
        out = np.zeros((*s.shape[:-2], p + len(a), p + len(a)))
        out[..., :p, :p] = free_mean * s
        a, b, c, d = a[:, None], b[:, None], a, b
        out[..., p:, p:] = free_cov * (s[..., a, c] * s[..., b, d] + s[..., a, d] * s[..., b, c])
        return out / n[groups]

    free = free_mean * p + free_cov * p * (p + 1) // 2
    result = Estimates(np.zeros(len(n), int), {"mean": mean, "cov": cov}, se, covariance, loglik, free)
    if (failed := singular | np.isnan(sd[:, 0])).any():
        _fail(result, failed, "cov", messages[failed], summary.n)
    return result


def singularity(cov: np.ndarray, names: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Which covariance matrices are singular, and a message for each that names the columns."""
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))
    correlation = np.nan_to_num(cov / sd[:, None] / sd[..., None], posinf=0, neginf=0)
    singular = np.linalg.eigvalsh(correlation)[:, 0] < SINGULAR * len(names)
    messages = np.full(len(cov), "", object)
    for group, direction in zip(singular.nonzero()[0], np.linalg.eigh(correlation[singular])[1][..., 0], strict=True):
        involved = [repr(name) for name, weight in zip(names, direction, strict=True) if abs(weight) > 1e-5]
        cause = (
            f"Columns {listed(involved)} are linearly dependent"
            if involved[1:]
            else f"Column {involved[0]} is constant"
        )
        messages[group] = f"{cause}, so the likelihood grows without bound. Leave a column out, or add rows."
    return singular, messages


def _fail(result: Estimates, failed: np.ndarray, spread: str, message: Any, n: np.ndarray) -> None:
    result.mark(failed, Status.NO_MAXIMUM, message)
    result.mark(failed & (n <= 1), Status.NO_MAXIMUM, f"One row is too few to estimate {spread}. Fix it, or add rows.")
    result.loglik[failed], result.params[spread][failed] = np.inf, np.nan
    for error in result.se.values():
        error[failed] = np.nan
