"""Empirical Bayes: the conjugate prior under which the groups, taken together, are most likely."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.bayes.conjugate import PARTNERS, member, totals
from thetahat.data.rows import Rows
from thetahat.direct.categorical import counts_of
from thetahat.direct.moments import moments
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.joint import NormalInverseGamma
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
    if not (asked.formulas or asked.fixed or asked.selection.is_incomplete):
        problem.sample.check(name)
        if name == "normal":
            return _gaussian(rows)
        if name == "categorical" and len(problem.sample.labels) <= MOST_LABELS:
            return {"p": _shares(counts_of(rows, len(problem.sample.labels)))}
    raise DataError(
        f'prior="pooled" is for normal, bernoulli, binomial, poisson, exponential and categorical (up to {MOST_LABELS} '
        "labels), without a formula, fixed values or truncation, and with censoring only for the exponential."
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


def _shares(counts: np.ndarray) -> Any:
    def evidence(etas: list[Expr], *own: Expr) -> Expr:
        alphas = [m.exp(eta) for eta in etas]
        whole, n = sum(alphas[1:], alphas[0]), sum(own[1:], own[0])
        each = (m.log_rising(alpha, x) + x * eta for alpha, x, eta in zip(alphas, own, etas, strict=True))
        return sum(each, -m.log_rising(whole, n) - n * m.log(whole))

    alpha = np.exp(_best(evidence, counts.shape[1], [*counts.T.astype(float, order="C")]))
    return catalog.named("dirichlet")(alpha * min(1, _others(counts.sum(axis=1)) / alpha.sum()))
