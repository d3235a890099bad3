"""Small-sample corrections of the likelihood-ratio statistic w, and of its signed root r.

All matrices are for P problems at once, in coordinates where a step of 1 is about a standard error.
"""

import numpy as np
import scipy

from thetahat.inference.likelihood.scores import Covariances

SINGULAR = 1e-4  # the scores' least variance, which is near 1 unless the rows are too few or too alike


def root_correction(
    scores: Covariances, observed: np.ndarray, nuisance: np.ndarray, normal: np.ndarray, r: np.ndarray
) -> np.ndarray:
    """Return r* − r = log(u/r)/r (Barndorff-Nielsen, 1986), with u from the scores' covariances, or NaN.

    Args:
        scores: Between the maximum and the constrained maximum.
        observed: The information at the maximum.
        nuisance: The log determinant of the information along the constraint, at the constrained maximum.
        normal: The unit vector across the constraint, pointing away from the maximum.
        r: The positive root.
    """
    bordered = np.block([[scores.crossed, scores.fall], [normal[:, None], np.zeros((len(normal), 1, 1))]])
    sign, log_u = np.linalg.slogdet(np.nan_to_num(bordered))
    variances = np.linalg.eigvalsh(np.nan_to_num(scores.information))
    log_u += (log_determinant(observed) - nuisance) / 2 - np.log(variances).sum(axis=1)
    return np.where((sign > 0) & (variances[:, 0] > SINGULAR), (log_u - np.log(r)) / r, np.nan)


def largest_correction(n: np.ndarray, parameters: int) -> np.ndarray:
    """Return the size beyond which a correction of r is erratic. Many nuisance parameters rightly make it large."""
    return 2 + 2 * max(parameters - 3, 0) / np.sqrt(n)


def corrected_statistic(
    scores: Covariances,
    observed: np.ndarray,
    expected: np.ndarray,
    gradient: np.ndarray,
    tangent: np.ndarray,
    nuisance: np.ndarray,
    w: np.ndarray,
) -> np.ndarray:
    """Return w* of Skovgaard (2001), which is χ² to a higher order than w is, or NaN.

    Args:
        scores, observed, nuisance: As for `root_correction`.
        expected, gradient: The expected information, and the (P, k, 1) score, at the constrained maximum.
        tangent: (P, k, free): orthonormal directions along the constraint.
        w: Twice the fall in log-likelihood.
    """
    df = tangent.shape[1] - tangent.shape[2]
    inverse = np.linalg.pinv(np.nan_to_num(scores.crossed))
    to_observed = observed @ np.linalg.pinv(np.nan_to_num(scores.information))
    carried = expected @ inverse @ to_observed @ scores.crossed  # stands for the observed information there
    score_statistic = (gradient.mT @ np.linalg.pinv(np.nan_to_num(carried)) @ gradient)[:, 0, 0]
    log_gamma = (
        (log_determinant(expected) + log_determinant(scores.information)) / 2
        - log_determinant(scores.crossed)
        + (nuisance - log_determinant(tangent.mT @ carried @ tangent)) / 2
        + df / 2 * np.log(score_statistic / w)
        + np.log(w / (gradient.mT @ inverse @ scores.fall)[:, 0, 0])
    )
    return w * np.maximum(1 - log_gamma / w, 0) ** 2


def log_determinant(matrices: np.ndarray) -> np.ndarray:
    """NaN where the determinant is not positive."""
    sign, value = np.linalg.slogdet(np.nan_to_num(matrices))
    return np.where(sign > 0, value, np.nan)


def gaussian_tail(w: np.ndarray, df: int | np.ndarray, n: np.ndarray, parameters: int | np.ndarray) -> np.ndarray:
    """Return the p-value that w has in a Gaussian regression with that many parameters, the sd among them.

    This is the F test. In other families with a free spread it removes most of the χ² test's error.
    """
    spare = np.maximum(n - parameters + 1, 1)
    return scipy.special.fdtrc(df, spare, np.expm1(w / n) * spare / df)


def gaussian_root(pvalue: float, df: int | np.ndarray, n: np.ndarray, parameters: int | np.ndarray) -> np.ndarray:
    """Return the root of the w that has this `gaussian_tail`."""
    spare = np.maximum(n - parameters + 1, 1)
    return np.sqrt(n * np.log1p(scipy.special.fdtri(df, spare, 1 - pvalue) * df / spare))
