"""The joint conjugate priors of a Gaussian."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.families.distribution import floats
from thetahat.families.labelled import entries_of
from thetahat.families.vector import is_covariance


@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """variance ~ inverse_gamma(shape, scale), and given that, mean ~ normal(mean, √(variance/kappa)).

    In a regression `mean` is the coefficients', one number or a vector, and `kappa` their precision relative to the
    noise's: one number, a vector or a matrix.
    """

    mean: Any
    kappa: Any
    shape: float
    scale: float

    def __post_init__(self) -> None:
        kappa, spread = floats(self.kappa), floats([self.shape, self.scale])
        is_precision = is_covariance(kappa) if kappa.ndim == 2 else np.all((kappa > 0) & (kappa < np.inf))
        if not (np.isfinite(floats(self.mean)).all() and is_precision and np.all((spread > 0) & (spread < np.inf))):
            raise DataError("normal_inverse_gamma needs a finite mean, and positive kappa, shape and scale.")

    def for_size(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the relative precision of k coefficients."""
        mean, kappa = floats(self.mean), floats(self.kappa)
        if not {*mean.shape, *kappa.shape} <= {k}:
            raise DataError(
                f"The mean and kappa of normal_inverse_gamma must each be one number, or fit {k} coefficients."
            )
        return mean + np.zeros(k), kappa if kappa.ndim == 2 else kappa * np.eye(k)

    def __repr__(self) -> str:
        shown = (np.array2string(floats(value), precision=6, separator=", ") for value in vars(self).values())
        return f"normal_inverse_gamma({', '.join(map('{}={}'.format, vars(self), shown))})"


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """cov ~ inverse Wishart(df, scale), and given that, mean ~ multivariate_normal(mean, cov/kappa)."""

    mean: Any
    kappa: float
    df: float
    scale: Any

    def __post_init__(self) -> None:
        mean, scale = entries_of(self.mean), floats(self.scale)
        if not (
            is_covariance(scale)
            and mean.shape == scale.shape[:1]
            and np.isfinite(mean).all()
            and self.kappa > 0
            and self.df > len(mean) - 1
        ):
            raise DataError(
                "normal_inverse_wishart needs p means, a positive kappa, df above p − 1, "
                "and a positive definite p × p scale."
            )

    def __repr__(self) -> str:
        mean = entries_of(self.mean).tolist()
        return f"normal_inverse_wishart(mean={mean}, kappa={self.kappa:g}, df={self.df:g}, scale=…)"


JOINT = {"normal_inverse_gamma": NormalInverseGamma, "normal_inverse_wishart": NormalInverseWishart}
