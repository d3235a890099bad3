"""The large-sample errors of a structured covariance, from the expected information, in memory of order p².

To first order the estimates are linear in the error dS of the sample's covariance. For cov = L·Lᵀ + Ψ that error has
two independent parts (Lawley and Maxwell, 1971): what touches the span of L moves the loadings, and the diagonal of
the rest moves the noise. All the variances here are those of one row: divide by the number of rows.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.families.matrices import scaled_eigh
from thetahat.families.structures.base import diagonal_matrix, standardized
from thetahat.typing import Floats

TIED = 1e-9  # the shares of two factors, between which the rotation is then not determined


def entry_variances(cov: Floats) -> Floats:
    """Return the variance of each entry of x·xᵀ, for a Gaussian row x with this covariance (Isserlis' theorem)."""
    variances = cov.diagonal(axis1=-2, axis2=-1)
    return variances[..., None] * variances[..., None, :] + cov**2


def sample_changes(cov: Floats) -> Floats:
    """Return independent errors of one standard deviation, as (p(p + 1)/2, p, p), that add up to that of x·xᵀ."""
    first, second = np.tril_indices(len(cov))
    root = np.linalg.cholesky(cov).T
    products = root[first, :, None] * root[second, None, :]
    return (products + products.mT) / np.where(first == second, np.sqrt(2), 1)[:, None, None]


class Linearised:
    """How the estimates of one low-rank model respond to the error of the sample. They are on the correlations' scale.

    Args:
        cov: The fitted covariance, as (p, p).
        loadings: As (p, k), rotated so that Lᵀ·cov⁻¹·L is diagonal. A diagonal model has k = 0.
        shares_noise: Whether the columns have one noise variance.
    """

    def __init__(self, cov: Floats, loadings: Floats, shares_noise: bool) -> None:
        self.sd, self.correlation = standardized(cov)
        self.loadings = loadings / self.sd[:, None]
        self.shares_noise = shares_noise
        self.precision = np.linalg.inv(self.correlation)
        weights = self.precision @ self.loadings
        self.shares = (self.loadings * weights).sum(axis=0)  # of each factor's variance that a row reveals
        self.dual = weights / np.where(self.shares > 0, self.shares, np.inf)  # dualᵀ·loadings is the identity
        self.residual = self.correlation - self.loadings @ self.dual.T @ self.correlation  # once the factors are out

    @cached_property
    def noise_changes(self) -> Floats:
        """Independent errors of the noise variances, of one standard deviation each, as (errors, p)."""
        information = (self.precision - self.dual * self.shares @ self.dual.T) ** 2 / 2
        if self.shares_noise:
            direction = 1 / self.sd**2
            return direction[None] / np.sqrt(direction @ information @ direction)
        scale, curvatures, axes = scaled_eigh(information)
        return (axes / np.sqrt(np.maximum(curvatures, np.finfo(float).eps))).T / scale

    @cached_property
    def _gaps(self) -> Floats:
        """The differences of the factors' shares, as (k, k), with NaN on the diagonal and for ties."""
        gaps = self.shares[:, None] - self.shares
        return np.where(abs(gaps) > TIED, gaps, np.nan)

    def _mixing(self, turning: Floats) -> Floats:
        """Return what multiplies each entry of dualᵀ·change·dual, for it to say how the factors mix."""
        return np.where(np.eye(len(self.shares), dtype=bool), 0.5, turning / self._gaps)

    @cached_property
    def _mixing_by_sample(self) -> Floats:
        return self._mixing((self.shares[:, None] - 1) * self.shares)

    @cached_property
    def _by_noise(self) -> tuple[Floats, Floats]:
        """For each of the `noise_changes`: the G (p, k) by which cov moves dΨ + G·Lᵀ + L·Gᵀ, and how L moves."""
        direct = self.noise_changes[..., None] * self.dual
        inner = self.dual.T @ direct
        mixing = self._mixing(-self.shares * np.ones((len(self.shares), 1)))
        return self.loadings @ inner / 2 - direct, self.loadings @ (inner * (1 - mixing)) - direct

    def noise_variances(self) -> Floats:
        """Return the variance of each column's noise, as (p,), in the columns' units."""
        return (self.noise_changes**2).sum(axis=0) * self.sd**4

    def loading_variances(self) -> Floats:
        """Return the variance of each loading, as (p, k), in the columns' units."""
        of_inner = entry_variances(np.diag(1 / self.shares))
        by_sample = np.outer(self.residual.diagonal(), 1 / self.shares)
        by_sample += self.loadings**2 @ (self._mixing_by_sample**2 * of_inner)
        return (by_sample + (self._by_noise[1] ** 2).sum(axis=0)) * self.sd[:, None] ** 2

    def cov_variances(self) -> Floats:
        """Return the variance of each entry of the covariance, as (p, p), in the columns' units."""
        moves, loadings = self._by_noise[0], self.loadings
        half = np.zeros(self.correlation.shape)
        for first, second in np.ndindex(loadings.shape[1], loadings.shape[1]):
            products = np.ascontiguousarray(moves[..., first]).T @ np.ascontiguousarray(moves[..., second])
            half += np.outer(products.diagonal(), loadings[:, first] * loadings[:, second])
            half += products * np.outer(loadings[:, second], loadings[:, first])
        by_noise = half + half.T
        np.fill_diagonal(by_noise, ((self.noise_changes + 2 * (moves * loadings).sum(axis=2)) ** 2).sum(axis=0))
        by_sample = entry_variances(self.correlation) - entry_variances(self.residual)
        return np.maximum(by_sample + by_noise, 0) * np.outer(self.sd, self.sd) ** 2

    def changes(self) -> dict[str, Floats]:
        """Return independent errors of cov, loadings and noise, each with a first axis of about p²/2 errors."""
        sample = sample_changes(self.correlation)
        outside = np.eye(len(self.sd)) - self.loadings @ self.dual.T
        inner = self.dual.T @ sample @ self.dual
        moves, loadings_by_noise = self._by_noise
        half = moves @ self.loadings.T
        cov = [sample - outside @ sample @ outside.T, diagonal_matrix(self.noise_changes) + half + half.mT]
        loadings = [outside @ sample @ self.dual + self.loadings @ (inner * self._mixing_by_sample), loadings_by_noise]
        noise = [np.zeros((len(sample), len(self.sd))), self.noise_changes]
        return {
            "cov": np.concatenate(cov) * np.outer(self.sd, self.sd),
            "loadings": np.concatenate(loadings) * self.sd[:, None],
            "noise": np.concatenate(noise) * self.sd**2,
        }
