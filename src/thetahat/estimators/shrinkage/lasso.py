"""The lasso, with the strength that promises the best predictions.

The strength that maximizes a Laplace prior's marginal likelihood sets few coefficients to 0, and predicts little better
than no prior. So it is chosen along the path by generalized cross-validation (Craven and Wahba, 1979), in which the
degrees of freedom are the coefficients that are not 0 (Zou, Hastie and Tibshirani, 2007). That criterion
would follow separable outcomes to any length, so the path ends where the prior becomes wider than the coefficients
that it keeps.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.proximal import MOST_SWEEPS, sweeper
from thetahat.estimators.shrinkage.quadratic import Mode, Quadratic, Shrinker, Uncertainty, made_definite
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.shrinkage.ascent import Ascent

RATIO, MOST_STRENGTHS = 0.88, 130  # of neighbours on the path, which so falls by up to seven powers of 10
PATIENCE = 30.0  # how far the criterion may rise above its least before the path is left
COST = 1.4  # of a degree of freedom, since at 1 the criterion now and then fits far too closely (Kim and Gu, 2004)
MOST_SHARE = 0.95  # of the rows, that the degrees of freedom may cost
NEAR = 0.01  # a move's squared length in standard errors, for each row, up to which a quadratic still serves
LEVEL = 0.05  # the information in a nuisance, below which it has run off
ROUGH, FINE = 1e-5, 1e-22  # the gains at which coordinate descent stops: along the path, and at its end


class Lasso(Shrinker):
    """The lasso at one strength, for all its terms. `threshold` is that strength in units of each term's information.

    Where the rows' spread is estimated, the unit moves with it. Otherwise the likelihood would gain from shrinking
    less, fitting closer, and so shrinking less again. So the penalty is set against (m/2)·exp(−2ℓ/m) for m `measured`
    rows, which is half a Gaussian's squared errors. Being one fixed objective, it lets a search settle in any family.
    With m infinite it is −ℓ itself.
    """

    def __init__(self, first: Quadratic, measured: float = np.inf) -> None:
        self._first, self._measured = first, measured
        self._first_units = self._term_units(first)
        self._quadratic: Quadratic | None = None
        self.coefficients = np.zeros(len(first.origin))
        self.tolerance = ROUGH
        self.threshold = float(np.max(abs(first.slope + first.curvature @ first.origin) / self._first_units))

    @staticmethod
    def _term_units(quadratic: Quadratic) -> Floats:
        diagonal = abs(quadratic.curvature.diagonal())
        sizes = [np.full(len(diagonal[block]), diagonal[block].max() or 1) for block in quadratic.roles.blocks]
        return np.sqrt(np.concatenate(sizes))

    def _sharpening(self, quadratic: Quadratic) -> float:
        """Return the rows' precision, as a multiple of that in the first quadratic."""
        if quadratic.is_gaussian:
            log_sd = quadratic.roles.nuisance[0]
            return float(np.exp(2 * (self._first.point[log_sd] - quadratic.point[log_sd])))
        return float(np.exp(2 * (quadratic.value - self._first.value) / self._measured))

    def for_step(self, quadratic: Quadratic) -> Quadratic:
        if self._measured == np.inf:
            return quadratic
        return quadratic.stiffened(2 * np.outer(quadratic.gradient, quadratic.gradient) / self._measured)

    def worth(self, gain: float) -> float:
        if self._measured == np.inf:
            return gain
        return float(-self._measured / 2 * np.expm1(-2 * gain / self._measured))

    def solve(self, quadratic: Quadratic) -> Mode:
        if quadratic is not self._quadratic:
            self._quadratic, self._curvature = quadratic, _solvable(quadratic)
        curvature, count = self._curvature, len(self.coefficients)
        strength = self.threshold * self._first_units * self._sharpening(quadratic)
        constraints = np.array([np.zeros(count), strength, np.full(count, -np.inf), np.full(count, np.inf)])
        best = self.coefficients.copy()
        slope = quadratic.slope - curvature @ (best - quadratic.origin)
        sweeper(count)(best, slope, curvature, constraints, MOST_SWEEPS, self.tolerance * self._noise(quadratic))
        self.coefficients, self._slope, self._strength = best, slope, strength
        edf = np.array([np.count_nonzero(best[block]) for block in quadratic.roles.blocks], float)
        return Mode(best, np.zeros(count), strength, edf)

    @property
    def penalty(self) -> float:
        """The sum of the last coefficients' sizes, each in units of its prior's scale."""
        assert self._quadratic is not None
        return float(self._strength @ abs(self.coefficients)) / self._noise(self._quadratic)

    def _noise(self, quadratic: Quadratic) -> float:
        """Return the variance of a row at the last coefficients, as a multiple of the quadratic's."""
        if not quadratic.is_gaussian:
            return 1.0
        df = quadratic.n - len(quadratic.roles.flat) - np.count_nonzero(self.coefficients)
        return max(quadratic.squares - 2 * quadratic.gain(self.coefficients), 1e-14 * quadratic.squares) / max(df, 1)

    def covariance(self) -> Floats:
        chosen = np.ix_(*[np.flatnonzero(self.coefficients)] * 2)
        cov = np.zeros_like(self._curvature)
        cov[chosen] = np.linalg.inv(made_definite(self._curvature[chosen]))
        return cov

    def uncertainty(self) -> Uncertainty:
        """Return each coefficient's mean squared error, bias included, so that intervals hold also for those at 0.

        Bias and variance are those of one Newton step that frees the coefficient and all that were chosen. The others
        have a normal prior, by which together they may explain as much as the noise of a row. With far more rows than
        columns that is no restraint, and the step leads to the unpenalised estimate.

        The chosen coefficients alone give the error of a typical prediction, which is what cross-validation measures.
        """
        quadratic, curvature = self._quadratic, self._curvature
        assert quadratic is not None
        is_zero = self.coefficients == 0
        prior = is_zero * curvature.diagonal() * is_zero.sum() / quadratic.n
        cov = np.linalg.inv(made_definite(curvature + np.diag(prior)))
        freeing = 1 / np.maximum(1 - prior * cov.diagonal(), 1e-6)  # takes away a coefficient's own prior
        is_seen = curvature.diagonal() > _least_curvature(quadratic)
        bias = freeing * (cov @ self._slope)
        cov.flat[:: len(cov) + 1] = freeing * cov.diagonal() + bias**2 / self._noise(quadratic)
        return Uncertainty(cov * is_seen * is_seen[:, None], self.covariance())


