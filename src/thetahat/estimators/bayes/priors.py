"""A prior as a density on a model's reported parameters, and how one is read from what the user passed.

A parameter's *place* is its position in the model's `names`. Arrays of values are (points, parameters), and `groups`
gives each point's group, since a default prior is scaled to each group's data.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.distribution import Conditional
from thetahat.families.domains import Range
from thetahat.families.joint import NormalInverseGamma
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.families.traits import Gaussian
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.models import penalties
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.models.likelihood import Likelihood

FLAT = "flat"


@dataclass
class Term:
    """One density, which each parameter at `places` has independently.

    It is the density of u = (side·(v − origin))^power, where v is the parameter. So a prior on a variance has a power
    of 2, and a prior on a threshold's distance below the least value has that value as its origin and a side of −1.
    """

    places: list[int]
    distribution: Parametric | Conditional | None = None  # of u; its arrays have an entry for each group
    exponent: float = 0.0  # without a distribution the density is the power law u^(−exponent), which is improper
    power: float = 1.0
    origin: Numbers = 0.0
    side: float = 1.0
    is_default: bool = False
    on_circle: bool = False  # whether the parameter is an angle

    @property
    def is_power_law(self) -> bool:
        """Whether the density is a power of u. A flat prior is the power 0."""
        return self.distribution is None

    @property
    def base(self) -> Parametric | None:
        """The distribution before any truncation."""
        base = self.distribution.parent if isinstance(self.distribution, Conditional) else self.distribution
        return base if isinstance(base, Parametric) else None

    @property
    def family(self) -> Family | None:
        """The distribution's family, unless it is truncated."""
        return self.distribution.family if isinstance(self.distribution, Parametric) else None

    @property
    def parameters(self) -> list[Numbers]:
        """The values of the distribution's parameters, in its family's order."""
        return list(self.base.params.values()) if self.base else []

    @property
    def is_periodic(self) -> bool:
        """Whether the density goes round the circle, and so sets no bounds."""
        return self.on_circle and self.family is not None and self.family.support.circular

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The bounds that the prior sets on v. A default sets none that the likelihood does not."""
        if self.distribution is None or self.is_default or self.is_periodic:
            return -np.inf, np.inf
        low, high = (np.sign(end) * abs(float(end)) ** (1 / self.power) for end in self.distribution.support_ends())
        return low, high

    def at(self, values: Floats, groups: Ints, order: int, with_jacobian: bool) -> Floats:
        """Return the log density and its derivatives in v up to `order`, 0 or 2, as (1 + order, points, places).

        `values` is (points, places), with equally many points for each of the `groups` in turn. With `with_jacobian`
        it is the density of v, and otherwise that of u.
        """
        base = self.base
        constants = self.arguments(groups)
        ends = values.size // max(len(groups), 1) * np.arange(1, len(groups) + 1)
        kernel = _kernel(base.family if base else None, self.exponent, self.power, self.side, order, with_jacobian)
        derivatives = kernel.values([values.ravel()], constants, ends).reshape(1 + order, *values.shape)
        if isinstance(self.distribution, Conditional):
            derivatives[0] -= self.distribution.log_mass
        return derivatives

    def formula(self, v: Expr, arguments: Sequence[Expr]) -> Expr:
        """Return the log density of v up to a constant and within its `ends`, given formulas for the `arguments`."""
        family = self.base.family if self.base else None
        return _log_density(family, self.exponent, self.power, self.side, True, v, arguments)

    def arguments(self, groups: Ints) -> Floats:
        """Return the origin and then the distribution's parameters, as (groups, arguments)."""
        arguments = [self.origin, *(self.base.arguments.values() if self.base else ())]
        table = np.empty((len(groups), len(arguments)))
        for at, argument in enumerate(arguments):
            table[:, at] = np.asarray(argument)[groups] if np.ndim(argument) else argument
        return table


@cache
def _kernel(
    family: Family | None, exponent: float, power: float, side: float, order: int, with_jacobian: bool
) -> Kernel:
    """Return the kernel of `Term.at`. Its column is v, and its constants are the term's `arguments`."""
    v, names = symbol("v"), ["origin", *(f"parameter {name}" for name in (family.params if family else ()))]
    log_density = _log_density(family, exponent, power, side, with_jacobian, v, [*map(symbol, names)])
    return Kernel(jet(log_density, [v] if order else []), ["v"], names)


def _log_density(
    family: Family | None,
    exponent: float,
    power: float,
    side: float,
    with_jacobian: bool,
    v: Expr,
    arguments: Sequence[Expr],
) -> Expr:
    origin, *params = arguments
    u = (side * (v - origin)) ** power
    log_density = lift(family.logpdf(u, *params) if family else -exponent * m.log(u))
    if with_jacobian and power != 1:
        log_density += m.log(power * v ** (power - 1))
    return log_density


