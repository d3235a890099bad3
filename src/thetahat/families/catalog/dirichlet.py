"""The Dirichlet distribution of shares that sum to 1."""

from typing import Any

import numpy as np
import scipy

from thetahat.families.distribution import draws, public_call
from thetahat.families.domains import POSITIVE_VECTOR, UNIT_INTERVAL
from thetahat.families.vector import Multivariate, VectorFamily

SUM_TOLERANCE = 1e-5  # allows shares saved in single precision or to six decimals


def log_normaliser(alpha: np.ndarray) -> np.ndarray:
    return scipy.special.gammaln(alpha.sum(axis=-1)) - scipy.special.gammaln(alpha).sum(axis=-1)


class Dirichlet(Multivariate):
    def __init__(self, params: dict[str, Any], columns: Any) -> None:
        self._alpha, self.shape = params["alpha"], params["alpha"].shape[:-1]
        super().__init__("dirichlet", params, columns, self._alpha.shape[-1])

    @public_call
    def logpdf(self, x: Any) -> Any:
        x = self.as_rows(x)
        outside = (x < 0).any(axis=-1) | (abs(x.sum(axis=-1) - 1) > SUM_TOLERANCE)
        return np.where(outside, -np.inf, log_normaliser(self._alpha) + scipy.special.xlogy(self._alpha - 1, x).sum(-1))

    @public_call
    def pvalue(self, x: Any) -> Any:
        """The probability of a row of lower density in log-ratio coordinates, from 20,000 draws."""
        alpha, x = np.broadcast_arrays(self._alpha, self.as_rows(x))
        heights, tail = (alpha * np.log(x)).sum(axis=-1), np.full(x.shape[:-1], np.nan)
        for own in np.unique(self._alpha.reshape(-1, self.width), axis=0):
            drawn = np.sort(np.log(Dirichlet({"alpha": own}, None).sample(20_000, seed=0)) @ own)
            tail = np.where((alpha == own).all(axis=-1), (np.searchsorted(drawn, heights) + 1) / 20_001, tail)
        return np.where(abs(x.sum(axis=-1) - 1) > SUM_TOLERANCE, 0.0, np.where(np.isnan(heights), np.nan, tail))[()]

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        rng, size = np.random.default_rng(seed), draws(size, self._alpha.shape)
        log_gamma = np.log(rng.standard_gamma(self._alpha + 1, size)) - rng.standard_exponential(size) / self._alpha
        return scipy.special.softmax(log_gamma, axis=-1)

    def mean(self) -> np.ndarray:
        return self._alpha / self._alpha.sum(axis=-1, keepdims=True)

    def variance(self) -> np.ndarray:
        """The covariance matrix."""
        mean = self.mean()[..., None]
        return mean * (np.eye(self.width) - mean.mT) / (self._alpha.sum(axis=-1)[..., None, None] + 1)

    def to_scipy(self) -> Any:
        return scipy.stats.dirichlet(self._alpha)


dirichlet = VectorFamily(
    "dirichlet",
    {"alpha": POSITIVE_VECTOR},
    UNIT_INTERVAL,
    Dirichlet,
    single_peak=True,
    on_simplex=True,
    has_sufficient_statistics=True,
)
