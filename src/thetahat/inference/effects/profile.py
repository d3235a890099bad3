"""Profile-likelihood intervals of a marginal likelihood's parameters, which may reach a boundary.

An end is the parameter's extreme over the region in which the likelihood has fallen by at most a given amount. It is
found by sequential quadratic programming, which needs only gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import scipy

from thetahat.models.effects.adjusted import off_zero
from thetahat.models.objective import definite
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Evaluation
    from thetahat.models.marginal.objective import MarginalObjective

FURTHEST = 12.0  # in the logarithm of a positive parameter, beyond which an end counts as open
AT_END = 1e-3  # of a spread's size at the start, or of a correlation: an end so near the range's is that
MOST_STEPS = 60
START = 0.3  # the least coordinate of a spread at the start

Gain: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # a value and its gradient


class _Scale(NamedTuple):
    """A rising function of one parameter that is smooth in the coordinates, and in which its ends are sought."""

    place: int
    power: float  # 2 for a spread, whose variance is smooth at 0; 0 for a logarithm; and otherwise 1

    def at(self, objective: MarginalObjective, outer: Floats) -> tuple[float, Floats]:
        """Return the function and its gradient."""
        values, jacobian = objective.report(outer[None])
        value, gradient = values[0, self.place], jacobian[0, self.place]
        if self.power:
            return value**self.power, self.power * value ** (self.power - 1) * gradient
        return np.log(value), gradient / value


class Profile:
    """The profiles of an objective about its maximum, `outer`."""

    def __init__(self, objective: MarginalObjective, outer: Floats) -> None:
        self._objective, integral = objective, objective.integral
        self._top = integral.evaluate(outer).value
        self._centre, _ = off_zero(integral.split, outer, START)  # where a spread of 0 would have no gradient
        curvature = -integral.hessian(self._centre, integral.evaluate(self._centre))
        self._axes = np.linalg.inv(np.linalg.cholesky(definite(curvature[None], 1.0)[0])).T
        self._evaluated = lru_cache(maxsize=4)(self._evaluate)

    def _evaluate(self, key: bytes) -> Evaluation:
        return self._objective.integral.evaluate(self._centre + self._axes @ np.frombuffer(key))

    def end(self, name: str, z: float, least: float, most: float) -> float:
        """Return the end at which the signed root of the likelihood's fall is `z`, or NaN if it cannot be found.

        `least` and `most` are the ends of the parameter's range.
        """
        objective, side = self._objective, np.sign(z)
        place = objective.names.index(name)
        is_spread = any(place in places for places in objective.spread_places)
        is_positive = (least, most) == (0, np.inf)
        scale = _Scale(place, (2 if is_spread else 0) if is_positive else 1)
        start, gradient = scale.at(objective, self._centre)
        unit = np.linalg.norm(gradient @ self._axes)
        if not unit > 0:
            return np.nan
        cap = FURTHEST if scale.power == 0 else np.exp(FURTHEST) * unit

        def gain(steps: Floats) -> tuple[float, Floats]:
            value, slopes = scale.at(objective, self._centre + self._axes @ steps)
            return side * (value - start) / unit, side * slopes @ self._axes / unit

        steps = self._extreme(gain, side * gradient @ self._axes / unit, abs(z), cap / unit)
        if steps is None:
            return np.nan
        value = objective.report((self._centre + self._axes @ steps)[None])[0][0, place]
        edge = most if side > 0 else least
        size = np.sqrt(start) if is_spread and is_positive else 1.0
        is_at_edge = is_spread and abs(value - edge) < AT_END * size
        return edge if is_at_edge or gain(steps)[0] > 0.99 * cap / unit else float(value)

    def _extreme(self, gain: Gain, way: Floats, radius: float, cap: float) -> Floats | None:
        """Return the steps from the centre with the greatest `gain`, up to `cap`, within the region of this radius."""

        def room(steps: Floats) -> Floats:
            fall = self._top - self._evaluated(steps.tobytes()).value
            return np.array([(radius**2 / 2 - min(fall, 1e6)) / radius, cap - gain(steps)[0]])

        def room_slopes(steps: Floats) -> Floats:
            return np.array([self._evaluated(steps.tobytes()).gradient @ self._axes / radius, -gain(steps)[1]])

        def loss(steps: Floats) -> tuple[float, Floats]:
            value, slopes = gain(steps)
            return -value, -slopes

        constraint = {"type": "ineq", "fun": room, "jac": room_slopes}
        for share in (1.0, 0.3):
            first = share * radius * way
            for _ in range(10):  # a start beyond a spread of 0, or far outside the region, would mislead
                if room(first)[0] > -radius and gain(first)[1] @ way > 0:
                    break
                first = first / 2
            options = {"maxiter": MOST_STEPS, "ftol": 1e-7}
            found = scipy.optimize.minimize(
                loss, first, jac=True, method="SLSQP", constraints=constraint, options=options
            )
            if found.success and room(found.x)[0] > -1e-4:
                return np.asarray(found.x)
        return None