@dataclass
class PredictorPrior:
    """A normal on one linear predictor's coefficients, as a function of the model's coordinates θ at `span`.

    Its log density is log_constant − |root·θ − target|²/2. Arrays have a first axis of groups.
    """

    places: list[int]  # of the coefficients that it is a density of
    improper: list[int]  # those among them that carry a flat direction
    span: slice
    root: Floats  # (groups, places, coordinates)
    target: Floats  # (groups, places)
    log_constant: Floats
    average_row: Floats | None = None  # (groups, coordinates): the columns at which the predictor has its average

    @cached_property
    def precision(self) -> Floats:
        """Minus the Hessian of the log density, as (groups, coordinates, coordinates)."""
        return self.root.mT @ self.root

    def log_density(self, points: Floats, groups: Ints) -> Floats:
        """Return the log density at equally many points of each of the groups in turn."""
        by_group = points[:, self.span].reshape(len(groups), -1, self.root.shape[2])
        residuals = self.root[groups] @ by_group.mT - self.target[groups, :, None]
        return (self.log_constant[groups, None] - np.einsum("gpn,gpn->gn", residuals, residuals) / 2).ravel()

    def value_and_gradient(self, points: Floats, groups: Ints) -> tuple[Floats, Floats]:
        """Return the log density and its gradient, at one point for each of the groups."""
        root = self.root[groups]
        residuals = (root @ points[:, self.span, None])[..., 0] - self.target[groups]
        log_density = self.log_constant[groups] - np.vecdot(residuals, residuals) / 2
        return log_density, -(residuals[:, None] @ root)[:, 0]


class Derivatives(NamedTuple):
    """A log prior density and its derivatives in the reported parameters, at each of P points."""

    value: Floats  # (P,)
    gradient: Floats  # (P, parameters)
    hessian: Floats  # (P, parameters, parameters) for a joint prior; otherwise only the diagonal, (P, parameters)


@dataclass
class Prior:
    """The prior of all of a model's parameters: independent `terms`, or one `joint` prior. The rest are flat."""

    terms: list[Term] = field(default_factory=list)
    joint: NormalInverseGamma | None = None  # on all the parameters, of which the sd is last
    free: list[int] = field(default_factory=list)  # the places of the parameters that are not fixed
    predictors: list[PredictorPrior] = field(default_factory=list)  # which `Penalised` adds, as it has the coordinates

    @property
    def is_flat(self) -> bool:
        """Whether the mode under this prior is the maximum likelihood."""
        return self.joint is None and all(term.is_power_law and not term.exponent for term in self.terms)

    @property
    def covered(self) -> set[int]:
        """The places that have a term."""
        return {place for term in self.terms for place in term.places}

    @property
    def improper(self) -> list[int]:
        """The places of the free parameters whose prior has no finite integral."""
        if self.joint:
            return []
        proper = {place for term in self.terms if not term.is_power_law for place in term.places}
        for predictor in self.predictors:
            proper |= set(predictor.places) - set(predictor.improper)
        return [place for place in self.free if place not in proper]

    def on(self, place: int) -> Term:
        """Return one parameter's term, which is flat if it was given none."""
        return next((term for term in self.terms if place in term.places), Term([place]))

    def bounds(self, count: int) -> Floats:
        """Return the lower and upper bounds that the priors set on `count` parameters, as (2, count)."""
        bounds = np.array([[-np.inf], [np.inf]]).repeat(count, axis=1)
        for term in self.terms:
            bounds[:, term.places] = np.array(term.ends)[:, None]
        return bounds

    def log_density(self, values: Floats, groups: Ints) -> Floats:
        """Return the log density of the reported parameters at each point, without that of the `predictors`.

        Each of the `groups` in turn has equally many points.
        """
        total = _normal_inverse_gamma(self.joint, values, True).value if self.joint else np.zeros(len(values))
        for term in self.terms:
            low, high = term.ends
            for place in term.places:
                column = values[:, place]
                total += term.at(column[:, None], groups, 0, True)[0, :, 0]
                total[~((column >= low) & (column <= high))] = -np.inf
        return total

    def jet(self, values: Floats, groups: Ints, with_jacobian: bool) -> Derivatives:
        """Return the log density with its gradient and Hessian. `with_jacobian` is as for `Term.at`.

        Bounds are left to the caller: beyond one, the density stays what it is there.
        """
        if self.joint:
            return _normal_inverse_gamma(self.joint, values, with_jacobian)
        total, gradient, diagonal = np.zeros(len(values)), np.zeros(values.shape), np.zeros(values.shape)
        for term in self.terms:
            given = values[:, term.places]
            clipped = given.clip(*term.ends)
            log_density, first, second = term.at(clipped, groups, 2, with_jacobian)
            is_inside = clipped == given
            total += log_density.sum(axis=1)
            gradient[:, term.places] = np.where(is_inside, first, 0)
            diagonal[:, term.places] = np.where(is_inside, second, 0)
        return Derivatives(total, gradient, diagonal)

    def moved(self, places: Mapping[int, int]) -> Prior | None:
        """Return the prior on another model's parameters, if `places` maps each one that has a term to its place."""
        if self.joint or not self.covered <= places.keys():
            return None
        return Prior([replace(term, places=[places[place] for place in term.places]) for term in self.terms])


