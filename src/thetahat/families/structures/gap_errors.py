"""The large-sample errors of a low-rank covariance that was fitted to rows with missing cells.

Each pattern of seen cells adds its own expected information on the loadings and the noise. As in `sampling`, all the
variances are those of one row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.families.structures.base import diagonal_matrix, standardized
from thetahat.families.structures.sampling import TIED
from thetahat.typing import Bools, Floats

CELLS = 2**21  # of the patterns' precision matrices, at a time
MOST_WORK = 2e10  # multiplications


class Gaps(NamedTuple):
    """Which cells one group's rows have."""

    patterns: Bools  # (patterns, p)
    shares: Floats  # of the rows, for each pattern
    pair_shares: Floats  # (p, p): of the rows that have both columns

    def is_affordable(self, factors: int) -> bool:
        """Return whether `LinearisedWithGaps` takes no more than seconds."""
        count, width = self.patterns.shape
        return count * width**2 * (width + factors**2) + (width * (factors + 1)) ** 3 <= MOST_WORK


class LinearisedWithGaps:
    """The twin of `sampling.Linearised`, with its arguments and its methods, for rows that have these `gaps`."""

    def __init__(self, cov: Floats, loadings: Floats, shares_noise: bool, gaps: Gaps) -> None:
        self.sd, correlation = standardized(cov)
        self.loadings = loadings / self.sd[:, None]
        width, factors = loadings.shape
        of_mean, information = _information(correlation, self.loadings, gaps)
        self.mean_cov = np.linalg.inv(of_mean) * np.outer(self.sd, self.sd)

        directions = np.eye(len(information))  # in which the loadings, and then the noise variances, can move
        if shares_noise:
            together = np.append(np.zeros(loadings.size), 1 / self.sd**2)
            directions = np.column_stack([directions[:, : loadings.size], together])
        information = directions.T @ information @ directions
        scale = np.sqrt(np.maximum(information.diagonal(), np.finfo(float).eps))
        curvatures, axes = np.linalg.eigh(information / np.outer(scale, scale))
        rotations = factors * (factors - 1) // 2  # which the likelihood does not feel
        errors = (axes / np.sqrt(np.maximum(curvatures, np.finfo(float).eps))).T[rotations:] / scale @ directions.T

        self.noise_changes = errors[:, loadings.size :]
        self.loading_changes = self._turned_back(errors[:, : loadings.size].reshape(-1, width, factors), correlation)

    def _turned_back(self, changes: Floats, correlation: Floats) -> Floats:
        """Return changes of the loadings (errors, p, k), with the rotation that keeps Lᵀ·cov⁻¹·L diagonal."""
        weights = np.linalg.solve(correlation, self.loadings)
        shares = (self.loadings * weights).sum(axis=0)
        half = weights.T @ changes * (1 - shares)
        drift = half + half.mT - (weights.T * self.noise_changes[:, None]) @ weights
        differences = shares[:, None] - shares
        return changes - self.loadings @ (drift / np.where(abs(differences) > TIED, differences, np.inf))

    def noise_variances(self) -> Floats:
        """Return the variance of each column's noise, as (p,)."""
        return (self.noise_changes**2).sum(axis=0) * self.sd**4

    def loading_variances(self) -> Floats:
        """Return the variance of each loading, as (p, k)."""
        return (self.loading_changes**2).sum(axis=0) * self.sd[:, None] ** 2

    def cov_variances(self) -> Floats:
        """Return the variance of each entry of the covariance, as (p, p)."""
        count, width = self.noise_changes.shape
        parts = np.array_split(np.arange(count), 1 + count * width**2 // CELLS)
        return np.asarray(sum((self._cov_changes(part) ** 2).sum(axis=0) for part in parts))

    def changes(self) -> dict[str, Floats]:
        """Return independent errors of cov, loadings and noise."""
        return {
            "cov": self._cov_changes(slice(None)),
            "loadings": self.loading_changes * self.sd[:, None],
            "noise": self.noise_changes * self.sd**2,
        }

    def _cov_changes(self, errors: np.ndarray | slice) -> Floats:
        half = self.loading_changes[errors] @ self.loadings.T
        return (half + half.mT + diagonal_matrix(self.noise_changes[errors])) * np.outer(self.sd, self.sd)


def _information(correlation: Floats, loadings: Floats, gaps: Gaps) -> tuple[Floats, Floats]:
    """Return the expected information on the mean, and that on the loadings, row by row, and each column's noise."""
    (width, factors), size = loadings.shape, loadings.size
    of_mean, information = np.zeros((width, width)), np.zeros((size + width, size + width))
    count = len(gaps.shares)
    for some in np.array_split(np.arange(count), min(count, 1 + count * width**2 // CELLS)):
        is_pair_seen = gaps.patterns[some, None] & gaps.patterns[some, :, None]
        precision = np.linalg.inv(np.where(is_pair_seen, correlation, np.eye(width))) * is_pair_seen
        weighted, weights = precision * gaps.shares[some, None, None], precision @ loadings
        of_loadings = np.tensordot(weighted, loadings.T @ weights, (0, 0)).transpose(0, 2, 1, 3)
        of_loadings += np.tensordot(weighted @ loadings, weights, (0, 0)).transpose(0, 3, 2, 1)
        mixed = np.einsum("gij,gja->iaj", weighted, weights).reshape(width * factors, width)
        of_noise = (weighted * precision).sum(axis=0) / 2
        of_mean += weighted.sum(axis=0)
        information += np.block([[of_loadings.reshape(size, size), mixed], [mixed.T, of_noise]])
    return of_mean, information
