"""The first-order bias of the multivariate t's estimates (Cox and Snell, 1968).

By symmetry the location has no bias, and the scatter's is a multiple of itself. So it is enough to work at a location
of 0, with the scatter written as σ·I + E for a traceless E, at σ = 1 and E = 0.

With the information K, the bias is K⁻¹·E ∇(score·K⁻¹·score₀ + ½ tr K⁻¹·Hessian), where score₀ is held at the truth.
K is a multiple of the identity for the location, and for E, so the expectation is over the squared distance q alone.
"""

from collections.abc import Mapping

import numpy as np
import scipy

from thetahat.estimators.direct.student import radial_derivatives
from thetahat.typing import Floats, Numbers

NODES = 8000  # of the rule for q, evenly spaced in its logarithm
STEP = 1e-4  # of the central differences, relative


def multivariate_t_bias(params: Mapping[str, Floats], fixed: Mapping[str, Numbers]) -> dict[str, Numbers]:
    """Return n times the bias of one group's df, location and scatter."""
    of_df, of_sigma = _standard_bias(float(params["df"]), len(params["loc"]), fixed)
    return {"df": of_df, "loc": np.zeros(len(params["loc"])), "scatter": of_sigma * params["scatter"]}


def _standard_bias(df: float, p: int, fixed: Mapping[str, Numbers]) -> Floats:
    """Return n times the bias of df and of σ, in p dimensions."""
    q = np.exp(np.linspace(-60, 15 + min(60 / df, 120), NODES))
    truth = radial_derivatives(q, df, p)
    weights = scipy.special.softmax(truth.value + p / 2 * np.log(q))

    # The traces of K⁻¹ over the location and over E.
    shape_count = p * (p + 1) / 2 - 1  # the free entries of E
    traceless_square = q**2 * (1 - 1 / p)  # the squared norm of the traceless part of x·xᵀ
    loc_trace = 0 if "loc" in fixed else p / (weights @ (4 * truth.by_d**2 * q))
    shape_trace = 0 if "scatter" in fixed or p == 1 else shape_count / (weights @ (truth.by_d**2 * traceless_square))

    def derivatives(df: float, sigma: float) -> tuple[Floats, Floats, Floats]:
        """Return at each q the score (2,) and Hessian (2, 2) in df and σ, and the terms of the location and of E."""
        d = q / sigma
        _, by_d, by_df, by_d_d, by_d_df, by_df_df = radial_derivatives(d, df, p)
        by_sigma = -(by_d * d + p / 2) / sigma
        by_df_sigma = -by_d_df * d / sigma
        by_sigma_sigma = (by_d_d * d**2 + 2 * by_d * d + p / 2) / sigma**2
        of_loc = 4 * by_d * truth.by_d * d + (2 * by_d_d * d + p * by_d) / sigma
        of_shape = (by_d * truth.by_d + by_d_d / (2 * sigma**2)) * traceless_square
        of_shape += shape_count * (by_d * d / p + 1 / 4)
        hessian = np.array([[by_df_df, by_df_sigma], [by_df_sigma, by_sigma_sigma]])
        return np.array([by_df, by_sigma]), hessian, loc_trace * of_loc + shape_trace / sigma**2 * of_shape

    true_score, _, _ = derivatives(df, 1)
    free = np.flatnonzero(["df" not in fixed, "scatter" not in fixed])
    cov = np.zeros((2, 2))
    cov[np.ix_(free, free)] = np.linalg.inv((true_score[free] * weights) @ true_score[free].T)

    def expectation(point: Floats) -> float:
        score, hessian, other_terms = derivatives(*point)
        return weights @ (other_terms + (score * (cov @ true_score)).sum(axis=0) + np.tensordot(cov, hessian) / 2)

    point = np.array([df, 1])
    steps = STEP * np.diag(point)
    gradient = [(expectation(point + step) - expectation(point - step)) / (2 * step.sum()) for step in steps]
    return cov @ gradient
