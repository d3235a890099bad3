"""Sandwich errors for a regression with several responses, which hold whatever the noise's distribution."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.direct.elliptical import LazyErrors
from thetahat.estimators.direct.vector_least_squares import CoefficientCovariance
from thetahat.families.completion import same_patterns
from thetahat.families.elliptical import restricted
from thetahat.inference import clustered
from thetahat.inference.clustered import ClusterScores
from thetahat.models import coefficients
from thetahat.models.moments import responses
from thetahat.optimize.covariance import DenseCovariance
from thetahat.optimize.estimates import Estimates, Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

CELLS = 2**20  # of the rows' scores, at a time


def vector_sandwich(problem: Problem, fitted: Estimates) -> Estimates:
    """Return the maximum-likelihood estimates with the covariance H⁻¹·(Σ w·s·sᵀ)·H⁻¹, as `robust.sandwich` does."""
    model_cov = fitted.cov
    assert isinstance(model_cov, CoefficientCovariance)
    groups = np.flatnonzero(fitted.status <= Status.BOUNDARY)
    if not len(groups):
        return fitted
    scorer = _Scorer(groups, coefficients.as_matrices(problem, fitted.params), fitted.params["cov"], model_cov.spread)
    if problem.spec.selection.cluster is None:
        meat = problem.total(scorer.products)
    else:
        meat = clustered.meat_of(problem.total(scorer.of_clusters), len(groups))
    bread = model_cov.of_slopes(groups)[..., : meat.shape[-1]]
    matrices = np.full((len(fitted.status), bread.shape[1], bread.shape[1]), np.nan)
    matrices[groups] = bread @ meat @ bread.mT
    cov = replace(model_cov, of_slopes=DenseCovariance(matrices))
    return replace(fitted, cov=cov, se=LazyErrors(fitted.params, cov))


def cluster_counts(problem: Problem) -> Ints:
    """Return how many clusters each group has."""
    return np.bincount(problem.total(_clusters).problems, minlength=len(problem.sample.rows.n))


def _clusters(block: Problem) -> ClusterScores:
    rows = block.sample.rows
    return _merged([ClusterScores(rows.owners, rows["cluster"], np.empty((len(rows), 0)))], 0)


def _merged(parts: list[ClusterScores], width: int) -> ClusterScores:
    """Return the scores with each cluster once."""
    none = ClusterScores(np.empty(0, np.intp), np.empty(0), np.empty((0, width)))
    if not parts:
        return none
    problems, clusters = np.hstack([each.problems for each in parts]), np.hstack([each.clusters for each in parts])
    return none + ClusterScores(problems, clusters, np.vstack([each.scores for each in parts]))


@dataclass
class _Scorer:
    """Works out each row's score, in the slopes and in the lower triangle of cov. It travels to the workers."""

    groups: Ints  # that have estimates
    coefficients: Floats  # (all groups, k, p)
    cov: Floats
    spread: Floats

    @property
    def _size(self) -> int:
        _, k, p = self.coefficients.shape
        return k * p + p * (p + 1) // 2

    def products(self, block: Problem) -> Floats:
        """Return each group's Σ w·s·sᵀ. Sampling weights enter it squared."""
        totals, rows = np.zeros((len(self.groups), self._size, self._size)), block.sample.rows
        weights = rows.weights ** (1 if block.spec.selection.weighting == "sampling" else 0.5)
        for place, some, scores in self._scores(block):
            scores *= weights[some, None]
            totals[place] += scores.T @ scores
        return totals

    def of_clusters(self, block: Problem) -> ClusterScores:
        """Return each cluster's Σ w·s."""
        rows, parts = block.sample.rows, []
        weights = rows.weights
        for place, some, scores in self._scores(block):
            of_rows = ClusterScores(np.full(len(some), place), rows["cluster"][some], scores * weights[some, None])
            parts.append(_merged([of_rows], self._size))
        return _merged(parts, self._size)

    def _scores(self, block: Problem) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield a group's place among `groups`, some of its rows that have the same gaps, and their scores."""
        rows, design = block.sample.rows, coefficients.design_of(block)
        row, column = np.tril_indices(self.cov.shape[-1])
        stride = 1 + CELLS // self._size
        for place, group in enumerate(self.groups.tolist()):
            for first in range(rows.starts[group], rows.ends[group], stride):
                some = np.arange(first, min(first + stride, rows.ends[group]))
                table_rows = rows["row"][some].astype(np.intp)
                y = np.column_stack([each[some] for each in responses(rows)])
                residuals = y - coefficients.means(design, self.coefficients, group, table_rows)
                terms = design.dense(table_rows).T @ self.spread[group]
                for alike in same_patterns(np.isnan(y)):
                    seen = ~np.isnan(y[alike[0]])
                    precision = np.linalg.inv(restricted(self.cov[group], seen)) * np.outer(seen, seen)
                    u = np.where(seen, residuals[alike], 0) @ precision
                    of_slopes = (u[..., None] * terms[alike, None]).reshape(len(alike), -1)
                    of_cov = (u[:, row] * u[:, column] - precision[row, column]) * np.where(row == column, 0.5, 1)
                    yield place, some[alike], np.hstack([of_slopes, of_cov])
