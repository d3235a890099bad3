"""Learns from the groups together which conjugate prior they share, and how sure that is."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators.bayes import hyperposterior, pooled_vectors
from thetahat.estimators.bayes.conjugate import PARTNERS, data_counts, has_conjugate_likelihood, member
from thetahat.estimators.bayes.hyperposterior import FURTHEST, Hyperposterior, hyperprior_kernel, log_hyperprior
from thetahat.estimators.direct.categorical import counts_of
from thetahat.families import catalog
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, Expr, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models.moments import Moments, moments
from thetahat.models.objective import information, packed
from thetahat.models.problem import Problem
from thetahat.optimize.newton import maximize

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
    spec, rows, name = problem.spec, problem.sample.rows, problem.spec.family.name
    if problem.sample.keys is None or np.count_nonzero(rows.n) < FEWEST_GROUPS:
        raise DataError(f'prior="pooled" learns from groups: it needs by, and at least {FEWEST_GROUPS} of them.')
    if has_conjugate_likelihood(problem):
        return _of_one_parameter(next(iter(spec.family.params)), PARTNERS[name], *data_counts(problem))
    if not (spec.formulas or spec.fixed or spec.selection.is_incomplete or spec.selection.missing == "use"):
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
    sums: Callable[[np.ndarray], np.ndarray],
    log_density: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    owners: list[int],
    least_worth: list[float],
    count: int,
    cost: int,
) -> tuple[np.ndarray, float]:
    """Return the hyperposterior's summary followed by its draws, and their effective number.

    `sums` gives the log density with its gradient and Hessian, as the solver takes them. `count` is that of the groups,
    and the other arguments are `Hyperposterior`'s.
    """
    k, only = len(start), np.zeros(1, int)
    best = maximize(lambda points, _: sums(points), start[None, None], only, np.array([count]), np.full(k, FURTHEST))
    mode, curvature = best.points[0, 0], information(best.sums[0, 0], k)
    found = hyperposterior.sample(Hyperposterior(log_density, mode, curvature, owners, least_worth, count, cost))
    return np.vstack([found.summary, found.draws]), found.ess


def _from_formulas(
    evidence: Formula,
    centres_prior: Formula,
    columns: Sequence[np.ndarray],
    constants: Sequence[float],
    start: np.ndarray,
) -> tuple[np.ndarray, float]:
    """`_sampled`, where the coordinates are some strengths and then one centre for each.

    `evidence(coordinates, constants, *columns)` is one group's log marginal likelihood, and
    `centres_prior(coordinates, constants)` the centres' log prior.
    """
    pairs, count = len(start) // 2, len(columns[0])
    etas, held = [symbol(f"eta {i}") for i in range(2 * pairs)], [symbol(f"held {i}") for i in range(len(constants))]
    names, arguments = tuple(f"column {i}" for i in range(len(columns))), tuple(each.tag for each in (*etas, *held))
    of_group = kernel_of(tuple(jet(evidence(etas, held, *map(symbol, names)), etas)), names, arguments)
    log_prior = sum(map(log_hyperprior, etas[:pairs]), centres_prior(etas, held))
    of_prior = kernel_of(tuple(jet(log_prior, etas)), arguments, ())
    rows = Rows.single(dict(zip(names, map(np.ascontiguousarray, columns), strict=True)), count)

    def total(kernel: Kernel, prior_kernel: Kernel, coordinates: np.ndarray) -> np.ndarray:
        points = np.hstack([coordinates, np.tile(constants, (len(coordinates), 1))])
        return rows.sums(kernel, points, np.zeros(len(points), int)) + prior_kernel.at(points)

    def log_density(coordinates: np.ndarray) -> np.ndarray:
        return total(of_group.first, of_prior.first, coordinates)[:, 0]

    sums, owners = partial(total, of_group, of_prior), [*range(pairs)]
    return _sampled(sums, log_density, start, owners, [0.0] * pairs, count, count * len(columns))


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
    """Return a Dirichlet's alphas, as `_sampled` orders them. The centres are log odds against the first label.

    The log evidence has a term log Γ(α + x)/Γ(α) for each label's counts, less one for the totals. Each depends on one
    α, so one small kernel serves any number of labels, and equal counts are taken together.
    """
    counts = counts[counts.any(axis=1)]
    labels, log_size = counts.shape[1], np.log(np.median(counts.sum(axis=1)))
    values, repeats = zip(*(np.unique(x, return_counts=True) for x in (*counts.T, counts.sum(axis=1))), strict=True)
    columns = {"x": np.concatenate(values), "times": np.concatenate([*repeats[:-1], -repeats[-1]]).astype(float)}
    rows = Rows(columns, np.cumsum([0, *map(len, values)]))
    log_alpha, x, times = map(symbol, ("log alpha", "x", "times"))
    term = times * (m.log_rising(m.exp(log_alpha), x) + x * log_alpha)
    of_term = kernel_of(tuple(jet(term, [log_alpha])), tuple(columns), (log_alpha.tag,))

    def log_shares(points: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(np.column_stack([np.zeros(len(points)), points[:, 1:]]), axis=1)

    def terms(kernel: Kernel, points: np.ndarray) -> np.ndarray:
        """Return the kernel's outputs as (outputs, points, terms)."""
        log_alphas = log_size + points[:, :1] + np.column_stack([log_shares(points), np.zeros(len(points))])
        found = rows.sums(kernel, log_alphas.reshape(-1, 1), np.tile(np.arange(labels + 1), len(points)))
        return found.T.reshape(-1, len(points), labels + 1)

    def log_density(points: np.ndarray) -> np.ndarray:
        jeffreys = log_shares(points).sum(axis=1) / 2
        return terms(of_term.first, points)[0].sum(axis=1) + hyperprior_kernel()(points[:, 0])[0] + jeffreys

    def sums(points: np.ndarray) -> np.ndarray:
        (_, slope, bend), shares = terms(of_term, points), np.exp(log_shares(points))[:, None, 1:]
        jacobian = np.zeros((len(points), labels + 1, labels))  # of the log alphas
        jacobian[..., 0] = 1
        jacobian[:, :-1, 1:] = np.eye(labels)[:, 1:] - shares
        _, prior_slope, prior_bend = hyperprior_kernel()(points[:, 0])
        gradient = (slope[:, None] @ jacobian)[:, 0] + np.column_stack([prior_slope, (1 - labels * shares[:, 0]) / 2])
        hessian = jacobian.mT @ (bend[..., None] * jacobian)
        hessian[:, 0, 0] += prior_bend
        by_shares = slope[:, :-1].sum(axis=1) + labels / 2
        hessian[:, 1:, 1:] -= by_shares[:, None, None] * shares * (np.eye(labels - 1) - shares.mT)
        return packed(log_density(points), gradient, hessian)

    overall = np.log(counts.sum(axis=0) + 0.5)
    start = overall - overall[0]  # whose first entry, 0, serves for the strength
    points, ess = _sampled(sums, log_density, start, [0] * (labels - 1), [np.exp(-log_size)], len(counts), len(rows))
    return np.exp(log_size + points[:, :1] + log_shares(points)), ess


