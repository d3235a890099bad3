"""What all integrals do alike, once the grouped effects have been eliminated from the information."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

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


def dependence(split: Split, outer: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Return the `cov` and the `slopes` of a `Conditional`, from the score and information of the model's coordinates.

    The slight effect of the grouped terms' spreads on the penalised coefficients is left out.
    """
    directions, prior = border_of(split, outer, with_coefficients=False)
    gain = np.linalg.solve(directions.T @ information @ directions + prior, directions.T).T
    cov = gain @ directions.T
    slopes = np.zeros((len(score), split.size))
    slopes[:, : split.free.shape[1]] = split.free - cov @ information @ split.free
    first = split.size - len(split.penalties)
    is_own = split.owners[:, None] == np.arange(len(split.penalties))
    slopes[:, first:] = 2 * (gain * (score @ split.penalised)) @ is_own * np.cosh(outer[first:])
    return cov, slopes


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
