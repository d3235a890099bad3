"""The log-likelihood of one group of a family of vectors, at many values of its parameters at once.

Every parameter has a first axis of points. A location is measured from an `origin` near the data, which keeps the
digits of offset data.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from thetahat.families.elliptical import radial, restricted
from thetahat.families.kl import log_normaliser
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import Moments, by_pattern, logarithms, moments, responses
from thetahat.models.problem import Problem
from thetahat.typing import Bools, Floats

CELLS = 2**20  # at a time


def log_likelihood_of(problem: Problem, group: int, origin: Floats) -> Callable[..., Floats]:
    """Return the log-likelihood as a function that takes the family's parameters by name."""
    family, rows = problem.spec.family, problem.sample.rows
    if family.on_simplex:
        logs = moments(logarithms(rows.only(group)))
        return partial(_dirichlet, logs.n[0], logs.mean[0])
    if family.gaussian is not None:
        is_seen, patterns = by_pattern(rows.only(group))
        return partial(_normal, is_seen, patterns._replace(mean=patterns.mean - origin))
    assert family.is_elliptical
    return partial(_student, problem, group, origin)


def _dirichlet(n: float, mean_log: Floats, alpha: Floats) -> Floats:
    return n * (log_normaliser(alpha) + (alpha - 1) @ mean_log)


def _normal(is_seen: Bools, patterns: Moments, mean: Floats, cov: Floats) -> Floats:
    """Sum over the patterns of missing cells. `is_seen` tells which columns each one has."""
    total = np.zeros(len(mean))
    for seen, n, centre, scatter in zip(is_seen, *patterns, strict=True):
        marginal_cov = restricted(cov, seen)
        offset = (centre - mean) * seen
        squares = scatter + n * offset[..., None] * offset[:, None]
        squared_distance = (np.linalg.inv(marginal_cov) * squares).sum(axis=(1, 2))
        log_determinant = np.linalg.slogdet(marginal_cov).logabsdet
        total -= (squared_distance + n * log_determinant) / 2 + n * seen.sum() * LOG_SQRT_2PI
    return total


def _student(problem: Problem, group: int, origin: Floats, df: Floats, loc: Floats, scatter: Floats) -> Floats:
    """The t has no sufficient statistics, so every point meets every row."""
    return problem.total(partial(_student_of_block, group, origin, df, loc, scatter))


def _student_of_block(group: int, origin: Floats, df: Floats, loc: Floats, scatter: Floats, block: Problem) -> Floats:
    rows, p = block.sample.rows.only(group), len(origin)
    x, weights = np.array(responses(rows), float) - origin[:, None], rows.weights
    root = np.linalg.cholesky(scatter)
    whitening = np.linalg.inv(root)

    names = ("d", "df", "p")
    standard_density = kernel_of((radial(*map(symbol, names)),), names, ())
    at_centre = standard_density(np.zeros(len(df)), df, np.full(len(df), float(p)))[0]
    total = weights.sum() * (at_centre - np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1))

    whitened_loc = whitening @ loc[..., None]
    stride = 1 + CELLS // (len(df) * p)
    for first in range(0, len(rows), stride):
        chunk = slice(first, first + stride)
        z = (whitening.reshape(-1, p) @ x[:, chunk]).reshape(len(df), p, -1) - whitened_loc
        falls = np.log1p(np.einsum("ijk,ijk->ik", z, z) / df[:, None])
        total -= (df + p) / 2 * (falls @ weights[chunk])
    return total
