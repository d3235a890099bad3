"""A model's log-likelihood plus a log prior, as a model of its own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from thetahat.bayes.priors import Prior
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.expr import ZERO
from thetahat.kernels.kernel import Kernel
from thetahat.model.base import information, packed
from thetahat.model.coordinates import Coordinates


class Penalised:
    """Its peak is the mode on the parameters' own scale. With `of_coordinates` it is the posterior's log density in
    the coordinates, whose peak is where a sampler starts."""

    advice = "Give that parameter a proper prior."
    is_quadratic = False

    def __init__(self, model: Any, prior: Prior, of_coordinates: bool = False) -> None:
        self.model, self.prior, self.of_coordinates = model, prior, of_coordinates
        self.is_bounded, self.single_peak = False, model.single_peak and prior.joint is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        model, (values, jacobian) = self.model, self.model.report(points)
        value, slope, bend = self.prior.jet(values, groups, self.of_coordinates)
        gradient = (slope[:, None] @ jacobian)[:, 0]
        hessian = jacobian.mT @ (bend @ jacobian if bend.ndim == 3 else bend[..., None] * jacobian)
        own = (slice(None), model.offsets[:, None], model.offsets)
        hessian[own] += np.einsum("pm,pmab->pab", slope[:, model.curved], model.hessians(points))
        if self.of_coordinates:
            stretch, q = _stretch(model.coordinates, 2).at(model.at_level(points)), len(model.offsets)
            value += stretch[:, 0] + model.log_stretch(points)
            gradient[:, model.offsets] += stretch[:, 1 : 1 + q]
            hessian[own] -= information(stretch, q)
        return model.sums(points, groups) + packed(value, gradient, hessian)

    def heights(self, points: np.ndarray, group: int) -> np.ndarray:
        """The posterior's log density in the coordinates, at many points of one group."""
        model, groups = self.model, np.full(len(points), group)
        heights = self.prior.log_density(model.values(points), groups) + model.log_stretch(points[:1])
        heights += _stretch(model.coordinates, 0).at(model.at_level(points))[:, 0]
        for at, allowed in enumerate(model.ranges):
            if allowed.circular:  # one turn, about where the search began
                heights[
                    abs(model.values(points)[:, at] - model.values(model.starts(groups[:1])[0])[0, at]) > np.pi
                ] = -np.inf
        possible = np.isfinite(heights)
        if possible.any():
            heights[possible] += model.heights(points[possible], group)
        return np.where(np.isfinite(heights), heights, -np.inf)

    def thinned(self) -> Penalised | None:
        thin = self.model.thinned()
        return thin and Penalised(thin, self.prior, self.of_coordinates)

    def corner_units(self, groups: np.ndarray) -> np.ndarray | None:
        return self.model.sample.typical.sketch.sd[groups] if self.model.corners else None

    def limits(self) -> Iterator[tuple[Any, Penalised]]:
        """Those in which every parameter with a prior survives."""
        for limit, theirs in self.model.limits():
            rules = {at: limit.params[name] for at, name in enumerate(self.model.names)}
            places = {at: theirs.names.index(rule) for at, rule in rules.items() if isinstance(rule, str)}
            if prior := self.prior.moved(places):
                yield limit, Penalised(theirs, prior)


@cache
def _stretch(coordinates: Coordinates, order: int) -> Kernel:
    """The log determinant of the reported parameters in the coordinates, apart from linear predictors."""
    total, predictors = ZERO, coordinates.predictors
    for name, eta in zip(coordinates.free, coordinates.etas, strict=True):
        if name not in predictors:
            total += m.log(abs(derivative(coordinates.natural[name], eta)))
    if coordinates.form and not coordinates.is_regression and len(coordinates.free) == 2:
        (a, b), (c, d) = ([derivative(param, eta) for eta in coordinates.etas] for param in coordinates.params)
        total = m.log(abs(a * d - b * c))
    return Kernel(jet(total, coordinates.etas if order else []), coordinates.columns, ())
