"""The posterior of the Dirichlet prior that groups of labels share. With two labels it is a beta."""

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.estimators.bayes import hyperposterior
from thetahat.estimators.bayes.hyperposterior import Hyperposterior, find_peak, hyperprior_kernel
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models.objective import Packed, packed
from thetahat.typing import Floats


def learn(counts: Floats) -> tuple[Floats, float]:
    """Learn a Dirichlet prior from counts, which are (groups, labels).

    Return its alphas, as (points, labels) in the order of `Sampled.points`, and the effective number of draws.
    """
    counts = counts[counts.any(axis=1)]
    group_count, labels = counts.shape
    evidence = _Evidence(counts)
    log_totals = np.log(counts.sum(axis=0) + 0.5)
    start = np.append(0.0, log_totals[1:] - log_totals[0])
    target = Hyperposterior(
        evidence.log_density,
        find_peak(evidence.sums, start, group_count),
        owners=[0] * (labels - 1),
        least_worth=[np.exp(-evidence.log_typical_n)],  # even wholly unlike groups each tell as much as one row
        groups=group_count,
        cost=len(evidence.distinct_counts),
    )
    points, ess = hyperposterior.sample(target)
    return np.exp(evidence.log_alphas(points)[:, :-1]), ess


def _log_shares(points: Floats) -> Floats:
    """Return the logarithm of each label's expected probability, as (points, labels)."""
    log_odds = np.column_stack([np.zeros(len(points)), points[:, 1:]])
    return scipy.special.log_softmax(log_odds, axis=1)


class _Evidence:
    """The log posterior of the prior. The coordinates are its strength, and log odds against the first label.

    The counts are Dirichlet-multinomial. So the log evidence has a *term* Σ log Γ(α + x)/Γ(α) over the groups for each
    label, less the same for the groups' totals and the sum of the α's. Each term depends on one α, so one small kernel
    serves any number of labels, and groups with equal counts are taken together. The shares have Jeffreys' prior.
    """

    def __init__(self, counts: Floats) -> None:
        totals = counts.sum(axis=1)
        self.labels = counts.shape[1]
        self.log_typical_n = np.log(np.median(totals))

        values, repeats = [], []
        for column in (*counts.T, totals):
            distinct, times = np.unique(column, return_counts=True)
            values.append(distinct)
            repeats.append(times.astype(float))
        repeats[-1] = -repeats[-1]  # the totals' term is subtracted
        columns = {"x": np.concatenate(values), "times": np.concatenate(repeats)}
        self.distinct_counts = Rows(columns, np.cumsum([0, *map(len, values)]))  # with a group of rows for each term

        log_alpha, x = symbol("log alpha"), symbol("x")
        term = symbol("times") * (m.log_rising(m.exp(log_alpha), x) + x * log_alpha)
        self._kernel = kernel_of(tuple(jet(term, [log_alpha])), tuple(columns), ("log alpha",))

    def log_alphas(self, points: Floats) -> Floats:
        """Return the logarithm of each label's α, and last that of their sum, as (points, terms)."""
        log_shares = np.column_stack([_log_shares(points), np.zeros(len(points))])
        return self.log_typical_n + points[:, :1] + log_shares

    def _terms(self, kernel: Kernel, points: Floats) -> Floats:
        """Return a kernel's outputs for each term, as (outputs, points, terms)."""
        terms = np.tile(np.arange(self.labels + 1), len(points))
        outputs = self.distinct_counts.sums(kernel, self.log_alphas(points).reshape(-1, 1), terms)
        return outputs.T.reshape(-1, len(points), self.labels + 1)

    def log_density(self, points: Floats) -> Floats:
        """Return the log density at each row of `points`, up to a constant."""
        log_evidence = self._terms(self._kernel.first, points)[0].sum(axis=1)
        of_strength = hyperprior_kernel()(points[:, 0])[0]
        of_shares = _log_shares(points).sum(axis=1) / 2
        return log_evidence + of_strength + of_shares

    def sums(self, points: Floats) -> Packed:
        """Return the log density with its gradient and Hessian, by the chain rule through the log α's."""
        labels = self.labels
        _, first, second = self._terms(self._kernel, points)  # each term's derivatives in its log α
        _, prior_first, prior_second = hyperprior_kernel()(points[:, 0])
        shares = np.exp(_log_shares(points))[:, None, 1:]  # (points, 1, labels − 1)

        jacobian = np.zeros((len(points), labels + 1, labels))  # of the log α's in the coordinates
        jacobian[..., 0] = 1
        jacobian[:, :-1, 1:] = np.eye(labels)[:, 1:] - shares
        prior_gradient = np.column_stack([prior_first, (1 - labels * shares[:, 0]) / 2])
        gradient = (first[:, None] @ jacobian)[:, 0] + prior_gradient

        hessian = jacobian.mT @ (second[..., None] * jacobian)
        hessian[:, 0, 0] += prior_second
        # Every log share has the same Hessian in the log odds, so it counts once, by the sum of their slopes.
        slope_in_log_shares = first[:, :-1].sum(axis=1) + labels / 2
        hessian[:, 1:, 1:] -= slope_in_log_shares[:, None, None] * shares * (np.eye(labels - 1) - shares.mT)
        return packed(self.log_density(points), gradient, hessian)
