"""The gradient and the observed information of a mixture, by the missing information principle (Louis, 1982).

The information is what the rows would give if their components were known, less what the doubt about them takes away.
That doubt lies only in the rows that two components share, so it is cheap where they hardly overlap.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.clusters.charts import Atlas, Chart
from thetahat.estimators.clusters.expectation import Expected, Points, Sums
from thetahat.estimators.clusters.loops import LEAST_OVERLAP
from thetahat.estimators.direct.elliptical import gaussian_information
from thetahat.estimators.direct.student import RadialDerivatives
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.clusters.sources import Source


class Derivatives(NamedTuple):
    """The log-likelihood's derivatives in the coordinates of an `Atlas`. The information is `complete` − `missing`."""

    sums: Sums
    gradient: Floats
    complete: Floats
    missing: Floats


@dataclass(eq=False)
class _Parts:
    """What a stretch of rows adds to the derivatives. A part that it has nothing for is 0."""

    sums: Sums
    overlaps: Numbers = 0.0  # as `loops.add_overlaps` gives them
    missing: Numbers = 0.0
    correction: Numbers = 0.0  # of the information of complete normal rows, for gaps and for a t's weights

    def __add__(self, other: _Parts) -> _Parts:
        return _Parts(*(value + vars(other)[name] for name, value in vars(self).items()))


def derivatives(source: Source, atlas: Atlas) -> Derivatives:
    """Return the derivatives at the atlas's run, from one pass over the rows."""
    parts = source.total(partial(_parts, atlas))
    sums, identity = parts.sums, np.eye(atlas.run.width)
    gradient = np.zeros(atlas.size)
    complete, missing = np.zeros((2, atlas.size, atlas.size))
    for j, chart in enumerate(atlas.charts):
        n, moments = sums.n[0, j], sums.moments[0, j]
        excess = moments[1:, 1:] - n * identity
        gradient[chart.places] += chart.weight * n + chart.mean @ moments[0, 1:] + chart.flat_cov @ excess.ravel() / 2
        gradient[chart.places] += chart.df * sums.df_slope[0, j]
        own = n * np.outer(chart.weight, chart.weight) - sums.df_curvature[0, j] * np.outer(chart.df, chart.df)
        is_maximum = atlas.model.structure.is_maximum_likelihood  # away from one, the expected information serves
        own += _of_complete_rows(chart, n, moments if is_maximum else n * np.eye(len(moments)))
        if "loadings" in chart.extras:  # on which the covariance depends as a square
            loadings = np.linalg.solve(atlas.run.roots[0, j], chart.extras["loadings"])
            own -= loadings.reshape(len(own), -1) @ (excess @ loadings).reshape(len(own), -1).T
        complete[np.ix_(chart.places, chart.places)] += own
    if isinstance(parts.overlaps, np.ndarray):
        _add_overlaps(missing, atlas, parts.overlaps)
    return Derivatives(sums, gradient, complete + parts.correction, missing + parts.missing)


def _of_complete_rows(chart: Chart, n: float, moments: Floats) -> Floats:
    """Return the information about a normal's mean and covariance in complete rows that have these moments."""
    mixed = chart.mean @ (chart.cov @ moments[0, 1:]).T
    excess = moments[1:, 1:] - n / 2 * np.eye(len(moments) - 1)
    of_cov = chart.flat_cov @ (chart.cov @ excess).reshape(chart.flat_cov.shape).T
    return moments[0, 0] * chart.mean @ chart.mean.T + mixed + mixed.T + of_cov


def _add_overlaps(missing: Floats, atlas: Atlas, overlaps: Floats) -> None:
    """Add the missing information of normals, whose scores are linear in the terms that `overlaps` are products of."""
    means, roots, height = atlas.run.means[0], atlas.run.roots[0], atlas.run.width + 1
    row, column = np.triu_indices(height)
    occurrences = np.where(row == column, 1.0, 2.0)
    forms = [chart.quadratic_forms() for chart in atlas.charts]
    whitening = np.linalg.inv(roots)
    for j, other, lower in zip(*np.tril_indices(len(forms), -1), overlaps, strict=True):
        if not lower[0, 0]:
            continue
        change = np.eye(height)  # from this component's (1, z) to the other's
        change[1:] = whitening[other] @ np.column_stack([means[j] - means[other], roots[j]])
        own_scores = forms[j][:, row, column] * occurrences
        other_scores = (change.T @ forms[other] @ change)[:, row, column] * occurrences
        products = np.tril(lower) + np.tril(lower, -1).T
        scores = np.vstack([own_scores, -other_scores])
        _add_pair(missing, atlas.charts[j].places, atlas.charts[other].places, scores @ products @ scores.T)


def _add_pair(missing: Floats, first: Ints, second: Ints, block: Floats) -> None:
    """Add a block whose rows and columns are two components' coordinates. Those may have some in common."""
    halves = (first, slice(len(first))), (second, slice(len(first), None))
    for row_places, rows in halves:
        for column_places, columns in halves:
            missing[row_places[:, None], column_places] += block[rows, columns]


