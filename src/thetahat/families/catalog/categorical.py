"""A choice among labels. `p` is a dict from label to probability, or a vector for the labels 0, 1, …"""

from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.distribution import Distribution, public_call
from thetahat.families.domains import COUNTS, SIMPLEX
from thetahat.families.traits import Response
from thetahat.families.vector import VectorFamily


class Categorical(Distribution):
    """Tails follow the order of `levels`. Moments need the labels to be numbers."""

    discrete = True

    def __init__(self, params: dict[str, Any], levels: Any) -> None:
        self.params, self._p, self.shape = params, params["p"], params["p"].shape[:-1]
        self.levels = np.arange(self._p.shape[-1]) if levels is None else np.asarray(levels)

    def _numbers(self) -> np.ndarray:
        if self.levels.dtype.kind not in "biuf":
            raise DataError("The labels of this categorical are not numbers")
        return self.levels.astype(float)

    def _argument(self, x: Any) -> np.ndarray:
        """Numbers stay themselves. Other labels become their positions, or −1."""
        if self.levels.dtype.kind in "biuf":
            return super()._argument(x)
        positions = {level: position for position, level in enumerate(self.levels.tolist())}
        return np.vectorize(lambda label: positions.get(label, -1), otypes=[float])(np.asarray(x, object))

    def _log_share(self, relation: np.ufunc, x: np.ndarray) -> np.ndarray:
        places = self._numbers() if self.levels.dtype.kind in "biuf" else np.arange(len(self.levels))
        return np.where(np.isnan(x), np.nan, np.log((self._p * relation(places, x[..., None])).sum(axis=-1)))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._log_share(np.equal, x)

    def log_tails(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._log_share(np.less_equal, x), self._log_share(np.greater, x)

    def support_ends(self) -> tuple[Any, Any]:
        return self._numbers().min(), self._numbers().max()

    def inverse_cdf(self, p: np.ndarray) -> np.ndarray:
        order = np.argsort(self.levels) if self.levels.dtype.kind in "biuf" else np.arange(len(self.levels))
        below = (np.cumsum(self._p[..., order], axis=-1) < np.maximum(p[..., None] - 1e-12, 1e-300)).sum(axis=-1)
        return np.asarray(self.levels[order[np.minimum(below, len(order) - 1)]])

    def _expect(self, f: Any) -> np.ndarray:
        return (f(self._numbers().reshape(-1, *[1] * len(self.shape))) * np.moveaxis(self._p, -1, 0)).sum(axis=0)

    @public_call
    def pvalue(self, x: Any) -> Any:
        """The probability of a label at most as likely."""
        return (self._p * (self._p <= np.exp(self.log_density(self._argument(x)))[..., None] * (1 + 1e-12))).sum(
            axis=-1
        )

    def to_scipy(self) -> Any:
        return scipy.stats.rv_discrete(values=(self._numbers(), self._p))

    def __repr__(self) -> str:
        shown = self._p if self.shape else dict(zip(self.levels.tolist(), self._p.tolist(), strict=True))
        return f"categorical(p={shown})"


categorical = VectorFamily(
    "categorical",
    {"p": SIMPLEX},
    COUNTS,
    Categorical,
    response=Response.LABELS,
    single_peak=True,
    is_saturated=True,
    has_sufficient_statistics=True,
)
