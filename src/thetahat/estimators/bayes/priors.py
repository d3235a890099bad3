"""A prior as a density on a model's reported parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.distribution import Conditional
from thetahat.families.domains import Range
from thetahat.families.joint import NormalInverseGamma
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import lift, symbol
from thetahat.kernels.kernel import Kernel


@dataclass
class Term:
    """The density of u = (side·(v − origin))^power, for each reported parameter v at `places`.

    Without a distribution it is u^(−exponent), which is improper. Arrays have an entry for each group.
    """

    places: list[int]
    distribution: Any = None
    exponent: float = 0.0
    power: float = 1.0
    origin: Any = 0.0
    side: float = 1.0
    is_default: bool = False
    on_circle: bool = False

    @property
    def base(self) -> Any:
        return getattr(self.distribution, "parent", self.distribution)

    @property
    def kind(self) -> str:
        """The family's name, where the density is just that family's; "power" without one."""
        return "power" if self.distribution is None else getattr(getattr(self.distribution, "family", None), "name", "")

    @property
    def family(self) -> Any:
        return self.distribution.family if isinstance(self.distribution, Parametric) else None

    @property
    def parameters(self) -> list[Any]:
        return list(self.base.params.values())

    @property
    def is_power_law(self) -> bool:
        return self.distribution is None

    @property
    def is_periodic(self) -> bool:
        return self.on_circle and isinstance(self.distribution, Parametric) and self.base.family.support.circular

    @cached_property
    def ends(self) -> tuple[float, float]:
        """Of v, where the prior is the same for every group."""
        if self.distribution is None or self.is_default or self.is_periodic:
            return -np.inf, np.inf
        low, high = (np.sign(end) * abs(float(end)) ** (1 / self.power) for end in self.distribution.support_ends())
        return low, high

    def at(self, values: np.ndarray, groups: np.ndarray, order: int, of_v: bool) -> np.ndarray:
        """The log density at `values`, as (points, places), with two derivatives if `order` is 2.

        With `of_v` it is the density of v rather than of u.
        """
        own = [self.origin, *(self.base.arguments.values() if self.base else ())]
        zero = np.zeros(values.shape)
        columns = [values, *(np.asarray(each)[groups, None] if np.ndim(each) else each for each in own)]
        kernel = _kernel(self.base and self.base.family, self.exponent, self.power, self.side, order, of_v)
        found = kernel.values([(each + zero).ravel() for each in columns], np.empty(0)).reshape(-1, *values.shape)
        if isinstance(self.distribution, Conditional):
            found[0] -= self.distribution._log_mass
        return found


@cache
def _kernel(family: Any, exponent: float, power: float, side: float, order: int, of_v: bool) -> Kernel:
    v, origin, params = (
        symbol("v"),
        symbol("origin"),
        [f"parameter {name}" for name in (family.params if family else ())],
    )
    u = (side * (v - origin)) ** power
    value = lift(family.logpdf(u, *map(symbol, params)) if family else -exponent * m.log(u))
    if of_v and power != 1:
        value += m.log(power * v ** (power - 1))
    return Kernel(jet(value, [v] * (order // 2)), ["v", "origin", *params], ())


@dataclass
class PredictorPrior:
    """A normal on one linear predictor's coefficients, as a function of the model's coordinates θ at `span`.

    Its log density is log_constant − |root·θ − target|²/2. Arrays have a first axis of groups.
    """

    places: list[int]  # of the coefficients that it is a density of
    improper: list[int]  # those among them that carry a flat direction
    span: slice
    root: np.ndarray
    target: np.ndarray
    log_constant: np.ndarray

    @cached_property
    def precision(self) -> np.ndarray:
        return self.root.mT @ self.root

    def log_density(self, points: np.ndarray, group: int) -> np.ndarray:
        """At many points of one group."""
        residuals = self.root[group] @ points[:, self.span].T - self.target[group, :, None]
        return self.log_constant[group] - (residuals * residuals).sum(axis=0) / 2

    def value_and_gradient(self, points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At one point for each of the groups."""
        root = self.root[groups]
        residuals = (root @ points[:, self.span, None])[..., 0] - self.target[groups]
        return self.log_constant[groups] - np.vecdot(residuals, residuals) / 2, -(residuals[:, None] @ root)[:, 0]


