"""The joint conjugate priors of a Gaussian."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.families.calls import floats
from thetahat.families.domains import ABOVE_ZERO, is_covariance
from thetahat.families.labelled import entries_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.labelled import Labelled
    from thetahat.typing import Floats


@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """The prior variance ~ inverse_gamma(shape, scale), and given that, mean ~ normal(mean, √(variance/kappa)).

    Args:
        mean: The centre. In a regression it is the coefficients': one number or a vector.
        kappa: The mean's precision relative to the noise's. In a regression: one number, a vector or a matrix.
        shape, scale: The parameters of the variance's inverse gamma.

    Example:
        >>> import thetahat as th
        >>> prior = th.normal_inverse_gamma(mean=0, kappa=1, shape=2, scale=2)
        >>> round(th.posterior([1.0, 2.0, 3.0], prior=prior).mean["mean"], 6)
        1.5
    """

    mean: ArrayLike
    kappa: ArrayLike
    shape: float
    scale: float

    def __post_init__(self) -> None:
        kappa = floats(self.kappa)
        is_precision = is_covariance(kappa) if kappa.ndim == 2 else ABOVE_ZERO.contains(kappa).all()
        is_variance_prior = ABOVE_ZERO.contains(floats([self.shape, self.scale])).all()
        if not (np.isfinite(floats(self.mean)).all() and is_precision and is_variance_prior):
            raise DataError("normal_inverse_gamma needs a finite mean, and positive kappa, shape and scale.")

    def for_size(self, k: int) -> tuple[Floats, Floats]:
        """Return the mean (k,) and the relative precision (k, k) of k coefficients."""
        mean, kappa = floats(self.mean), floats(self.kappa)
        if not {*mean.shape, *kappa.shape} <= {k}:
            raise DataError(
                f"The mean and kappa of normal_inverse_gamma must each be one number, or fit {k} coefficients."
            )
        return mean + np.zeros(k), kappa if kappa.ndim == 2 else kappa * np.eye(k)

    def __repr__(self) -> str:
        shown = (
            f"{name}={np.array2string(floats(value), precision=6, separator=', ')}"
            for name, value in vars(self).items()
        )
        return f"normal_inverse_gamma({', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """The prior cov ~ inverse Wishart(df, scale), and given that, mean ~ multivariate_normal(mean, cov/kappa).

    Args:
        mean: The centre, with one entry for each of the p columns. A dict or Series names them.
        kappa: The number of rows that the centre is worth.
        df: The degrees of freedom, above p − 1.
        scale: A positive definite p × p matrix.

    Example:
        >>> import thetahat as th
        >>> th.normal_inverse_wishart([0, 0], kappa=1, df=4, scale=[[1, 0], [0, 1]])
        normal_inverse_wishart(mean=[0.0, 0.0], kappa=1, df=4, scale=…)
    """

    mean: Labelled
    kappa: float
    df: float
    scale: ArrayLike

    def __post_init__(self) -> None:
        mean, scale = entries_of(self.mean), floats(self.scale)
        arrays_agree = is_covariance(scale) and mean.shape == scale.shape[:1] and np.isfinite(mean).all()
        if not (arrays_agree and self.kappa > 0 and self.df > len(mean) - 1):
            raise DataError(
                "normal_inverse_wishart needs p means, a positive kappa, df above p − 1, "
                "and a positive definite p × p scale."
            )

    def __repr__(self) -> str:
        mean = entries_of(self.mean).tolist()
        return f"normal_inverse_wishart(mean={mean}, kappa={self.kappa:g}, df={self.df:g}, scale=…)"


JointPrior = NormalInverseGamma | NormalInverseWishart
JOINT: dict[str, type[JointPrior]] = {
    "normal_inverse_gamma": NormalInverseGamma,
    "normal_inverse_wishart": NormalInverseWishart,
}
