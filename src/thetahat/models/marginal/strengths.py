"""The restricted likelihood (REML) of the spreads of several Gaussian priors, on a quadratic log-likelihood.

All coefficients are integrated out, which is exact on a quadratic. As for a random effect, a spread is sinh(t), so that
0 is an ordinary point. Its unit is such that the prior's information then equals all the data's on its term.
"""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from thetahat.models.marginal.integral import Evaluation
from thetahat.typing import Bools, Floats, Ints

LEAST_VARIANCE = 1e-6  # which stands for 0, and keeps what the data says of a term readable in its covariance
LEAST_BIAS = 0.3  # the share of the expected squared bias that is kept in any case, as for gaps in the data
SPANNED = 1e-10  # the share of a term's information that unpenalised columns leave, if they span it
GRID = 256  # spreads, at which one term's likelihood is read


class Solution(NamedTuple):
    """The posterior at given spreads, of coefficients that are divided by their prior's sd."""

    variances: Floats  # of each term's prior
    mode: Floats
    cov: Floats
    gain: float  # of the penalised log-likelihood, from the origin
    log_determinant: float  # of the inverse of `cov`


class RestrictedLikelihood:
    """The log of ∫ exp(slope·d − d·curvature·d/2) · prior(origin + d) dd, as a function of each term's t.

    Args:
        curvature: Positive semi-definite, with a trace of 1 for each term.
        slope: The gradient at `origin`.
        origin: The coefficients at which the expansion is.
        sizes: How many coefficients each term has. They lie in that order.
        squares: For a Gaussian whose variance is to be profiled out, the squared residuals at the origin.
        df: That Gaussian's rows, less its unpenalised coefficients.
        rows: With enough coefficients to fit all the rows, their number. The likelihood then levels off as the spreads
            grow, so the prior density √(1 − R²) keeps the noise from vanishing.
    """

    def __init__(
        self,
        curvature: Floats,
        slope: Floats,
        origin: Floats,
        sizes: Ints,
        squares: float | None,
        df: float,
        rows: float = np.inf,
    ) -> None:
        self.curvature, self.slope, self.origin, self.sizes = curvature, slope, origin, sizes
        self.squares, self.df, self.rows = squares, df, rows
        self.scores = slope + curvature @ origin  # the gradient at 0
        self.firsts = np.cumsum(sizes) - sizes
        self._last: tuple[bytes, Solution | None] = (b"", None)

    def solution(self, t: Floats) -> Solution | None:
        """Return the posterior of the coefficients, or None if rounding leaves none."""
        if self._last[0] != t.tobytes():
            self._last = t.tobytes(), self._solved(np.sinh(t) ** 2 + LEAST_VARIANCE)
        return self._last[1]

    def _solved(self, variances: Floats) -> Solution | None:
        sds = np.repeat(np.sqrt(variances), self.sizes)
        precision = self.curvature * sds
        precision *= sds[:, None]
        precision.flat[:: len(sds) + 1] += 1
        root, fault = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
        if fault or not np.isfinite(root.diagonal()).all():
            return None
        log_determinant = 2 * np.log(root.diagonal()).sum()
        mode = lapack.dpotrs(root, sds * self.scores, lower=True)[0]
        lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        cov = lower + lower.T
        cov.flat[:: len(sds) + 1] /= 2
        move = sds * mode - self.origin
        gain = move @ (self.slope - self.curvature @ move / 2) - mode @ mode / 2
        return Solution(variances, mode, cov, float(gain), float(log_determinant))

    def evaluate(self, t: Floats) -> Evaluation:
        """Return the value with its exact gradient and Hessian."""
        at = self.solution(t)
        if at is None or (self.squares is not None and self.squares <= 2 * at.gain):
            return Evaluation.impossible(len(t))

        # The derivatives of the gain and of the log determinant, in the logarithms of the variances.
        hat = -at.cov
        hat.flat[:: len(hat) + 1] += 1
        by_term = np.eye(len(t)).repeat(self.sizes, axis=0)
        spread_mode = by_term * at.mode[:, None]
        slopes = at.mode @ spread_mode / 2
        bends = -spread_mode.T @ hat @ spread_mode
        if self.squares is not None:
            scale = (self.squares - 2 * at.gain) / self.df
            slopes = slopes / scale
            bends = bends / scale + 2 * np.outer(slopes, slopes) / self.df
        shares = at.variances / (self.rows + at.variances.sum())
        slopes = slopes - (hat.diagonal() @ by_term + shares) / 2
        bends = bends + (by_term.T @ np.square(hat, out=hat) @ by_term + np.outer(shares, shares)) / 2

        rates = np.sinh(2 * t) / at.variances
        hessian = bends * np.outer(rates, rates) + np.diag(slopes * 2 * np.cosh(2 * t) / at.variances)
        value = self.value(np.array(at.gain), np.array(at.log_determinant), at.variances.sum())
        return Evaluation(float(value), slopes * rates, hessian)

    def value(self, gain: Floats, log_determinant: Floats, total_variance: Floats) -> Floats:
        """Return the criterion from its parts, which broadcast."""
        if self.squares is not None:
            gain = -self.df / 2 * np.log(np.maximum(self.squares - 2 * gain, 1e-300))
        return np.asarray(gain - (log_determinant + np.log1p(total_variance / self.rows)) / 2)

    def start(self) -> Floats:
        """Return for each term the best t on a grid, as if it were alone.

        One term's is the global maximum. Among several, the diagonal serves: a smooth's wiggles are nearly orthogonal.
        """
        t = np.linspace(0.1, 16, GRID)
        variances = np.sinh(t) ** 2
        information, scores = self.curvature.diagonal(), self.scores
        if len(self.sizes) == 1:
            information, axes = np.linalg.eigh(self.curvature)
            information, scores = np.maximum(information, 0), scores @ axes
        widening = 1 + variances[:, None] * information
        gains = np.add.reduceat(scores**2 / widening, self.firsts, axis=1) * variances[:, None] / 2
        log_determinants = np.add.reduceat(np.log(widening), self.firsts, axis=1)
        at_zero = -self.origin @ (self.slope + self.curvature @ self.origin / 2)
        if self.squares is not None and len(self.sizes) > 1:  # the other terms will explain their part too
            explained = min(2 * gains[-1].sum(), 0.99 * (self.squares - 2 * at_zero))
            values = gains * self.df / (self.squares - 2 * at_zero - explained) - log_determinants / 2
            values -= np.log1p(variances / self.rows)[:, None]
        else:
            values = self.value(at_zero + gains, log_determinants, variances[:, None])
            if self.squares is not None:
                values[self.squares - 2 * (at_zero + gains) < 1e-12 * self.squares] = -np.inf  # lost to rounding
        best = t[values.argmax(axis=0)]
        return best if len(self.sizes) == 1 else np.maximum(best, 1)