def _parts(atlas: Atlas, points: Points) -> _Parts:
    if by_loop := points.sums_and_overlaps(atlas.run):
        return _Parts(*by_loop)
    run = atlas.run
    sums, (missing, correction) = Sums.zeros(run), np.zeros((2, atlas.size, atlas.size))
    for chunk in points.chunks(max(run.means.size, run.width**2 // 4)):
        expected = chunk.expected(run)
        sums += chunk.summed(run, expected)
        shares = expected.shares[0]
        components = [_Component(atlas, j, chunk, expected) for j in range(run.size)]
        for j, component in enumerate(components):
            places = component.chart.places
            if chunk.gaps:
                correction[np.ix_(places, places)] += component.correction_for_gaps()
            if expected.radial is not None:
                correction[np.ix_(places, places)] += component.correction_for_t()
            for other in range(j):
                overlap = shares[j] * shares[other]
                rows = np.flatnonzero(overlap > LEAST_OVERLAP)
                if len(rows):
                    scores = np.vstack([component.scores(rows), -components[other].scores(rows)])
                    scores *= np.sqrt(overlap[rows] * chunk.weights[rows])
                    _add_pair(missing, places, components[other].chart.places, scores @ scores.T)
    return _Parts(sums, 0.0, missing, correction)


class _Component:
    """One component's view of a stretch of rows, from which come each row's scores."""

    def __init__(self, atlas: Atlas, number: int, points: Points, expected: Expected) -> None:
        self.chart, self.df = atlas.charts[number], atlas.run.df[0, number]
        self.z = expected.z[0, number]
        self.weights = expected.shares[0, number] * points.weights
        self.u = np.broadcast_to(expected.u, expected.shares.shape)[0, number]
        self.radial: RadialDerivatives | None = None
        if expected.radial is not None:
            own = (np.broadcast_to(each, expected.shares.shape)[0, number] for each in expected.radial)
            self.radial = RadialDerivatives(*own)

        # Each pattern of gaps hides a subspace of z. These are the projections on them, and 0 for a complete row.
        whitening, width = expected.whitening[0, number], len(self.z)
        self.pattern_of_row = np.zeros(len(points), int)
        hidden = [np.zeros((1, width, width))]
        for gaps, covs in zip(points.gaps, expected.gap_covs, strict=True):
            self.pattern_of_row[gaps.rows] = sum(map(len, hidden)) + gaps.pattern_of_row
            columns = whitening.T[gaps.patterns]
            hidden.append(columns.mT @ covs[0, number] @ columns)
        self.hidden = np.concatenate(hidden)
        self.constants = self.chart.constant[:, None] + self.chart.flat_cov @ self.hidden.reshape(-1, width**2).T / 2

    def scores(self, rows: Ints) -> Floats:
        """Return the derivatives of log(weight·density) at these rows, as (c, rows)."""
        scores = self.constants[:, self.pattern_of_row[rows]] - self.u[rows] / 2 * self._distance_slopes(rows)
        if self.radial:
            scores += np.outer(self.chart.df, self.df * self.radial.by_df[rows])
        return scores

    def _distance_slopes(self, rows: Ints) -> Floats:
        """Return the derivatives of the rows' squared Mahalanobis distances, as (c, rows)."""
        z = self.z[:, rows]
        row, column = np.nonzero(np.tril(self.chart.cov.any(axis=0)))  # a diagonal structure moves few entries
        entries = self.chart.cov[:, row, column] * np.where(row == column, 1, 2)
        return -2 * self.chart.mean @ z - entries @ (z[row] * z[column])

    def correction_for_t(self) -> Floats:
        """Return what the dependence of a t's weights u on the parameters adds to the information."""
        assert self.radial
        rows = np.flatnonzero(self.weights)
        slopes, weights = self._distance_slopes(rows), self.weights[rows]
        mixed = np.outer(slopes @ (weights * self.radial.by_d_df[rows]), self.df * self.chart.df)
        return -(slopes * (weights * self.radial.by_d_d[rows])) @ slopes.T - mixed - mixed.T

    def correction_for_gaps(self) -> Floats:
        """Return the information in the rows that have gaps, less what `_of_complete_rows` has counted for them."""
        rows = np.flatnonzero((self.pattern_of_row > 0) & (self.weights > 0))
        if not len(rows):
            return np.zeros((len(self.chart.places),) * 2)
        rows = rows[np.argsort(self.pattern_of_row[rows], kind="stable")]
        patterns, firsts = np.unique(self.pattern_of_row[rows], return_index=True)
        terms = np.vstack([np.ones(len(rows)), self.z[:, rows]]).T
        weighted_terms = terms * (self.weights * self.u)[rows, None]
        moments = np.add.reduceat(weighted_terms[:, :, None] * terms[:, None], firsts)
        n, hidden, width = np.add.reduceat(self.weights[rows], firsts), self.hidden[patterns], len(self.z)

        of_entries = gaussian_information(
            np.eye(width) - hidden, n, moments[:, 0, 0], moments[:, 0, 1:], moments[:, 1:, 1:]
        )
        row, column = np.tril_indices(width)
        entries = np.hstack([self.chart.mean, self.chart.cov[:, row, column]])
        as_if_complete = moments.sum(axis=0)
        as_if_complete[1:, 1:] += np.tensordot(n, hidden, 1)
        return entries @ of_entries @ entries.T - _of_complete_rows(self.chart, n.sum(), as_if_complete)
