"""A prior's part of the log density of the coordinates as `Piece`s, up to a constant. NUTS asks for it in this form.

The coefficients of linear formulas are linear in the coordinates, so each is a row of a piece. The other parameters are
formulas of the row coordinates. Their priors and the log Jacobian make one more piece, of a single row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.penalised import log_jacobian
from thetahat.estimators.bayes.priors import Term
from thetahat.families.catalog.inverse_gamma import inverse_gamma
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.kernels.pieces import Linear, Piece
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.bayes.penalised import Penalised

V = symbol("v")


class PriorPieces:
    """Makes the pieces of one group. `example` is any of its points, whole with its constants."""

    def __init__(self, target: Penalised, group: int, example: Floats) -> None:
        self._target, self._group = target, group
        model, coordinates = target.model, target.coordinates
        self._constants = example[model.size :]
        (values,), (self._slopes,) = model.report(example[None])
        self._intercepts = values - self._slopes @ example[: model.size]  # of the parameters that are linear
        names = coordinates.domains if coordinates.is_regression else model.names
        formulas = dict(zip(names, coordinates.reported, strict=True))
        curved = np.arange(len(model.names))[model.curved].tolist()
        self._formulas = {place: formulas[model.names[place]] for place in curved}

    def __iter__(self) -> Iterator[Piece]:
        prior, group, terms = self._target.prior, self._group, self._target.prior.terms
        for predictor in prior.predictors:
            residuals = Linear(predictor.span, predictor.root[group].T)
            yield self._of_rows(-V * V / 2, residuals, -predictor.target[group], {})
        if prior.joint:  # independent normals given the sd, and an inverse gamma on its square
            last = len(self._intercepts) - 1
            mean, precision = prior.joint.for_size(last)
            root, sd = np.linalg.cholesky(precision).astype(float), self._formulas[last]
            residuals = Linear(slice(0, self._target.size), self._slopes[:last].T @ root)
            yield self._of_rows(
                -((V / sd) ** 2) / 2 - m.log(sd), residuals, (self._intercepts[:last] - mean) @ root, {}
            )
            variance = Parametric(inverse_gamma, {"shape": prior.joint.shape, "scale": prior.joint.scale})
            terms = [Term([last], variance, power=2)]

        for term in terms:
            if places := [place for place in term.places if place not in self._formulas]:
                log_density, arguments = self._bounded(replace(term, places=places), V, "")
                coefficients = Linear(slice(0, self._target.size), self._slopes[places].T)
                yield self._of_rows(log_density, coefficients, self._intercepts[places], arguments)
        yield self._of_curved(terms)

    def _of_curved(self, terms: list[Term]) -> Piece:
        total, arguments, formulas = log_jacobian(self._target.coordinates), {}, dict(self._formulas)
        for place in self._target.angles:  # each makes one turn about its peak, and has its prior between −π and π
            angle, peak = formulas[place], symbol(f"peak {place}")
            arguments[f"peak {place}"] = self._target.peaks[self._group][place]
            total = m.where(abs(angle - peak) <= math.pi, total, -m.inf)
            formulas[place] = angle - 2 * math.pi * m.floor(angle / (2 * math.pi) + 0.5)
        for term in terms:
            for place in sorted(formulas.keys() & term.places):
                log_density, own_arguments = self._bounded(term, formulas[place], f" {place}")
                total += log_density
                arguments |= own_arguments
        return self._of_rows(total, None, np.zeros(1), arguments)

    def _bounded(self, term: Term, value: Expr, suffix: str) -> tuple[Expr, dict[str, float]]:
        """Return a term's log density at a value, and the numbers that its other symbols stand for."""
        numbers = [*term.ends, *term.arguments(np.array([self._group]))[0]]
        arguments = {f"argument {at}{suffix}": number for at, number in enumerate(numbers)}
        low, high, *others = map(symbol, arguments)
        return lift(m.where((value >= low) & (value <= high), term.formula(value, others), -m.inf)), arguments

    def _of_rows(self, formula: Expr, linear: Linear | None, intercepts: Floats, arguments: dict[str, float]) -> Piece:
        """Return the piece that sums a formula over some values of `V`, which are the intercepts plus `linear`.

        A formula that needs no row coordinate gets a kernel that serves every model.
        """
        coordinates, linear_parts = self._target.coordinates, [] if linear is None else [linear]
        by, names = [V] * len(linear_parts), tuple(arguments)
        places, constants = self._target.model.offsets, np.array([*arguments.values()], float)
        if formula.symbols.isdisjoint(coordinates.columns):
            places = places[:0]
        else:
            by, names = by + coordinates.etas, coordinates.columns + names
            constants = np.concatenate([self._constants, constants])
        kernel = kernel_of((formula, *(derivative(formula, each) for each in by)), ("v",), names)
        return Piece(kernel, intercepts[None], linear_parts, places, constants)
