"""The unbounded, unit-free coordinates in which a family's parameters are solved for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.families.domains import Domain
from thetahat.families.family import Family
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import Expr, apply, lift, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.model.links import LINKS

SIDES = {"threshold": -1, "ceiling": 1}


class Coordinates:
    """A point is the free coordinates followed by constants: the held values, then an origin and a unit for each
    parameter that is a position in the data's units."""

    def __init__(self, family: Family, held: tuple[str, ...]) -> None:
        self.family, self.held = family, held
        form = family.form if family.form and set(held) <= set(family.form.params) else None
        self.form, self.domains = form, form.params if form else family.params
        self.free = [name for name in self.domains if name not in held]
        self.framed = [name for name in self.free if is_position(self.domains[name])]
        self.etas = [symbol(f"eta {name}") for name in self.free]
        self.columns = (
            *(eta.tag for eta in self.etas),
            *(f"held {name}" for name in held),
            *(f"{part} {name}" for name in self.framed for part in ("origin", "unit")),
        )
        values = [symbol(f"held {name}") if name in held else natural(name, d) for name, d in self.domains.items()]
        self.params: list[Expr] = list(map(lift, form.to_own(*values) if form else values))
        # How far a coordinate may go before the parameter counts as 0 or infinite.
        self.reach = np.array([80.0 if is_logarithmic(self.domains[name]) else 1e15 for name in self.free])

    def working(self, guess: Sequence[Any], frames: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> list[Any]:
        """The free coordinates of a guess at the family's own parameters."""
        values = dict(zip(self.domains, self.form.from_own(*guess) if self.form else guess, strict=True))
        return [to_working(values[name], self.domains[name], frames.get(name)) for name in self.free]

    @cached_property
    def _report(self) -> Kernel:
        slopes = [derivative(param, eta) for param in self.params for eta in self.etas]
        return Kernel([*self.params, *slopes], self.columns, ())

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The family's own parameters at each point, and their Jacobian in the coordinates."""
        out, count = self._report.at(points), len(self.params)
        return out[:, :count], out[:, count:].reshape(len(points), count, len(self.free))


def is_position(domain: Domain) -> bool:
    return domain.role in ("location", *SIDES)


def is_logarithmic(domain: Domain) -> bool:
    return domain.link != "identity" or domain.role in SIDES


def natural(name: str, domain: Domain, link: str | None = None) -> Expr:
    eta = symbol(f"eta {name}")
    if is_position(domain) and (link or domain.link) == "identity":
        distance = SIDES[domain.role] * m.exp(eta) if domain.role in SIDES else eta
        return apply("offset", symbol(f"origin {name}"), symbol(f"unit {name}") * distance)
    return LINKS[link or domain.link].inverse(eta)


def to_working(value: Any, domain: Domain, frame: tuple[np.ndarray, np.ndarray] | None) -> Any:
    if frame is None:
        return LINKS[domain.link].forward(value)
    distance = (value - frame[0]) / frame[1]
    return np.log(SIDES[domain.role] * distance) if domain.role in SIDES else distance
