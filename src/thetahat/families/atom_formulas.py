"""The formulas of the families in atoms.py. Each takes the base's parameters, the share, and any known arguments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from thetahat.families.parametric import Parametric
from thetahat.families.transforms import guesses
from thetahat.kernels import math as m
from thetahat.kernels.expr import ZERO, Expr
from thetahat.kernels.tails import BELOW_ALL, Tails, choose, log_between

if TYPE_CHECKING:
    from thetahat.families.declaration import Guess, Value
    from thetahat.families.domains import Range
    from thetahat.families.family import Family
    from thetahat.families.sketch import Sketch
    from thetahat.typing import Floats


class WithShare(ABC):
    """The formulas of a family `base` that has a share of its values moved to one end."""

    title: ClassVar[str]  # of the function that makes the family
    share: ClassVar[str]  # the new parameter's name

    def __init__(self, base: Family) -> None:
        self.base = base

    def _split(self, arguments: Sequence[Value]) -> tuple[Value, list[Value]]:
        """Return the share, and the base's arguments."""
        own = list(arguments)
        return own.pop(len(self.base.params)), own

    def _member(self, arguments: Sequence[Floats]) -> tuple[Floats, Parametric]:
        """Return the share, and the base's distribution."""
        share, own = self._split(arguments)
        return share, Parametric(self.base, dict(zip((*self.base.params, *self.base.known), own, strict=True)))

    @property
    @abstractmethod
    def support(self) -> Range: ...

    @abstractmethod
    def logpdf(self, x: Expr, *arguments: Expr) -> Expr: ...

    @abstractmethod
    def tails(self, x: Expr, *arguments: Expr) -> Tails: ...

    @abstractmethod
    def quantile(self, p: Floats, *arguments: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, *arguments: Floats) -> Floats: ...

    @abstractmethod
    def variance(self, *arguments: Floats) -> Floats: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *arguments: Floats) -> Floats: ...

    @abstractmethod
    def start(self, sketch: Sketch) -> list[Guess]: ...


