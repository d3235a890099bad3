"""What importance weights tell: how many draws they are worth, whether to trust them, and a parameter's moments."""

import numpy as np

from thetahat.typing import Floats

FINE, ROUGH = 0.03, 0.25  # relative errors of a moment; between them its tail decides whether it is reported
TAIL_PROBES = (1e-2, 1e-4, 1e-7)  # tail probabilities: a power is measured between two, and moments end at the last
TAIL_MARGIN = 0.25  # by which that power must exceed a moment's order
HEAVY = 0.8  # Pareto k̂ of a moment's terms: from 1 the moment does not exist, and k̂ errs low
VERY_TOP = 20  # the largest weights, which tell whether the tail is bounded
GRID_SIZE = 40  # of Zhang and Stephens' estimate


def normalised(log_weights: Floats) -> Floats:
    """Return weights with a sum of 1, from their logarithms up to a constant."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def worst_ess(points: Floats, weights: Floats) -> float:
    """Return the least effective sample size: Kish's, or that for the mean of any column of `points`."""
    squares = (points - weights @ points) ** 2
    of_each_mean = np.nan_to_num((weights @ squares) / (weights**2 @ squares))
    return float(min(1 / (weights @ weights), of_each_mean.min()))


def pareto_shape(weights: Floats) -> float:
    """Return k̂, the shape of a generalised Pareto fitted to the largest weights (Vehtari and others, 2024).

    The weights have a finite variance if it is below 0.5, and a finite mean if it is below 1.
    """
    count = int(3 * np.sqrt(len(weights)))
    tail = np.sort(np.partition(weights, -count - 1)[-count - 1 :])
    if tail[-1] < 4 * tail[-VERY_TOP]:  # a bounded tail, on which the fit is erratic and Hill's estimate is not
        return float(np.log(tail[-VERY_TOP + 1 :] / tail[-VERY_TOP]).mean())
    excess = tail[1:] - tail[0]
    quartile = excess[count // 4]
    if not quartile > 0:
        return np.inf

    # Zhang and Stephens (2009) average θ = −shape / scale over a grid, weighted by its profile likelihood.
    thetas = 1 / excess[-1] + (1 - np.sqrt(GRID_SIZE / (np.arange(GRID_SIZE) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-thetas[:, None] * excess).mean(axis=1)
    log_likelihoods = count * (np.log(-thetas / shapes) - shapes - 1)
    theta = normalised(log_likelihoods) @ thetas
    return float(np.log1p(-theta * excess).mean())


def mean_and_sd(values: Floats, weights: Floats, has_far_tails: bool) -> tuple[float, float]:
    """Return one parameter's mean and sd, or NaN where its tail is too heavy for them to exist or to be settled.

    `has_far_tails` says that the draws reach the probabilities in `TAIL_PROBES`, so that the tail can be measured.
    """
    centre = float(np.median(values[:: 1 + len(values) // 1024]))  # not the mean, which one draw can carry off
    offsets = values - centre
    largest = abs(offsets).max()
    if largest == 0:
        return centre, 0.0
    tail_power = None
    if has_far_tails:
        tail_power, largest = _measured_tail(abs(offsets), weights)
        offsets = offsets.clip(-largest, largest)  # what lies beyond is a matter of the seed
    distances = abs(offsets / largest)
    if not _is_settled(distances, weights, 1, tail_power):
        return np.nan, np.nan
    shift = float(weights @ offsets)
    if not _is_settled(distances, weights, 2, tail_power):
        return centre + shift, np.nan
    return centre + shift, largest * np.sqrt(weights @ ((offsets - shift) / largest) ** 2)


def _measured_tail(distances: Floats, weights: Floats) -> tuple[float, float]:
    """Return the power of a distance by which the chance of a larger one falls, and the distance at the last probe.

    Moments of an order below that power exist.
    """
    order = np.argsort(-distances)
    log_chances = np.log(np.cumsum(weights[order]) - weights[order] / 2)
    probes = np.log(TAIL_PROBES)
    log_distances = np.interp(probes, log_chances, np.log(distances[order] + 1e-300))
    power = (probes[0] - probes[1]) / (log_distances[1] - log_distances[0])
    return float(power), float(np.exp(log_distances[2]))


def _is_settled(distances: Floats, weights: Floats, order: int, tail_power: float | None) -> bool:
    """Return whether the weighted moment of this order can be trusted."""
    terms = weights * distances**order
    relative_error = np.linalg.norm(terms) / terms.sum()
    if relative_error <= FINE:
        return True
    if not relative_error <= ROUGH:
        return False
    return pareto_shape(terms) < HEAVY if tail_power is None else tail_power > order + TAIL_MARGIN
