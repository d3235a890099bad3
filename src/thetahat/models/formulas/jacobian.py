"""The Jacobian from a response that is an expression, such as `log(t)`, back to its column.

The model is a density of log(t). Adding Σ log |d log(t)/dt| over the exact rows makes it a density of t, so that its
log-likelihood and AIC can be set against those of any other model of t.
"""

import ast
from collections.abc import Mapping
from typing import cast

import numpy as np

from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO, Expr, Operand, lift, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.models.formulas.expression import CONSTANTS, Expression, Function, SyntaxFunction, ValueOf, name_of
from thetahat.models.formulas.factors import Evaluator, columns_among, stateful_calls
from thetahat.models.formulas.functions import TRACEABLE
from thetahat.models.formulas.learning import kept_weights, learn_with_weights

SLOPE_FACTS = ("least slope", "most slope", "total log slope")  # for each group; they merge across blocks of rows


def slope_facts(response: Expression | None, sample: Sample) -> dict[str, np.ndarray]:
    """Return the `SLOPE_FACTS` of the transform at the exact rows, which are in memory.

    There are none unless the response is a continuous transform of one numeric column. Probabilities, of counts or of
    censored rows, are the same on any scale.
    """
    table = sample.table
    if response is None or name_of(response.tree) is not None or sample.support.whole or table is None:
        return {}
    names = columns_among(response.names, table)
    if len(names) != 1 or not table.is_numeric(table.find(names[0])):
        return {}
    exact = next((part.rows for part in sample.parts if part.kind == "exact"), None)
    if exact is None or not len(exact):
        of_no_rows = zip(SLOPE_FACTS, (np.inf, -np.inf, 0.0), strict=True)
        groups = len(sample.rows.n)
        return {name: np.full(groups, value) for name, value in of_no_rows}

    table_rows = exact["row"].astype(np.intp, copy=False)
    column = table.numbers(table.find(names[0]))[table_rows].astype(float, copy=False)
    with np.errstate(all="ignore"):
        slope = _slope(response, names[0], sample)
        (slopes,) = kernel_of(outputs=(slope,), columns=("column",), constants=())(column)
        slopes = np.where(np.isfinite(slopes), slopes, np.zeros(len(column)))  # 0 stands for any unusable slope
        logs = np.log(abs(slopes), where=slopes != 0, out=np.zeros(len(column)))
    rows = exact.replacing(slope=slopes, log_slope=logs)
    least, most = rows.range_of("slope")
    return dict(zip(SLOPE_FACTS, (least, most, rows.total("log_slope")), strict=True))


def log_jacobian(facts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each group's log Jacobian: NaN where the transform turns round, is flat or is vertical at some row."""
    least, most, total = (facts[name] for name in SLOPE_FACTS)
    return np.where((least > 0) | (most < 0), total, np.nan)


def _slope(response: Expression, name: str, sample: Sample) -> Expr:
    """Return the response's derivative in its column, or 0 if it has jumps, as floor does."""
    evaluator = Evaluator(sample.table, {}, sample.skipped)
    column = symbol("column")
    if stateful_calls(response):
        learn_with_weights([response], evaluator, kept_weights(sample))

    def rescaled(call: ast.Call, value_of: ValueOf) -> Operand:
        state = evaluator.learnt[ast.unparse(call)]
        values = cast(Operand, value_of(call.args[0]))
        return (values - float(state["center"] or 0)) / float(state["scale"] or 1)

    functions: dict[str, Function] = dict(TRACEABLE)
    functions |= dict.fromkeys(("center", "scale", "standardize"), SyntaxFunction(rescaled))
    try:
        traced = response.evaluate(lambda each: column if each == name else CONSTANTS[each], functions)
    except DataError:  # it was evaluated before, so the one cause is a function without a derivative
        return ZERO
    return derivative(lift(cast(Operand, traced)), column)
