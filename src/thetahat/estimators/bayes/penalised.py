"""A log-likelihood plus a log prior, as an objective of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from thetahat.estimators.bayes import mixture_priors
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.families.catalog.normal import normal
from thetahat.families.domains import wrapped
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative, determinant, jet
from thetahat.kernels.expr import ZERO, Expr
from thetahat.kernels.kernel import Kernel
from thetahat.models.coordinates import Coordinates
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Objective, Packed, gradient_of, information, packed, value_of
from thetahat.optimize.newton import maximize
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.families.limits import Limit

T = TypeVar("T")

CONFLICT = 3.0  # how far the log prior must fall from its median to the data, for the two to be in conflict
PIN = 1e-5  # the sd that pins a parameter, as a share of its prior's interquartile range
PINNED_STEPS, PINNED_PRECISION = 80, 1e-2  # a start need only be rough


class Penalised(Objective):
    """The log posterior density, up to a constant, in the coordinates of a likelihood.

    Args:
        model: The likelihood.
        prior: A density of the reported parameters.
        of_coordinates: Whether to add the log Jacobian, which makes this a density of the coordinates, as a sampler
            needs. Without it the peak is the mode on the parameters' own scale.
        groups: The prior's groups that the model has, if not all.
    """

    advice = "Try th.posterior, which needs no mode, or a prior that falls to 0 there."

    def __init__(
        self, model: Likelihood, prior: Prior, of_coordinates: bool = False, groups: Ints | None = None
    ) -> None:
        self.model = model
        self.prior = prior
        self.of_coordinates = of_coordinates
        self.single_peak = model.single_peak and prior.joint is None
        self.peaks: dict[int, Floats] = {}  # by group, the parameters there: see `set_peaks`
        self._prior_groups = groups
        self.angles = [place for place, allowed in enumerate(model.ranges) if allowed.circular]

        # What a prior does not change.
        self.names = model.names
        self.size = model.size
        self.n = model.n
        self.reach = model.reach
        self.ranges = model.ranges
        self.sample = model.sample
        self.coordinates = model.coordinates
        self.most_steps = model.most_steps
        self.is_summarised = model.is_summarised
        self.has_wide_starts = model.has_wide_starts
        self.edges = model.edges
        self.nonsmooth = model.nonsmooth
        self.probes = model.probes
        self.can_spike = model.can_spike
        self.flat_advice = model.flat_advice

    # The density.

    def sums(self, points: Floats, groups: Ints) -> Packed:
        return self.model.sums(points, groups) + self.prior_sums(points, groups)

    def prior_sums(self, points: Floats, groups: Ints) -> Packed:
        """Return the prior's part of `sums`."""
        model = self.model
        prior_groups = groups if self._prior_groups is None else self._prior_groups[groups]
        values, jacobian = model.report(points)
        value, slope, bend = self.prior.jet(values, prior_groups, self.of_coordinates)
        if model.nonsmooth:  # these are searched on a grid, so a bound can simply be a wall
            low, high = self._walls
            nonsmooth = values[:, model.nonsmooth]
            value[((nonsmooth < low) | (nonsmooth > high)).any(axis=1)] = -np.inf

        # The chain rule, from the reported parameters to the coordinates. `bend` is a Hessian, or its diagonal.
        gradient = (slope[:, None] @ jacobian)[:, 0]
        hessian = jacobian.mT @ (bend @ jacobian if bend.ndim == 3 else bend[..., None] * jacobian)
        at_offsets = (slice(None), model.offsets[:, None], model.offsets)
        hessian[at_offsets] += np.einsum("pm,pmab->pab", slope[:, model.curved], model.hessians(points))

        for predictor in self.prior.predictors:
            log_density, pull = predictor.value_and_gradient(points, prior_groups)
            value += log_density
            gradient[:, predictor.span] += pull
            hessian[:, predictor.span, predictor.span] -= predictor.precision[prior_groups]
        if self.of_coordinates:
            q = len(model.offsets)
            of_jacobian = _log_jacobian(model.coordinates, with_derivatives=True).at(model.at_level(points))
            value += value_of(of_jacobian) + model.log_stretch(points)
            gradient[:, model.offsets] += gradient_of(of_jacobian, q)
            hessian[at_offsets] -= information(of_jacobian, q)
        return packed(value, gradient, hessian)

    def log_densities(self, points: Floats, groups: int | Ints) -> Floats:
        """Return the log density of the coordinates, with −∞ outside its support.

        The points are of one group, or equally many of each group in turn.
        """
        model, numbers = self.model, np.atleast_1d(groups)
        each = len(points) // len(numbers)
        values = model.values(points)
        total = self.prior.log_density(self._with_angles_wrapped(values), numbers)
        total += value_of(_log_jacobian(model.coordinates, with_derivatives=False).at(model.at_level(points)))
        by_group = total.reshape(len(numbers), each)
        by_group += np.reshape(model.log_stretch(points[::each]), (-1, 1))
        for predictor in self.prior.predictors:
            total += predictor.log_density(points, numbers)
        for place in self.angles:
            total[abs(values[:, place] - self._peak_values(numbers, place).repeat(each)) > np.pi] = -np.inf

        is_possible = np.isfinite(total)
        if is_possible.all():
            total += model.log_densities(points, groups)
        elif is_possible.any() and len(numbers) == 1:
            total[is_possible] += model.log_densities(points[is_possible], groups)
        elif is_possible.any():  # a formula may take long at a wild point, so a tame one stands in
            total += model.log_densities(
                np.where(is_possible, points.T, points[is_possible.argmax(), :, None]).T, groups
            )
        total[~np.isfinite(total)] = -np.inf
        return total

    # Angles.

    def set_peaks(self, groups: Ints, points: Floats) -> None:
        """Note for each of these groups the point about which each angle makes its one turn."""
        if self.angles:
            self.peaks.update(zip(groups.tolist(), self.model.values(points), strict=True))

    def drawn_values(self, groups: int | Ints, points: Floats) -> Floats:
        """Return the reported parameters of draws. An angle's draws stay together, about a peak between −π and π."""
        values = self.model.values(points)
        for place in self.angles:
            peaks = self._peak_values(np.atleast_1d(groups), place)
            values[:, place] += (wrapped(peaks) - peaks).repeat(len(points) // len(peaks))
        return values

    def _peak_values(self, groups: Ints, place: int) -> Floats:
        return np.array([self.peaks[group][place] for group in groups.tolist()])

    def _with_angles_wrapped(self, values: Floats) -> Floats:
        """Return the values with each angle between −π and π, where its prior is."""
        if self.angles:
            values = values.copy()
            values[..., self.angles] = wrapped(values[..., self.angles])
        return values

    # Where to start.

    def starts(self, groups: Ints) -> Floats:
        starts = self.model.starts(groups)
        near_the_prior = self._start_near_the_prior(starts[0], groups)
        extra = starts[:0] if near_the_prior is None else near_the_prior[None]
        return self._within_walls(np.concatenate([starts, extra]))

    def restarts(self, groups: Ints) -> Floats:
        return self._within_walls(self.model.restarts(groups))

    def _start_near_the_prior(self, first: Floats, groups: Ints) -> Floats | None:
        """Return another start for each group, or None if no group's data is in conflict with the prior.

        A conflict makes a second peak, near the prior, with a spread wide enough to hold the data. It is found from
        the `first` start by pinning the parameters to their priors' medians, and fitting the rest.
        """
        if not self.size:
            return None
        values = self.model.values(first)
        start, pins = first.copy(), []
        conflict = np.zeros(len(groups))
        for term in self.prior.terms:
            if term.distribution is None or term.is_default:
                continue
            low, median, high = term.distribution.quantile(np.array([0.25, 0.5, 0.75])) ** (1 / term.power)
            from_data = values[:, term.places].clip(*term.ends)
            at_median = term.at(0 * from_data + median, groups, 0, True)[0]
            at_data = term.at(from_data, groups, 0, True)[0]
            conflict += np.fmax(at_median - at_data, 0).sum(axis=1)
            pins.append(Term(term.places, Parametric(normal, {"mean": median, "sd": PIN * (high - low)})))
            constants = [self.size + at for at, place in enumerate(self.nonsmooth) if place in term.places]
            start[:, constants] = median
        in_conflict = conflict > CONFLICT
        if not in_conflict.any():
            return None

        start[~in_conflict] = first[~in_conflict]
        thinnest = self.model
        while (thinner := thinnest.thinned()) is not None:
            thinnest = thinner
        pinned = Penalised(thinnest, Prior(pins))
        starts, groups = start[None, in_conflict], groups[in_conflict]
        runs = maximize(pinned.sums, starts, groups, self.n, self.reach, PINNED_STEPS, PINNED_PRECISION)
        start[in_conflict] = runs.points[0]
        return start

    @property
    def _walls(self) -> Floats:
        """The prior's bounds on the non-smooth parameters, as (2, nonsmooth)."""
        return self.prior.bounds(len(self.names))[:, self.nonsmooth]

    def _within_walls(self, points: Floats) -> Floats:
        """Move the non-smooth parameters inside the prior's bounds, in place."""
        nonsmooth = points[..., self.size : self.size + len(self.nonsmooth)]
        nonsmooth[:] = nonsmooth.clip(*self._walls)
        return points

    def nonsmooth_units(self, groups: Ints) -> Floats | None:
        """Under a prior a non-smooth parameter is no longer best at the data's statistic, so it is always searched."""
        return self.sample.typical.sketch.sd[groups] if self.nonsmooth else None

    # Related objectives, under the same prior.

    def thinned(self) -> Penalised | None:
        if (model := self.model.thinned()) is None:
            return None
        thin = Penalised(model, self.prior, self.of_coordinates, self._prior_groups)
        thin.peaks = self.peaks
        return thin

    @property
    def mixture(self) -> Likelihood | None:
        return self.model.mixture

    def with_likelihood(self, likelihood: Objective) -> Penalised:
        assert isinstance(likelihood, Likelihood)
        return Penalised(likelihood, self.prior, self.of_coordinates, self._prior_groups)

    def where_they_lie(self, function: Callable[[Objective, Ints], T], groups: Ints) -> list[T]:
        return self.model.where_they_lie(partial(_call_with_prior, function, self.prior, self.of_coordinates), groups)

    def limits(self) -> Iterator[tuple[Limit, Penalised]]:
        """Yield the limits in which every parameter that has a prior survives."""
        for limit, limit_model in self.model.limits():
            if (penalised := self.at_limit(limit, limit_model)) is not None:
                yield limit, penalised

    def at_limit(self, limit: Limit, limiting: Likelihood) -> Penalised | None:
        """Return a limiting model under the same prior, or None if a parameter with a prior does not survive."""
        fates = [limit.params[name] for name in self.names]  # a survivor's is its name in the limiting family
        prior = self.prior.moved(
            {at: limiting.names.index(fate) for at, fate in enumerate(fates) if isinstance(fate, str)}
        )
        return None if prior is None else Penalised(limiting, prior)

    # Questions that the likelihood answers alone.

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        return self.model.report(points)

    def needs_restarts(self, groups: Ints) -> Bools:
        return self.model.needs_restarts(groups)

    def wide_starts(self, groups: Ints) -> Floats:
        return self.model.wide_starts(groups)

    def apart(self, groups: Ints) -> Bools | None:
        return self.model.apart(groups)

    def barrier_sums(self, points: Floats, groups: Ints) -> Packed:
        return self.model.barrier_sums(points, groups)

    def nonsmooth_se(self, points: Floats, groups: Ints) -> Floats:
        return self.model.nonsmooth_se(points, groups)

    def resting(self, values: Floats, jacobian: Floats) -> tuple[Floats, Bools]:
        return self.model.resting(values, jacobian)

    def lost_to_rounding(self, groups: Ints) -> np.ndarray:
        return self.model.lost_to_rounding(groups)

    def causes(self, groups: Ints) -> np.ndarray:
        return self.model.causes(groups)


def _call_with_prior(
    function: Callable[[Objective, Ints], T], prior: Prior, of_coordinates: bool, model: Likelihood, groups: Ints
) -> T:
    return function(Penalised(model, prior, of_coordinates, groups), groups)


@cache
def _log_jacobian(coordinates: Coordinates, with_derivatives: bool) -> Kernel:
    return Kernel(jet(log_jacobian(coordinates), coordinates.etas if with_derivatives else []), coordinates.columns, ())


def log_jacobian(coordinates: Coordinates) -> Expr:
    """Return log |det ∂parameters/∂coordinates|, leaving out the parameters that have linear formulas."""
    if coordinates.family.components is not None:
        total = mixture_priors.log_jacobian(coordinates)
    elif coordinates.form and not coordinates.is_regression:
        # The coordinates are those of another parameterisation. Priors are on the family's.
        params = zip(coordinates.family.params, coordinates.params, strict=True)
        free = [param for name, param in params if name not in coordinates.held]
        total = m.log(abs(determinant([[derivative(param, eta) for eta in coordinates.etas] for param in free])))
    else:
        total = ZERO
        for name, eta in zip(coordinates.free, coordinates.etas, strict=True):
            if name not in coordinates.predictors:
                total += m.log(abs(derivative(coordinates.natural[name], eta)))
    return total
