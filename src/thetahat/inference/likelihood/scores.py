"""Covariances between the scores at the maximum and at another point, which the corrections of r and w need.

Skovgaard (1996) takes them over the data that the fit would produce. Severini (1999) takes them over the observed
rows, which is cheaper, and as good where each parameter has many rows.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.data import rounding
from thetahat.data.censoring import unified, window
from thetahat.data.peaks import with_zeros_merged
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.families.catalog.categorical import Categorical
from thetahat.families.distribution import Distribution
from thetahat.inference.bias import end_powers
from thetahat.inference.censoring_times import likely_stops
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models.layout import LONG_SEGMENT, Block, each_block
from thetahat.models.likelihood import Likelihood
from thetahat.typing import Floats, Ints

NODES = 8  # of the Gauss-Hermite rule over a row's possible values
ROWS_FOR_OBSERVED = 100  # a parameter


class Covariances(NamedTuple):
    """Sums over the rows, for P problems. A hat marks the maximum, s is a row's score and ℓ its log-likelihood."""

    information: Floats  # (P, k, k): ŝ·ŝᵀ
    crossed: Floats  # (P, k, k): ŝ·sᵀ
    fall: Floats  # (P, k, 1): ŝ·(ℓ̂ − ℓ)

    def rotated(self, axes: Floats) -> Covariances:
        """Return them in coordinates whose unit vectors are the columns of `axes`."""
        return Covariances(axes.mT @ self.information @ axes, axes.mT @ self.crossed @ axes, axes.mT @ self.fall)


class Outcomes(NamedTuple):
    """Rows in the form of `Sample.unified`. Every `each` consecutive ones are the outcomes of one row of the data."""

    rows: Rows
    kinds: tuple[tuple[str, int], ...]
    each: int


