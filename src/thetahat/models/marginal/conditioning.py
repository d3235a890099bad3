"""What all integrals do alike, once the grouped effects have been eliminated from the information."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.marginal.strengths import SPANNED, RestrictedLikelihood, allowance, growth
from thetahat.models.objective import definite
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import LevelModes
    from thetahat.models.marginal.split import Split
    from thetahat.models.marginal.spreads import Spread

LEAST_START = 0.25  # the variance from which a search begins, in a spread's frame


def border_of(split: Split, outer: Floats, with_coefficients: bool) -> tuple[Floats, Floats]:
    """Return the dense directions that are integrated out, as (k, b), and their prior precision, as (b, b).

    The penalised ones come first. The coefficients follow if REML is to integrate them out, under a flat prior.
    """
    directions = split.penalised * split.sigmas(outer)
    if with_coefficients:
        directions = np.hstack([directions, split.free[:, split.is_coefficient]])
    return directions, np.diag(np.arange(directions.shape[1]) < len(split.owners)).astype(float)


def penalised_covariance(split: Split, outer: Floats, information: Floats) -> Floats:
    """Return the covariance of the model's k coordinates given the outer point, from their information."""
    directions, prior = border_of(split, outer, with_coefficients=False)
    return np.asarray(directions @ np.linalg.solve(directions.T @ information @ directions + prior, directions.T))


def free_information(split: Split, outer: Floats, information: Floats) -> Floats:
    """Return the information in the coefficients that REML integrates out, once the penalised ones are."""
    coefficients = split.free[:, split.is_coefficient]
    pull = information @ coefficients
    return np.asarray(coefficients.T @ pull - pull.T @ penalised_covariance(split, outer, information) @ pull)


def dependence(split: Split, outer: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the `cov`, `slopes` and `doubt` of a `Conditional`, from the model's score and information.

    The slight effect of the grouped terms' spreads on the penalised coefficients is left out.
    """
    cov = penalised_covariance(split, outer, information)
    slopes = np.zeros((len(cov), split.size))
    slopes[:, : split.free.shape[1]] = split.free - cov @ information @ split.free
    return cov, slopes, _doubt(split, outer, score, information)


def _doubt(split: Split, outer: Floats, score: Floats, information: Floats) -> Floats:
    """Average over each penalty's spread, on the quadratic that is left once the random effects are integrated out."""
    if not split.penalties:
        return np.zeros_like(information)
    flat = split.free[:, split.is_coefficient]
    following = np.linalg.lstsq(flat.T @ information @ flat, flat.T @ information @ split.penalised)[0]
    directions = split.penalised - flat @ following
    curvature = definite((directions.T @ information @ directions)[None], 0)[0]

    # Each term is measured in the unit that gives its curvature a trace of 1.
    sizes, traces = np.bincount(split.owners), np.bincount(split.owners, curvature.diagonal())
    totals = np.bincount(split.owners, abs((split.penalised * (information @ split.penalised)).sum(axis=0)))
    is_seen = traces > SPANNED * totals
    units = np.where(is_seen, traces, 1) ** -0.5
    seen = (units * is_seen)[split.owners]
    sigmas = split.sigmas(outer)
    slope = score @ split.penalised  # which at the mode is the coefficients over their prior's variance
    origin = sigmas**2 * slope / units[split.owners]
    likelihood = RestrictedLikelihood(
        curvature * seen * seen[:, None], score @ directions * seen, origin, sizes, None, np.inf
    )
    at = likelihood.solution(np.arcsinh(sigmas[likelihood.firsts] / units))
    if at is None:
        return np.zeros_like(information)
    moves = directions * (units * np.sqrt(at.variances))[split.owners]
    return np.asarray(
        moves @ growth([allowance(likelihood, at, term) for term in range(len(sizes))], split.is_smooth) @ moves.T
    )


def effective_degrees_of_freedom(
    split: Split, outer: Floats, information: Floats, levels: Sequence[LevelModes]
) -> Floats:
    """Return each term's part of the trace of the hat matrix: how much of its prior variance the data removes."""
    directions, prior = border_of(split, outer, with_coefficients=True)
    inverse = np.linalg.pinv(directions.T @ information @ directions + prior, hermitian=True)
    cov = directions @ inverse @ directions.T
    grouped = []
    for each in levels:
        slopes = each.slopes.reshape(-1, len(cov))
        grouped.append(each.modes.size - np.einsum("lee->", each.covariances) - np.vdot(slopes.T @ slopes, cov))
    removed = 1 - inverse.diagonal()[: len(split.owners)]
    return np.concatenate([grouped, np.bincount(split.owners, removed, len(split.penalties))])


def moment_start(spread: Spread, scores: Floats, informations: Floats) -> Floats:
    """Return a spread's coordinates by the method of moments, from its levels' derivatives where all effects are 0.

    `scores` is (levels, q) and `informations` (levels, q, q), both in the spread's frame. The effects are kept below
    about 1 in their row coordinate, beyond which those derivatives say little.
    """
    q = spread.width
    sizes = np.einsum("lee->l", informations) / q
    variances, axes = np.linalg.eigh(np.nan_to_num((scores.T @ scores - informations.sum(axis=0)) / (sizes @ sizes)))
    variances = variances.clip(LEAST_START, max(LEAST_START, spread.widest_start**2))
    return spread.coordinates((axes * variances) @ axes.T)
