"""A model's log-likelihood plus a log prior, as a model of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.families.catalog.normal import normal
from thetahat.families.domains import wrapped
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.expr import ZERO
from thetahat.kernels.kernel import Kernel
from thetahat.models.coordinates import Coordinates
from thetahat.models.objective import information, packed
from thetahat.optimize.newton import maximize

CONFLICT = 3.0  # how far the log prior must fall from its median to the data
PIN = 1e-5  # of a prior's width


class Penalised:
    """Its peak is the mode on the parameters' own scale. With `of_coordinates` it is the posterior's log density in
    the coordinates, whose peak is where a sampler starts."""

    advice = "Try th.posterior, which needs no mode, or a prior that falls to 0 there."
    is_quadratic = False

    def __init__(self, model: Any, prior: Prior, of_coordinates: bool = False, groups: Any = None) -> None:
        """`groups` are the prior's groups that the model has, if not all."""
        self.model, self.prior, self.of_coordinates, self._groups = model, prior, of_coordinates, groups
        self.peaks: dict[int, np.ndarray] = {}  # the point of each group about which an angle makes its one turn
        self._angles = [at for at, allowed in enumerate(model.ranges) if allowed.circular]
        self.is_bounded, self.single_peak = False, model.single_peak and prior.joint is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    @property
    def _walls(self) -> np.ndarray:
        return self.prior.bounds(len(self.names))[:, self.model.nonsmooth]

    def _within_walls(self, points: np.ndarray) -> np.ndarray:
        nonsmooth = points[..., self.size : self.size + len(self.model.nonsmooth)]
        nonsmooth[:] = nonsmooth.clip(*self._walls)
        return points

    def starts(self, groups: np.ndarray) -> np.ndarray:
        starts = self.model.starts(groups)
        return self._within_walls(np.concatenate([starts, self._at_the_prior(starts[0], groups)]))

    def _at_the_prior(self, first: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Where prior and data conflict there is a second peak, near the prior, with a spread wide enough to hold the
        data. Its start is found by pinning the parameters to their priors' medians. Without conflict there is none."""
        given = [term for term in self.prior.terms if term.distribution is not None and not term.is_default]
        if not (given and self.size):
            return first[None][:0]
        values, pins, gain, own = self.model.values(first), [], np.zeros(len(groups)), first.copy()
        for term in given:
            low, centre, high = term.distribution.quantile(np.array([0.25, 0.5, 0.75])) ** (1 / term.power)
            here = values[:, term.places].clip(*term.ends)
            gain += np.fmax(np.subtract(*(term.at(at, groups, 0, True)[0] for at in (0 * here + centre, here))), 0).sum(
                axis=1
            )
            pins.append(Term(term.places, Parametric(normal, {"mean": centre, "sd": PIN * (high - low)})))
            own[:, [self.size + at for at, place in enumerate(self.nonsmooth) if place in term.places]] = centre
        if not (is_at_odds := gain > CONFLICT).any():
            return first[None][:0]
        model, own[~is_at_odds] = self.model, first[~is_at_odds]
        while (thinner := model.thinned()) is not None:
            model = thinner
        pinned = Penalised(model, Prior(pins))
        own[is_at_odds] = maximize(
            pinned.sums, own[None, is_at_odds], groups[is_at_odds], self.n, self.reach, 80, 1e-2
        ).points[0]
        return own[None]

    def restarts(self, groups: np.ndarray) -> np.ndarray:
        return self._within_walls(self.model.restarts(groups))

    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        model, (values, jacobian) = self.model, self.model.report(points)
        prior_groups = groups if self._groups is None else self._groups[groups]
        value, slope, bend = self.prior.jet(values, prior_groups, self.of_coordinates)
        if model.nonsmooth:  # which are searched on a grid, so that a bound can be a wall
            own_values, (low, high) = values[:, model.nonsmooth], self._walls
            value[((own_values < low) | (own_values > high)).any(axis=1)] = -np.inf
        gradient = (slope[:, None] @ jacobian)[:, 0]
        hessian = jacobian.mT @ (bend @ jacobian if bend.ndim == 3 else bend[..., None] * jacobian)
        own = (slice(None), model.offsets[:, None], model.offsets)
        hessian[own] += np.einsum("pm,pmab->pab", slope[:, model.curved], model.hessians(points))
        for normal_prior in self.prior.predictors:
            log_density, pull = normal_prior.value_and_gradient(points, prior_groups)
            value += log_density
            gradient[:, normal_prior.span] += pull
            hessian[:, normal_prior.span, normal_prior.span] -= normal_prior.precision[prior_groups]
        if self.of_coordinates:
            stretch, q = _stretch(model.coordinates, 2).at(model.at_level(points)), len(model.offsets)
            value += stretch[:, 0] + model.log_stretch(points)
            gradient[:, model.offsets] += stretch[:, 1 : 1 + q]
            hessian[own] -= information(stretch, q)
        return model.sums(points, groups) + packed(value, gradient, hessian)

    def log_densities(self, points: np.ndarray, group: int) -> np.ndarray:
        """The posterior's log density in the coordinates, at many points of one group."""
        model, groups, values = self.model, np.full(len(points), group), self.model.values(points)
        heights = self.prior.log_density(self._as_reported(values), groups) + model.log_stretch(points[:1])
        heights += _stretch(model.coordinates, 0).at(model.at_level(points))[:, 0]
        for normal_prior in self.prior.predictors:
            heights += normal_prior.log_density(points, group)
        for at in self._angles:
            heights[abs(values[:, at] - model.values(self.peaks[group][None])[0, at]) > np.pi] = -np.inf
        possible = np.isfinite(heights)
        if possible.any():
            heights[possible] += model.log_densities(points[possible], group)
        return np.where(np.isfinite(heights), heights, -np.inf)

    def drawn_values(self, group: int, points: np.ndarray) -> np.ndarray:
        """Angles stay together, about a peak between −π and π."""
        values = self.model.values(points)
        for at in self._angles:
            peak = self.model.values(self.peaks[group][None])[0, at]
            values[:, at] += wrapped(peak) - peak
        return values

    def _as_reported(self, values: np.ndarray) -> np.ndarray:
        """With angles between −π and π, where their priors are."""
        for at in self._angles:
            values = values.copy()
            values[..., at] = wrapped(values[..., at])
        return values

    def gradient(self, group: int, example: np.ndarray) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        """`heights` and its slope at one point at a time, with all that does not change prepared beforehand."""
        model, groups, k, coordinates = self.model, np.array([group]), self.model.size, self.model.coordinates
        likelihood, (low, high) = model.gradient(group), self.prior.bounds(len(model.names))
        (first,), (linear,) = model.report(example[None])
        stretch, curved = (
            _stretch(coordinates, 2),
            [at for at, name in enumerate(coordinates.domains) if name not in coordinates.predictors],
        )

        def at(point: np.ndarray) -> tuple[float, np.ndarray]:
            values, jacobian, level = (
                first + linear @ (point[0, :k] - example[:k]),
                linear.copy(),
                model.at_level(point),
            )
            natural, slopes = coordinates.report(level)
            values[model.curved], jacobian[np.arange(len(values))[model.curved, None], model.offsets] = (
                natural[0, curved],
                slopes[0, curved],
            )
            values = self._as_reported(values)
            (height, slope), extra = likelihood(point), stretch.at(level)[0]
            prior, pull, _ = self.prior.jet(values[None], groups, True)
            slope += pull[0] @ jacobian
            for normal_prior in self.prior.predictors:
                log_density, pull = normal_prior.value_and_gradient(point, groups)
                height += log_density[0]
                slope[normal_prior.span] += pull[0]
            slope[model.offsets] += extra[1 : 1 + len(model.offsets)]
            return height + prior[0] + extra[0] if np.all((values >= low) & (values <= high)) else -np.inf, slope

        return at

    def thinned(self) -> Penalised | None:
        if (model := self.model.thinned()) is None:
            return None
        thin = Penalised(model, self.prior, self.of_coordinates, self._groups)
        thin.peaks = self.peaks
        return thin

    def where_they_lie(self, function: Callable, groups: np.ndarray) -> list[Any]:
        return self.model.where_they_lie(partial(_with_prior, function, self.prior, self.of_coordinates), groups)

    def nonsmooth_units(self, groups: np.ndarray) -> np.ndarray | None:
        return self.model.sample.typical.sketch.sd[groups] if self.model.nonsmooth else None

    def limits(self) -> Iterator[tuple[Any, Penalised]]:
        """Those in which every parameter with a prior survives."""
        for limit, theirs in self.model.limits():
            rules = {at: limit.params[name] for at, name in enumerate(self.model.names)}
            places = {at: theirs.names.index(rule) for at, rule in rules.items() if isinstance(rule, str)}
            if prior := self.prior.moved(places):
                yield limit, Penalised(theirs, prior)


def _with_prior(function: Callable, prior: Prior, of_coordinates: bool, model: Any, groups: np.ndarray) -> Any:
    return function(Penalised(model, prior, of_coordinates, groups), groups)


@cache
def _stretch(coordinates: Coordinates, order: int) -> Kernel:
    """The log determinant of the reported parameters in the coordinates, apart from linear predictors."""
    total, predictors = ZERO, coordinates.predictors
    for name, eta in zip(coordinates.free, coordinates.etas, strict=True):
        if name not in predictors:
            total += m.log(abs(derivative(coordinates.natural[name], eta)))
    if coordinates.form and not coordinates.is_regression:  # priors are on the family's own parameters, not the form's
        own = zip(coordinates.family.params, coordinates.params, strict=True)
        slopes = [
            derivative(param, eta) for name, param in own if name not in coordinates.held for eta in coordinates.etas
        ]
        total = m.log(abs(slopes[0] if len(slopes) == 1 else slopes[0] * slopes[3] - slopes[1] * slopes[2]))
    return Kernel(jet(total, coordinates.etas if order else []), coordinates.columns, ())
