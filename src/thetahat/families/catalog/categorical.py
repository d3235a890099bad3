"""A choice among labels. `p` is a dict from label to probability, or a vector for the labels 0, 1, …"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.families.calls import public_call
from thetahat.families.distribution import Distribution
from thetahat.families.domains import COUNTS, SIMPLEX
from thetahat.families.numerics import LogTails, along_first_axis
from thetahat.families.traits import Response
from thetahat.families.vector import VectorFamily
from thetahat.typing import Floats, Label, Numbers

SLACK = 1e-12  # probabilities that differ by less count as equal


class Categorical(Distribution):
    """A distribution of labels. Tails follow the order of `levels`, and moments need the labels to be numbers.

    Attributes:
        levels: The labels.
        p: Their probabilities, as (*shape, levels).
    """

    discrete = True

    def __init__(self, params: dict[str, Numbers], levels: Sequence[Label] | None) -> None:
        self.params = params
        self.p = np.asarray(params["p"])
        self.shape = self.p.shape[:-1]
        self.levels = np.arange(self.p.shape[-1]) if levels is None else np.asarray(levels)

    @property
    def _is_numeric(self) -> bool:
        return self.levels.dtype.kind in "biuf"

    def _numbers(self) -> Floats:
        if not self._is_numeric:
            raise DataError("The labels of this categorical are not numbers")
        return self.levels.astype(float)

    def _values(self, x: ArrayLike) -> Floats:
        """Return numbers as they are, and other labels as their positions, or −1 if they are unknown."""
        if self._is_numeric:
            return super()._values(x)
        positions = {level: position for position, level in enumerate(self.levels.tolist())}
        return np.vectorize(lambda label: positions.get(label, -1), otypes=[float])(np.asarray(x, object))

    def _log_probability(self, relation: np.ufunc, x: Floats) -> Floats:
        """Return the log probability of the levels that stand in this relation to x."""
        places = self._numbers() if self._is_numeric else np.arange(len(self.levels))
        probability = (self.p * relation(places, x[..., None])).sum(axis=-1)
        return np.where(np.isnan(x), np.nan, np.log(probability))

    def log_density(self, x: Floats) -> Floats:
        return self._log_probability(np.equal, x)

    def log_tails(self, x: Floats) -> LogTails:
        return self._log_probability(np.less_equal, x), self._log_probability(np.greater, x)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        return self._numbers().min(), self._numbers().max()

    def inverse_cdf(self, p: Floats) -> np.ndarray:
        order = np.argsort(self.levels) if self._is_numeric else np.arange(len(self.levels))
        cumulative = np.cumsum(self.p[..., order], axis=-1)
        levels_below = (cumulative < np.maximum(p[..., None] - SLACK, 1e-300)).sum(axis=-1)
        return np.asarray(self.levels[order[np.minimum(levels_below, len(order) - 1)]])

    def expectation(self, function: Callable[[Floats], Floats]) -> Floats:
        values = function(along_first_axis(self._numbers(), self.shape))
        return (values * np.moveaxis(self.p, -1, 0)).sum(axis=0)

    @public_call
    def pvalue(self, x: ArrayLike) -> Numbers:
        """Return the probability of a label that is at most as likely as x."""
        own = np.exp(self.log_density(self._values(x)))
        is_as_rare = self.p <= own[..., None] * (1 + SLACK)
        return (self.p * is_as_rare).sum(axis=-1)

    def to_scipy(self) -> Any:
        return scipy.stats.rv_discrete(values=(self._numbers(), self.p))

    def __repr__(self) -> str:
        shown = self.p if self.shape else dict(zip(self.levels.tolist(), self.p.tolist(), strict=True))
        return f"categorical(p={shown})"


categorical = VectorFamily(
    "categorical",
    {"p": SIMPLEX},
    COUNTS,
    member=Categorical,
    response=Response.LABELS,
    single_peak=True,
    is_saturated=True,
    has_sufficient_statistics=True,
)
