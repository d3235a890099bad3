"""`Integral`: the inner problem, which integrates out whatever has a Gaussian prior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.objective import Packed, packed
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.results import JointPrecision, Method
    from thetahat.models.marginal.split import Split

FORWARD, CENTRAL = 1e-6, 5e-5  # steps in an outer coordinate, over which the gradient is differenced
FEW_ROWS = 5000  # up to which accuracy is worth more than an evaluation's time


class Evaluation(NamedTuple):
    """The marginal log-likelihood at one outer point of n coordinates."""

    value: float  # minus infinity where the data is impossible
    gradient: Floats  # (n,)
    hessian: Floats | None = None  # (n, n), if it comes cheaply

    @classmethod
    def impossible(cls, size: int) -> Evaluation:
        """Return the evaluation of a point that the search must retreat from."""
        return cls(-np.inf, np.zeros(size), np.zeros((size, size)))


class LevelModes(NamedTuple):
    """One grouped term's standard normal effects u, given the data and the model's k coordinates."""

    modes: Floats  # (levels, q)
    covariances: Floats  # (levels, q, q)
    slopes: Floats  # (levels, q, k): of the modes in the coordinates
    drifts: Floats  # (levels, q, s): the slopes of L·u in the s coordinates of all grouped terms' spreads


class Conditional(NamedTuple):
    """What was integrated out, given the data and an outer point of n coordinates."""

    point: Floats  # (columns,): the model's point, with the penalised directions at their mode
    cov: Floats  # (k, k): of the model's coordinates, which is 0 where nothing is penalised
    slopes: Floats  # (k, n): of the model's coordinates in the outer ones, but for the penalties' spreads
    doubt: Floats  # (k, k): what the uncertainty of those spreads adds to `cov`
    edf: Floats  # the effective degrees of freedom of each of the split's spreads
    loglik: float  # marginal, and not restricted
    conditional_loglik: float  # of the rows alone, at the mode
    levels: tuple[LevelModes, ...] = ()  # of each grouped term
    precision: JointPrecision | None = None  # of all their effects, if there are several terms


class Integral(ABC):
    """One group's marginal log-likelihood, as a function of the outer point that its `split` defines.

    An instance may remember its last mode as the next one's start, but its answers must not depend on that.
    """

    split: Split
    method: Method
    nodes: int = 1  # of the quadrature
    is_restricted: bool = False  # whether the value includes REML's term; if not, a `Restricted` adds it
    is_orthogonal: bool = False  # whether it is Gaussian in the coefficients, whose errors then ignore the spreads'
    has_exact_hessian: bool = True  # whether a Hessian that comes with an evaluation is that of `hessian`
    is_unbounded: bool = False  # whether the effects are known to fit every row exactly
    is_cheap: bool = False  # whether an evaluation takes so little time that central differences are worth it

    @abstractmethod
    def evaluate(self, outer: Floats) -> Evaluation:
        """Return the value and its exact gradient. A Hessian that comes with them need only guide the search."""

    @abstractmethod
    def conditional(self, outer: Floats) -> Conditional:
        """Return the mode and the covariance of what is integrated out."""

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        """Return the Hessian from which errors are taken, given the evaluation there. The default is by differences.

        Where the likelihood is quadratic in the coefficients, only the other coordinates need any.
        """
        return self._differenced(outer, at, self.is_orthogonal, self.is_cheap)

    def sums(self, outer: Floats) -> Packed:
        """Return the value, the gradient and the `hessian`."""
        at = self.evaluate(outer)
        hessian = self.hessian(outer, at) if at.value > -np.inf else np.zeros((len(outer), len(outer)))
        return packed(at.value, at.gradient, hessian)

    def rough_hessian(self, outer: Floats, at: Evaluation) -> Floats:
        """Return a Hessian that is good enough to guide the search."""
        return self._differenced(outer, at, is_quadratic=True, is_central=False)

    def value(self, outer: Floats) -> float:
        """Return the value alone."""
        return self.evaluate(outer).value

    def gradient(self, outer: Floats) -> Floats:
        """Return the gradient alone."""
        return self.evaluate(outer).gradient

    def _differenced(self, outer: Floats, at: Evaluation, is_quadratic: bool, is_central: bool) -> Floats:
        size = len(outer)
        hessian, is_known = np.zeros((size, size)), np.zeros(size, bool)
        if is_quadratic and self.split.is_coefficient.any():
            is_known[: len(self.split.is_coefficient)] = self.split.is_coefficient
            hessian[np.ix_(is_known, is_known)] = -self.information(outer)
        for place in np.flatnonzero(~is_known):
            step = np.eye(size)[place]
            if is_central:
                above, below = (self.gradient(outer + side * CENTRAL * step) for side in (1, -1))
                hessian[place] = (above - below) / (2 * CENTRAL)
            else:
                hessian[place] = (self.gradient(outer + FORWARD * step) - at.gradient) / FORWARD
            hessian[is_known, place] = hessian[place, is_known]
        return (hessian + hessian.T) / 2

    def information(self, outer: Floats) -> Floats:
        """Return the information in the entries of β that REML integrates out. It must be smooth in the point."""
        raise NotImplementedError(f"{type(self).__name__} does not give the coefficients' information.")

    def start(self) -> Floats:
        """Return the outer point from which to search."""
        spreads = (spread.coordinates(np.eye(spread.width)) for spread in self.split.spreads)
        return np.concatenate([np.zeros(self.split.free.shape[1]), *spreads])

    def refined(self) -> Integral | None:
        """Return the same integral by a finer rule, or None if there is none."""
        return None
