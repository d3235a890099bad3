"""The mixture of families of one number, as an ordinary traced family."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from thetahat.families.declaration import Form, Guess
from thetahat.families.domains import Domain, Range
from thetahat.families.family import Family, Scalable
from thetahat.families.mixtures.components import Components
from thetahat.families.mixtures.limits import Limits
from thetahat.families.parametric import Parametric
from thetahat.families.sketch import Sketch
from thetahat.families.transforms import guesses
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, apply, lift
from thetahat.kernels.tails import ABOVE_ALL, BELOW_ALL, Tails, choose

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.typing import Floats, Numbers

NEGLIGIBLE = -300.0  # a log term this far below the greatest adds nothing, while its derivatives may overflow


class UnivariateMixture(Family):
    """A family whose density is Σ weight_j·f_j(x). Make one with `th.mixture`."""

    components: Components
    maker: Callable[[Components], Family]  # gives the one family of any components
    _formulas: _Formulas

    @classmethod
    def of(cls, components: Components, maker: Callable[[Components], Family]) -> UnivariateMixture:
        """Return the mixture of these components."""
        families = components.families
        known = tuple(dict.fromkeys(name for family in families for name in family.known))
        formulas = _Formulas(components, _union([family.support for family in families]), known)
        is_circular = formulas.support.circular  # then each component's own shortcuts are about another turn
        mixture = cls(
            components.text,
            components.domains([_unbound(family.params) for family in families]),
            formulas.support,
            formulas.logpdf,
            tails=formulas.tails if all(family.tails for family in families) else None,
            known=known,
            mean=None if is_circular else formulas.mean,
            variance=None if is_circular else formulas.variance,
            sample=None if is_circular else formulas.sample,
            start=formulas.start,
            form=_form(components),
            limits=Limits(components, maker),
            aliases=_aliases(components),
            priors=_priors(components),
            for_lifetimes=any(family.for_lifetimes for family in families),
            components=components,
            shares=components.weights,
        )
        mixture.maker = maker
        mixture._formulas = formulas
        return mixture

    def __post_init__(self) -> None:
        """Skip the checks of a user's family, which each component has passed."""
        self.is_builtin = all(family.is_builtin for family in self.components.families)

    def __call__(self, *args: ArrayLike, **kwargs: ArrayLike) -> Parametric:
        """Make a distribution from all the parameters, whose weights must sum to 1.

        Example:
            >>> import thetahat as th
            >>> th.mixture("poisson", 2)(weight_1=0.5, mean_1=1, weight_2=0.5, mean_2=9).mean()
            5.0
        """
        distribution = super().__call__(*args, **kwargs)
        self.components.check_weights(distribution.params)
        return distribution

    @property
    def mains(self) -> list[str]:
        titles = (self.components.title(_main(self.components, j), j) for j in range(len(self.components)))
        return list(dict.fromkeys(titles))

    @property
    def main(self) -> str:
        return self.mains[0]

    def stands_for(self, name: str) -> list[str]:
        return self.components.stands_for(name, {*self.params, *self.working, *self.aliases})

    @property
    def takes_exposure(self) -> bool:
        return all(family.takes_exposure for family in self.components.families)

    def for_row(self, params: Mapping[str, Scalable], known: Mapping[str, Scalable]) -> dict[str, Scalable]:
        own = dict(params)
        for j, family in enumerate(self.components.families):
            of_row = family.for_row(self.components.params_of(j, params), known)
            own |= {self.components.title(name, j): value for name, value in of_row.items()}
        return own

    def alone(self, component: int) -> Family:
        """Return the formulas of one component, without its weight, as a family that takes the mixture's parameters."""
        twin = self._twin()
        twin.logpdf = partial(self._formulas.logpdf_of, component)
        twin.tails = partial(self._formulas.tails_of, component) if self.tails else None
        return twin

    def _twin(self) -> UnivariateMixture:
        twin = object.__new__(UnivariateMixture)
        vars(twin).update(vars(self))
        return twin

    @cached_property
    def smoothed(self) -> Family:
        if not self.irregular:
            return self
        twin = self._twin()
        twin.unsmoothed = self
        twin.params = {name: replace(domain, corner=None) for name, domain in self.params.items()}
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        return super().__reduce_ex__(protocol) if self.unsmoothed else (self.maker, (self.components,))