def _least_curvature(quadratic: Quadratic) -> float:
    return 1e-12 * float(abs(quadratic.information.diagonal()[quadratic.roles.penalised]).max() or 1)


def _solvable(quadratic: Quadratic) -> Floats:
    """Return the curvature with no direction in which coordinate descent would run off, as along a constant column."""
    curvature = quadratic.curvature.copy() if quadratic.is_gaussian else made_definite(quadratic.curvature).copy()
    curvature.flat[:: len(curvature) + 1] = np.maximum(curvature.diagonal(), _least_curvature(quadratic))
    return curvature


def tuned(ascent: Ascent, quadratic: Quadratic) -> tuple[Lasso, Floats]:
    """Follow the path from where all coefficients are 0. Return the best lasso on it, and a point near its mode.

    The rows are read again only when the path has left the last quadratic behind, which a Gaussian's never does.
    """
    start = quadratic.point
    ascent.integrates = False  # the criterion counts the degrees of freedom itself
    if not ascent.is_gaussian:  # the path begins at the best fit without the penalised coefficients
        empty = Lasso(quadratic)
        empty.threshold *= 1e12
        peak = ascent.climb(quadratic.point, empty, tolerance=1e-6)
        assert peak is not None
        quadratic = peak.quadratic

    lasso, n = Lasso(quadratic, _measured_rows(ascent)), quadratic.n
    others = len(ascent.roles.flat) + len(ascent.roles.nuisance)
    penalty = 0.0
    least, best = np.inf, (lasso.threshold, lasso.coefficients, quadratic)
    for threshold in 1.0001 * lasso.threshold * RATIO ** np.arange(MOST_STRENGTHS):
        lasso.threshold = threshold
        step = quadratic.step(lasso.solve(quadratic).coefficients)
        if not ascent.is_gaussian and step @ quadratic.information @ step > NEAR * n:
            peak = ascent.climb(_called_back(quadratic, start), lasso, tolerance=min(NEAR * n, 0.1))
            if peak is None or not peak.is_settled:
                break
            quadratic = peak.quadratic
        chosen = int(np.count_nonzero(lasso.coefficients))
        df = others + COST * chosen
        if df > MOST_SHARE * n and least < np.inf:
            break
        last_penalty, penalty = penalty, lasso.penalty
        if penalty < min(chosen, last_penalty):  # the prior has become wider than the coefficients that it keeps
            break
        criterion = _deviance(quadratic, lasso.coefficients) - 2 * n * np.log1p(-min(df / n, MOST_SHARE))
        if criterion < least:
            has_stalled = criterion > least - 1e-3
            least, best = criterion, (threshold, lasso.coefficients, quadratic)
            if has_stalled:
                break
        elif criterion > least + PATIENCE + 0.2 * len(lasso.coefficients):
            break
    lasso.threshold, lasso.coefficients, quadratic = best
    lasso.tolerance, ascent.integrates = FINE, True
    return lasso, _called_back(quadratic, start)


def _called_back(quadratic: Quadratic, start: Floats) -> Floats:
    """Return the quadratic's point, with each nuisance that has run off put back at its start.

    Noise may look normal only until the coefficients have fitted the rest. No step leads a t's df back from so far.
    """
    nuisance, point = quadratic.roles.nuisance, quadratic.point.copy()
    gone = nuisance[abs(quadratic.information.diagonal()[nuisance]) < LEVEL]
    point[gone] = start[gone]
    return point


def _measured_rows(ascent: Ascent) -> float:
    """Return the weight of the rows whose likelihood grows as the spread shrinks, or infinity if none is estimated."""
    if ascent.is_gaussian or not len(ascent.roles.nuisance):
        return np.inf
    parts = [part for part in ascent.model.parts if part.sign > 0 and part.kind in ("exact", "between")]
    return float(sum(part.rows.n[ascent.group] for part in parts)) or np.inf


def _deviance(quadratic: Quadratic, coefficients: Floats) -> float:
    """Return minus twice the log-likelihood at these penalised coordinates, up to a constant."""
    gain = quadratic.gain(coefficients)
    if quadratic.is_gaussian:
        return quadratic.n * np.log(max(quadratic.squares - 2 * gain, 1e-13 * quadratic.squares))
    return -2 * (quadratic.value + gain)
