"""The Dirichlet distribution of shares that sum to 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.families.calls import public_call, sample_shape
from thetahat.families.domains import POSITIVE_VECTOR, SUM_TOLERANCE, UNIT_INTERVAL
from thetahat.families.kl import log_normaliser
from thetahat.families.multivariate import Multivariate
from thetahat.families.vector import VectorFamily
from thetahat.typing import Bools, Data, Floats, Label, Numbers, Seed

PVALUE_DRAWS = 20_000


class Dirichlet(Multivariate):
    """A Dirichlet distribution, whose shapes `alpha` are (*shape, width)."""

    def __init__(self, params: dict[str, Numbers], columns: Sequence[Label] | None) -> None:
        self.alpha = np.asarray(params["alpha"])
        self.shape = self.alpha.shape[:-1]
        super().__init__("dirichlet", params, columns, self.alpha.shape[-1])

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        rows = self.as_rows(x)
        is_outside = (rows < 0).any(axis=-1) | _has_wrong_sum(rows)
        log_density = log_normaliser(self.alpha) + scipy.special.xlogy(self.alpha - 1, rows).sum(axis=-1)
        return np.where(is_outside, -np.inf, log_density)

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a row of lower density in log-ratio coordinates, from 20,000 draws."""
        alpha, rows = np.broadcast_arrays(self.alpha, self.as_rows(x))
        log_density = (alpha * np.log(rows)).sum(axis=-1)  # up to a constant
        tail = np.full(rows.shape[:-1], np.nan)
        for distinct in np.unique(self.alpha.reshape(-1, self.width), axis=0):
            draws = Dirichlet({"alpha": distinct}, None).sample(PVALUE_DRAWS, seed=0)
            rank = np.searchsorted(np.sort(np.log(draws) @ distinct), log_density)
            tail = np.where((alpha == distinct).all(axis=-1), (rank + 1) / (PVALUE_DRAWS + 1), tail)
        return np.select([_has_wrong_sum(rows), np.isnan(log_density)], [0.0, np.nan], tail)

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        rng = np.random.default_rng(seed)
        shape = sample_shape(size, self.alpha.shape)
        # A gamma of shape α is one of shape α + 1 times U^(1/α), whose logarithm cannot underflow.
        log_gamma = np.log(rng.standard_gamma(self.alpha + 1, shape)) - rng.standard_exponential(shape) / self.alpha
        return scipy.special.softmax(log_gamma, axis=-1)

    def mean(self) -> Floats:
        return self.alpha / self.alpha.sum(axis=-1, keepdims=True)

    def variance(self) -> Floats:
        mean = self.mean()[..., None]
        return mean * (np.eye(self.width) - mean.mT) / (self.alpha.sum(axis=-1)[..., None, None] + 1)

    def to_scipy(self) -> Any:
        return scipy.stats.dirichlet(self.alpha)


def _has_wrong_sum(rows: Floats) -> Bools:
    return abs(rows.sum(axis=-1) - 1) > SUM_TOLERANCE


dirichlet = VectorFamily(
    "dirichlet",
    {"alpha": POSITIVE_VECTOR},
    UNIT_INTERVAL,
    member=Dirichlet,
    single_peak=True,
    on_simplex=True,
    has_sufficient_statistics=True,
)
