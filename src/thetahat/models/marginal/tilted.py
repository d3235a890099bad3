"""A marginal likelihood times a density of its outer point, such as a prior that the user gave."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from thetahat.models.marginal.integral import Conditional, Evaluation, Integral
from thetahat.models.objective import gradient_of, information, value_of
from thetahat.typing import Floats


class Wrapped(Integral):
    """An integral to whose logarithm a subclass adds a term. The effects, given the outer point, stay the same."""

    def __init__(self, integral: Integral) -> None:
        self._integral = integral
        self.split, self.method, self.nodes = integral.split, integral.method, integral.nodes
        self.is_restricted, self.is_orthogonal = integral.is_restricted, integral.is_orthogonal
        self.has_exact_hessian, self.is_cheap = integral.has_exact_hessian, integral.is_cheap

    def information(self, outer: Floats) -> Floats:
        return self._integral.information(outer)

    def conditional(self, outer: Floats) -> Conditional:
        return self._integral.conditional(outer)

    def start(self) -> Floats:
        return self._integral.start()


class Tilted(Wrapped):
    """An integral times the density whose logarithm is a subclass's `log_density`."""

    @abstractmethod
    def log_density(self, outer: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, which is minus infinity where the density is 0, with its gradient and Hessian."""

    def evaluate(self, outer: Floats) -> Evaluation:
        value, gradient, hessian = self._integral.evaluate(outer)
        added, slopes, curvatures = self.log_density(outer)
        if not np.isfinite(added):
            return Evaluation.impossible(len(outer))
        return Evaluation(value + added, gradient + slopes, None if hessian is None else hessian + curvatures)

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return self._integral.hessian(outer, self._integral.evaluate(outer)) + self.log_density(outer)[2]

    def rough_hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return self._integral.rough_hessian(outer, self._integral.evaluate(outer)) + self.log_density(outer)[2]


class WithPrior(Tilted):
    """An integral times its split's `prior`."""

    def __init__(self, integral: Integral, group: int) -> None:
        super().__init__(integral)
        self._group = group

    def log_density(self, outer: Floats) -> tuple[float, Floats, Floats]:
        split = self.split
        assert split.prior is not None
        (sums,), (k, count) = split.prior(split.point(outer)[None], np.array([self._group])), split.free.shape
        slopes = np.pad(split.free, ((0, 0), (0, len(outer) - count)))
        return float(value_of(sums)), gradient_of(sums, k) @ slopes, -slopes.T @ information(sums, k) @ slopes

    def information(self, outer: Floats) -> Floats:
        own = np.flatnonzero(self.split.is_coefficient)
        return self._integral.information(outer) - self.log_density(outer)[2][np.ix_(own, own)]

    def refined(self) -> WithPrior | None:
        finer = self._integral.refined()
        return None if finer is None else WithPrior(finer, self._group)
