"""Small-sample corrections of the likelihood-ratio statistic w, and of its signed root r.

All matrices are for P problems at once, in whitened coordinates.
"""

import numpy as np
import scipy

from thetahat.inference.likelihood.batched import log_determinant
from thetahat.inference.likelihood.scores import Covariances
from thetahat.typing import Floats, Ints, Numbers

SINGULAR = 1e-4  # an eigenvalue of the information, which is near 1 unless the rows are too few or too alike


def root_correction(scores: Covariances, observed: Floats, nuisance: Floats, normal: Floats, r: Floats) -> Floats:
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
    is_defined = (sign > 0) & (variances[:, 0] > SINGULAR)
    return np.where(is_defined, (log_u - np.log(r)) / r, np.nan)


def log_nuisance_information(matrices: Floats) -> Floats:
    """Return the log determinants of the information along a constraint, and NaN where it all but vanishes.

    It does where the constrained maximum lies at a limit of the family. A correction would then be rounding noise.
    """
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(matrices))
    return np.log(np.where(eigenvalues > SINGULAR, eigenvalues, np.nan)).sum(axis=1)


def largest_correction(n: Floats, parameters: int) -> Floats:
    """Return the size beyond which a correction of r is erratic. Many nuisance parameters rightly make it large."""
    return 2 + 2 * max(parameters - 3, 0) / np.sqrt(n)


def corrected_statistic(
    scores: Covariances,
    observed: Floats,
    expected: Floats,
    gradient: Floats,
    tangent: Floats,
    nuisance: Floats,
    w: Floats,
) -> Floats:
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
    observed_there = expected @ inverse @ to_observed @ scores.crossed  # an approximation
    score_statistic = (gradient.mT @ np.linalg.pinv(np.nan_to_num(observed_there)) @ gradient)[:, 0, 0]
    log_gamma = (
        (log_determinant(expected) + log_determinant(scores.information)) / 2
        - log_determinant(scores.crossed)
        + (nuisance - log_determinant(tangent.mT @ observed_there @ tangent)) / 2
        + df / 2 * np.log(score_statistic / w)
        + np.log(w / (gradient.mT @ inverse @ scores.fall)[:, 0, 0])
    )
    return w * np.maximum(1 - log_gamma / w, 0) ** 2


def gaussian_tail(w: Floats, df: Numbers | Ints, n: Floats, parameters: Numbers | Ints) -> Floats:
    """Return the p-value that w has in a Gaussian regression with that many parameters, the sd among them.

    This is the F test. In other families with a free spread it removes most of the χ² test's error.
    """
    residual_df = np.maximum(n - parameters + 1, 1)
    return scipy.special.fdtrc(df, residual_df, np.expm1(w / n) * residual_df / df)


def gaussian_root(pvalue: float, df: Numbers | Ints, n: Floats, parameters: Numbers | Ints) -> Floats:
    """Return the root of the w that has this `gaussian_tail`."""
    residual_df = np.maximum(n - parameters + 1, 1)
    return np.sqrt(n * np.log1p(scipy.special.fdtri(df, residual_df, 1 - pvalue) * df / residual_df))