class Scores:
    """The scores of some groups of a model. `maxima` has a point for every group.

    The covariances are over possible outcomes if `expected`, or in a regression with few rows, and otherwise over
    the observed rows. A `ridge` counts as a Gaussian observation of each coordinate with that precision.
    """

    def __init__(
        self, model: Likelihood, maxima: Floats, groups: Ints, *, expected: bool = False, ridge: float = 0.0
    ) -> None:
        self._model, self._maxima, self._ridge = model, maxima, ridge
        has_few_rows = model.coordinates.is_regression and model.n[groups].min() < ROWS_FOR_OBSERVED * model.size
        self._possible = _possible_outcomes(model, maxima, groups) if expected or has_few_rows else None
        # Near an end that moves with the parameters, the score of a possible outcome is without bound.
        self._takes_observed = np.zeros(len(maxima), bool)
        if self._possible and not expected:
            self._takes_observed[groups] = np.isfinite(end_powers(model, maxima[groups])).any(axis=0)

    def covariances(self, points: Floats, groups: Ints) -> Covariances:
        """Return the covariances between each point and its group's maximum."""
        k = self._model.size
        sums = np.full((len(groups), k, 2 * k + 1), np.nan)
        if self._possible:
            sums = self._summed(self._possible, points, groups)
        # A possible outcome can lie outside the support at the other point. An observed one cannot.
        lacking = ~np.isfinite(sums).all(axis=(1, 2)) | self._takes_observed[groups]
        if lacking.any():
            observed = self._observed
            sums[lacking] = self._summed(observed, points[lacking], groups[lacking])
        ridge = self._ridge * np.eye(k)
        ridge_fall = self._ridge * (self._maxima[groups] - points)[:, :k, None]
        return Covariances(sums[..., :k] + ridge, sums[..., k:-1] + ridge, sums[..., -1:] + ridge_fall)

    @cached_property
    def _observed(self) -> Outcomes:
        """The rows as they were seen. Those at or below a threshold all have one score."""
        sample = self._model.sample
        if sample.rows.holds_excesses:
            return Outcomes(*unified(with_zeros_merged(sample.rows), sample.support), 1)
        return Outcomes(*sample.unified, 1)

    def _summed(self, outcomes: Outcomes, points: Floats, groups: Ints) -> Floats:
        """Return the three covariances side by side, as (P, k, 2k + 1), summed a block of rows at a time."""
        model, (rows, kinds, each) = self._model, outcomes
        k, coordinates, names = model.size, model.coordinates, model.column_names(rows)
        loglik = coordinates.of_any_row(kinds, names)
        outputs = (loglik, *(derivative(loglik, eta) for eta in coordinates.etas))
        kernel = kernel_of(outputs, (*coordinates.columns, *names), (), coordinates.absorbing)

        sums = np.zeros((len(groups), k, 2 * k + 1))
        has_long_segments = rows.sizes[groups].min(initial=len(rows)) >= each * LONG_SEGMENT
        cells = 8 * k * len(coordinates.etas) if has_long_segments else k * k  # of a row, in `Block.products`
        for block in each_block(rows, groups, each * max(256, 2**20 // (cells + 16 * each))):
            at_maximum, weights = self._row_scores(kernel, outcomes, block, self._maxima[groups])
            at_point, _ = self._row_scores(kernel, outcomes, block, points)

            # From here on a row is one of the data's, and the chain rule takes its coordinates to the model's.
            data_rows = block._replace(ends=block.ends // each, table_rows=np.r_[block.table_rows][::each])
            jacobian = model.jacobian(data_rows)
            if jacobian is None:
                sums[block.problems] += data_rows.sum(_row_covariances(at_maximum, at_point, weights))
            elif each == 1:  # a row's covariances are then products of its own scores
                scores = np.concatenate([at_maximum[..., 1:], at_point[..., 1:]], axis=1) @ jacobian
                fall = at_maximum[..., :1] - at_point[..., :1]
                partners = np.concatenate([scores.reshape(-1, 1, 2 * k), fall], axis=-1)
                sums[block.problems] += data_rows.products(weights * scores[:, :1], partners)
            else:
                products = _row_covariances(at_maximum, at_point, weights)
                information, crossed, fall = np.split(products, [len(coordinates.etas), -1], axis=-1)
                right = np.concatenate([information @ jacobian, crossed @ jacobian, fall], axis=-1)
                sums[block.problems] += data_rows.products(jacobian, right)
        return sums

    def _row_scores(self, kernel: Kernel, outcomes: Outcomes, block: Block, points: Floats) -> tuple[Floats, Floats]:
        """Return ℓ and its q derivatives as (rows, outcomes, 1 + q), and the weights as (rows, outcomes, 1)."""
        at, columns = self._model.at_rows(outcomes.rows, block, points)
        values = kernel.values([*at.T, *columns.values()], np.empty(0))
        weights = np.broadcast_to(columns.get("w", 1.0), len(at))
        return values.T.reshape(-1, outcomes.each, len(values)), weights.reshape(-1, outcomes.each, 1)


def _row_covariances(at_maximum: Floats, at_point: Floats, weights: Floats) -> Floats:
    """Return each row's three covariances in its own coordinates, as (rows, q, 2q + 1), from two `_row_scores`."""
    scores = at_maximum[..., 1:]
    fall = at_maximum[..., :1] - at_point[..., :1]
    partners = np.concatenate([scores, at_point[..., 1:], fall], axis=-1)
    if weights.shape[1] > 1:  # the quadrature rule's own error in the mean would spoil a covariance
        scores = scores - (weights * scores).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    return (weights * scores).mT @ partners


def _possible_outcomes(model: Likelihood, maxima: Floats, groups: Ints) -> Outcomes | None:
    """Replace each row by a few weighted values from its fitted distribution. None where those cannot be had."""
    support, rows = model.sample.support, model.sample.rows
    rows = rounding.as_recorded(rows.where(np.isin(rows.owners, groups)))
    try:
        stops = likely_stops(Sample(rows, support))
        if model.family.levels is None:
            model.family.require_tails("A quantile")
    except DataError:
        return None
    block = next(each_block(rows, np.arange(len(rows.sizes)), len(rows)))
    fitted = model.coordinates.distribution(*model.at_rows(rows, block, maxima)).of_positions()

    # A value is seen if it falls in the truncation window before the row's watch stops.
    window_low, window_high = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), support.whole)
    stop = window_high if stops is None else np.clip(stops, window_low, window_high)
    by_start, by_stop, by_end = (np.exp(fitted.log_tails(end)[0]) for end in (window_low, stop, window_high))
    values, masses = _nodes(fitted, by_start, by_stop)
    events = None
    if stops is not None:  # one more outcome: the row is censored at its stop
        can_be_censored = by_stop < by_end
        values = np.vstack([values, np.where(can_be_censored, stop, values[0])])
        masses = np.vstack([masses, by_end - by_stop])
        events = np.vstack([np.ones((NODES, len(rows))), ~can_be_censored]).T.ravel()

    count = len(values)
    weights = rows.weights * masses / masses.sum(axis=0)
    many = rows.take(np.repeat(np.arange(len(rows)), count), rows.starts * count)
    many = many.replacing(x=values.T.ravel(), w=weights.T.ravel(), event=events, upper=None)
    if "resolution" in rows.columns:
        many = Rows(rounding.as_intervals(many.columns), many.starts)
    return Outcomes(*unified(many, support), count)


def _nodes(fitted: Distribution, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return values between the `low` and `high` quantiles of each row, and their probabilities, as (NODES, rows)."""
    if isinstance(fitted, Categorical):  # every label, since their order may mean nothing
        return np.broadcast_to(fitted.levels[:, None], fitted.p.T.shape).astype(float), fitted.p.T
    z, shares = np.polynomial.hermite_e.hermegauss(NODES)
    start = low
    if fitted.has_exact_zeros:  # the first node is 0, and the others share the rest
        z, shares = np.polynomial.hermite_e.hermegauss(NODES - 1)
        start = np.exp(fitted.log_tails(np.zeros(low.shape))[0]).clip(low, high)
    values = fitted.inverse_cdf(start + (high - start) * scipy.special.ndtr(z)[:, None])
    if not fitted.discrete:
        masses = (high - start) * (shares / shares.sum())[:, None]
        if fitted.has_exact_zeros:
            return np.vstack([np.where(start > low, 0, values[0]), values]), np.vstack([start - low, masses])
        return values, masses
    # Each count stands for those that are nearest to it.
    edges = np.exp(fitted.log_tails(np.floor((values[:-1] + values[1:]) / 2))[0])
    return values, np.diff(np.vstack([low, edges.clip(low, high), high]), axis=0)
