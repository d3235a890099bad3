"""The covariance structures. Those that need a search import it when they are first fitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError
from thetahat.families.structures.base import Structure, Structured, diagonal_matrix, with_positive_sums
from thetahat.typing import Floats, Numbers


@dataclass(frozen=True)
class Full(Structure):
    """Any covariance matrix."""

    name = "full"
    has_any_correlations = True

    def rows_spent(self, width: int) -> float:
        return width + 2

    def degrees_of_freedom(self, width: int) -> int:
        return width * (width + 1) // 2

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        return Structured(mean_square, self.degrees_of_freedom(mean_square.shape[-1]))


@dataclass(frozen=True)
class Diagonal(Structure):
    """Independent columns, each with its own variance."""

    name = "diagonal"

    def degrees_of_freedom(self, width: int) -> int:
        return width

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        return Structured(diagonal_matrix(mean_square.diagonal(axis1=-2, axis2=-1)), mean_square.shape[-1])


@dataclass(frozen=True)
class Spherical(Structure):
    """Independent columns with one variance."""

    name = "spherical"
    shares_noise = True

    def degrees_of_freedom(self, width: int) -> int:
        return 1

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        variance = mean_square.diagonal(axis1=-2, axis2=-1).mean(axis=-1)
        return Structured(variance[..., None, None] * np.eye(mean_square.shape[-1]), 1)


@dataclass(frozen=True)
class LowRank(Structure):
    """A few common factors and independent noise: cov = loadings·loadingsᵀ + diag(noise)."""

    rank: int  # the number of factors
    extras = ("loadings", "noise")

    def __str__(self) -> str:
        return f"{self.name}({self.rank})"

    @property
    def factors(self) -> int:
        return self.rank

    def extra_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"loadings": (width, self.rank), "noise": () if self.shares_noise else (width,)}

    def check(self, width: int) -> None:
        most = width * (width + 1) // 2
        allowed = [k for k in range(1, min(width, self.rank + 1)) if type(self)(k).degrees_of_freedom(width) <= most]
        if self.rank not in allowed:
            advice = f"Use at most {self.name}({allowed[-1]})" if allowed else 'Use "diagonal"'
            raise DataError(
                f'structure {self} has more factors than {width} column(s) can determine. {advice}, or "full".'
            )

    def free_loadings(self, width: int) -> int:
        """Return the number of loadings, less the rotations of the factors that leave the covariance as it is."""
        return width * self.rank - self.rank * (self.rank - 1) // 2


@dataclass(frozen=True)
class PrincipalComponents(LowRank):
    """Probabilistic PCA, whose columns share one noise variance (Tipping and Bishop, 1999)."""

    name = "pca"
    shares_noise = True

    def degrees_of_freedom(self, width: int) -> int:
        return self.free_loadings(width) + 1

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        width = mean_square.shape[-1]
        variances, axes = np.linalg.eigh(np.nan_to_num(mean_square, posinf=0, neginf=0))
        variances, axes = variances[..., ::-1], axes[..., ::-1]
        noise = np.maximum(variances[..., self.rank :].mean(axis=-1), 0)
        signal = np.maximum(variances[..., : self.rank] - noise[..., None], 0)
        loadings = with_positive_sums(axes[..., : self.rank] * np.sqrt(signal)[..., None, :])
        cov = loadings @ loadings.mT + noise[..., None, None] * np.eye(width)
        return Structured(cov, self.degrees_of_freedom(width), {"loadings": loadings, "noise": noise})


@dataclass(frozen=True)
class Factors(LowRank):
    """Factor analysis, in which each column has its own noise variance."""

    name = "factor"

    def degrees_of_freedom(self, width: int) -> int:
        return self.free_loadings(width) + width

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        from thetahat.families.structures.factor_analysis import fit_factors

        loadings, noise, is_settled = fit_factors(mean_square, self.rank, start.extras["noise"] if start else None)
        cov = loadings @ loadings.mT + diagonal_matrix(noise)
        free = self.degrees_of_freedom(mean_square.shape[-1])
        return Structured(cov, free, {"loadings": loadings, "noise": noise}, (noise == 0).any(axis=-1), is_settled)


@dataclass(frozen=True)
class Shrunk(Structure):
    """The sample's correlations, with their eigenvalues drawn together as far as held-out rows show that they need."""

    name = "shrunk"
    has_any_correlations = True
    is_maximum_likelihood = False

    def degrees_of_freedom(self, width: int) -> int:
        return width * (width + 1) // 2

    def fit(self, mean_square: Floats, dof: Numbers, start: Structured | None = None) -> Structured:
        from thetahat.families.structures.shrinkage import shrink

        shape = mean_square.shape[:-2]
        cov, free = np.empty(mean_square.shape), np.empty(shape)
        for index in np.ndindex(shape):
            own_dof = float(np.broadcast_to(dof, shape)[index])
            cov[index], free[index] = shrink(mean_square[index], own_dof, is_refit=start is not None)
        return Structured(cov, free)


FULL = Full()
