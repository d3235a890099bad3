"""Gaussian priors whose spreads are learnt by REML: those of smooths, and of ridge regression."""

from __future__ import annotations

import numpy as np
import scipy

from thetahat.estimators.shrinkage.quadratic import Mode, Quadratic, Shrinker, Uncertainty, made_definite
from thetahat.kernels.lazy import cached_property
from thetahat.models.marginal.strengths import (
    LEAST_VARIANCE,
    SPANNED,
    Allowance,
    RestrictedLikelihood,
    Solution,
    allowance,
    growth,
)
from thetahat.models.objective import packed
from thetahat.optimize.newton import maximize
from thetahat.typing import Floats, Ints

REACH, PRECISION = 30.0, 1e-5  # of a spread's coordinate
MOST_GROWTH = 1.0  # of a spread's coordinate in one round: a quadratic that is far from the mode can mislead
UNDAMPED_ROUNDS = 60  # after which the spreads move only part of the way, since they may be going round in a cycle


class Ridge(Shrinker):
    """Learns each term's spread on each quadratic in turn, which is performance iteration (Gu, 1992).

    The likelihood's coefficients are those of each term along the `_axes`, of which there are no more than rows.
    """

    def __init__(self) -> None:
        self._t: Floats | None = None
        self._rounds = 0

    def solve(self, quadratic: Quadratic) -> Mode:
        self._quadratic = quadratic
        self._has_wiggles = np.array([block.stop > block.start for block in quadratic.roles.blocks])
        self._blocks = [block for block in quadratic.roles.blocks if block.stop > block.start]
        vars(self).pop("_allowances", None)
        edf = np.zeros(len(self._has_wiggles))
        if not self._blocks:
            return Mode(np.zeros(0), np.zeros(0), np.zeros(0), edf)

        likelihood = self._likelihood = self._restricted(quadratic)
        at = self._at = self._best(likelihood)
        self._sds = np.repeat(self._units * np.sqrt(at.variances), likelihood.sizes)
        has_spread = np.repeat(at.variances > 2 * LEAST_VARIANCE, likelihood.sizes)
        edf[self._has_wiggles] = np.add.reduceat((1 - at.cov.diagonal()) * has_spread, likelihood.firsts)
        lengths = [block.stop - block.start for block in self._blocks]
        precision = np.repeat(1 / (self._units**2 * at.variances), lengths)
        barrier = at.variances.sum() / (likelihood.rows + at.variances.sum())
        return Mode(self._turned(self._sds * at.mode * has_spread), precision, np.zeros(len(precision)), edf, barrier)

    def _restricted(self, quadratic: Quadratic) -> RestrictedLikelihood:
        """Return the likelihood of the spreads, and choose the `_axes` and each term's unit."""
        curvature, slope, origin = quadratic.curvature, quadratic.slope, quadratic.origin
        ranks = quadratic.rows * np.bincount(quadratic.roles.owners)[self._has_wiggles]  # a row has a part in each term
        sizes = np.minimum([block.stop - block.start for block in self._blocks], ranks)
        self._axes: Floats | None = None
        if sizes.sum() < len(origin):
            spans = [_span(curvature[block, block], size) for block, size in zip(self._blocks, sizes, strict=True)]
            axes = self._axes = scipy.linalg.block_diag(*spans)
            curvature, slope, origin = axes.T @ curvature @ axes, slope @ axes, origin @ axes
        if not quadratic.is_gaussian:
            curvature = made_definite(curvature)

        diagonal = abs(quadratic.information.diagonal()[quadratic.roles.penalised])
        totals = np.array([diagonal[block].sum() for block in self._blocks])
        traces = np.add.reduceat(curvature.diagonal(), np.cumsum(sizes) - sizes)
        self._is_spanned = traces <= SPANNED * totals
        self._units = 1 / np.sqrt(np.where(self._is_spanned, np.where(totals > 0, totals, 1), traces))
        units = np.repeat(self._units, sizes)
        seen = units * np.repeat(~self._is_spanned, sizes)
        squares = quadratic.squares - 2 * quadratic.flat_gain if quadratic.is_gaussian else None
        df, rows = quadratic.n - len(quadratic.roles.flat), quadratic.n if quadratic.is_wide else np.inf
        return RestrictedLikelihood(
            curvature * seen * seen[:, None], slope * seen, origin / units, sizes, squares, df, rows
        )

    def _best(self, likelihood: RestrictedLikelihood) -> Solution:
        """Search for the spreads, from those of the last quadratic. One that was at 0 must be able to leave it."""
        earlier = self._t
        self._rounds += 1
        is_fresh = earlier is None or (self._rounds <= 3 and not self._quadratic.is_gaussian and len(earlier) == 1)
        start = likelihood.start() if earlier is None or is_fresh else np.maximum(earlier, 0.05)
        start[self._is_spanned] = 0
        while likelihood.evaluate(start).value == -np.inf and start.max() > 1e-3:
            start /= 2

        def sums(points: Floats, groups: Ints) -> Floats:
            value, gradient, hessian = likelihood.evaluate(points[0])
            assert hessian is not None
            return packed(value, gradient, hessian - np.diag(1.0 * self._is_spanned))[None]

        reach, weight = np.full(len(start), REACH), np.array([float(len(likelihood.slope))])
        run = maximize(sums, start[None, None], np.zeros(1, int), weight, reach, 100, PRECISION).pick(0, 0)
        t = abs(run.points)
        if earlier is not None and not self._quadratic.is_gaussian:
            t = np.minimum(t, np.maximum(earlier, 1) + MOST_GROWTH)
        if earlier is not None and self._rounds > UNDAMPED_ROUNDS:
            t = earlier + (t - earlier) * (UNDAMPED_ROUNDS / self._rounds) ** 2
        self._t = t
        at = likelihood.solution(t * np.where(run.points < 0, -1, 1))
        if at is None:
            raise np.linalg.LinAlgError("The coefficients' information is singular.")
        return at

    def _turned(self, along_axes: Floats) -> Floats:
        """Take the first axis of an array from the likelihood's coefficients to the model's."""
        return along_axes if self._axes is None else self._axes @ along_axes

    def covariance(self) -> Floats:
        return self._in_coordinates(self._at.cov, self._at.variances) if self._blocks else np.zeros((0, 0))

    def _in_coordinates(self, cov: Floats, variances: Floats) -> Floats:
        """Return a covariance in the model's coordinates. What no row can see has these prior `variances`."""
        cov = cov * self._sds * self._sds[:, None]
        if self._axes is None:
            return cov
        priors = variances * self._units**2
        turned = self._axes @ (cov - np.diag(np.repeat(priors, self._likelihood.sizes))) @ self._axes.T
        turned.flat[:: len(turned) + 1] += np.repeat(priors, [block.stop - block.start for block in self._blocks])
        return turned

    @cached_property
    def _allowances(self) -> list[Allowance]:
        return [allowance(self._likelihood, self._at, term) for term in range(len(self._blocks))]

    def uncertainty(self) -> Uncertainty:
        if not self._blocks:
            return Uncertainty(self.covariance())
        variances = np.maximum([each.mean_variance for each in self._allowances], self._at.variances)
        cov = self._at.cov + growth(self._allowances, self._quadratic.roles.is_smooth[self._has_wiggles])
        return Uncertainty(self._in_coordinates(cov, variances))


def _span(curvature: Floats, size: int) -> Floats:
    """Return `size` orthonormal axes that span a matrix of at most that rank (Halko, Martinsson and Tropp, 2011)."""
    if size == len(curvature):
        return np.eye(size)
    return np.linalg.qr(curvature @ np.random.default_rng(0).standard_normal((len(curvature), size))).Q
