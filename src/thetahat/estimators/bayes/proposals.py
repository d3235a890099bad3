"""The proposals of importance sampling: mixtures of multivariate t's, and their quasi-random points.

Every array may have a leading axis of groups. Points are (…, draws, k), laid out by columns, since NumPy is slow along
short rows. So `points.mT` is contiguous along the draws.
"""

from __future__ import annotations

import contextlib
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.estimators.bayes.weights import normalised
from thetahat.typing import Bools, Floats, Ints

DF = 8.0  # of the components, at first
DF_CHOICES = DF * 2.0 ** np.arange(7)
FOR_HEAVY_TAILS = 0.1  # the log density a draw that is given up for fewer degrees of freedom, which are safer
CURVE_COMPONENTS = 6  # that are added along a curved posterior
TEMPERING, MOST_TEMPERINGS = 0.6, 40


@lru_cache(maxsize=32)
def standard_points(k: int, count: int, seed: int, df: float = DF) -> tuple[Floats, Floats]:
    """Return Sobol points of a standard multivariate t, as (k, count), and its log density at each."""
    uniform = scipy.stats.qmc.Sobol(k + 1, rng=seed).random(count).clip(1e-12, 1 - 1e-12)
    normal = scipy.special.ndtri(uniform[:, 1:])
    chi_square = scipy.special.chdtri(df, uniform[:, :1])
    columns = (normal / np.sqrt(chi_square / df)).T.copy()
    return columns, _log_standard(columns, df)


def _log_standard(columns: Floats, df: float) -> Floats:
    """Return the standard multivariate t's log density at points that are (…, k, draws)."""
    return _log_at_squares(np.einsum("...kn,...kn->...n", columns, columns), columns.shape[-2], df)


def _log_at_squares(squares: Floats, k: int, df: float) -> Floats:
    """Return the same from the points' squared lengths, which are overwritten."""
    squares += df
    log_densities = np.log(squares, out=squares)
    log_densities *= -(df + k) / 2
    log_densities += math.lgamma((df + k) / 2) - math.lgamma(df / 2) + df / 2 * math.log(df) - k / 2 * math.log(math.pi)
    return log_densities


def roots_of(covs: Floats) -> Floats:
    """Return the Cholesky factors of some matrices, with NaN for any that is not positive definite."""
    try:
        return np.linalg.cholesky(covs).astype(float, copy=False)
    except np.linalg.LinAlgError:
        roots = np.full(covs.shape, np.nan)
        for at in np.ndindex(covs.shape[:-2]):
            with contextlib.suppress(np.linalg.LinAlgError):
                roots[at] = np.linalg.cholesky(covs[at])
        return roots


def weighted_scatter(columns: Floats, weights: Floats) -> Floats:
    """Return Σ weight·x·xᵀ over points x that are (…, k, draws)."""
    return (columns * weights[..., None, :]) @ columns.mT


def log_sum(each: Floats) -> Floats:
    """Return the log of the sum over components, from logarithms that are (…, components, draws)."""
    if each.shape[-2] == 1:
        return each[..., 0, :]
    largest = each.max(axis=-2)
    terms = each - largest[..., None, :]
    return largest + np.log(np.exp(terms, out=terms).sum(axis=-2))


