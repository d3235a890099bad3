"""Maximises a quantity ψ against a penalty on the likelihood's fall: one round of the search in profile.py.

This is the quadratic penalty method for "maximise ψ subject to w ≤ threshold". Newton's method maximises

    force · g(ψ) − STIFFNESS · max(w − threshold, 0)²

in whitened coordinates. The increasing function g makes ψ about linear, with a slope of 1 at the current point, and
grows only as a logarithm far from there. The low end of an interval is the maximum of −ψ.

There is an *end* for each side of each of the P quantities. Arrays have an entry for each end, side after side.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.inference.likelihood.batched import along, apply, norm, outer, quadratic_form
from thetahat.inference.likelihood.corrections import log_nuisance_information, root_correction
from thetahat.inference.likelihood.optimum import Optimum, Sums, is_faithful
from thetahat.inference.targets import Jet, Target
from thetahat.models.objective import information, packed
from thetahat.optimize.newton import maximize
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.likelihood.scores import Scores
    from thetahat.models.likelihood import Likelihood

STIFFNESS = 1.0  # of the penalty
UNBOUNDED = 1e7  # standard errors
STEPS_A_ROUND, PRECISION = 40, 2e-3
WORST_GUESS = -4  # the objective at which a guessed start is no longer taken
ALL = slice(None)


def resting_excess(r: Floats) -> Floats:
    """Return by how much w exceeds the threshold where an end with a balanced force comes to rest at this r."""
    return 0.25 / STIFFNESS / r


class Asymptotes(NamedTuple):
    """Where ψ grows or decays exponentially from 0, or as a probability does from 1, its logarithm is nearly linear."""

    levels: Floats  # NaN for an end whose ψ is left as it is
    sides: Ints  # −1 where ψ is below its level, and otherwise 1

    @classmethod
    def of(cls, value: Floats, slope: Floats, rate: Floats, signs: Floats) -> Asymptotes:
        """Find them from ψ, ψ′ and ψ″/ψ′. For an exponential, (ψ − level)·ψ″/ψ′² is 1."""

        def is_exponential(gap: Floats) -> Bools:
            return gap / slope * rate > 0.5

        is_from_one = is_exponential(value - signs) & (abs(value - signs) < 0.5)
        is_from_zero = is_exponential(value) & np.isfinite(value)
        levels = np.select([is_from_zero, is_from_one], [0, signs], np.nan)
        return cls(levels, np.where(value < levels, -1, 1))

    def straightened(self, jet: Jet, ends: Ints | slice) -> Jet:
        """Return the jet of ±log|ψ − level| for those of the `ends` that have a level, and that of ψ for the rest."""
        levels, sides = self.levels[ends], self.sides[ends]
        has_level = ~np.isnan(levels)
        gap = np.where(has_level, sides * (jet.value - levels), 1)
        gradient = jet.gradient / gap[:, None]
        hessian = jet.hessian / gap[:, None, None] - np.where(has_level, sides, 0)[:, None, None] * outer(gradient)
        return Jet(np.where(has_level, sides * np.log(gap), jet.value), gradient, hessian)


class Scale(NamedTuple):
    """Defines g for one round: g = arcsinh(t)/growth, where t = growth·(straightened ψ − origin.value)/unit."""

    asymptotes: Asymptotes
    origin: Jet  # of the straightened ψ, where the round starts
    unit: Floats  # the length of its gradient there
    growth: Floats  # the inverse of the distance over which g is linear


class Reading(NamedTuple):
    """±ψ itself at each end's current point, in whitened coordinates."""

    value: Floats
    slope: Floats  # the length of the gradient
    rate: Floats  # |ψ″/ψ′| along the gradient


