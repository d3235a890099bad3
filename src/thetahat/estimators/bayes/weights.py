"""What importance weights tell: how many draws they are worth, whether to trust them, and a parameter's moments.

Draws are along the last axis. Any axes before it are separate problems, such as groups.
"""

import numpy as np

from thetahat.typing import Bools, Floats

FINE, ROUGH = 0.03, 0.25  # relative errors of a moment; between them its tail decides whether it is reported
TAIL_PROBES = (1e-2, 1e-4, 1e-7)  # tail probabilities: a power is measured between two, and moments end at the last
TAIL_MARGIN = 1.25  # the factor by which that power must exceed a moment's order, since it errs by a tenth or so
LIGHT = 100.0  # a kurtosis below which the last probe's tail has at most 0.3% of the variance, by Cauchy-Schwarz
HEAVY = 0.8  # Pareto k̂ of a moment's terms: from 1 the moment does not exist, and k̂ errs low
VERY_TOP = 20  # the largest weights, which tell whether the tail is bounded
GRID_SIZE = 40  # of Zhang and Stephens' estimate
FOR_A_MEDIAN = 128  # draws


def normalised(log_weights: Floats) -> Floats:
    """Return weights with a sum of 1, from their logarithms up to a constant."""
    weights = log_weights - log_weights.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    weights *= 1 / weights.sum(axis=-1, keepdims=True)
    return weights


def worst_ess(columns: Floats, weights: Floats) -> Floats:
    """Return the least effective sample size: Kish's, or that for the mean of any of the `columns`, (…, k, draws)."""
    weights = weights[..., None, :]
    squares = columns - np.vecdot(columns, weights)[..., None]
    squares *= squares
    of_each_mean = np.nan_to_num(np.vecdot(squares, weights) / np.vecdot(squares, weights * weights))
    return np.minimum(1 / np.vecdot(weights, weights), of_each_mean).min(axis=-1)


def pareto_shape(weights: Floats) -> Floats:
    """Return k̂, the shape of a generalised Pareto fitted to the largest weights (Vehtari and others, 2024).

    The weights have a finite variance if it is below 0.5, and a finite mean if it is below 1.
    """
    count = int(3 * np.sqrt(weights.shape[-1]))
    tails = np.sort(np.partition(weights, -count - 1)[..., -count - 1 :]).reshape(-1, count + 1)
    is_bounded = tails[:, -1] < 4 * tails[:, -VERY_TOP]  # then the fit is erratic, and Hill's estimate is not
    shapes = np.log(tails[:, -VERY_TOP + 1 :] / tails[:, -VERY_TOP, None]).mean(axis=1)
    if not is_bounded.all():
        shapes[~is_bounded] = _fitted_shape(tails[~is_bounded, 1:] - tails[~is_bounded, :1])
    return shapes.reshape(weights.shape[:-1])


def _fitted_shape(excess: Floats) -> Floats:
    """Return Zhang and Stephens' (2009) estimate for each sorted row of excesses.

    It averages θ = −shape / scale over a grid, weighted by its profile likelihood.
    """
    count = excess.shape[1]
    quartile = excess[:, count // 4, None]
    thetas = 1 / excess[:, -1:] + (1 - np.sqrt(GRID_SIZE / (np.arange(GRID_SIZE) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-thetas[..., None] * excess[:, None]).mean(axis=2)
    log_likelihoods = count * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.vecdot(normalised(log_likelihoods), thetas)
    return np.where(quartile[:, 0] > 0, np.log1p(-theta[:, None] * excess).mean(axis=1), np.inf)


def means_and_sds(values: Floats, weights: Floats, has_far_tails: Bools) -> tuple[Floats, Floats]:
    """Return one parameter's mean and sd in each group, from values and weights that are (groups, draws).

    A moment is NaN where the tail is too heavy for it to exist or to be settled. `has_far_tails` says which groups'
    draws reach the probabilities in `TAIL_PROBES`, so that the tail can be measured.
    """
    centre = np.median(values[:, :: 1 + values.shape[1] // FOR_A_MEDIAN], axis=1)  # one draw can carry off a mean
    offsets = values - centre[:, None]
    moments = _Moments(offsets, weights)
    is_measured = has_far_tails & ~moments.is_light & (moments.unit > 0)
    tail_power = np.full(len(values), np.nan)
    if is_measured.any():
        tail_power[is_measured], farthest = _measured_tail(abs(offsets[is_measured]), weights[is_measured])
        offsets[is_measured] = offsets[is_measured].clip(-farthest, farthest)  # what lies beyond is up to the seed
        moments = _Moments(offsets, weights)

    has_mean = moments.is_settled(1, tail_power)
    has_sd = has_mean & moments.is_settled(2, tail_power)
    shift = np.vecdot(weights, offsets)
    sd = moments.unit * np.sqrt((moments.totals[2] - (shift / moments.unit) ** 2).clip(min=0))
    is_constant = moments.unit == 0
    means = np.select([is_constant, has_mean], [centre, centre + shift], np.nan)
    return means, np.select([is_constant, has_sd], [0.0, sd], np.nan)


class _Moments:
    """Each group's first two absolute moments about a centre, by order, in a `unit` that keeps them from overflow."""

    def __init__(self, offsets: Floats, weights: Floats) -> None:
        distances = abs(offsets)
        self.unit = distances.max(axis=1)
        distances /= self.unit[:, None]
        first = weights * distances
        self.terms = {1: first, 2: first * distances}
        self.totals = {order: terms.sum(axis=1) for order, terms in self.terms.items()}
        self.errors = {order: np.sqrt(np.vecdot(each, each)) / self.totals[order] for order, each in self.terms.items()}
        kurtosis = np.vecdot(self.terms[2], distances * distances) / self.totals[2] ** 2
        self.is_light = (kurtosis < LIGHT) & (self.errors[1] <= FINE) & (self.errors[2] <= FINE)

    def is_settled(self, order: int, tail_power: Floats) -> Bools:
        """Return where the moment of this order can be trusted. `tail_power` is NaN where it was not measured."""
        errors = self.errors[order]
        is_rough = (errors > FINE) & (errors <= ROUGH)
        exists = tail_power > order * TAIL_MARGIN
        is_unknown = is_rough & np.isnan(tail_power)
        if is_unknown.any():
            exists[is_unknown] = pareto_shape(self.terms[order][is_unknown]) < HEAVY
        return (errors <= FINE) | (is_rough & exists)


def _measured_tail(distances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the power of a distance by which the chance of a larger one falls, and the distance at the last probe.

    Moments of an order below that power exist. The answers are (groups,) and (groups, 1).
    """
    probes = np.log(TAIL_PROBES)
    log_distances = np.empty((len(distances), len(probes)))
    for group, (own_distances, own_weights) in enumerate(zip(distances, weights, strict=True)):
        order = np.argsort(-own_distances)
        ordered = own_weights[order]
        chances = np.cumsum(ordered) - ordered / 2
        in_tail = slice(np.searchsorted(chances, TAIL_PROBES[0]) + 1)
        log_distances[group] = np.interp(
            probes, np.log(chances[in_tail]), np.log(own_distances[order[in_tail]] + 1e-300)
        )
    power = (probes[0] - probes[1]) / (log_distances[:, 1] - log_distances[:, 0])
    return power, np.exp(log_distances[:, 2:])
