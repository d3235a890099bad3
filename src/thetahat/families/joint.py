"""The joint conjugate priors of a Gaussian."""

from __future__ import annotations

from collections.abc import Mapping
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
    from thetahat.typing import Floats, Numbers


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
        is_variance_prior = ABOVE_ZERO.contains(floats([self.shape, self.scale])).all()
        if not (np.isfinite(floats(self.mean)).all() and _is_precision(self.kappa) and is_variance_prior):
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
        mean: The centre, with one entry for each of the p columns. A dict or Series names them. In a regression on k
            terms it is the intercepts', with 0 for the rest; or a k × p matrix; or a dict of each response's k.
        kappa: The number of rows that the centre is worth. In a regression: one number, a vector or a k × k matrix.
        df: The degrees of freedom, above p − 1.
        scale: A positive definite p × p matrix.

    Example:
        >>> import thetahat as th
        >>> th.normal_inverse_wishart([0, 0], kappa=1, df=4, scale=[[1, 0], [0, 1]])
        normal_inverse_wishart(mean=[0.0, 0.0], kappa=1, df=4, scale=…)
    """

    mean: Labelled
    kappa: Numbers
    df: float
    scale: ArrayLike

    def __post_init__(self) -> None:
        mean, scale = self.centre, floats(self.scale)
        arrays_agree = is_covariance(scale) and mean.ndim <= 2 and mean.shape[-1:] == scale.shape[:1]
        if not (arrays_agree and np.isfinite(mean).all() and _is_precision(self.kappa) and self.df > len(scale) - 1):
            raise DataError(
                "normal_inverse_wishart needs p means, a positive kappa, df above p − 1, "
                "and a positive definite p × p scale."
            )

    @property
    def centre(self) -> Floats:
        """The `mean` as an array, whose last axis is the columns'."""
        return entries_of(self.mean).T if isinstance(self.mean, Mapping) else entries_of(self.mean)

    def for_terms(self, k: int, unity: list[int]) -> tuple[Floats, Floats]:
        """Return the mean (k, p) and the relative precision (k, k) of k terms. Those at `unity` add up to 1."""
        mean, kappa = self.centre, floats(self.kappa)
        if not {*mean.shape[:-1], *kappa.shape} <= {k} or (mean.ndim == 1 and mean.any() and not unity):
            raise DataError(f"The mean and kappa of normal_inverse_wishart must fit the formula's {k} terms.")
        if mean.ndim == 1:
            mean = np.isin(np.arange(k), unity)[:, None] * mean
        return mean, kappa if kappa.ndim == 2 else kappa * np.eye(k)

    def __repr__(self) -> str:
        kappa = "…" if np.ndim(self.kappa) else f"{self.kappa:g}"
        mean = np.vectorize(lambda value: float(f"{value:.6g}"))(self.centre).tolist()
        return f"normal_inverse_wishart(mean={mean}, kappa={kappa}, df={self.df:g}, scale=…)"


def _is_precision(given: ArrayLike) -> bool:
    kappa = floats(given)
    return bool(is_covariance(kappa) if kappa.ndim == 2 else kappa.ndim < 2 and ABOVE_ZERO.contains(kappa).all())


JointPrior = NormalInverseGamma | NormalInverseWishart
JOINT: dict[str, type[JointPrior]] = {
    "normal_inverse_gamma": NormalInverseGamma,
    "normal_inverse_wishart": NormalInverseWishart,
}