class Ascent:
    """The current point of every end, and the means to move it. Call `rescale` before `maximize`.

    Attributes:
        groups, signs: Each end's group, and −1 or 1 for its side.
        centres, points: Each end's maximum of the likelihood and its current point, in the model's coordinates.
    """

    def __init__(self, model: Likelihood, optimum: Optimum, target: Target, sides: Floats) -> None:
        self._size = model.size
        self._optimum = optimum
        self._target = target
        self.groups = np.tile(target.groups, len(sides))
        self.signs = np.repeat(sides, len(target.groups))
        self.centres = optimum.points[self.groups]
        self.points = self.centres.copy()

        curvature = optimum.curvature(self.groups, model.size)
        self._observed = curvature.observed()
        self._axes = curvature.axes()
        self._steps = target.steps(curvature.cov()[: len(target.groups)])
        self._whitened = np.zeros((len(self.groups), model.size))  # the same points
        self._force = np.ones(len(self.groups))
        self._surrogate = optimum.surrogate(model, self.groups)
        self._is_separable = target.is_separable(optimum.points[target.groups])

    def distance(self) -> Floats:
        """Return how far each end is from the maximum, in standard errors."""
        return norm(self._whitened)

    def move(self, ends: Ints | Bools, points: Floats) -> None:
        """Put some ends at their entries of `points`."""
        self.points[ends] = points[ends]
        offsets = (points - self.centres)[ends, : self._size, None]
        self._whitened[ends] = np.linalg.solve(self._axes[ends], offsets)[..., 0]

    def turn_round(self, ends: Ints) -> None:
        """Send some ends back to the maximum, to set out to the other side."""
        if len(ends):
            self.signs[ends] *= -1
            self.move(ends, self.centres)
            self.rescale()

    def rescale(self) -> Reading:
        """Fit g to ψ at the current points, and return what ψ is there."""
        jet = self._jet(self.points, ALL)
        slope = norm(jet.gradient)
        uphill = jet.gradient / slope[:, None]
        rate = quadratic_form(jet.hessian, uphill) / slope

        asymptotes = Asymptotes.of(jet.value, slope, rate, self.signs)
        origin = asymptotes.straightened(jet, ALL)
        unit = norm(origin.gradient)
        remaining_rate = abs(quadratic_form(origin.hessian, uphill)) / unit
        growth = np.fmax(1 / self.distance().clip(1), remaining_rate.clip(max=1e3))
        self._scale = Scale(asymptotes, origin, unit, growth)
        return Reading(jet.value, slope, abs(rate))

    def balance(self, ends: Ints, sums: Floats, r: Floats) -> None:
        """Set the force in proportion to the likelihood's slope, so that these ends rest at `resting_excess`."""
        gradient, _ = self._score_and_information(sums, ends)
        steepness = norm(gradient) / r
        self._force[ends] = np.where(steepness > 0, steepness, 1).clip(1e-9, 1e3)

    def maximize(self, ends: Ints, thresholds: Floats) -> Floats:
        """Move these ends to the maximum of the objective, and return the log-likelihood's sums there.

        While a surrogate proves faithful, all the rows are read only once, where the ends stop.
        """
        if self._surrogate:
            before = self.points.copy(), self._whitened.copy()
            self._run_newton(ends, thresholds, self._surrogate.sums)
            sums = self._exact_sums(self.points[ends], ends)
            if is_faithful(self._surrogate.sums(self.points[ends], ends), sums):
                self._surrogate.anchor(ends, self.points[ends], sums)
                return sums
            self._surrogate = None
            self.points, self._whitened = before
        self._run_newton(ends, thresholds, self._exact_sums)
        return self._exact_sums(self.points[ends], ends)

    def correction(self, scores: Scores, ends: Ints, sums: Floats, r: Floats) -> Floats:
        """Return r* − r at these ends, each of which maximises the likelihood among the points with its ψ."""
        origin, unit, axes = self._scale.origin, self._scale.unit[ends], self._axes[ends]
        normal = origin.gradient[ends] / unit[:, None]

        # The information along a curved constraint is that of the Lagrangian, projected on the constraint.
        gradient, curvature = self._score_and_information(sums, ends)
        multiplier = np.vecdot(gradient, normal) / unit
        curvature += multiplier[:, None, None] * origin.hessian[ends]
        projection = np.eye(self._size) - outer(normal)
        nuisance = log_nuisance_information(projection @ curvature @ projection + outer(normal))

        covariances = scores.covariances(self.points[ends], self.groups[ends]).rotated(axes)
        return root_correction(covariances, axes.mT @ self._observed[ends] @ axes, nuisance, normal, r)

    def _run_newton(self, ends: Ints, thresholds: Floats, likelihood: Sums) -> None:
        objective = partial(self._objective, self.points.copy(), thresholds, likelihood)
        starts = self._whitened[ends]
        is_new = ~np.any(starts, axis=1)
        if is_new.any():  # these begin where a quadratic likelihood would end, if that is possible
            uphill = self._scale.origin.gradient / self._scale.unit[:, None]
            quadratic_ends = uphill * np.sqrt(thresholds.clip(0) + 0.2)[:, None]
            guesses = starts + is_new[:, None] * quadratic_ends[ends]
            starts = np.where(objective(guesses, ends)[:, :1] > WORST_GUESS, guesses, starts)
        n, reach = np.ones(len(self.points)), np.full(self._size, 10 * UNBOUNDED)
        runs = maximize(objective, starts[None], ends, n, reach, most_steps=STEPS_A_ROUND, precision=PRECISION)
        self._whitened[ends] = runs.points[0]
        self.points[ends, : self._size] = self._unwhitened(self._whitened[ends], ends)

    def _objective(self, trials: Floats, thresholds: Floats, likelihood: Sums, whitened: Floats, ends: Ints) -> Floats:
        """Return the objective's sums at the `whitened` points of some ends.

        `trials` is scratch space with a point for every end, since a user's function may need them all.
        """
        trials[ends, : self._size] = self._unwhitened(whitened, ends)
        reward = self._reward(trials, ends)

        sums = likelihood(trials[ends], ends)
        score, curvature = self._score_and_information(sums, ends)
        w = 2 * (self._optimum.loglik[self.groups[ends]] - sums[:, 0])
        excess = np.maximum(w - thresholds[ends], 0)
        first = 4 * STIFFNESS * excess  # minus the penalty's first derivative in ℓ
        second = np.where(excess > 0, 8 * STIFFNESS, 0)  # and its second
        return packed(
            reward.value - STIFFNESS * excess**2,
            reward.gradient + first[:, None] * score,
            reward.hessian - first[:, None, None] * curvature - second[:, None, None] * outer(score),
        )

    def _reward(self, points: Floats, ends: Ints) -> Jet:
        """Return the jet of force·g(ψ). Far out it is a logarithm, which even a slow fall of ℓ can hold back."""
        scale = self._scale
        unit, growth, force = scale.unit[ends], scale.growth[ends], self._force[ends]
        jet = scale.asymptotes.straightened(self._jet(points, ends), ends)
        t = (jet.value - scale.origin.value[ends]) / unit * growth
        damped_force = force / np.hypot(1, t)
        gradient = jet.gradient * (damped_force / unit)[:, None]
        arcsinh_curvature = (t * damped_force * growth / force**2)[:, None, None] * outer(gradient)
        hessian = jet.hessian * (damped_force / unit)[:, None, None] - arcsinh_curvature
        return Jet(np.arcsinh(t) * force / growth, gradient, hessian)

    def _jet(self, points: Floats, ends: Ints | slice) -> Jet:
        """Return the jet of ±ψ in whitened coordinates, for some ends. `points` has a point for every end."""
        count = len(self._steps)
        if isinstance(ends, np.ndarray) and self._is_separable and 2 * len(ends) < len(points):
            quantities = ends % count
            part = self._target.only(quantities)
            assert part is not None
            jet = Jet(*(each[0] for each in part.jet(points[None, ends], self._steps[quantities])))
        else:
            by_side = self._target.jet(points.reshape(-1, count, points.shape[1]), self._steps)
            jet = Jet(*(each.reshape(-1, *each.shape[2:])[ends] for each in by_side))
        signs, axes = self.signs[ends], self._axes[ends]
        return Jet(
            signs * jet.value,
            signs[:, None] * along(jet.gradient, axes),
            (signs[:, None, None] * axes.mT) @ jet.hessian @ axes,
        )

    def _score_and_information(self, sums: Floats, ends: Ints) -> tuple[Floats, Floats]:
        """Return the log-likelihood's gradient, and minus its Hessian, in whitened coordinates."""
        k, axes = self._size, self._axes[ends]
        return along(sums[:, 1 : 1 + k], axes), axes.mT @ information(sums, k) @ axes

    def _exact_sums(self, points: Floats, ends: Ints) -> Floats:
        return self._optimum.sums(points, self.groups[ends])

    def _unwhitened(self, whitened: Floats, ends: Ints) -> Floats:
        return self.centres[ends, : self._size] + apply(self._axes[ends], whitened)