def _rates(events: np.ndarray, exposure: np.ndarray, typical: float) -> tuple[np.ndarray, float]:
    """Return the shape and the rate of a gamma on the groups' rates. `typical` is a typical group's events."""
    overall = events.sum() / exposure.sum()

    def evidence(etas: list[Expr], held: list[Expr], events: Expr, expected: Expr) -> Expr:
        log_shape, log_mean = etas[0] + held[0], etas[1]
        shape = m.exp(log_shape)
        mixing = m.log_rising(shape, events) - (shape + events) * m.log1p(expected * m.exp(log_mean - log_shape))
        return events * log_mean + mixing

    columns = [events, overall * exposure]
    points, ess = _from_formulas(evidence, lambda *_: ZERO, columns, [np.log(typical)], np.zeros(2))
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
    points, ess = _from_formulas(evidence, above_the_least, columns, constants, start)
    kappa, shape = typical * np.exp(points[:, 0]), typical_shape * np.exp(points[:, 1])
    loc, scale = centre + np.sqrt(variance) * spread * points[:, 2], shape * variance * np.exp(points[:, 3])
    draws = _statistics(Moments(kappa[1:], loc[1:, None], 2 * scale[1:, None, None]), 2 * shape[1:])
    return Hierarchy(NormalInverseGamma(loc[0], kappa[0], shape[0], scale[0]), draws, _statistics(data, data.n), ess)


def _of_vectors(data: Moments, labels: list[object]) -> Hierarchy:
    (kappa, loc, scale), df, ess = pooled_vectors.learn(Moments(*(each[data.n > 0] for each in data)), labels)
    draws = _statistics(Moments(kappa[1:], loc[1:], scale[1:]), df[1:])
    return Hierarchy(NormalInverseWishart(loc[0], kappa[0], df[0], scale[0]), draws, _statistics(data, data.n), ess)
