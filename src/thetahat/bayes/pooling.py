"""Learns from the groups together which conjugate prior they share, and how sure that is."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.bayes import hyperposterior, pooled_vectors
from thetahat.bayes.conjugate import PARTNERS, member, totals
from thetahat.bayes.hyperposterior import FURTHEST, Hyperposterior, log_hyperprior
from thetahat.data.rows import Rows
from thetahat.direct.categorical import counts_of
from thetahat.direct.moments import Moments, moments
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, Expr, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.model.base import information
from thetahat.problem import Problem
from thetahat.solve.newton import climb

FEWEST_GROUPS, MOST_LABELS = 3, 30
NOTHING_TO_LEARN = 'prior="pooled" has nothing to learn from: every outcome is the same.'

# A conjugate prior as the data that it is worth, or a group's own data in that form. It has "counts", such as successes
# and failures or events and exposure; or for a Gaussian "n", "mean", "scatter" and "df".
Statistics = dict[str, np.ndarray]
Formula = Callable[..., Expr]


class Hierarchy(NamedTuple):
    prior: Mapping[str, object] | NormalInverseGamma | NormalInverseWishart  # the one that stands best for the draws
    draws: Statistics  # of the prior, along the first axis
    groups: Statistics  # with a first axis of groups
    ess: float


def pooled(problem: Problem) -> Mapping[str, object] | NormalInverseGamma | NormalInverseWishart:
    """Return one prior for all the groups, in the form that a user could have passed."""
    return learn(problem).prior


def learn(problem: Problem) -> Hierarchy:
    """Return the posterior of the prior that the groups share."""
    asked, rows, name = problem.asked, problem.sample.rows, problem.asked.family.name
    if problem.sample.keys is None or np.count_nonzero(rows.n) < FEWEST_GROUPS:
        raise DataError(f'prior="pooled" learns from groups: it needs by, and at least {FEWEST_GROUPS} of them.')
    if (added := totals(problem)) is not None:
        return _of_one_parameter(next(iter(asked.family.params)), PARTNERS[name], *added)
    if not (asked.formulas or asked.fixed or asked.selection.is_incomplete or asked.selection.missing == "use"):
        problem.sample.check(name)
        if name == "normal":
            return _of_normals(_moments(rows))
        if name == "multivariate_normal":
            return _of_vectors(_moments(rows), problem.sample.labels)
        if name == "categorical" and len(problem.sample.labels) <= MOST_LABELS:
            counts = counts_of(rows, len(problem.sample.labels)).astype(float)
            alpha, ess = _shares(counts)
            return Hierarchy(
                {"p": catalog.named("dirichlet")(alpha[0])}, {"counts": alpha[1:]}, {"counts": counts}, ess
            )
    raise DataError(
        'prior="pooled" is for normal, multivariate_normal, bernoulli, binomial, poisson, exponential and categorical '
        f"(up to {MOST_LABELS} labels). It is not available for others, or with a formula, fixed values, truncation or "
        "missing cells, or with censoring except for the exponential."
    )


def _sampled(
    evidence: Formula,
    centres_prior: Formula,
    columns: Sequence[np.ndarray],
    constants: Sequence[float],
    start: np.ndarray,
    owners: list[int],
    least_worth: list[float],
) -> tuple[np.ndarray, float]:
    """Return the hyperposterior's summary followed by its draws, and their effective number.

    `evidence(coordinates, constants, *columns)` is one group's log marginal likelihood, and
    `centres_prior(coordinates, constants)` the centres' log prior. The other arguments are `Hyperposterior`'s.
    """
    k, count = len(start), len(columns[0])
    etas, held = [symbol(f"eta {i}") for i in range(k)], [symbol(f"held {i}") for i in range(len(constants))]
    names, arguments = tuple(f"column {i}" for i in range(len(columns))), tuple(each.tag for each in (*etas, *held))
    of_group = kernel_of(tuple(jet(evidence(etas, held, *map(symbol, names)), etas)), names, arguments)
    log_prior = sum(map(log_hyperprior, etas[: len(least_worth)]), centres_prior(etas, held))
    of_prior = kernel_of(tuple(jet(log_prior, etas)), arguments, ())
    rows = Rows.single(dict(zip(names, map(np.ascontiguousarray, columns), strict=True)), count)

    def sums(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return rows.sums(of_group, points, groups) + of_prior.at(points)

    def log_density(coordinates: np.ndarray) -> np.ndarray:
        points = np.hstack([coordinates, np.tile(constants, (len(coordinates), 1))])
        return (rows.sums(of_group.first, points, np.zeros(len(points), int)) + of_prior.first.at(points))[:, 0]

    best = climb(sums, np.append(start, constants)[None, None], np.zeros(1, int), rows.n, np.full(k, FURTHEST)).pick(0)
    mode, curvature = best.points[0, :k], information(best.sums[0], k)
    found = hyperposterior.sample(
        Hyperposterior(log_density, mode, curvature, owners, least_worth, count, count * len(columns))
    )
    return np.vstack([found.summary, found.draws]), found.ess


def _of_one_parameter(name: str, partner: str, events: np.ndarray, rest: np.ndarray) -> Hierarchy:
    """`rest` is each group's failures, exposure or time."""
    if not (events.any() and rest.any()):
        raise DataError(NOTHING_TO_LEARN)
    counts = np.column_stack([events, rest]).astype(float)
    if partner == "beta":
        numbers, ess = _shares(counts)
    else:
        is_seen = (events > 0) | (rest > 0)
        expected = rest[is_seen] * events.sum() / rest.sum()
        typical = np.median(expected) if partner == "gamma" else max(np.median(events[is_seen]), 1)
        numbers, ess = _rates(events[is_seen].astype(float), rest[is_seen], typical)
    first, second = numbers[0]
    prior = member(partner, first, 1 / second if partner == "gamma" else second)
    return Hierarchy({name: prior}, {"counts": numbers[1:]}, {"counts": counts}, ess)


