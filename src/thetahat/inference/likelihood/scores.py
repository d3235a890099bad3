"""Covariances between the scores at the maximum and at another point, which the corrections of r and w need.

Skovgaard (1996) takes them over the data that the fit would produce. Severini (1999) takes them over the observed
rows, which is cheaper, and as good where each parameter has many rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from thetahat.data import rounding
from thetahat.data.censoring import unified, window
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.families.parametric import Parametric
from thetahat.inference.bias import end_powers
from thetahat.inference.censoring_times import likely_stops
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.models.layout import each_block
from thetahat.models.likelihood import Likelihood

NODES = 8  # of the Gauss-Hermite rule over a row's possible values
ROWS_FOR_OBSERVED = 100  # a parameter


class Covariances(NamedTuple):
    """Sums over the rows, for P problems. A hat marks the maximum, s is a row's score and ℓ its log-likelihood."""

    information: np.ndarray  # (P, k, k): ŝ·ŝᵀ
    crossed: np.ndarray  # (P, k, k): ŝ·sᵀ
    fall: np.ndarray  # (P, k, 1): ŝ·(ℓ̂ − ℓ)

    def rotated(self, axes: np.ndarray) -> Covariances:
        """Return them in coordinates whose unit vectors are the columns of `axes`."""
        return Covariances(axes.mT @ self.information @ axes, axes.mT @ self.crossed @ axes, axes.mT @ self.fall)


class Outcomes(NamedTuple):
    """Rows in the form of `Sample.unified`. Every `each` consecutive ones are the outcomes of one row of the data."""

    rows: Rows
    kinds: tuple[tuple[str, int], ...]
    each: int


class Scores:
    """The scores of some groups of a model. `maxima` has a point for every group.

    A `ridge` counts as a Gaussian observation of each coordinate with that precision.
    """

    def __init__(
        self, model: Likelihood, maxima: np.ndarray, groups: np.ndarray, expected: bool = False, ridge: float = 0.0
    ) -> None:
        self._model, self._maxima, self._ridge = model, maxima, ridge
        has_few_rows = model.coordinates.is_regression and model.n[groups].min() < ROWS_FOR_OBSERVED * model.size
        self._possible = _possible_outcomes(model, maxima, groups) if expected or has_few_rows else None
        # Near an end that moves with the parameters, the score of a possible outcome is without bound.
        self._takes_observed = np.zeros(len(maxima), bool)
        if self._possible and not expected:
            self._takes_observed[groups] = np.isfinite(end_powers(model, maxima[groups])).any(axis=0)

    def covariances(self, points: np.ndarray, groups: np.ndarray) -> Covariances:
        """Return the covariances between each point and its group's maximum."""
        k = self._model.size
        sums = np.full((len(groups), k, 2 * k + 1), np.nan)
        if self._possible:
            sums = self._summed(self._possible, points, groups)
        # A possible outcome can lie outside the support at the other point. An observed one cannot.
        lacking = ~np.isfinite(sums).all(axis=(1, 2)) | self._takes_observed[groups]
        if lacking.any():
            observed = Outcomes(*self._model.sample.unified, 1)
            sums[lacking] = self._summed(observed, points[lacking], groups[lacking])
        ridge, offsets = self._ridge * np.eye(k), (self._maxima[groups] - points)[:, :k, None]
        return Covariances(sums[..., :k] + ridge, sums[..., k:-1] + ridge, sums[..., -1:] + self._ridge * offsets)

    def _summed(self, outcomes: Outcomes, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        model, (rows, kinds, count) = self._model, outcomes
        k, coordinates, names = model.size, model.coordinates, model.column_names(rows)
        value = coordinates.of_any_row(kinds, names)
        outputs = (value, *(derivative(value, eta) for eta in coordinates.etas))
        kernel = kernel_of(outputs, (*coordinates.columns, *names), (), coordinates.absorbing)
        sums = np.zeros((len(groups), k, 2 * k + 1))
        for block in each_block(rows, groups, count * max(256, 2**20 // (k * k + 16 * count))):
            jets = []  # at each of the two points: (rows, outcomes, ℓ and its derivatives)
            for where in (self._maxima[groups], points):
                at, columns = model.at_rows(rows, block, where)
                values = kernel.values([*at.T, *columns.values()], np.empty(0))
                jets.append(values.T.reshape(-1, count, len(outputs)))
            top, other = jets
            weights = np.broadcast_to(columns.get("w", 1.0), len(at)).reshape(-1, count, 1)
            scores = top[..., 1:]
            if count > 1:  # the rule's own error in the mean would spoil a covariance
                scores = scores - (weights * scores).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
            paired = np.concatenate([top[..., 1:], other[..., 1:], top[..., :1] - other[..., :1]], axis=-1)
            products = (weights * scores).mT @ paired
            first = np.r_[block.table_rows][::count]
            merged = block._replace(ends=block.ends // count, table_rows=first)
            jacobian = model.jacobian(merged)
            if jacobian is None:
                sums[block.problems] += merged.sum(products)
                continue
            own, crossed, fall = np.split(products, [len(outputs) - 1, -1], axis=-1)
            right = np.concatenate([own @ jacobian, crossed @ jacobian, fall], axis=-1)
            sums[block.problems] += merged.products(jacobian, right)
        return sums


def _possible_outcomes(model: Likelihood, maxima: np.ndarray, groups: np.ndarray) -> Outcomes | None:
    """Replace each row by a few weighted values from its fitted distribution. None where those cannot be had."""
    support, rows = model.sample.support, model.sample.rows
    rows = rounding.as_recorded(rows.where(np.isin(rows.owners, groups)))
    try:
        stops = likely_stops(Sample(rows, support))
        model.family.require_tails("A quantile")
    except DataError:
        return None
    block = next(each_block(rows, np.arange(len(rows.sizes)), len(rows)))
    fitted = model.coordinates.distribution(*model.at_rows(rows, block, maxima))
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), support.whole)
    stop = last if stops is None else np.clip(stops, first, last)
    before, by_stop, by_last = (np.exp(fitted.log_tails(end)[0]) for end in (first, stop, last))
    values, masses = _nodes(fitted, before, by_stop)
    events = None
    if stops is not None:
        is_open = by_stop < by_last
        values = np.vstack([values, np.where(is_open, stop, values[0])])
        masses = np.vstack([masses, by_last - by_stop])
        events = np.vstack([np.ones((NODES, len(rows))), ~is_open]).T.ravel()
    count = len(values)
    weights = rows.weights * masses / masses.sum(axis=0)
    many = rows.take(np.repeat(np.arange(len(rows)), count), rows.starts * count)
    many = many.replacing(x=values.T.ravel(), w=weights.T.ravel(), event=events, upper=None)
    if "resolution" in rows.columns:
        many = Rows(rounding.as_intervals(many.columns), many.starts)
    return Outcomes(*unified(many, support), count)


def _nodes(fitted: Parametric, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return values between the `low` and `high` quantiles of each row, and their probabilities, as (NODES, rows)."""
    z, shares = np.polynomial.hermite_e.hermegauss(NODES)
    values = fitted.inverse_cdf(low + (high - low) * scipy.special.ndtr(z)[:, None])
    if not fitted.discrete:
        return values, (high - low) * (shares / shares.sum())[:, None]
    # Each count stands for those that are nearest to it.
    edges = np.exp(fitted.log_tails(np.floor((values[:-1] + values[1:]) / 2))[0])
    return values, np.diff(np.vstack([low, edges.clip(low, high), high]), axis=0)
