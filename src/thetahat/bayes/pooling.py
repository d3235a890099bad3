"""Empirical Bayes: the conjugate prior under which the groups, taken together, are most likely."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.bayes.conjugate import PARTNERS, member, totals
from thetahat.data.rows import Rows
from thetahat.direct.categorical import counts_of
from thetahat.direct.gaussian import singularity
from thetahat.direct.moments import Moments, moments
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.problem import Problem
from thetahat.solve.newton import climb

FEWEST_GROUPS, MOST_LABELS = 3, 30
FURTHEST = 18.0  # in logarithms: where groups do not differ, the search runs this far


def pooled(problem: Problem) -> Any:
    """In the form that a user could have passed."""
    asked, rows, name = problem.asked, problem.sample.rows, problem.asked.family.name
    if problem.sample.keys is None or np.count_nonzero(rows.n) < FEWEST_GROUPS:
        raise DataError(f'prior="pooled" learns from groups: it needs by, and at least {FEWEST_GROUPS} of them.')
    if (added := totals(problem)) is not None:
        return {next(iter(asked.family.params)): _scalar(PARTNERS[name], *added)}
    if not (asked.formulas or asked.fixed or asked.selection.is_incomplete or asked.selection.missing == "use"):
        problem.sample.check(name)
        if name == "normal":
            return _gaussian(rows)
        if name == "multivariate_normal":
            return _wishart(rows, problem.sample.labels)
        if name == "categorical" and len(problem.sample.labels) <= MOST_LABELS:
            return {"p": _shares(counts_of(rows, len(problem.sample.labels)))}
    raise DataError(
        'prior="pooled" is for normal, multivariate_normal, bernoulli, binomial, poisson, exponential and categorical '
        f"(up to {MOST_LABELS} labels). It is not available for others, or with a formula, fixed values, truncation or "
        "missing cells, or with censoring except for the exponential."
    )


def _best(evidence: Callable[..., Expr], count: int, columns: list[np.ndarray]) -> np.ndarray:
    """Maximises Σ evidence(coordinates, *columns) over the groups, from coordinates of 0."""
    etas, names = [symbol(f"eta {i}") for i in range(count)], tuple(f"column {i}" for i in range(len(columns)))
    kernel = kernel_of(tuple(jet(evidence(etas, *map(symbol, names)), etas)), names, tuple(eta.tag for eta in etas))
    rows = Rows.single(dict(zip(names, columns, strict=True)), len(columns[0]))
    runs = climb(
        lambda *at: rows.sums(kernel, *at), np.zeros((1, 1, count)), np.zeros(1, int), rows.n, np.full(count, FURTHEST)
    )
    return runs.points[0, 0].clip(-FURTHEST, FURTHEST)


def _others(sizes: np.ndarray) -> float:
    """What the other groups can lend the largest. A stronger prior would make it surer than all the data together."""
    return max(sizes.sum() - sizes.max(), min(sizes.max(), 1))


def _scalar(partner: str, events: np.ndarray, rest: np.ndarray) -> Any:
    if not (events.any() and rest.any()):
        raise DataError('prior="pooled" has nothing to learn from: every outcome is the same.')
    ratio = events.sum() / rest.sum()

    def of_share(etas: list[Expr], x: Expr, y: Expr, level: Expr) -> Expr:
        (log_p, log_q), size = m.log_expits(etas[0] + level), m.exp(etas[1])
        mixing = m.log_rising(size * m.exp(log_p), x) + m.log_rising(size * m.exp(log_q), y) - m.log_rising(size, x + y)
        return x * log_p + y * log_q + mixing

    def of_rate(etas: list[Expr], x: Expr, expected: Expr) -> Expr:
        shape = m.exp(etas[1])
        return m.log_rising(shape, x) + x * etas[0] - (shape + x) * m.log1p(expected * m.exp(etas[0] - etas[1]))

    if partner == "beta":
        odds, size = np.exp(_best(of_share, 2, [events, rest, np.log(ratio) + 0 * rest])) * (ratio, 1)
        size = min(size, _others(events + rest))
        return member(partner, size * odds / (1 + odds), size / (1 + odds))
    rate, shape = np.exp(_best(of_rate, 2, [events, ratio * rest])) * (ratio, 1)
    shape = min(shape, rate * _others(rest) if partner == "gamma" else _others(events))
    return member(partner, shape, rate / shape if partner == "gamma" else shape / rate)


def _gaussian(rows: Rows) -> NormalInverseGamma:
    n, mean, scatter = (each[rows.n > 0].ravel() for each in moments(rows))
    centre = n @ mean / n.sum()
    variance = scatter.sum() / (n.sum() - len(n))
    if not variance > 0:
        raise DataError('prior="pooled" has nothing to learn the sd from: no group has two different values.')
    unit = np.sqrt(variance + np.var(mean))

    def evidence(etas: list[Expr], n: Expr, gap: Expr, squares: Expr, ratio: Expr) -> Expr:
        kappa, shape = m.exp(etas[1]) / ratio, m.exp(etas[3] + 1)
        left = squares + n * kappa / (n + kappa) * ratio * (gap - etas[0]) ** 2
        spread = (
            m.log_rising(shape, n / 2)
            - n / 2 * etas[2]
            - (shape + n / 2) * m.log1p(left / (2 * shape * m.exp(etas[2])))
        )
        return spread - m.log1p(n / kappa) / 2

    shift, kappa, size, shape = _best(
        evidence, 4, [n, (mean - centre) / unit, scatter / variance, unit**2 / variance + 0 * n]
    )
    kappa = min(np.exp(kappa) * variance / unit**2, _others(n))
    shape = min(np.exp(shape + 1), max(_others(n) - 1, 1) / 2)  # the mean takes one degree of freedom
    return NormalInverseGamma(centre + unit * shift, kappa, shape, variance * shape * np.exp(size))


def _wishart(rows: Rows, labels: list[Any]) -> NormalInverseWishart:
    """Searched in the units of the covariance within groups. The scale is df·L·Lᵀ."""
    n, mean, scatter = (each[rows.n > 0] for each in moments(rows))
    centre, within, p = n @ mean / n.sum(), scatter.sum(axis=0) / (n.sum() - len(n)), len(labels)
    if n.sum() <= len(n) or singularity(within[None], labels)[0][0]:
        raise DataError('prior="pooled" has nothing to learn cov from: within groups, the columns are dependent.')
    root, lower, halves = np.linalg.cholesky(within), np.tril_indices(p), np.arange(p) / 2
    white = np.linalg.inv(root)
    data = Moments(n, (mean - centre) @ white.T, white @ scatter @ white.T)
    unit = np.sqrt(1 + data.mean.var(axis=0))

    def unpacked(point: np.ndarray) -> tuple[np.ndarray, float, float, np.ndarray]:
        factor = np.zeros((p, p))
        factor[lower] = point[p + 2 :]
        return unit * point[:p], np.exp(point[p]), p - 1 + np.exp(point[p + 1]), factor

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        loc, kappa, df, factor = unpacked(point)
        scale, gap, share, after = df * factor @ factor.T, data.mean - loc, n / (kappa + n), df + n
        own = scale + data.scatter + (kappa * share)[:, None, None] * gap[..., None] * gap[:, None]
        precision, before, size = np.linalg.inv(own), np.linalg.slogdet(scale)[1], np.linalg.slogdet(own)[1]
        gammas, slopes = (
            (f(after[:, None] / 2 - halves) - f(df / 2 - halves)).sum(axis=1)
            for f in (scipy.special.gammaln, scipy.special.digamma)
        )
        pull = after[:, None] * (precision @ gap[..., None])[..., 0]
        by_scale = len(n) * df * np.linalg.pinv(scale) - np.tensordot(after, precision, 1)
        by_kappa = (p * share - kappa * share**2 * np.vecdot(pull, gap)).sum() / 2
        by_df = ((slopes + before - size).sum() + (by_scale * scale).sum() / df) / 2 * (df - p + 1)
        value = gammas + (df * before - after * size - p * np.log1p(n / kappa)) / 2
        gradient = [*unit * (kappa * share @ pull), by_kappa, by_df, *(df * by_scale @ factor)[lower]]
        return -value.mean(), -np.array(gradient) / len(n)

    start = np.concatenate([np.zeros(p), [-2 * np.log(unit.max()), 0], np.eye(p)[lower]])
    low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
    high[p : p + 2] = np.log([_others(n), max(_others(n) - p, 1)])  # the mean takes one degree of freedom
    options = {"ftol": 1e-15, "gtol": 1e-9, "maxcor": 30}
    found = scipy.optimize.minimize(loss, start, jac=True, bounds=scipy.optimize.Bounds(low, high), options=options)
    loc, kappa, df, factor = unpacked(found.x)
    return NormalInverseWishart(centre + root @ loc, kappa, df, df * (root @ factor) @ (root @ factor).T)


def _shares(counts: np.ndarray) -> Any:
    def evidence(etas: list[Expr], *own: Expr) -> Expr:
        alphas = [m.exp(eta) for eta in etas]
        whole, n = sum(alphas[1:], alphas[0]), sum(own[1:], own[0])
        each = (m.log_rising(alpha, x) + x * eta for alpha, x, eta in zip(alphas, own, etas, strict=True))
        return sum(each, -m.log_rising(whole, n) - n * m.log(whole))

    alpha = np.exp(_best(evidence, counts.shape[1], [*counts.T.astype(float, order="C")]))
    return catalog.named("dirichlet")(alpha * min(1, _others(counts.sum(axis=1)) / alpha.sum()))
