"""The hyperposteriors whose evidence is one formula for each group: those of rates, and of normal groups.

The formulas are traced, so that their derivatives are exact and their sums over many groups are compiled.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators.bayes import hyperposterior
from thetahat.estimators.bayes.hyperposterior import Hyperposterior, Sampled, find_peak, log_hyperprior
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, Expr, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models.moments import Moments
from thetahat.models.objective import Packed, value_of
from thetahat.typing import Floats

Symbols: TypeAlias = Mapping[str, Expr]  # by the names of the coordinates, constants and columns
Formula: TypeAlias = Callable[[Symbols], Expr]


def learn_rates(events: Floats, exposure: Floats, typical_events: float) -> tuple[Floats, float]:
    """Learn a gamma prior on the groups' rates of events.

    Return its shape and its rate, as (points, 2) in the order of `Sampled.points`, and the effective number of draws.
    """
    overall_rate = events.sum() / exposure.sum()
    points, ess = _sampled(
        _evidence_of_a_rate,
        lambda _: ZERO,
        start={"strength": 0.0, "log relative rate": 0.0},
        constants={"log typical events": np.log(typical_events)},
        columns={"events": events, "expected events": overall_rate * exposure},
    )
    strength, log_relative_rate = points.T
    shape = typical_events * np.exp(strength)
    mean_rate = overall_rate * np.exp(log_relative_rate)
    return np.column_stack([shape, shape / mean_rate]), ess


def _evidence_of_a_rate(given: Symbols) -> Expr:
    """Return the log probability of a group's events, which is negative binomial, up to a constant."""
    events, log_mean = given["events"], given["log relative rate"]
    log_shape = given["strength"] + given["log typical events"]
    shape = m.exp(log_shape)
    relative_exposure = given["expected events"] * m.exp(log_mean - log_shape)  # as a multiple of the prior's own
    mixing = m.log_rising(shape, events) - (shape + events) * m.log1p(relative_exposure)
    return events * log_mean + mixing


def learn_normals(data: Moments) -> tuple[Moments, Floats, float]:
    """Learn a normal-inverse-gamma prior from the moments of groups that have rows.

    Return it as a normal-inverse-Wishart in one dimension, in the order of `Sampled.points`: its kappa, mean and scale,
    and its degrees of freedom. The last result is the effective number of draws.
    """
    n, means, squares = (each.ravel() for each in data)
    grand_mean = n @ means / n.sum()
    within_variance = squares.sum() / (n.sum() - len(n))
    if not within_variance > 0:
        raise DataError('prior="pooled" has nothing to learn the sd from: no group has two different values.')

    # The data is measured from the grand mean in sds within groups, and the coordinates in what is typical of it.
    typical_n = np.median(n)
    typical_shape = max(typical_n - 1, 1) / 2
    unit_of_mean = np.sqrt(1 + np.var(means) / within_variance)
    least_variance = (squares / n)[squares > 1e-20 * within_variance].min() / within_variance
    points, ess = _sampled(
        _evidence_of_a_normal,
        _prior_of_normal_centres,
        start={
            "strength on mean": -np.log(typical_n * unit_of_mean**2),
            "strength on variance": 0.0,
            "prior mean": 0.0,
            "log variance": 0.0,
        },
        constants={
            "typical n": typical_n,
            "typical shape": typical_shape,
            "unit of mean": unit_of_mean,
            "least variance": least_variance,
        },
        columns={"n": n, "mean": (means - grand_mean) / np.sqrt(within_variance), "squares": squares / within_variance},
    )
    strength_on_mean, strength_on_variance, prior_mean, log_variance = points.T
    kappa = typical_n * np.exp(strength_on_mean)
    shape = typical_shape * np.exp(strength_on_variance)
    mean = grand_mean + np.sqrt(within_variance) * unit_of_mean * prior_mean
    scale = shape * within_variance * np.exp(log_variance)
    return Moments(kappa, mean[:, None], 2 * scale[:, None, None]), 2 * shape, ess


def _evidence_of_a_normal(given: Symbols) -> Expr:
    """Return the log marginal likelihood of a group's rows under the normal-inverse-gamma, up to a constant."""
    n, log_variance = given["n"], given["log variance"]
    kappa = given["typical n"] * m.exp(given["strength on mean"])
    shape = given["typical shape"] * m.exp(given["strength on variance"])
    gap = given["mean"] - given["unit of mean"] * given["prior mean"]
    squares = given["squares"] + n * kappa / (n + kappa) * gap**2
    mixing = m.log_rising(shape, n / 2) - (shape + n / 2) * m.log1p(squares / (2 * shape * m.exp(log_variance)))
    return mixing - n / 2 * log_variance - m.log1p(n / kappa) / 2


def _prior_of_normal_centres(given: Symbols) -> Expr:
    """Return a log prior that is flat down to the least variance seen. Groups of tied values would draw it to 0."""
    return -given["least variance"] * m.exp(-given["log variance"]) / 2


def _sampled(
    evidence: Formula,
    prior_of_centres: Formula,
    start: Mapping[str, float],
    constants: Mapping[str, float],
    columns: Mapping[str, Floats],
) -> Sampled:
    """Sample a hyperposterior.

    Args:
        evidence: One group's log marginal likelihood.
        prior_of_centres: The centres' log prior. It may not use the columns.
        start: The first value of each coordinate: some strengths, and then one centre for each.
        constants: Numbers that the formulas use. They are symbols too, so that one kernel serves all data.
        columns: Each group's statistics.
    """
    symbols = {name: symbol(name) for name in (*start, *constants, *columns)}
    coordinates = [symbols[name] for name in start]
    strengths = coordinates[: len(start) // 2]
    arguments = (*start, *constants)
    log_prior = sum(map(log_hyperprior, strengths), prior_of_centres(symbols))
    group_kernel = kernel_of(tuple(jet(evidence(symbols), coordinates)), tuple(columns), arguments)
    prior_kernel = kernel_of(tuple(jet(log_prior, coordinates)), arguments, ())
    group_count = len(next(iter(columns.values())))
    rows = Rows.single({name: np.ascontiguousarray(column) for name, column in columns.items()}, group_count)

    def total(of_group: Kernel, of_prior: Kernel, points: Floats) -> Floats:
        with_constants = np.hstack([points, np.tile(list(constants.values()), (len(points), 1))])
        return rows.sums(of_group, with_constants, np.zeros(len(points), int)) + of_prior.at(with_constants)

    def sums(points: Floats) -> Packed:
        return total(group_kernel, prior_kernel, points)

    def log_density(points: Floats) -> Floats:
        return value_of(total(group_kernel.first, prior_kernel.first, points))

    target = Hyperposterior(
        log_density,
        find_peak(sums, np.array(list(start.values())), group_count),
        owners=list(range(len(strengths))),
        least_worth=[0.0] * len(strengths),
        groups=group_count,
        cost=group_count * len(columns),
    )
    return hyperposterior.sample(target)