def log_sum(terms: Sequence[Expr]) -> Expr:
    """Return log Σ exp(terms), without overflow in the value or in its derivatives."""
    if len(terms) == 1:
        return terms[0]
    greatest = apply("frozen", reduce(m.maximum, terms))  # it cancels, so it need not be differentiated
    scaled = [m.where(term - greatest > NEGLIGIBLE, m.exp(term - greatest), 0) for term in terms]
    return greatest + m.log(sum(scaled[1:], scaled[0]))


@dataclass(frozen=True, eq=False)
class _Formulas:
    """The formulas and shortcuts of a mixture. Each takes the mixture's parameters in order, and then `known`."""

    components: Components
    support: Range
    known: tuple[str, ...]

    def _each(self, arguments: Sequence[Scalable]) -> list[tuple[Scalable, Family, dict[str, Scalable]]]:
        """Return each component's weight, its family, and the arguments of that family by name."""
        components: Components = self.components
        values = dict(zip([*components.domains(), *self.known], arguments, strict=True))
        return [
            (values[weight], family, components.params_of(j, values) | {name: values[name] for name in family.known})
            for j, (weight, family) in enumerate(zip(components.weights, components.families, strict=True))
        ]

    def logpdf(self, x: Expr, *arguments: Expr) -> Expr:
        weights = [weight for weight, _, _ in self._each(arguments)]
        return log_sum([m.log(weight) + self.logpdf_of(j, x, *arguments) for j, weight in enumerate(weights)])

    def logpdf_of(self, component: int, x: Expr, *arguments: Expr) -> Expr:
        """Return one component's log density, anywhere in the mixture's support."""
        _, family, own = self._each(arguments)[component]
        value = lift(family.logpdf(x, *own.values()))
        return value if family.support == self.support else m.where(_holds(family.support, x), value, -m.inf)

    def tails(self, x: Expr, *arguments: Expr) -> Tails:
        lower, upper = [], []
        for j, (weight, _, _) in enumerate(self._each(arguments)):
            log_below, log_above = self.tails_of(j, x, *arguments)
            lower.append(m.log(weight) + log_below)
            upper.append(m.log(weight) + log_above)
        return m.minimum(log_sum(lower), 0), m.minimum(log_sum(upper), 0)

    def tails_of(self, component: int, x: Expr, *arguments: Expr) -> Tails:
        """Return one component's log tails, anywhere in the mixture's support."""
        _, family, own = self._each(arguments)[component]
        formula, support = family.require_tails("A mixture"), family.support
        if support.circular:
            centre = own["loc"] if "loc" in self.components.shared else lift(0)
            return _circular_tails(lambda angle: formula(angle, *own.values()), own["loc"], centre, x)
        tails = formula(x, *own.values())
        if support.low > self.support.low:
            tails = choose(x < support.low if support.whole else x <= support.low, BELOW_ALL, tails)
        if support.high < self.support.high:
            tails = choose(x >= support.high, ABOVE_ALL, tails)
        return lift(tails[0]), lift(tails[1])

    def mean(self, *arguments: Floats) -> Floats:
        terms = [weight * Parametric(family, own).first_moment() for weight, family, own in self._each(arguments)]
        return sum(terms[1:], terms[0])

    def variance(self, *arguments: Floats) -> Floats:
        """Return the mean of the components' variances, plus the variance of their means."""
        mean, terms = self.mean(*arguments), []
        for weight, family, own in self._each(arguments):
            component = Parametric(family, own)
            variance = component.central_moment()
            between = (component.first_moment() - mean) ** 2
            terms.append(weight * np.where(variance == np.inf, variance, variance + between))
        return sum(terms[1:], terms[0])

    def sample(self, rng: np.random.Generator, size: tuple[int, ...], *arguments: Floats) -> Floats:
        values, left = np.full(size, np.nan), rng.random(size)
        each = self._each(arguments)
        for j, (weight, family, own) in enumerate(each):
            is_chosen = (left >= 0) & ((left < weight) | (j == len(each) - 1))
            chosen = Parametric(family, own).picked(is_chosen)
            values[is_chosen] = chosen.draw(rng, (int(is_chosen.sum()),))
            left = left - weight
        return values

    def start(self, sketch: Sketch) -> Guess:
        """Give each component an equal slice of the sorted values."""
        components, count = self.components, len(self.components)
        params: dict[str, Numbers] = dict.fromkeys(components.weights, 1 / count)
        width = sketch.values.shape[1]
        for j, family in enumerate(components.families):
            first = j * width // count
            values = sketch.values[:, first : max((j + 1) * width // count, first + 1)]
            guess = guesses(family, Sketch(values, values[:, 0], values[:, -1]))[0]
            params |= {components.title(name, j): value for name, value in zip(family.params, guess, strict=True)}
        return tuple(params[name] for name in components.domains())


def _circular_tails(tails: Callable[[Expr], Tails], loc: Expr, centre: Expr, x: Expr) -> Tails:
    """Return the log tails over the turn about `centre`, from a component's `tails` over the turn about its `loc`."""

    def unwound(angle: Expr) -> Expr:  # the distribution function, which gains 1 with each turn
        turns = m.floor((angle - loc) / (2 * m.pi) + 0.5)
        return turns + m.exp(tails(angle - 2 * m.pi * turns)[0])

    below = m.minimum(m.maximum(unwound(x) - unwound(centre - m.pi), 0), 1)
    return m.log(below), m.log1p(-below)


def _holds(support: Range, x: Expr) -> Expr:
    """Return whether x lies between the ends of a support."""
    is_above = x >= support.low if support.low in support.closed else x > support.low
    is_below = x <= support.high if support.high in support.closed else x < support.high
    return lift(is_above & is_below)


def _union(supports: Sequence[Range]) -> Range:
    """Return the least range that holds all the supports."""
    low, high = min(each.low for each in supports), max(each.high for each in supports)
    closed = tuple(end for end in (low, high) if any(end in each.closed for each in supports))
    return replace(supports[0], low=low, high=high, closed=closed)


def _unbound(params: Mapping[str, Domain]) -> dict[str, Domain]:
    """Return a component's domains. An end of its support need not lie beyond all the data, as a lone family's does."""
    return {
        name: replace(domain, role="location") if domain.role in ("threshold", "ceiling") else domain
        for name, domain in params.items()
    }


def _aliases(components: Components) -> dict[str, tuple[str, float]]:
    return {
        alias if name in components.shared else components.title(alias, j): (components.title(name, j), power)
        for j, family in enumerate(components.families)
        for alias, (name, power) in family.aliases.items()
    }


def _priors(components: Components) -> dict[str, str | int]:
    return {
        components.title(name, j): rule
        for j, family in enumerate(components.families)
        for name, rule in family.priors.items()
    }


def form_of(components: Components, component: int) -> Form | None:
    """Return the form that a component is fitted in: its family's, unless that lacks a shared parameter."""
    family = components.families[component]
    is_kept = all(name in family.working for name in components.shared if name in family.params)
    return family.form if is_kept else None


def _main(components: Components, component: int) -> str:
    """Return the parameter of a component that a single formula acts on."""
    family = components.families[component]
    if form_of(components, component) or family.main in family.params:
        return family.main
    return next((name for name in family.params if name not in components.shared), next(iter(family.params)))


def _form(components: Components) -> Form | None:
    """Return the form in which each component has its own form, or None if none has one."""
    forms = [form_of(components, j) for j in range(len(components))]
    if not any(forms):
        return None
    of_each = [_unbound((form or family).params) for form, family in zip(forms, components.families, strict=True)]
    working, own = components.domains(list(of_each)), components.domains()
    to_own = partial(_converted, components, list(working), list(own), True)
    return Form(working, to_own, partial(_converted, components, list(own), list(working), False))


def _converted(
    components: Components, given: list[str], wanted: list[str], is_to_own: bool, /, *args: Scalable, **kwargs: Scalable
) -> tuple[Scalable, ...]:
    """Convert a mixture's `given` parameters to the `wanted` ones: from its form's to its own, or back."""
    values = dict(zip(given, args, strict=False)) | kwargs
    converted = dict(values)
    for j, family in enumerate(components.families):
        if form := form_of(components, j):
            sources, targets = (form.params, family.params) if is_to_own else (family.params, form.params)
            convert = form.to_own if is_to_own else form.from_own
            results = convert(*(values[components.title(name, j)] for name in sources))
            converted |= {components.title(name, j): each for name, each in zip(targets, results, strict=True)}
    return tuple(converted[name] for name in wanted)
