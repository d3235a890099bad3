"""All the formulas of one model, and their values on one table."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data.columns import either
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.formulas import syntax
from thetahat.formulas.design import Design, design
from thetahat.formulas.expression import CONSTANTS, Expression, name_of
from thetahat.formulas.factors import Evaluator, Numeric
from thetahat.kernels.expr import Expr, lift, symbol


@dataclass
class Predictors:
    linear: dict[str, syntax.Linear]  # by parameter
    curves: dict[str, Expr]  # by parameter: nonlinear formulas, in the symbols "coefficient …" and "column …"
    coefficients: list[str]  # of the curves
    columns: list[str]  # of the curves
    learnt: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *(name for each in self.linear.values() for name in each.names)]))

    def on(self, table: Table, skipped: np.ndarray | None = None) -> Covariates:
        evaluator = Evaluator(table, self.learnt, skipped)
        designs = {param: design(formula, evaluator) for param, formula in self.linear.items()}
        columns = {f"column {name}": evaluator.column(name) for name in self.columns}
        if columns:  # a curve can swallow a NaN
            evaluator.check()
        return Covariates(self, designs, columns, evaluator)


@dataclass
class Covariates:
    predictors: Predictors
    designs: dict[str, Design]
    columns: dict[str, np.ndarray]
    evaluator: Evaluator


def response_of(formulas: Mapping[str, str]) -> Expression | None:
    given = {left.text: left for left, _ in map(syntax.sides, formulas.values()) if left is not None}
    if len(given) > 1:
        raise DataError(f"The formulas have different responses: {', '.join(given)}.")
    return next(iter(given.values()), None)


def response_values(response: Expression, table: Table, gaps: list[np.ndarray]) -> Any:
    """A column's name, or for an expression a one-column dict."""
    if (name := name_of(response.tree)) is not None:
        return name
    factor = Evaluator(table, {}, either(*gaps)).factor(response.text, response)
    if not isinstance(factor, Numeric) or len(factor.columns) > 1:
        raise DataError(f"The response {response.text!r} must be one number for each row.")
    return {response.text: factor.columns[""]}


def predictors(formulas: Mapping[str, str], start: Collection[str], table: Table, taken: Collection[Any]) -> Predictors:
    """`taken` are the columns that other arguments use, which a dot does not stand for."""
    built = Predictors({}, {}, [], [])

    def lookup(name: str) -> Any:
        if name in CONSTANTS and name not in start and name not in table.names:
            return CONSTANTS[name]
        if name in start and name in table.names:
            raise DataError(f"{name} is both a column and, by start, a coefficient. Give the coefficient another name.")
        kind, names = ("coefficient", built.coefficients) if name in start else ("column", built.columns)
        if kind == "column":
            try:
                table.find(name)
            except DataError as error:
                raise DataError(f"{error} If {name} is a coefficient, give it a value in start.") from None
        names += [name] * (name not in names)
        return symbol(f"{kind} {name}")

    for param, formula in formulas.items():
        right = syntax.sides(formula)[1]
        if syntax.is_nonlinear(right, start):
            built.curves[param] = lift(syntax.nonlinear(right).evaluate(lookup, syntax.TRACEABLE))
        else:
            has_dot = syntax.DOT.search(right)
            built.linear[param] = syntax.linear(
                right, tuple(str(n) for n in data_columns(table) if n not in taken) if has_dot else ()
            )
    built.coefficients = [name for name in start if name in built.coefficients]
    return built