def _normal_inverse_gamma(prior: NormalInverseGamma, values: Floats, of_sd: bool) -> Derivatives:
    """Return the joint log density of k coefficients and the sd, or without `of_sd`, of them and the variance.

    It is constant − power·log(sd) − squares / (2·sd²), where the squares are quadratic in the coefficients.
    """
    k, sd = values.shape[1] - 1, values[:, -1]
    mean, precision = prior.for_size(k)
    deviations = values[:, :-1] - mean
    half_slope = deviations @ precision  # of the squares
    squares = np.vecdot(half_slope, deviations) + 2 * prior.scale
    power = k + 2 * prior.shape + 2
    of_normal = np.linalg.slogdet(precision)[1] / 2 - k * m.LOG_SQRT_2PI
    constant = of_normal + prior.shape * np.log(prior.scale) - math.lgamma(prior.shape)
    if of_sd:  # the Jacobian is 2·sd
        power -= 1
        constant += m.LOG_2

    log_density = constant - power * np.log(sd) - squares / (2 * sd**2)
    gradient = np.column_stack([-half_slope / sd[:, None] ** 2, squares / sd**3 - power / sd])
    hessian = np.empty((len(values), k + 1, k + 1))
    hessian[:, :k, :k] = -precision / sd[:, None, None] ** 2
    hessian[:, k, :k] = hessian[:, :k, k] = 2 * half_slope / sd[:, None] ** 3
    hessian[:, k, k] = power / sd**2 - 3 * squares / sd**4
    return Derivatives(log_density, gradient, hessian)


def given_prior(given: object, model: Likelihood) -> Prior:
    """Check the `prior` argument of a call, and return it as a prior on the model's parameters, without defaults."""
    free = [place for place, name in enumerate(model.names) if name not in model.fixed]
    if given is None:
        return Prior(free=free)
    if isinstance(given, str):
        if given == FLAT:
            return Prior([Term(free)], free=free)
        given = distribution_from(given)
    if isinstance(given, NormalInverseGamma):
        if model.family.gaussian is not Gaussian.VALUES or model.fixed or model.names[-1] != "sd":
            raise DataError("normal_inverse_gamma is a prior for a normal's mean, or its coefficients, and its one sd.")
        return Prior(joint=given, free=free)
    if not isinstance(given, Mapping):
        raise DataError(
            'prior must be a dict such as {"shape": "lognormal(1, 0.5)"}, a joint conjugate prior, or "pooled".'
        )

    prior = Prior(free=free)
    aliases = {alias: (name, power) for alias, (name, power) in model.family.aliases.items() if name in model.names}
    for key in penalties.most_specific_first(list(given)):  # so that a coefficient's own prior beats a pattern's
        name, power = aliases.get(key, (key, 1))
        if penalties.is_pattern(key):
            places = _matching_places(key, model.names, free)
        elif name not in model.names:
            raise unknown("parameter", key, [*model.names, *aliases])
        else:
            places = [model.names.index(name)]
            if places[0] in prior.covered or name in model.fixed:
                raise DataError(f"{name} is fixed, or has two priors.")
        allowed = model.ranges[places[0]]
        covered = prior.covered
        uncovered = [place for place in places if place not in covered]
        term = Term(uncovered, _distribution(key, given[key]), power=power, on_circle=allowed.circular)
        prior.terms.append(_within_range(term, allowed, key, name))
    return prior


def _matching_places(pattern: str, names: list[str], free: list[int]) -> list[int]:
    """Return the places of the coefficients that a key such as "mean:*" stands for."""
    places = [place for place in penalties.matching(pattern, names) if place in free]
    if not places:
        raise DataError(f"The prior {pattern!r} matches no coefficient.")
    return places


def _distribution(key: str, given: object) -> Parametric | Conditional | None:
    """Check the prior that the user gave one key. Return it as a distribution, or None if it is flat."""
    if isinstance(given, str):
        if given.strip() == FLAT:
            return None
        given = distribution_from(given)
    if isinstance(given, Parametric) or (isinstance(given, Conditional) and isinstance(given.parent, Parametric)):
        is_one_continuous = not (given.shape or given.discrete)
        if is_one_continuous:
            return given
    raise DataError(f'The prior of {key} must be "flat", or one continuous distribution such as "normal(0, 10)".')


def _within_range(term: Term, allowed: Range, key: str, name: str) -> Term:
    """Return the term cut to its parameter's range, so that the evidence is that of a proper prior."""
    distribution = term.distribution
    if distribution is None:
        return term
    if allowed.circular and not term.is_periodic:
        allowed = Range(-np.pi, np.pi)
        if not np.abs(distribution.quantile(0.5)) < 3.14:
            raise DataError(f"{name} lies between −π and π, and half its prior beyond. Give it a von_mises prior.")
    low, high = term.ends
    if high <= allowed.low or low >= allowed.high:
        raise DataError(f"The prior of {key} has no probability where {name} is {allowed}.")
    if allowed.low <= low and high <= allowed.high:
        return term
    if isinstance(distribution, Conditional):
        above, below = max(allowed.low, float(distribution.low)), min(allowed.high, float(distribution.high))
        return replace(term, distribution=distribution.parent.given(above, below))
    return replace(term, distribution=distribution.given(allowed.low, allowed.high))
