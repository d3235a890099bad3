"""Peaks over a threshold: the family that `threshold` fits, and its distribution in the data's units.

A fitted row holds its excess over the threshold, which is 0 for a value at or below it. So the likelihood is the
binomial one of the count above, times the generalised Pareto one of the excesses (Davison and Smith, 1990).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.families.catalog.generalized_pareto import generalized_pareto
from thetahat.families.distribution import Distribution, Index
from thetahat.families.domains import AMOUNTS, Domain, Range
from thetahat.families.family import Family
from thetahat.kernels import math as m

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.declaration import Guess
    from thetahat.families.numerics import LogTails
    from thetahat.families.sketch import Sketch
    from thetahat.kernels.expr import Expr
    from thetahat.kernels.tails import Tails
    from thetahat.typing import Bools, Floats, Numbers


def logpdf(x: Expr, shape: Expr, scale: Expr, share: Expr) -> Expr:
    return m.where(x == 0, m.log1p(-share), m.log(share) + generalized_pareto.logpdf(x, shape, scale))


def logsf(x: Expr, shape: Expr, scale: Expr, share: Expr) -> Expr:
    assert generalized_pareto.logsf
    return m.log(share) + generalized_pareto.logsf(x, shape, scale)


def tails(x: Expr, shape: Expr, scale: Expr, share: Expr) -> Tails:
    upper = logsf(x, shape, scale, share)
    return m.log1mexp(upper), upper


def quantile(p: Floats, shape: Floats, scale: Floats, share: Floats) -> Floats:
    among_peaks = np.maximum(1 - (1 - p) / share, 0)
    return generalized_pareto.make({"shape": shape, "scale": scale}).inverse_cdf(among_peaks)


def mean(shape: Floats, scale: Floats, share: Floats) -> Floats:
    return share * generalized_pareto.make({"shape": shape, "scale": scale}).first_moment()


def variance(shape: Floats, scale: Floats, share: Floats) -> Floats:
    peaks = generalized_pareto.make({"shape": shape, "scale": scale})
    return share * (peaks.central_moment() + (1 - share) * peaks.first_moment() ** 2)


def start(sketch: Sketch) -> list[Guess]:
    """Guess the exponential, and a heavy tail. The sketch may hold no peak but the greatest."""
    share = sketch.average(sketch.values > 0).clip(0.01, 0.99)
    peaks = sketch.positive
    return [(0, np.minimum(peaks.mean, peaks.max / 2), share), (0.5, np.minimum(peaks.median, peaks.max / 8), share)]


EXCESS = Family(
    "generalized_pareto tail",
    generalized_pareto.params | {"share": Domain(Range(0, 1, closed=(1,)))},
    AMOUNTS,
    logpdf,
    tails=tails,
    start=start,
    quantile=quantile,
    mean=mean,
    variance=variance,
    base=generalized_pareto,
    for_extremes=True,
    priors=generalized_pareto.priors | {"share": "beta(0.5, 0.5)"},
)


def family_of_excesses(family: Family) -> Family:
    """Return the family that is fitted when this one is asked for with a threshold."""
    if family is not generalized_pareto and family is not EXCESS:
        raise DataError(
            f"threshold is for generalized_pareto, which describes the tail above it, and has no meaning for "
            f"{family.name}. If values below a limit were never recorded, pass truncate=(limit, None)."
        )
    return EXCESS


def level_of(excess: Numbers, threshold: Numbers) -> Floats:
    """Return quantiles of the excess in the data's units. One that is not above the threshold is unknown."""
    return np.where(excess > 0, threshold + excess, np.nan)


class Tail(Distribution):
    """A distribution that is known only above a threshold. Whatever depends on the values below it is NaN.

    Attributes:
        excess: The distribution of max(X − threshold, 0).
        threshold: In the data's units.
    """

    discrete = False

    def __init__(self, excess: Distribution, threshold: Numbers) -> None:
        self.excess = excess
        self.threshold = np.asarray(threshold, float)
        self.params: dict[str, Numbers] = excess.params
        self.shape = np.broadcast_shapes(excess.shape, self.threshold.shape)

    def __getitem__(self, index: Index) -> Tail:
        excess = self.excess[index] if self.excess.shape else self.excess
        return Tail(excess, np.broadcast_to(self.threshold, self.shape)[index])

    def of_positions(self) -> Distribution:
        return self.excess

    def log_density(self, x: Floats) -> Floats:
        return np.where(x > self.threshold, self.excess.log_density(x - self.threshold), np.nan)

    def log_tails(self, x: Floats) -> LogTails:
        is_known = (x >= self.threshold) | (x == -np.inf)
        lower, upper = self.excess.log_tails(x - self.threshold)
        return np.where(is_known, lower, np.nan), np.where(is_known, upper, np.nan)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        return -np.inf, self.threshold + self.excess.support_ends()[1]

    def inverse_cdf(self, p: Floats) -> Floats:
        levels = level_of(self.excess.inverse_cdf(p), self.threshold)
        if not self.shape and np.isnan(levels).all():
            self._refuse_quantile(float(np.max(p)))
        return levels

    def _refuse_quantile(self, p: float) -> None:
        below = float(self.cdf(self.threshold))
        if p <= below:
            raise DataError(
                f"The {p:g} quantile is not above the threshold {self.threshold:g}, and the fit describes only the "
                f"values that are. Ask for a probability above {below:.6g}, or lower the threshold."
            )

    def inverse_log_tail(self, log_tail: Floats, is_upper: Bools) -> Floats:
        excess = self.excess.inverse_log_tail(log_tail, is_upper)
        is_at_threshold = np.isclose(self.excess.log_tails(np.zeros(()))[1], log_tail, rtol=1e-12) & is_upper
        return np.where(is_at_threshold, self.threshold, level_of(excess, self.threshold))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        raise DataError("Only the values above the threshold are described. To draw those, use given(above=threshold).")

    def limited_mean(self, limit: ArrayLike) -> Numbers:
        raise DataError(
            "limited_mean depends on the values below the threshold, which are not described. For that of a peak, use "
            "given(above=threshold).limited_mean(limit)."
        )

    def first_moment(self) -> Floats:
        return np.full(self.shape, np.nan)

    def central_moment(self) -> Floats:
        return np.full(self.shape, np.nan)

    def __repr__(self) -> str:
        return f"{self.excess!r} above {np.array2string(self.threshold, precision=6, threshold=6).rstrip('.')}"