def _shares(counts: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a Dirichlet's alphas, as `_sampled` orders them. The centres are log odds against the first label."""
    counts = counts[counts.any(axis=1)]
    labels, log_size = counts.shape[1], np.log(np.median(counts.sum(axis=1)))

    def log_shares(etas: list[Expr]) -> list[Expr]:
        log_total = m.log(sum(map(m.exp, etas[1:]), 1))
        return [odds - log_total for odds in (ZERO, *etas[1:])]

    def evidence(etas: list[Expr], held: list[Expr], *own: Expr) -> Expr:
        log_strength = etas[0] + held[0]
        total = -m.log_rising(m.exp(log_strength), sum(own[1:], own[0]))
        for log_share, count in zip(log_shares(etas), own, strict=True):
            total += count * log_share + m.log_rising(m.exp(log_strength + log_share), count)
        return total

    def jeffreys(etas: list[Expr], held: list[Expr]) -> Expr:
        return sum(log_shares(etas), ZERO) / 2

    overall = np.log(counts.sum(axis=0) + 0.5)
    start = overall - overall[0]  # whose first entry, 0, serves for the strength
    points, ess = _sampled(evidence, jeffreys, [*counts.T], [log_size], start, [0] * (labels - 1), [np.exp(-log_size)])
    shares = scipy.special.softmax(np.column_stack([np.zeros(len(points)), points[:, 1:]]), axis=1)
    return np.exp(points[:, :1] + log_size) * shares, ess


def _rates(events: np.ndarray, exposure: np.ndarray, typical: float) -> tuple[np.ndarray, float]:
    """Return the shape and the rate of a gamma on the groups' rates. `typical` is a typical group's events."""
    overall = events.sum() / exposure.sum()

    def evidence(etas: list[Expr], held: list[Expr], events: Expr, expected: Expr) -> Expr:
        log_shape, log_mean = etas[0] + held[0], etas[1]
        shape = m.exp(log_shape)
        mixing = m.log_rising(shape, events) - (shape + events) * m.log1p(expected * m.exp(log_mean - log_shape))
        return events * log_mean + mixing

    columns = [events, overall * exposure]
    points, ess = _sampled(evidence, lambda *_: ZERO, columns, [np.log(typical)], np.zeros(2), [0], [0.0])
    shape = typical * np.exp(points[:, 0])
    return np.column_stack([shape, shape / (overall * np.exp(points[:, 1]))]), ess


def _moments(rows: Rows) -> Moments:
    """With zeros for a group without rows."""
    return Moments(*map(np.nan_to_num, moments(rows)))


def _statistics(data: Moments, df: np.ndarray) -> Statistics:
    return data._asdict() | {"df": df}


def _of_normals(data: Moments) -> Hierarchy:
    """The coordinates are the strengths on the mean and on the variance, the mean, and the log of the variance."""
    n, mean, scatter = (each[data.n > 0].ravel() for each in data)
    centre, variance = n @ mean / n.sum(), scatter.sum() / (n.sum() - len(n))
    if not variance > 0:
        raise DataError('prior="pooled" has nothing to learn the sd from: no group has two different values.')
    typical = np.median(n)
    typical_shape, spread = max(typical - 1, 1) / 2, np.sqrt(1 + np.var(mean) / variance)

    def evidence(etas: list[Expr], held: list[Expr], n: Expr, gap: Expr, squares: Expr) -> Expr:
        kappa, shape, log_variance = held[0] * m.exp(etas[0]), held[1] * m.exp(etas[1]), etas[3]
        left = squares + n * kappa / (n + kappa) * (gap - held[2] * etas[2]) ** 2
        mixing = m.log_rising(shape, n / 2) - (shape + n / 2) * m.log1p(left / (2 * shape * m.exp(log_variance)))
        return mixing - n / 2 * log_variance - m.log1p(n / kappa) / 2

    def above_the_least(etas: list[Expr], held: list[Expr]) -> Expr:
        """Flat, down to the least variance that was seen. Groups of tied values would draw it to 0."""
        return -held[3] * m.exp(-etas[3]) / 2

    least = (scatter / n)[scatter > 1e-20 * variance].min() / variance
    columns = [n, (mean - centre) / np.sqrt(variance), scatter / variance]
    start = np.array([-np.log(typical * spread**2), 0, 0, 0])
    constants = [typical, typical_shape, spread, least]
    points, ess = _sampled(evidence, above_the_least, columns, constants, start, [0, 1], [0.0, 0.0])
    kappa, shape = typical * np.exp(points[:, 0]), typical_shape * np.exp(points[:, 1])
    loc, scale = centre + np.sqrt(variance) * spread * points[:, 2], shape * variance * np.exp(points[:, 3])
    draws = _statistics(Moments(kappa[1:], loc[1:, None], 2 * scale[1:, None, None]), 2 * shape[1:])
    return Hierarchy(NormalInverseGamma(loc[0], kappa[0], shape[0], scale[0]), draws, _statistics(data, data.n), ess)


def _of_vectors(data: Moments, labels: list[object]) -> Hierarchy:
    (kappa, loc, scale), df, ess = pooled_vectors.learn(Moments(*(each[data.n > 0] for each in data)), labels)
    draws = _statistics(Moments(kappa[1:], loc[1:], scale[1:]), df[1:])
    return Hierarchy(NormalInverseWishart(loc[0], kappa[0], df[0], scale[0]), draws, _statistics(data, data.n), ess)
