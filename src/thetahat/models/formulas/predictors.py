"""All the formulas of one model, and their values on one table."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data.columns import either
from thetahat.data.sample import Sample
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.models.formulas import syntax
from thetahat.models.formulas.design import Design, design
from thetahat.models.formulas.expression import CONSTANTS, Expression, name_of
from thetahat.models.formulas.factors import Evaluator, Logical, Numeric, stateful_calls
from thetahat.models.formulas.learning import kept_weights, learn_with_weights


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

    @property
    def stateful(self) -> list[Expression]:
        """The factors that learn from the data."""
        return [each for linear in self.linear.values() for each in linear.factors.values() if stateful_calls(each)]

    def fitted_to(self, sample: Sample) -> Covariates:
        """Evaluate on the rows of a fit. Unless they have learnt already, transforms learn from them, by weight."""
        if "w" in sample.rows.columns and not self.learnt and (stateful := self.stateful):
            learn_with_weights(stateful, Evaluator(sample.table, self.learnt, sample.skipped), kept_weights(sample))
        return self.on(sample.table, sample.skipped)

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


def response_values(
    response: Expression, table: Table, gaps: list[np.ndarray], weights: np.ndarray | None = None
) -> Any:
    """Return a column's name, or for an expression a one-column dict. `weights` are for transforms such as scale."""
    if (name := name_of(response.tree)) is not None:
        return name
    if weights is not None and stateful_calls(response):
        has_weight = (weights > 0) & (weights < np.inf)  # a bad one is refused when the rows are read
        evaluator = Evaluator(table, {}, either(*gaps, ~has_weight))
        learn_with_weights([response], evaluator, weights[evaluator.kept].astype(float))
    else:
        evaluator = Evaluator(table, {}, either(*gaps))
    factor = evaluator.factor(response.text, response)
    if isinstance(factor, Logical):
        return {response.text: factor.values}
    if not isinstance(factor, Numeric) or len(factor.columns) > 1:
        raise DataError(f"The response {response.text!r} must be one number for each row.")
    return {response.text: factor.columns[""]}


def predictors(
    formulas: Mapping[str, str], start: Collection[str], table: Table, taken: Collection[Any], is_saved: bool = False
) -> Predictors:
    """Parse each parameter's formula. `taken` are the columns that other arguments use, which a dot leaves out.

    A misleading formula is refused, unless it `is_saved`: a saved model keeps the meaning that it was fitted with.
    """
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
            if built.linear[param].pitfall and not is_saved:
                raise DataError(f"In the formula {right[:200]!r}, {built.linear[param].pitfall}")
    built.coefficients = [name for name in start if name in built.coefficients]
    return built