class Allowance(NamedTuple):
    """What the uncertainty of one term's spread adds to the errors."""

    root: Floats  # (coefficients, columns): times its transpose, it adds to the `Solution`'s covariance
    mean_variance: float  # of the term's prior, under the posterior of its spread
    excess: Floats  # like `root`: the part of that covariance which allows for a bias that the data shows no sign of


def allowance(likelihood: RestrictedLikelihood, at: Solution, term: int) -> Allowance:
    """Average over one term's spread, with the others held, and return the growth of the mean squared error.

    Linearising in the spread (Kass and Steffey, 1989) adds nothing where it is best at 0, which is where a band is most
    too narrow. So the spread is integrated out on a grid, under a half-Cauchy prior.
    """
    own = slice(likelihood.firsts[term], likelihood.firsts[term] + likelihood.sizes[term])
    fitted = at.variances[term]
    shrinkage, axes = np.linalg.eigh(at.cov[own, own])
    shrinkage = shrinkage.clip(1e-15, 1)
    information = (1 / shrinkage - 1) / fitted
    scores = at.mode[own] @ axes / shrinkage / np.sqrt(fitted)
    if information.sum() < 1e-6:  # other terms span this one, so nothing is known of its spread
        return Allowance(np.zeros((len(at.mode), 0)), fitted, np.zeros((len(at.mode), 0)))

    t = np.linspace(0, np.arcsinh(np.sqrt(fitted)) + 6, GRID + 1)
    t = (t[1:] + t[:-1]) / 2
    variances = np.sinh(t) ** 2
    widening = 1 + variances[:, None] * information
    shifts = scores * shrinkage * (variances[:, None] - fitted) / widening  # of the mode
    gains = at.gain + shifts @ scores / 2
    log_density = likelihood.value(gains, np.log(widening).sum(axis=1), at.variances.sum() - fitted + variances)
    typical = np.median(information[information > 1e-9 * information.max()])
    log_density += np.log(np.cosh(t)) - np.log1p(variances * typical)
    scales = np.ones(GRID)
    if likelihood.squares is not None:
        scales = (likelihood.squares - 2 * gains) / (likelihood.squares - 2 * at.gain)
        log_density[scales <= 0] = -np.inf
        shifts /= np.sqrt((likelihood.squares - 2 * at.gain) / likelihood.df)  # so that they scale as the errors do
    weights = np.exp(log_density - log_density.max())
    weights /= weights.sum()

    mean_variances = (weights * scales * variances) @ (1 / widening)
    widened = np.diag(np.sqrt(np.maximum(mean_variances - fitted * shrinkage, 0)))
    weighted_shifts = (shifts * np.sqrt(weights)[:, None])[weights > 1e-9]
    moves = np.asarray(np.linalg.qr(np.vstack([widened, weighted_shifts]), mode="r"))
    regression = at.cov[:, own] @ axes / shrinkage  # of all the coefficients on the term's
    noise = 1.0 if likelihood.squares is None else (likelihood.squares - 2 * at.gain) / likelihood.df
    excess = regression * shrinkage * np.sqrt(1 - _share_of_bias(shrinkage, (at.mode[own] @ axes) ** 2 / noise))
    return Allowance(regression @ moves.T / np.sqrt(fitted), float((weights * scales) @ variances), excess)


def growth(allowances: list[Allowance], is_smooth: Bools) -> Floats:
    """Return what all the terms' allowances add to a `Solution`'s covariance. Only a smooth's excess is taken off."""
    root = np.hstack([each.root for each in allowances])
    excess = np.hstack([root[:, :0], *(each.excess for each in compress(allowances, is_smooth))])
    return np.asarray(root @ root.T - excess @ excess.T)


def _share_of_bias(shrinkage: Floats, squared_modes: Floats) -> float:
    """Return the squared bias that the data shows, as a share of what the prior expects.

    The posterior's variance is that of the estimate plus the squared bias of a curve that is drawn from the prior
    (Nychka, 1988). Most real curves are smoother, and their bands would cover 98%. The directions that are about half
    shrunk tell: each one's squared mode is expected to be seen·shrinkage from noise alone, and seen under the prior.
    """
    seen = 1 - shrinkage
    from_noise, expected = shrinkage**2 @ seen, shrinkage @ seen**2
    share = (shrinkage @ squared_modes - from_noise) / expected if expected > 0 else 1.0
    return float(np.clip(share, LEAST_BIAS, 1))