class Proposal(NamedTuple):
    """An equal mixture of multivariate t's."""

    centres: Floats  # (…, components, k)
    roots: Floats  # (…, components, k, k): the Cholesky factors of their scatters
    df: float = DF

    @property
    def components(self) -> int:
        return self.centres.shape[-2]

    def pick(self, groups: int | Ints | Bools | None) -> Proposal:
        """Return the proposals at an index of the leading axis."""
        return Proposal(self.centres[groups], self.roots[groups], self.df)

    def points(self, each: int, seed: int) -> tuple[Floats, Floats]:
        """Return `each` points of every component, and each component's log density at all of them.

        Sobol's sequence needs `each` to be a power of 2. All groups share the same standard points.
        """
        *groups, components, k = self.centres.shape
        standard, log_standard = standard_points(k, each, seed, self.df)
        columns = np.empty((*groups, k, components, each))
        by_component = columns.swapaxes(-2, -3)
        np.matmul(self.roots, standard, out=by_component)
        by_component += self.centres[..., None]
        points = columns.reshape(*groups, k, -1).mT
        return points, self.of_components(points) if components > 1 else log_standard - self._log_scales()

    def of_components(self, points: Floats) -> Floats:
        """Return each component's log density at each point, as (…, components, draws)."""
        inverses, log_scales = np.linalg.inv(self.roots), self._log_scales()
        each = np.empty((*self.centres.shape[:-1], points.shape[-2]))
        for at in range(self.components):
            whitened = inverses[..., at, :, :] @ (points.mT - self.centres[..., at, :, None])
            np.subtract(_log_standard(whitened, self.df), log_scales[..., at, :], out=each[..., at, :])
        return each

    def log_density(self, points: Floats) -> Floats:
        """Return the mixture's log density at each point."""
        return log_sum(self.of_components(points)) - np.log(self.components)

    def _log_scales(self) -> Floats:
        return np.log(self.roots.diagonal(axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)

    def adapted(self, points: Floats, log_weights: Floats, log_shares: Floats) -> Proposal:
        """Move each component of each group to the moments of its share of the draws.

        `log_shares` is (groups, components, draws). A root is NaN if the weight has run off to where floats end.
        """
        centres, roots, inverses = self.centres.copy(), self.roots.copy(), np.linalg.inv(self.roots)
        k = points.shape[-1]
        for at in range(self.components):
            weights = _tempered(log_weights, log_shares[:, at], least_ess=20 * k + 50)
            centres[:, at] = np.vecdot(points.mT, weights[:, None])
            whitened = inverses[:, at] @ (points.mT - centres[:, at, :, None])
            trust = 1 / (1 + 2 * k * np.vecdot(weights, weights))  # in the new covariance; the old is worth 2k draws
            trust = trust[:, None, None]
            cov = trust * weighted_scatter(whitened, weights) + (1 - trust + 1e-9) * np.eye(k)
            roots[:, at] = roots[:, at] @ roots_of(cov)
        return Proposal(centres, roots, self.df)

    # These are for one group.

    def fitted_in_many_dimensions(self, points: Floats, log_weights: Floats, keeps_df: bool) -> Proposal:
        """Return one component, moved to the draws only as far as they show more than noise, and with their tails.

        With dozens of coordinates, the noise in a covariance costs more than a normal approximation's error does. So
        the change in correlations is shrunk (Ledoit and Wolf, 2004). And a t of few degrees of freedom spends most of
        its draws at distances where a nearly normal posterior has no mass. With `keeps_df` it stays at `DF` even so.
        """
        k, root = points.shape[1], self.roots[0]
        weights = _tempered(log_weights[None], np.zeros((1, 1)), least_ess=5 * k)[0]
        centre = points.mT @ weights
        whitened = np.linalg.inv(root) @ (points.mT - centre[:, None])
        cov, squares = weighted_scatter(whitened, weights), np.einsum("kn,kn->n", whitened, whitened)
        diagonal = np.diag(cov.diagonal())
        noise = (weights * weights) @ (squares * squares - np.square(whitened * whitened).sum(axis=0))
        trust = np.clip(1 - noise / np.sum((cov - diagonal) ** 2), 0, 1)
        change = roots_of(trust * cov + (1 - trust) * diagonal)
        if not np.isfinite(change).all():
            return self._replace(roots=np.full_like(self.roots, np.nan))

        whitened = np.linalg.inv(change) @ whitened
        squares = np.einsum("kn,kn->n", whitened, whitened)
        # For each df, the scale at which the t has the draws' typical distance, and how well it then fits them.
        log_scales = weights @ np.log(squares / DF_CHOICES[:, None]).T
        log_scales -= scipy.special.digamma(k / 2) - scipy.special.digamma(DF_CHOICES / 2)
        fits = [
            weights @ _log_at_squares(squares / np.exp(log_scale), k, df) - k / 2 * log_scale
            for df, log_scale in zip(DF_CHOICES, log_scales, strict=True)
        ]
        chosen = 0 if keeps_df else np.argmax(fits > np.max(fits) - FOR_HEAVY_TAILS)
        return Proposal(centre[None], np.exp(log_scales[chosen] / 2) * (root @ change)[None], float(DF_CHOICES[chosen]))

    def with_outliers(self, points: Floats, log_weights: Floats) -> Proposal:
        """Add wide components at the two heaviest draws, which have found a region that was missed."""
        heaviest = points[np.argpartition(-log_weights, (0, 1))[:2]]
        return Proposal(np.vstack([self.centres, heaviest]), np.vstack([self.roots, 2 * self.roots[[0, 0]]]), self.df)

    def along_curve(self, points: Floats, log_weights: Floats, rng: np.random.Generator) -> Proposal:
        """Add narrow components at typical draws, and widen the present ones to cover the gaps between them."""
        typical = points[rng.choice(len(points), CURVE_COMPONENTS, p=normalised(0.7 * log_weights))]
        narrow = 0.7 * self.roots[[0] * CURVE_COMPONENTS]
        return Proposal(np.vstack([self.centres, typical]), np.vstack([1.5 * self.roots, narrow]), self.df)


def _tempered(log_weights: Floats, log_shares: Floats, least_ess: float) -> Floats:
    """Return each group's weights times its shares, with a sum of 1.

    Where a few points have all the weight, it is tempered until enough of them count to give a covariance.
    """
    weights = normalised(log_weights + log_shares)
    uneven = np.flatnonzero(~(np.vecdot(weights, weights) < 1 / least_ess))
    for power in TEMPERING ** np.arange(1, MOST_TEMPERINGS):
        if not len(uneven):
            break
        weights[uneven] = flatter = normalised(power * log_weights[uneven] + log_shares[uneven])
        uneven = uneven[~(np.vecdot(flatter, flatter) < 1 / least_ess)]
    return weights
