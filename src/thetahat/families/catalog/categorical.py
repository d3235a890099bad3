"""A choice among labels. `p` is a dict from label to probability, or a vector for the labels 0, 1, …

With a formula it is softmax regression: each label but the first has a predictor, its log odds against the first.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.families.bound import BoundFamily, positions_of, rough_shares
from thetahat.families.calls import public_call
from thetahat.families.declaration import Guess
from thetahat.families.distribution import Distribution, Index
from thetahat.families.domains import COUNTS, REAL, SIMPLEX
from thetahat.families.numerics import LogTails, along_first_axis
from thetahat.families.sketch import Sketch
from thetahat.families.traits import Response
from thetahat.families.vector import VectorFamily
from thetahat.kernels import math as m
from thetahat.kernels.expr import ZERO, Expr, apply
from thetahat.typing import Floats, Label, Numbers

if TYPE_CHECKING:
    import pandas as pd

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

    def __getitem__(self, index: Index) -> "Categorical":
        entries = index if isinstance(index, tuple) else (index,)
        return type(self)({"p": self.p[(*entries, slice(None))]}, self.levels.tolist())

    def of_positions(self) -> "Categorical":
        return Categorical(self.params, None)

    @property
    def is_on_number_line(self) -> bool:
        """Whether the labels are numbers, and are compared as such."""
        return self.levels.dtype.kind in "biuf"

    def _numbers(self) -> Floats:
        if not self.is_on_number_line:
            raise DataError("The labels of this categorical are not numbers")
        return self.levels.astype(float)

    def _values(self, x: ArrayLike) -> Floats:
        """Return numbers as they are, and other labels as their positions, or −1 if they are unknown."""
        if self.is_on_number_line:
            return super()._values(x)
        positions = {level: position for position, level in enumerate(self.levels.tolist())}
        return np.vectorize(lambda label: positions.get(label, -1), otypes=[float])(np.asarray(x, object))

    def _log_probability(self, relation: np.ufunc, x: Floats) -> Floats:
        """Return the log probability of the levels that stand in this relation to x."""
        places = self._numbers() if self.is_on_number_line else np.arange(len(self.levels))
        probability = (self.p * relation(places, x[..., None])).sum(axis=-1)
        return np.where(np.isnan(x), np.nan, np.log(probability))

    def log_density(self, x: Floats) -> Floats:
        return self._log_probability(np.equal, x)

    def log_tails(self, x: Floats) -> LogTails:
        return self._log_probability(np.less_equal, x), self._log_probability(np.greater, x)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        return self._numbers().min(), self._numbers().max()

    def inverse_cdf(self, p: Floats) -> np.ndarray:
        order = np.argsort(self.levels) if self.is_on_number_line else np.arange(len(self.levels))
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

    @public_call
    def mode(self) -> np.ndarray:
        """Return the most probable label.

        Example:
            >>> import thetahat as th
            >>> th.categorical({"heads": 0.25, "tails": 0.75}).mode()
            'tails'
        """
        labels, is_unknown = np.asarray(self.levels[self.p.argmax(axis=-1)]), np.isnan(self.p).any(axis=-1)
        return np.where(is_unknown, np.array(None), labels) if is_unknown.any() else labels

    def to_frame(self) -> "pd.DataFrame":
        """Return the probabilities as a pandas table, with a column for each label and a row for each distribution."""
        import pandas as pd

        return pd.DataFrame(self.p.reshape(-1, len(self.levels)), columns=self.levels)

    def to_scipy(self) -> Any:
        return scipy.stats.rv_discrete(values=(self._numbers(), self.p))

    def __repr__(self) -> str:
        shown = self.p if self.shape else dict(zip(self.levels.tolist(), self.p.tolist(), strict=True))
        return f"categorical(p={shown})"


def softmax_logpdf(x: Expr, *log_odds: Expr) -> Expr:
    """Return the log probability of the label at position x, from the others' log odds against the first."""
    predictors = [ZERO, *log_odds]
    largest = apply("frozen", reduce(m.maximum, predictors))  # it cancels, and only keeps exp from overflowing
    total = sum((m.exp(each - largest) for each in predictors), ZERO)
    own = sum((m.where(x == position, each, 0) for position, each in enumerate(predictors)), ZERO)
    return (own - largest) - m.log(total)


def softmax_start(count: int, sketch: Sketch) -> Guess:
    first, *others = rough_shares(sketch, count)
    return tuple(np.log(share / first) for share in others)


def bind(levels: tuple[Label, ...], link: str) -> BoundFamily:
    """Return the family of softmax regression, with a parameter for each level but the first."""
    if link != "logit":
        raise DataError(
            f"categorical has only the logit link, not {link!r}. Other links are for ordinal and bernoulli."
        )
    names = [f"p[{level}]" for level in levels[1:]]
    return BoundFamily(
        "categorical",
        dict.fromkeys(names, REAL),
        positions_of(levels),
        softmax_logpdf,
        unbound=categorical,
        levels=levels,
        member=Categorical,
        link=link,
        meaning=f"Each label's coefficients give its log odds against {levels[0]!r}.",
        start=partial(softmax_start, len(levels)),
        single_peak=True,
        debias_by_firth=True,
    )


categorical: VectorFamily[Categorical] = VectorFamily(
    "categorical",
    {"p": SIMPLEX},
    COUNTS,
    member=Categorical,
    response=Response.LABELS,
    single_peak=True,
    is_saturated=True,
    has_sufficient_statistics=True,
    bind=bind,
)