@dataclass
class Prior:
    """Parameters without a term are flat."""

    terms: list[Term] = field(default_factory=list)
    joint: NormalInverseGamma | None = None  # on all the parameters, of which the sd is last
    free: list[int] = field(default_factory=list)
    predictors: list[PredictorPrior] = field(default_factory=list)  # which `Penalised` adds, as it has the coordinates

    @property
    def is_flat(self) -> bool:
        return self.joint is None and all(term.distribution is None and not term.exponent for term in self.terms)

    @property
    def improper(self) -> list[int]:
        proper = {place for term in self.terms if term.distribution is not None for place in term.places}
        proper |= {place for each in self.predictors for place in each.places if place not in each.improper}
        return [] if self.joint else [place for place in self.free if place not in proper]

    def on(self, place: int) -> Term:
        return next((term for term in self.terms if place in term.places), Term([place]))

    def bounds(self, count: int) -> np.ndarray:
        """As (2, parameters)."""
        bounds = np.array([[-np.inf], [np.inf]]).repeat(count, axis=1)
        for term in self.terms:
            bounds[:, term.places] = np.array(term.ends)[:, None]
        return bounds

    def log_density(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        low, high = self.bounds(values.shape[1])
        total = self._joint(values, True)[0] if self.joint else np.zeros(len(values))
        for term in self.terms:
            total += term.at(values[:, term.places], groups, 0, True)[0].sum(axis=1)
        return np.where(((values >= low) & (values <= high)).all(axis=1), total, -np.inf)

    def jet(self, values: np.ndarray, groups: np.ndarray, of_v: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density, its gradient, and its Hessian, or only that one's diagonal. Bounds are left to the caller:
        beyond one the density stays what it is there."""
        if self.joint:
            return self._joint(values, of_v)
        total, (gradient, diagonal) = np.zeros(len(values)), np.zeros((2, *values.shape))
        for term in self.terms:
            own = values[:, term.places]
            inside = own.clip(*term.ends)
            value, slope, bend = term.at(inside, groups, 2, of_v)
            total += value.sum(axis=1)
            gradient[:, term.places], diagonal[:, term.places] = (
                np.where(inside == own, slope, 0),
                np.where(inside == own, bend, 0),
            )
        return total, gradient, diagonal

    def _joint(self, values: np.ndarray, of_v: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.joint
        k, sd, (shape, scale) = values.shape[1] - 1, values[:, -1], (self.joint.shape, self.joint.scale)
        mean, precision = self.joint.for_size(k)
        pull = (values[:, :-1] - mean) @ precision
        squares, power = np.vecdot(pull, values[:, :-1] - mean) + 2 * scale, k + 2 * shape + 2 - of_v
        constant = np.linalg.slogdet(precision)[1] / 2 - k * m.LOG_SQRT_2PI + shape * np.log(scale) - math.lgamma(shape)
        hessian = np.empty((len(values), k + 1, k + 1))
        hessian[:, :k, :k] = -precision / sd[:, None, None] ** 2
        hessian[:, k, :k] = hessian[:, :k, k] = 2 * pull / sd[:, None] ** 3
        hessian[:, k, k] = power / sd**2 - 3 * squares / sd**4
        gradient = np.column_stack([-pull / sd[:, None] ** 2, squares / sd**3 - power / sd])
        return constant + of_v * m.LOG_2 - power * np.log(sd) - squares / (2 * sd**2), gradient, hessian

    def moved(self, places: Mapping[int, int]) -> Prior | None:
        """On another model's parameters, if each with a prior has its place there."""
        if self.joint or any(place not in places for term in self.terms for place in term.places):
            return None
        return Prior([replace(term, places=[places[place] for place in term.places]) for term in self.terms])


def given_prior(given: Any, model: Any) -> Prior:
    """From what the user passed."""
    names, free = model.names, [at for at, name in enumerate(model.names) if name not in model.fixed]
    given = distribution_from(given) if isinstance(given, str) and given != "flat" else given
    if isinstance(given, NormalInverseGamma):
        if model.family.name != "normal" or model.fixed or names[-1] != "sd":
            raise DataError("normal_inverse_gamma is a prior for a normal's mean, or its coefficients, and its one sd.")
        return Prior([], given, free)
    if given is None or given == "flat":
        return Prior([Term(free)] * (given is not None), None, free)
    if not isinstance(given, Mapping):
        raise DataError(
            'prior must be a dict such as {"shape": "lognormal(1, 0.5)"}, a joint conjugate prior, or "pooled".'
        )
    aliases = {alias: rule for alias, rule in model.family.aliases.items() if rule[0] in names}
    terms: list[Term] = []
    for key, density in sorted(given.items(), key=lambda item: str(item[0]).endswith(":*")):  # a name beats a star
        name, power = aliases.get(key, (key, 1))
        taken = {place for term in terms for place in term.places}
        if str(key).endswith(":*"):
            places = [at for at in free if names[at].startswith(key[:-1]) and names[at] != f"{key[:-1]}Intercept"]
            if not places:
                raise DataError(f"The prior {key!r} matches no coefficient.")
        elif name not in names:
            raise unknown("parameter", key, [*names, *aliases])
        elif (places := [names.index(name)])[0] in taken or name in model.fixed:
            raise DataError(f"{name} is fixed, or has two priors.")
        allowed, own = model.ranges[places[0]], [place for place in places if place not in taken]
        terms.append(term := Term(own, _density(key, density), power=power, on_circle=allowed.circular))
        if allowed.circular and term.distribution is not None and not term.is_periodic:
            allowed = Range(-np.pi, np.pi)
            if not abs(term.distribution.quantile(0.5)) < 3.14:
                raise DataError(f"{name} lies between −π and π, and half its prior beyond. Give it a von_mises prior.")
        low, high = term.ends
        if high <= allowed.low or low >= allowed.high:
            raise DataError(f"The prior of {key} has no probability where {name} is {allowed}.")
        if (allowed.low > low or allowed.high < high) and terms[-1].distribution is not None:
            terms[-1] = replace(terms[-1], distribution=_cut(terms[-1].distribution, allowed.low, allowed.high))
    return Prior(terms, None, free)


def _cut(distribution: Any, low: float, high: float) -> Any:
    """To the parameter's range, so that the evidence is that of a proper prior."""
    if isinstance(distribution, Conditional):
        return distribution.parent.given(max(low, float(distribution._low)), min(high, float(distribution._high)))
    return distribution.given(low, high)


def _density(name: str, density: Any) -> Any:
    if isinstance(density, str):
        if density.strip() == "flat":
            return None
        density = distribution_from(density)
    base = density.parent if isinstance(density, Conditional) else density
    if not isinstance(base, Parametric) or density.shape or density.discrete:
        raise DataError(f'The prior of {name} must be "flat", or one continuous distribution such as "normal(0, 10)".')
    return density
