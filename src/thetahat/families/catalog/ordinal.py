"""Labels that have an order: P(Y ≤ level j) = F(cut_j − loc), the cumulative link model of McCullagh (1980).

F is the logistic distribution function, which gives proportional odds, unless `link` chooses another.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import and_
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError, unknown
from thetahat.families.bound import BoundFamily, bound_to, positions_of, rough_shares
from thetahat.families.catalog.categorical import Categorical
from thetahat.families.declaration import Guess
from thetahat.families.domains import COUNTS, REAL, VECTOR
from thetahat.families.sketch import Sketch
from thetahat.families.traits import Response
from thetahat.families.vector import VectorFamily
from thetahat.kernels import math as m
from thetahat.kernels.expr import ONE, ZERO, Expr
from thetahat.kernels.tails import Tails, from_log_hazard, log_between, normal_tails
from thetahat.typing import Floats, Label, Numbers


class Ordinal(Categorical):
    """A categorical whose tails and quantiles follow the order of its `levels`, even where those are numbers."""

    @property
    def is_on_number_line(self) -> bool:
        return super().is_on_number_line and all(low < high for low, high in pairwise(self.levels.tolist()))

    def __repr__(self) -> str:
        return super().__repr__().replace("categorical", "ordinal", 1)


class Latent(NamedTuple):
    """The distribution F of the hidden number that the cuts divide into levels."""

    title: str
    tails: Callable[[Expr], Tails]
    quantile: Callable[[Floats], Floats]


LATENTS = {
    "logit": Latent("logistic({})", m.log_expits, lambda p: scipy.special.logit(p)),
    "probit": Latent("Φ({})", normal_tails, lambda p: scipy.special.ndtri(p)),
    "cloglog": Latent("1 − exp(−exp({}))", from_log_hazard, lambda p: np.log(-np.log1p(-p))),
}


def logpdf(link: str, x: Expr, loc: Expr, *cuts: Expr) -> Expr:
    """Return the log probability of the level at position x, or minus infinity if the cuts are out of order.

    It is a sum over the levels. Each then has two cuts at most, which keeps the Hessian's formula short.
    """
    tails = [LATENTS[link].tails(cut - loc) for cut in cuts]
    if link == "logit":  # the difference of two logistics is a product, in which nothing cancels
        gaps = [m.log1mexp(low - high) for low, high in pairwise(cuts)]
        middles = [low[1] + high[0] + gap for (low, high), gap in zip(pairwise(tails), gaps, strict=True)]
    else:
        middles = [log_between(low, high) for low, high in pairwise(tails)]
    of_levels = [tails[0][0], *middles, tails[-1][1]]
    own = sum((m.where(x == position, each, 0) for position, each in enumerate(of_levels)), ZERO)
    are_in_order = reduce(and_, (low <= high for low, high in pairwise(cuts)), ONE)
    return m.where(are_in_order, own, -m.inf)


def start(link: str, count: int, sketch: Sketch) -> Guess:
    cumulative = rough_shares(sketch, count).cumsum(axis=0)[:-1]
    return 0.0, *LATENTS[link].quantile(cumulative)


def bind(levels: tuple[Label, ...], link: str) -> BoundFamily:
    """Return the family with a cut between each level and the next."""
    if link not in LATENTS:
        raise unknown("link of ordinal", link, LATENTS)
    cuts = tuple(f"cut_{number}" for number in range(1, len(levels)))
    probability = LATENTS[link].title.format("cut_j − loc")
    return BoundFamily(
        "ordinal",
        dict.fromkeys(("loc", *cuts), REAL),
        positions_of(levels),
        partial(logpdf, link),
        unbound=ordinal,
        levels=levels,
        member=Ordinal,
        link=link,
        meaning=f"P(Y ≤ level j) = {probability}, for the levels {' < '.join(map(str, levels))}.",
        cuts=cuts,
        start=partial(start, link, len(levels)),
        single_peak=True,
        debias_by_firth=True,
        priors=dict.fromkeys(("loc", *cuts), "flat"),
    )


def member(params: dict[str, Numbers], labels: Sequence[Label] | None) -> Categorical:
    """Return the distribution of the labels 0, 1, …, for a call such as `th.ordinal(loc=0, cuts=[-1, 1])`."""
    cuts = np.moveaxis(np.asarray(params["cuts"]), -1, 0)
    if labels is not None or not len(cuts) or np.any(np.diff(cuts, axis=0) < 0):
        raise DataError("cuts of ordinal must be a list of numbers in rising order")
    family = bound_to(ordinal, range(len(cuts) + 1), "logit")
    with np.errstate(all="ignore"):
        return family.make({"loc": params["loc"], **dict(zip(family.cuts, cuts, strict=True))})


ordinal: VectorFamily[Categorical] = VectorFamily(
    "ordinal", {"loc": REAL, "cuts": VECTOR}, COUNTS, member=member, response=Response.LABELS, bind=bind
)
