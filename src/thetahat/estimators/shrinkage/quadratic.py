"""A log-likelihood as a quadratic in its penalised coordinates, once the other coefficients are eliminated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.kernels.lazy import cached_property
from thetahat.models.objective import Packed, definite, gradient_of, information, packed
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.shrinkage.roles import Roles

LEAST_SHARE = 0.02  # of the curvature in any direction, that `Quadratic.across` must leave
ROUNDING = 1e-14  # the share of a Gaussian's squares that rounding hides
JITTER = 1e-13  # of an information matrix's diagonal, against rounding


def made_definite(matrix: Floats) -> Floats:
    """Return a symmetric matrix with its eigenvalues made positive, whatever the units of its rows."""
    scales = np.sqrt(abs(matrix.diagonal()))
    scales[scales == 0] = 1
    units = np.outer(scales, scales)
    return np.asarray(definite((matrix / units)[None], JITTER)[0] * units) if len(matrix) else matrix


class Quadratic:
    """The second-order expansion of one group's log-likelihood about a point, with its nuisance coordinates held.

    With the flat coordinates at their best, moving the penalised ones by d from `origin` gains
    `flat_gain` + `slope`·d − d·`curvature`·d/2.

    The information between a dispersion's formula and another is mostly noise, which often leaves the quadratic without
    a maximum. So it is kept apart, in `across`, and plays no part in the choice of the strengths.

    Args:
        roles: Of the coordinates.
        point: Where the expansion is, with the model's constants.
        sums: The value, gradient and Hessian there.
        n: The group's total weight.
        rows: Its number of rows, which bounds the rank of any term's curvature.
        is_gaussian: Whether the expansion is exact, and the one nuisance is a log sd that can be profiled out.
    """

    def __init__(self, roles: Roles, point: Floats, sums: Packed, n: float, rows: int, is_gaussian: bool) -> None:
        self._sums = sums
        self.roles, self.point, self.n, self.rows, self.is_gaussian = roles, point, n, rows, is_gaussian
        flat, penalised = roles.flat, roles.penalised
        size = len(flat) + len(penalised) + len(roles.nuisance)
        self.value, self.gradient, self.information = float(sums[0]), gradient_of(sums, size), information(sums, size)
        self.origin = point[penalised]
        self.across: Floats | None = None
        if roles.modelled:
            is_across = roles.sides[:, None] != roles.sides
            is_across[roles.nuisance] = is_across[:, roles.nuisance] = False
            self.across = self.information * is_across
            self.information -= self.across

        self.flat_cov = np.linalg.inv(made_definite(self.information[np.ix_(flat, flat)]))
        coupling = self.information[np.ix_(flat, penalised)]
        self.flat_slopes = -self.flat_cov @ coupling  # of their best values, in the penalised ones
        self.flat_step = self.flat_cov @ self.gradient[flat]
        self.flat_gain = float(self.flat_step @ self.gradient[flat]) / 2
        self.slope = self.gradient[penalised] - self.flat_step @ coupling
        self.curvature = self.information.take(penalised, 0).take(penalised, 1) + coupling.T @ self.flat_slopes

    def tilted(self, tilt: Floats) -> Quadratic:
        """Return the same with this added to its gradient."""
        if not tilt.any():
            return self
        sums = self._sums.copy()
        gradient_of(sums, len(tilt))[:] += tilt
        return Quadratic(self.roles, self.point, sums, self.n, self.rows, self.is_gaussian)

    def stiffened(self, added: Floats) -> Quadratic:
        """Return the same with this matrix added to its information."""
        sums = self._sums - packed(np.zeros(()), np.zeros(len(added)), added)
        return Quadratic(self.roles, self.point, sums, self.n, self.rows, self.is_gaussian)

    @property
    def is_wide(self) -> bool:
        """Whether there are enough coefficients to fit every row exactly."""
        return len(self.roles.flat) + len(self.origin) >= self.n - 1

    @cached_property
    def squares(self) -> float:
        """A Gaussian's squared residuals at the point, in units of its variance. They show in the score of log sd."""
        return max(float(self.gradient[self.roles.nuisance[0]] + self.n), ROUNDING * self.n)

    def gain(self, coefficients: Floats) -> float:
        """Return the rise of the log-likelihood at these penalised coordinates."""
        move = coefficients - self.origin
        return self.flat_gain + float(move @ (self.slope - self.curvature @ move / 2))

    def step(self, coefficients: Floats) -> Floats:
        """Return the move of all the coordinates that takes the penalised ones there."""
        move, step = coefficients - self.origin, np.zeros(len(self.gradient))
        step[self.roles.penalised] = move
        step[self.roles.flat] = self.flat_step + self.flat_slopes @ move
        return step

    def covariance(self, of_penalised: Floats) -> Floats:
        """Return the covariance of all the coordinates, given that of the penalised. The nuisances' is 0."""
        across = self.flat_slopes @ of_penalised
        joint = np.block([[self.flat_cov + across @ self.flat_slopes.T, across], [across.T, of_penalised]])
        cov, places = np.zeros_like(self.information), self.roles.coefficients
        cov[np.ix_(places, places)] = joint
        return cov

    def coupling_gain(self, cov: Floats) -> Floats:
        """Return what multiplies a covariance, or a step, that was found without `across`, to allow for it.

        It is the identity if that would leave too little of the curvature in some direction.
        """
        identity = np.eye(len(cov))
        if self.across is None:
            return identity
        root = np.linalg.cholesky(made_definite(cov))
        if np.linalg.eigvalsh(root.T @ self.across @ root)[0] < LEAST_SHARE - 1:
            return identity
        return np.asarray(np.linalg.inv(identity + cov @ self.across))


class Mode(NamedTuple):
    """The best penalised coordinates on one quadratic, and their prior: Σ `precision`·u²/2 + `strength`·|u|."""

    coefficients: Floats
    precision: Floats
    strength: Floats
    edf: Floats  # each term's effective number of penalised coefficients
    barrier: float = 0.0  # how much a prior on the strengths holds back the information, in degrees of freedom

    def penalty(self, coefficients: Floats) -> float:
        """Return minus the log prior density, up to a constant."""
        return float(self.precision @ coefficients**2 / 2 + self.strength @ abs(coefficients))


class Uncertainty(NamedTuple):
    """The errors of the penalised coordinates at a mode, where the rows' spread is as in the quadratic."""

    cov: Floats  # for intervals
    predictive_cov: Floats | None = None  # for predictions, if that is not the same


class Shrinker(ABC):
    """A kind of prior. It remembers the last quadratic that it solved."""

    @abstractmethod
    def solve(self, quadratic: Quadratic) -> Mode:
        """Return the mode on this quadratic, with any strengths that are learnt on it."""

    def for_step(self, quadratic: Quadratic) -> Quadratic:
        """Return the quadratic of the `worth` of the log-likelihood, which is what a step climbs."""
        return quadratic

    def worth(self, gain: float) -> float:
        """Return how much penalty a gain in log-likelihood pays for."""
        return gain

    @abstractmethod
    def covariance(self) -> Floats:
        """Return the inverse curvature of the penalised coordinates at the last mode, given the strengths."""

    @abstractmethod
    def uncertainty(self) -> Uncertainty:
        """Return the errors at the last mode, which allow for all that was learnt."""
