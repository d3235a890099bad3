"""Has each of a formula's transforms learn from all the fitted rows, by their weights."""

import ast
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from thetahat.data.sample import Sample
from thetahat.models.formulas.expression import Expression, name_of, parsed
from thetahat.models.formulas.factors import Evaluator, stateful_calls
from thetahat.models.formulas.transforms import TRANSFORMS, TransformCall
from thetahat.models.formulas.weighted import Column, ColumnInMemory


def learn(expressions: Iterable[Expression], evaluator: Evaluator, column_of: Callable[[Expression], Column]) -> None:
    """Fill in `evaluator.learnt` for the transforms in these expressions.

    Each first learns from the evaluator's rows, which may be a subsample. Then its state is made exact, from the
    values that `column_of` gives for an expression at all the rows.
    """
    calls = {ast.unparse(call): call for expression in expressions for call in stateful_calls(expression)}
    for title in sorted(calls, key=len):  # inner ones first
        call = calls[title]
        evaluator.value(parsed(title))
        arguments = evaluator.arguments(call)
        first_argument = call.args[0] if call.args else call.keywords[0].value
        values = column_of(parsed(ast.unparse(first_argument)))
        transform = TRANSFORMS[str(name_of(call.func))]
        transform.learn(TransformCall(evaluator.learnt[title], arguments, values, partial(column_of, parsed(title))))


def learn_with_weights(expressions: Iterable[Expression], evaluator: Evaluator, weights: np.ndarray) -> None:
    """Fill in what the evaluator has learnt, from its rows in memory. `weights` are of those that are not skipped."""
    learn(expressions, evaluator, lambda expression: ColumnInMemory(evaluator.value(expression), weights))


def kept_weights(sample: Sample) -> np.ndarray:
    """Return the weights of a regression's rows in the order of their table, which is that of an `Evaluator`."""
    rows = sample.rows
    if "w" not in rows.columns:
        return np.ones(len(rows))
    return rows.weights[np.argsort(rows["row"], kind="stable")].astype(float)