class ZeroAdjusted(WithShare):
    """Exactly 0 with probability `zero`, and otherwise a positive value."""

    title, share = "zero_adjusted", "zero"

    @property
    def support(self) -> Range:
        support = self.base.support
        return replace(support, closed=tuple(sorted({0, *support.closed})), atom=0)

    def logpdf(self, x: Expr, *arguments: Expr) -> Expr:
        zero, own = self._split(arguments)
        return m.where(x == 0, m.log(zero), m.log1p(-zero) + self._logpdf_if_positive(x, own))

    def tails(self, x: Expr, *arguments: Expr) -> Tails:
        zero, own = self._split(arguments)
        lower, upper = (m.log1p(-zero) + tail for tail in self._tails_if_positive(x, own))
        return choose(x > 0, (m.logaddexp(m.log(zero), lower), upper), (m.log(zero), m.log1p(-zero)))

    def _logpdf_if_positive(self, x: Expr, own: list[Expr]) -> Expr:
        return self.base.logpdf(x, *own)

    def _tails_if_positive(self, x: Expr, own: list[Expr]) -> Tails:
        return self.base.require_tails(self.title)(x, *own)

    def quantile(self, p: Floats, *arguments: Floats) -> Floats:
        zero, positive = self._member(arguments)
        return positive.inverse_cdf(np.maximum((p - zero) / (1 - zero), 0))

    def _weight(self, zero: Floats, base: Parametric) -> Floats:
        """Return what the base's probabilities of positive values are multiplied by."""
        return 1 - zero

    def mean(self, *arguments: Floats) -> Floats:
        zero, base = self._member(arguments)
        return self._weight(zero, base) * base.first_moment()

    def variance(self, *arguments: Floats) -> Floats:
        zero, base = self._member(arguments)
        weight, variance = self._weight(zero, base), base.central_moment()
        return np.where(variance == np.inf, np.inf, weight * (variance + (1 - weight) * base.first_moment() ** 2))

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *arguments: Floats) -> Floats:
        zero, base = self._member(arguments)
        positive = self._draw_positive(base, rng, size)
        return np.where(rng.random(size) < zero, 0, positive)

    def _draw_positive(self, base: Parametric, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        return np.maximum(base.draw(rng, size), np.finfo(float).tiny)  # an underflow must not pass for a zero

    def start(self, sketch: Sketch) -> list[Guess]:
        zeros = sketch.average(sketch.values == 0).clip(0.01, 0.99)
        return [(*guess, zeros) for guess in guesses(self.base, sketch.positive)]


class Hurdle(ZeroAdjusted):
    """The same for counts, whose base is cut off below 1."""

    @property
    def support(self) -> Range:
        return self.base.support

    def _tails_at_zero(self, own: list[Expr]) -> Tails:
        log_zero = self.base.logpdf(ZERO, *own)
        return log_zero, m.log1mexp(log_zero)

    def _logpdf_if_positive(self, x: Expr, own: list[Expr]) -> Expr:
        _, log_positive = self._tails_at_zero(own)
        return self.base.logpdf(x, *own) - log_positive

    def _tails_if_positive(self, x: Expr, own: list[Expr]) -> Tails:
        at_zero, at_x = self._tails_at_zero(own), super()._tails_if_positive(x, own)
        return log_between(at_zero, at_x) - at_zero[1], at_x[1] - at_zero[1]

    def _weight(self, zero: Floats, base: Parametric) -> Floats:
        return (1 - zero) / -np.expm1(base.log_density(np.zeros(())))

    def _draw_positive(self, base: Parametric, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Draw from the base, and replace its zeros by quantiles of its positive counts."""
        counts = np.array(base.draw(rng, size))
        is_zero = counts == 0
        if is_zero.any():
            again = base.picked(is_zero)
            log_positive = np.log(-np.expm1(again.log_density(np.zeros(()))))
            log_tail = log_positive - rng.standard_exponential(np.count_nonzero(is_zero))
            counts[is_zero] = again.inverse_log_tail(log_tail, np.array(True))
        return np.maximum(counts, 1)


class Cured(WithShare):
    """Infinite with probability `cured`, and otherwise a lifetime."""

    title, share = "cured", "cured"

    @property
    def support(self) -> Range:
        return replace(self.base.support, atom=np.inf)

    def logpdf(self, x: Expr, *arguments: Expr) -> Expr:
        cured, own = self._split(arguments)
        return m.log1p(-cured) + self.base.logpdf(x, *own)

    def tails(self, x: Expr, *arguments: Expr) -> Tails:
        cured, own = self._split(arguments)
        log_below, log_above = self.base.require_tails(self.title)(x, *own)
        lower = m.log1p(-cured) + log_below
        # Far out the base's tail adds nothing, while its derivatives may overflow.
        far = m.where(
            log_above > m.log(cured) - 300, m.logaddexp(m.log(cured), m.log1p(-cured) + log_above), m.log(cured)
        )
        return choose(lower > -m.inf, (lower, m.where(lower < -1, m.log1mexp(lower), far)), BELOW_ALL)

    def quantile(self, p: Floats, *arguments: Floats) -> Floats:
        cured, base = self._member(arguments)
        return np.where(p > 1 - cured, np.inf, base.inverse_cdf(np.minimum(p / (1 - cured), 1)))

    def mean(self, *arguments: Floats) -> Floats:
        cured, base = self._member(arguments)
        return np.where(cured > 0, np.inf, base.first_moment())

    def variance(self, *arguments: Floats) -> Floats:
        cured, base = self._member(arguments)
        return np.where(cured > 0, np.inf, base.central_moment())

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *arguments: Floats) -> Floats:
        cured, base = self._member(arguments)
        lifetimes = base.draw(rng, size)
        return np.where(rng.random(size) < cured, np.inf, lifetimes)

    def start(self, sketch: Sketch) -> list[Guess]:
        """Guess that few are cured, and that most are, with the failures among the earliest times."""
        early = sketch.first(1 / 3)
        return [(*guess, 0.1) for guess in guesses(self.base, sketch)] + [(*guesses(self.base, early)[0], 0.6)]
