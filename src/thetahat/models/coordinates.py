"""The unbounded, unit-free coordinates in which a family's parameters are solved for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.families.domains import LOCATION, Range
from thetahat.families.family import Family
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO, Expr, apply, lift, rewrite, substitute, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.models import terms
from thetahat.models.links import link_for
from thetahat.models.shares import reference_of, share_formulas
from thetahat.models.terms import COVARIATE
from thetahat.typing import Floats, Numbers

SIDES = {"threshold": -1, "ceiling": 1}  # the roles of parameters that end the support, and their side of the data

# How far a coordinate may go before its parameter counts as 0 or infinite.
LOGARITHMIC_REACH, LINEAR_REACH = 80.0, 1e15

# Pairs by parameter. They are tuples because they are part of a cache's key.
Links: TypeAlias = tuple[tuple[str, str], ...]
Curves: TypeAlias = tuple[tuple[str, Expr], ...]
Offsets: TypeAlias = tuple[tuple[str, str], ...]

Frames: TypeAlias = Mapping[str, tuple[Numbers, Numbers]]  # the origin and unit of each framed parameter


class _Unguarded(NamedTuple):
    """A parameter whose formula can leave its range."""

    value: Expr
    allowed: Range


class Coordinates:
    """The symbols that one row's likelihood depends on, and the family's parameters as formulas of them.

    Each free parameter has one coordinate η. A positive one is exp(η), and a probability expit(η). One in the data's
    units is *framed*: it is origin + unit·η, with an origin and a unit that come from the data, or for an end of the
    support origin ± unit·exp(η). Get an instance from `coordinates_of`, since kernels are cached by it.

    Args:
        family: A family of one number.
        held: The parameters that are constants.
        links: The link of each parameter that has a linear formula.
        curves: The formula of each parameter that has a nonlinear one, in columns and `coefficients`.
        coefficients: The names of the curves' coefficients, which are free coordinates too.
        offsets: For each parameter whose linear formula has an offset, the name of that column.

    Attributes:
        form: The family's less correlated parameters, if it has some and they include all that are held.
        domains: Of the curves' coefficients, and then of the parameters (the form's, if any) that have no curve.
        reference: Of parameters that sum to 1, the one that follows from the others, and so is not free.
        free: The names in `domains` that are not held. `etas` has their symbols.
        columns: The names of all symbols: the free coordinates, the held values, then each origin and unit.
        natural: Each name in `domains` as a formula of those symbols. `params` has the family's own likewise.
        straying: The parameters whose link can leave their range.
        edges: For each parameter whose formula can pass an end that it may take, those ends.
    """

    def __init__(
        self,
        family: Family,
        held: tuple[str, ...],
        links: Links = (),
        curves: Curves = (),
        coefficients: tuple[str, ...] = (),
        offsets: Offsets = (),
    ) -> None:
        self._arguments = (family, held, links, curves, coefficients, offsets)
        self.family = family
        self.held = held
        self.is_regression = bool(links or curves)
        self.absorbing = bool(curves)  # whether kernels take 0·∞ as 0, as a user's curve needs
        self.predictors = [name for name, _ in links]

        self.form = family.form if family.form and set(held) <= set(family.form.params) else None
        working = self.form.params if self.form else family.params
        curved = dict(curves)
        self.domains = dict.fromkeys(coefficients, LOCATION)
        self.domains |= {name: domain for name, domain in working.items() if name not in curved}
        self.reference = reference_of(family.shares, held)
        self._shares = share_formulas(family.shares, held)
        if self.reference and set(family.shares) & set(self.predictors):  # then it has no one value to report
            del self.domains[self.reference]
        self.links = {name: "identity" if d.role in SIDES else d.link for name, d in self.domains.items()}
        self.links |= dict(links)

        self.free = [name for name in self.domains if name not in held and name != self.reference]
        self.framed = [name for name in self.free if self._is_framed(name)]
        self.reach = np.array([LOGARITHMIC_REACH if self._is_logarithmic(name) else LINEAR_REACH for name in self.free])
        self.etas = [symbol(f"eta {name}") for name in self.free]
        self.columns = (
            *(f"eta {name}" for name in self.free),
            *(f"held {name}" for name in held),
            *(f"{part} {name}" for name in self.framed for part in ("origin", "unit")),
        )

        self.natural = {name: self._natural(name) for name in self.domains}
        formulas = self._shares | self.natural | self._in_coordinates(curved, coefficients)
        formulas |= {name: self._natural(name, symbol(column)) for name, column in offsets}
        values = [formulas[name] for name in working]
        self.params = [lift(value) for value in (self.form.to_own(*values) if self.form else values)]

        self.straying = [name for name in working if self._strays(name)]
        self._unguarded = {
            name: _Unguarded(formulas[name], domain.range)
            for name, domain in working.items()
            if name in curved or name in self.straying
        }
        self.edges = {name: ends for name in self._unguarded if (ends := self._crossable_ends(name))}

    def __reduce__(self) -> tuple[Callable[..., Coordinates], tuple[object, ...]]:
        """Pickle only the arguments, so that a copy shares the kernels that its process already has."""
        return coordinates_of, self._arguments

    def __deepcopy__(self, memo: dict[int, object]) -> Coordinates:
        return self

    def _is_framed(self, name: str) -> bool:
        domain = self.domains[name]
        is_unitless = domain.role == "shape" and domain.link == "identity"
        return self.links[name] == "identity" and not is_unitless

    def _is_logarithmic(self, name: str) -> bool:
        return self.links[name] != "identity" or self.domains[name].role in SIDES

    def _strays(self, name: str) -> bool:
        """Return whether the parameter has a linear formula whose link can leave its range."""
        if name not in self.predictors:
            return False
        return self.links[name] != self.domains[name].link and self.links[name] in ("identity", "log")

    def _crossable_ends(self, name: str) -> list[float]:
        """Return the ends that the parameter may take, and that its formula can pass. A log link never reaches 0."""
        ends = [end for end in self._unguarded[name].allowed.closed if abs(end) < np.inf]
        return [end for end in ends if end > 0] if self.links.get(name) == "log" else ends

    def _natural(self, name: str, offset: Expr = ZERO) -> Expr:
        """Return the formula from a parameter's coordinate to its value. `working` is the inverse."""
        if name in self.held:
            return symbol(f"held {name}")
        if name in self._shares:
            return self._shares[name]
        eta, role = symbol(f"eta {name}"), self.domains[name].role
        if name not in self.framed:
            return link_for(self.links[name], self.domains[name].range).inverse(eta + offset)
        distance = SIDES[role] * m.exp(eta) if role in SIDES else eta
        return apply("offset", symbol(f"origin {name}"), symbol(f"unit {name}") * distance + offset)

    def _in_coordinates(self, curves: Mapping[str, Expr], coefficients: Sequence[str]) -> dict[str, Expr]:
        """Return the curves with each coefficient replaced by its formula of a coordinate."""
        replacements = {symbol(f"coefficient {name}"): self.natural[name] for name in coefficients}
        rewritten = rewrite(curves.values(), lambda node, _: replacements.get(node))
        return dict(zip(curves, rewritten, strict=True))

    def coordinate(self, name: str, values: Mapping[str, Numbers], frames: Frames) -> Floats:
        """Return a free parameter's coordinate, from the values of all. A share's depends on the reference too."""
        if self.reference and name in self._shares:
            return np.asarray(np.log(values[name] / values[self.reference]))
        return self.working(name, values[name], frames)

    def working(self, name: str, value: Numbers, frames: Frames) -> Floats:
        """Return the coordinate at which a parameter has this value."""
        if name not in self.framed:
            return np.asarray(link_for(self.links[name], self.domains[name].range).forward(value))
        origin, unit = frames[name]
        distance = np.asarray((value - origin) / unit)
        role = self.domains[name].role
        return np.log(SIDES[role] * distance) if role in SIDES else distance

    def origin_place(self, name: str) -> int:
        """Return the place of a framed parameter's origin among a point's constants. Its unit comes next."""
        return self.columns.index(f"origin {name}") - len(self.free)

    # Formulas for one row.

    def log_probability(self, kind: str, columns: Sequence[str]) -> Expr:
        """Return the term of one row of a `Part`. It is minus infinity where a parameter has left its range."""
        value = terms.log_probability(self.family, kind, self.params, columns)
        for param, allowed in self._unguarded.values():
            if allowed.low > -m.inf:
                value = m.where((param >= allowed.low) & (param <= allowed.high), value, -m.inf)
        return value

    def of_any_row(self, kinds: tuple[tuple[str, int], ...], columns: Sequence[str]) -> Expr:
        """Return the whole term of a row of `Sample.unified`, which says which of the `kinds` of part it is in."""
        if not kinds:
            return self.log_probability("exact", columns)
        total = lift(0)
        for i, (kind, sign) in enumerate(kinds):
            value = self.log_probability(kind, columns)
            value = substitute(value, terms.X, symbol(f"x {i}"))
            value = substitute(value, terms.END, symbol(f"end {i}"))
            total += m.where(symbol(f"in {i}") > 0, sign * value, 0)
        return total

    def log_distance_from_edges(self) -> Expr:
        """Return one row's barrier. A row that its formula puts exactly on an edge, as a dose of 0 may, adds none."""
        distances = [abs(self._unguarded[name].value - end) for name, ends in self.edges.items() for end in ends]
        own = dict(zip(self.family.params, self.params, strict=True))
        distances += [own[high] - own[low] for low, high in pairwise(self.family.cuts)]
        return sum((m.where(distance > 0, m.log(distance), 0) for distance in distances), lift(0))

    # Numbers, from points whose last axis is `columns`.

    def parameters(self, at: Sequence[Numbers], columns: Mapping[str, Numbers]) -> dict[str, Floats]:
        """Return the family's own parameters, from an array for each of `self.columns` and the data's `columns`."""
        of_curves = {name: column for name, column in columns.items() if name.startswith(COVARIATE)}
        kernel = kernel_of(tuple(self.params), (*self.columns, *of_curves), (), self.absorbing)
        inputs = [np.asarray(each, float) for each in (*at, *of_curves.values())]
        values = np.broadcast_arrays(*kernel(*inputs), *at)[: len(self.params)]
        return dict(zip(self.family.params, values, strict=True))

    def distribution(self, at: Floats, columns: Mapping[str, Numbers]) -> Parametric:
        """Return the distributions of rows that have these points and the data's `columns`."""
        params = self.parameters(list(np.moveaxis(at, -1, 0)), columns)
        known = {name: columns[name] for name in self.family.known}
        return self.family.make(self.family.for_row(params, columns) | known)

    @cached_property
    def reported(self) -> tuple[Expr, ...]:
        """The family's own parameters, or in a regression those of `domains`."""
        return tuple(self.natural.values() if self.is_regression else self.params)

    @cached_property
    def _report(self) -> Kernel:
        slopes = [derivative(param, eta) for param in self.reported for eta in self.etas]
        return Kernel([*self.reported, *slopes], self.columns, ())

    def values(self, points: Floats) -> Floats:
        """Return the reported parameters, as (points, reported)."""
        return kernel_of(self.reported, self.columns, ()).at(points)

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the reported parameters and their Jacobian, as (points, reported, free)."""
        out, count = self._report.at(points), len(self.reported)
        return out[:, :count], out[:, count:].reshape(len(points), count, len(self.free))

    def hessians(self, points: Floats) -> Floats:
        """Return the Hessians of the reported parameters, as (points, reported, free, free)."""
        shape = (len(points), len(self.reported), len(self.free), len(self.free))
        if not self.free or all(param.op == "symbol" for param in self.reported):
            return np.zeros(shape)
        seconds = [derivative(derivative(p, a), b) for p in self.reported for a in self.etas for b in self.etas]
        return kernel_of(tuple(seconds), self.columns, ()).at(points).reshape(shape)


def coordinates_of(
    family: Family,
    held: Iterable[str],
    links: Links = (),
    curves: Curves = (),
    coefficients: tuple[str, ...] = (),
    offsets: Offsets = (),
) -> Coordinates:
    """Return the one `Coordinates` for these arguments. They are made anew if a user's family has changed."""
    return _cached(family.version, family, tuple(held), links, curves, coefficients, offsets)


@cache
def _cached(
    version: tuple[Expr, ...],
    family: Family,
    held: tuple[str, ...],
    links: Links,
    curves: Curves,
    coefficients: tuple[str, ...],
    offsets: Offsets,
) -> Coordinates:
    return Coordinates(family, held, links, curves, coefficients, offsets)
