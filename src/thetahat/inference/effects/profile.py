"""Profile-likelihood intervals of a marginal likelihood's parameters, which may reach a boundary.

The likelihood is maximized while a spring pulls one parameter towards a target. Wherever the parameter comes to rest,
that is a point of its profile, and the spring's pull is the profile's slope. Newton's method then moves the target.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.effects.scales import Scale, scale_of
from thetahat.models.effects.adjusted import off_zero
from thetahat.models.objective import Packed, definite, packed
from thetahat.optimize.marginal.search import Guide
from thetahat.optimize.newton import maximize
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Integral
    from thetahat.models.marginal.objective import MarginalObjective

STIFFNESS = 20.0  # of the spring, beside the profile's own curvature
STIFFER_AT_END = 100.0
START = 0.3  # the least coordinate of a spread at the start, since at 0 it has no gradient
WIDEST_UNIT = 0.5  # on a scale without units
NEAR = 0.01  # in the signed root; Newton's last step leaves about its square
QUADRATURE_ERROR = 0.01  # in the log-likelihood
PRECISION, MOST_TARGETS = 1e-3, 30


class _Rest(NamedTuple):
    """Where the spring came to rest."""

    outer: Floats
    position: float  # on the parameter's scale
    root: float  # of twice the likelihood's fall; infinite where the data is impossible


class Profile:
    """The profiles of one group's objective about its maximum, `outer`."""

    def __init__(self, objective: MarginalObjective, outer: Floats, group: int) -> None:
        self.objective, self.outer, self.group = objective, outer, group
        integral = objective.integral
        self.top = integral.value(outer)
        self.start, _ = off_zero(integral.split, outer, START)
        curvature = -integral.hessian(self.start, integral.evaluate(self.start))
        self.cov = np.linalg.inv(definite(curvature[None], 1.0)[0])
        self._ends: dict[tuple[str, float], float] = {}

    def end(self, name: str, z: float, least: float, most: float) -> float:
        """Return the end at which the signed root of the likelihood's fall is `z`, or NaN if it cannot be found.

        `least` and `most` are the ends of the parameter's range.
        """
        key = name, round(z, 12)
        if key not in self._ends:
            scale = scale_of(self.objective, name, least, most)
            if any(self.end(sd, -abs(z), 0, np.inf) == 0 for sd in scale.correlated):  # so that it means nothing
                return most if z > 0 else least
            position = _Walk(self, scale, z, self.objective.integral).end()
            self._ends[key] = (most if z > 0 else least) if np.isinf(position) else scale.value(position)
        return self._ends[key]

    def root_at_zero(self, name: str) -> float:
        """Return the root of twice the likelihood's fall as a standard deviation goes to 0, or less if that is vast."""
        walk = _Walk(self, scale_of(self.objective, name, 0, np.inf), -1, self.objective.integral)
        return walk.pulled(self.start, 0, STIFFER_AT_END * STIFFNESS / WIDEST_UNIT**2).root


@dataclass(eq=False)
class _Walk:
    """The search for one end. Distances are from the estimate, on the parameter's scale and towards that end."""

    profile: Profile
    scale: Scale
    z: float
    integral: Integral  # which may be refined on the way
    guide: Guide = field(init=False)

    def __post_init__(self) -> None:
        self.guide = Guide(self.integral)

    def end(self) -> float:
        """Return the end's position: infinite if the likelihood does not fall so far in the range, or else NaN."""
        profile, scale, side, wanted = self.profile, self.scale, np.sign(self.z), abs(self.z)
        origin, _ = scale.at(profile.outer)
        _, gradient = scale.at(profile.start)
        unit = min(float(np.sqrt(gradient @ profile.cov @ gradient)), WIDEST_UNIT if scale.is_unitless else np.inf)
        if not unit > 0:
            return np.nan
        room = scale.room(origin, side)
        if room < 1e-6 * unit:
            return side * np.inf

        inside, outside, distance, start = 0.0, np.inf, wanted * unit, profile.start
        for _ in range(MOST_TARGETS):
            distance = min(distance, room)
            stiffness = STIFFNESS / unit**2 * (STIFFER_AT_END if distance == room else 1)
            target = origin + side * distance
            rest = self.pulled(start, target, stiffness)
            if rest.root < wanted and distance == room:
                return side * np.inf
            stretch = side * (target - rest.position)
            step = (wanted - rest.root) * rest.root / (stiffness * stretch) if stretch > 0 else np.nan
            if abs(rest.root - wanted) < NEAR and np.isfinite(step):
                if not self._refine(rest.outer):
                    return float(rest.position + side * step)
                inside, outside = 0.0, np.inf
                continue
            if rest.root < wanted:
                inside, start = distance, off_zero(self.integral.split, rest.outer)[0]
            else:
                outside = distance
            if outside - inside < 1e-4 * unit:  # the profile jumps here
                return float(target)
            proposal, furthest = distance + step, min(outside, 3 * distance)
            distance = proposal if inside < proposal < furthest else min((inside + outside) / 2, furthest)
        return np.nan

    def pulled(self, start: Floats, target: float, stiffness: float) -> _Rest:
        """Return the maximum of the likelihood less the spring's energy."""
        objective, sums = self.profile.objective, partial(self._sums, target, stiffness)
        groups = np.array([self.profile.group])
        run = maximize(sums, start[None, None], groups, objective.n, objective.reach, precision=PRECISION).pick(0)
        position, _ = self.scale.at(run.points[0])
        fall = self.profile.top - run.value[0] - stiffness * (position - target) ** 2 / 2
        return _Rest(run.points[0], position, np.sqrt(2 * max(fall, 0)))

    def _sums(self, target: float, stiffness: float, points: Floats, groups: Ints) -> Packed:
        position, gradient = self.scale.at(points[0])
        hessian = np.outer(gradient, gradient) + (position - target) * self.scale.curvature(points[0])
        energy = packed((position - target) ** 2 / 2, (position - target) * gradient, hessian)
        return self.guide.sums(points, groups) - stiffness * energy

    def _refine(self, outer: Floats) -> bool:
        """Take a finer quadrature if the likelihood at this point needs it, as at a wide spread. Return whether so."""
        finer = self.integral.refined()
        if finer is None or abs(finer.value(outer) - self.integral.value(outer)) < QUADRATURE_ERROR:
            return False
        self.integral, self.guide = finer, Guide(finer)
        return True
