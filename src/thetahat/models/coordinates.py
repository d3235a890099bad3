"""The unbounded, unit-free coordinates in which a family's parameters are solved for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from thetahat.families.domains import LOCATION, Range
from thetahat.families.family import Family
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import Expr, apply, lift, rewrite, substitute, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.models import terms
from thetahat.models.links import LINKS

SIDES = {"threshold": -1, "ceiling": 1}
Pairs = tuple[tuple[str, Any], ...]


class Coordinates:
    """What one row's likelihood depends on: the free coordinates, then constants. Those are the held values, and an
    origin and a unit for each coordinate that is a position.

    `links` replace parameters' own. A parameter in `curves` is a formula of columns and of `coefficients`, which are
    free coordinates too. With either, the model is a regression.
    """

    def __init__(
        self, family: Family, held: tuple[str, ...], links: Pairs = (), curves: Pairs = (), coefficients: tuple = ()
    ) -> None:
        self.family, self.held, self.is_regression = family, held, bool(links or curves)
        self.form = family.form if family.form and set(held) <= set(family.form.params) else None
        own, curved = self.form.params if self.form else family.params, dict(curves)
        self.domains = dict.fromkeys(coefficients, LOCATION) | {n: d for n, d in own.items() if n not in curved}
        self.links = {
            name: "identity" if domain.role in SIDES else domain.link for name, domain in self.domains.items()
        } | dict(links)
        self.predictors = [name for name, _ in links]
        self.free = [name for name in self.domains if name not in held]
        self.framed = [name for name in self.free if self._is_framed(name)]
        self.etas = [symbol(f"eta {name}") for name in self.free]
        self.columns = (
            *(eta.tag for eta in self.etas),
            *(f"held {name}" for name in held),
            *(f"{part} {name}" for name in self.framed for part in ("origin", "unit")),
        )
        self.natural = {name: symbol(f"held {name}") if name in held else self._natural(name) for name in self.domains}
        known = {f"coefficient {name}": self.natural[name] for name in coefficients}
        bound = rewrite(curved.values(), lambda node, _: known.get(node.tag) if node.op == "symbol" else None)
        values = {name: (self.natural | dict(zip(curved, bound, strict=True)))[name] for name in own}
        self.params: list[Expr] = list(map(lift, self.form.to_own(*values.values()) if self.form else values.values()))
        self._unguarded = {
            name: (values[name], d.range) for name, d in own.items() if name in curved or self._strays(name)
        }
        self.straying = [name for name in self._unguarded if name not in curved]
        ends = {name: self._crossable_ends(name, allowed) for name, (_, allowed) in self._unguarded.items()}
        self.edges = {name: own for name, own in ends.items() if own}
        self.absorbing = bool(curves)
        # How far a coordinate may go before the parameter counts as 0 or infinite.
        self.reach = np.array([80.0 if self._is_logarithmic(name) else 1e15 for name in self.free])

    def _is_framed(self, name: str) -> bool:
        domain = self.domains[name]
        return self.links[name] == "identity" and (domain.role != "shape" or domain.link != "identity")

    def _is_logarithmic(self, name: str) -> bool:
        return self.links[name] != "identity" or self.domains[name].role in SIDES

    def _strays(self, name: str) -> bool:
        """Whether the link can leave the parameter's range."""
        return (
            name in self.predictors
            and self.links[name] != self.domains[name].link
            and self.links[name] in ("identity", "log")
        )

    def _crossable_ends(self, name: str, allowed: Range) -> list[float]:
        """The ends that the parameter may take, and that its formula can pass. A log link never reaches 0."""
        return [end for end in allowed.closed if abs(end) < np.inf and (end > 0 or self.links.get(name) != "log")]

    def log_distance_from_edges(self) -> Expr:
        """Of one row. A row that its formula puts exactly on an edge, as a dose of 0 may, adds nothing."""
        distances = [abs(self._unguarded[name][0] - end) for name, ends in self.edges.items() for end in ends]
        return sum((m.where(distance > 0, m.log(distance), 0) for distance in distances), lift(0))

    def _natural(self, name: str) -> Expr:
        eta, role = symbol(f"eta {name}"), self.domains[name].role
        if name not in self.framed:
            return LINKS[self.links[name]].inverse(eta)
        distance = SIDES[role] * m.exp(eta) if role in SIDES else eta
        return apply("offset", symbol(f"origin {name}"), symbol(f"unit {name}") * distance)

    def working(self, name: str, value: Any, frames: Mapping[str, tuple[Any, Any]]) -> Any:
        if name not in self.framed:
            return LINKS[self.links[name]].forward(value)
        distance, role = (value - frames[name][0]) / frames[name][1], self.domains[name].role
        return np.log(SIDES[role] * distance) if role in SIDES else distance

    def log_probability(self, kind: str, columns: Sequence[str]) -> Expr:
        value = terms.log_probability(self.family, kind, self.params, columns)
        for param, allowed in self._unguarded.values():
            if allowed.low > -m.inf:
                value = m.where((param >= allowed.low) & (param <= allowed.high), value, -m.inf)
        return value

    def of_any_row(self, kinds: tuple[tuple[str, int], ...], columns: Sequence[str]) -> Expr:
        """The whole term of a row of `Sample.unified`."""
        total = lift(0) if kinds else self.log_probability("exact", columns)
        for i, (kind, sign) in enumerate(kinds):
            value = substitute(self.log_probability(kind, columns), terms.X, symbol(f"x {i}"))
            total += m.where(symbol(f"in {i}") > 0, sign * substitute(value, terms.END, symbol(f"end {i}")), 0)
        return total

    def parameters(self, at: Sequence[Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        """The family's own, from an array for each of `self.columns`, and the curves' columns."""
        used = {name: column for name, column in columns.items() if name.startswith("column ")}
        kernel = kernel_of(tuple(self.params), (*self.columns, *used), (), self.absorbing)
        values = np.broadcast_arrays(*kernel(*(np.asarray(each, float) for each in (*at, *used.values()))), *at)
        return dict(zip(self.family.params, values, strict=False))

    def distribution(self, at: np.ndarray, columns: Mapping[str, Any]) -> Parametric:
        """`at` has `self.columns` along its last axis."""
        params = self.parameters(list(np.moveaxis(at, -1, 0)), columns)
        params = self.family.for_row(params, columns)
        return Parametric(self.family, params | {name: columns[name] for name in self.family.known})

    @cached_property
    def _report(self) -> Kernel:
        reported = list(self.natural.values()) if self.is_regression else self.params
        slopes = [derivative(param, eta) for param in reported for eta in self.etas]
        return Kernel([*reported, *slopes], self.columns, ())

    def hessians(self, points: np.ndarray) -> np.ndarray:
        """Of what `report` gives."""
        reported, q = list(self.natural.values()) if self.is_regression else self.params, len(self.etas)
        if not q:
            return np.zeros((len(points), len(reported), 0, 0))
        bends = tuple(derivative(derivative(param, a), b) for param in reported for a in self.etas for b in self.etas)
        return kernel_of(bends, self.columns, ()).at(points).reshape(len(points), len(reported), q, q)

    def values(self, points: np.ndarray) -> np.ndarray:
        return kernel_of(tuple(self.natural.values() if self.is_regression else self.params), self.columns, ()).at(
            points
        )

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The family's own parameters at each point, or in a regression those of `domains`, and their Jacobian."""
        out, k = self._report.at(points), len(self.free)
        count = out.shape[1] // (1 + k)
        return out[:, :count], out[:, count:].reshape(len(points), count, k)


def coordinates_of(family: Family, held: Iterable[str], *regression: tuple) -> Coordinates:
    return _cached(family, family.version, tuple(held), *regression)


@cache
def _cached(family: Family, version: tuple[Expr, ...], *arguments: Any) -> Coordinates:
    return Coordinates(family, *arguments)
