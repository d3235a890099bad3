"""All the formulas of one model, and their values on one table."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from thetahat.data.columns import either
from thetahat.data.sample import Sample
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.kernels.expr import Expr, Operand, lift, symbol
from thetahat.models.formulas import offsets, syntax
from thetahat.models.formulas.design import Design, design
from thetahat.models.formulas.expression import CONSTANTS, Expression, name_of
from thetahat.models.formulas.factors import Evaluator, Learnt, Logical, Numeric, stateful_calls
from thetahat.models.formulas.functions import TRACEABLE
from thetahat.models.formulas.grouped import Grouped, grouped_terms
from thetahat.models.formulas.learning import kept_weights, learn_with_weights
from thetahat.models.terms import COVARIATE


@dataclass
class Predictors:
    """The parsed formulas of one model, with what they have learnt from the fitted rows. It holds no rows."""

    linear: dict[str, syntax.Linear]  # by parameter
    curves: dict[str, Expr]  # by parameter: nonlinear formulas, in the symbols "coefficient …" and "column …"
    coefficients: list[str]  # of the curves
    columns: list[str]  # that the curves read
    learnt: Learnt = field(default_factory=dict)
    without_intercept: tuple[str, ...] = field(default=(), kw_only=True)  # as in `Specification`

    @property
    def names(self) -> list[str]:
        """The names that the formulas read, other than coefficients."""
        of_linear = [name for formula in self.linear.values() for name in formula.names]
        return list(dict.fromkeys(self.columns + of_linear))

    @property
    def grouping_names(self) -> list[str]:
        """The names that only group random effects. New rows may lack them."""
        others = {name for formula in self.linear.values() for each in formula.factors.values() for name in each.names}
        return [name for name in self.names if name not in others and name not in self.columns]

    @property
    def with_offsets(self) -> list[str]:
        """The parameters whose linear formula has an offset."""
        return [param for param, formula in self.linear.items() if offsets.titles_among(formula.factors)]

    @property
    def stateful(self) -> list[Expression]:
        """The factors that hold a transform which learns from the data."""
        return [each for linear in self.linear.values() for each in linear.factors.values() if stateful_calls(each)]

    def fitted_to(self, sample: Sample) -> Covariates:
        """Evaluate on the rows of a fit. Unless they have learnt already, transforms learn from them, by weight."""
        if "w" in sample.rows.columns and not self.learnt and (stateful := self.stateful):
            learn_with_weights(stateful, Evaluator(sample.table, self.learnt, sample.skipped), kept_weights(sample))
        return self.on(sample.table, sample.skipped)

    def on(self, table: Table, skipped: np.ndarray | None = None) -> Covariates:
        """Evaluate the formulas on a table. What has not been learnt yet is learnt from its rows, unweighted."""
        evaluator = Evaluator(table, self.learnt, skipped)
        distinct = {id(formula): formula for formula in self.linear.values()}  # a softmax's labels share one
        built = {key: design(formula, evaluator) for key, formula in distinct.items()}
        designs = {param: replace(built[id(formula)]) for param, formula in self.linear.items()}
        for param in designs.keys() & set(self.without_intercept):
            if designs[param].intercept is None:  # the cuts are one all the same, so a factor must drop a level
                designs[param] = design(syntax.linear(f"{self.linear[param].text} + 1", ()), evaluator)
            designs[param] = designs[param].without_intercept()
        columns = {COVARIATE + name: evaluator.column(name) for name in self.columns}
        if columns:  # a curve can swallow a NaN
            evaluator.check()
        columns |= {offsets.column_name(p): each.offset for p, each in designs.items() if each.offset is not None}
        grouped = [term for param, formula in self.linear.items() for term in grouped_terms(param, formula, evaluator)]
        return Covariates(self, designs, columns, evaluator, grouped)


@dataclass
class Covariates:
    """The values of a model's formulas on the rows of one table."""

    predictors: Predictors
    designs: dict[str, Design]  # by parameter
    columns: dict[str, np.ndarray]  # the offsets, and those that the curves read, by the name of their symbol
    evaluator: Evaluator
    grouped: list[Grouped] = field(default_factory=list)  # the random effects, which `designs` leave out


def response_of(formulas: Mapping[str, str]) -> Expression | None:
    """Return the response that the formulas share, or None if none has a left side."""
    given = {left.text: left for left, _ in map(syntax.sides, formulas.values()) if left is not None}
    if len(given) > 1:
        raise DataError(f"The formulas have different responses: {', '.join(given)}.")
    return next(iter(given.values()), None)


def response_values(
    response: Expression, table: Table, gaps: list[np.ndarray], weights: np.ndarray | None = None
) -> str | dict[str, np.ndarray]:
    """Return the response as `y` would give it: a column's name, or for an expression a dict of one column.

    Rows in any of the masks `gaps` get arbitrary values. `weights` are for transforms such as scale.
    """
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
    formulas: Mapping[str, str],
    start: Collection[str],
    table: Table,
    taken: Collection[Hashable],
    is_saved: bool = False,
) -> Predictors:
    """Parse each parameter's formula.

    Args:
        formulas: The text of each, by parameter.
        start: The names that have a starting value. A formula that uses one is a curve, and it is a coefficient.
        table: Whose columns the formulas read.
        taken: The columns that other arguments use, which a dot leaves out.
        is_saved: Whether to accept a misleading formula, since a saved model keeps the meaning that it was fitted with.
    """
    linear: dict[str, syntax.Linear] = {}
    curves: dict[str, Expr] = {}
    tracer = _CurveTracer(start, table)
    for param, formula in formulas.items():
        _, right = syntax.sides(formula)
        if syntax.is_nonlinear(right, start):
            curves[param] = tracer.trace(syntax.nonlinear(right))
            continue
        others = [str(name) for name in data_columns(table) if name not in taken] if syntax.DOT.search(right) else []
        linear[param] = syntax.linear(right, tuple(others))
        if linear[param].pitfall and not is_saved:
            raise DataError(f"In the formula {right[:200]!r}, {linear[param].pitfall}")
    coefficients = [name for name in start if name in tracer.coefficients]
    return Predictors(linear, curves, coefficients, tracer.columns)


class _CurveTracer:
    """Traces nonlinear formulas, and notes the coefficients and columns that they use."""

    def __init__(self, start: Collection[str], table: Table) -> None:
        self._start = start
        self._table = table
        self.coefficients: set[str] = set()
        self.columns: list[str] = []  # in the order of their first use

    def trace(self, curve: Expression) -> Expr:
        return lift(cast(Operand, curve.evaluate(self._lookup, TRACEABLE)))

    def _lookup(self, name: str) -> Operand:
        is_column = name in self._table.names
        if name in self._start:
            if is_column:
                raise DataError(
                    f"{name} is both a column and, by start, a coefficient. Give the coefficient another name."
                )
            self.coefficients.add(name)
            return symbol(f"coefficient {name}")
        if name in CONSTANTS and not is_column:
            return CONSTANTS[name]
        try:
            self._table.find(name)
        except DataError as error:
            raise DataError(f"{error} If {name} is a coefficient, give it a value in start.") from None
        if name not in self.columns:
            self.columns.append(name)
        return symbol(COVARIATE + name)
