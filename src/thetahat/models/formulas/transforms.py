"""The functions of a formula that learn from the data: centres, scales, polynomials and knots.

formulaic applies them, and learns their state from one unweighted array. Here that state is made right for rows that
have weights, or that lie in many blocks, so that a weight of 2 means exactly what a repeated row does.
"""

import ast
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.models.formulas.weighted import Column


class TransformCall(NamedTuple):
    """One use of a transform in a formula, such as bs(x, df=4), and the rows that it learns from."""

    state: dict[str, Any]  # as learnt from a subsample; to be corrected in place
    arguments: dict[str, Any]  # those that the formula gives, by name
    values: Column  # of the first argument
    output: Callable[[], Column]  # evaluates the call, with the state as it then is


class Transform(NamedTuple):
    """A function of formulas whose state is learnt from the fitted rows, and then serves for new ones.

    Attributes:
        load: Returns the function, so that its imports can wait. The function takes the formula's arguments and a dict
            `_state`, which it fills if it is empty. It returns a column, or a dict of columns.
        learn: Corrects the state to what all the rows and their weights give.
    """

    load: Callable[[], Callable[..., object]]
    learn: Callable[[TransformCall], None]


def _learn_centre_and_scale(call: TransformCall) -> None:
    """Learn the mean and the standard deviation, from moments about the subsample's centre."""
    state, arguments = call.state, call.arguments
    origin = 0.0 if state["center"] is None else state["center"]

    def moments(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        deviations = np.asarray(values, float) - origin
        return np.array([weights @ deviations**power for power in range(3)])

    count, shift, squares = call.values.total(moments)
    if arguments.get("center", True) is True:  # and not a number that the formula gives
        state["center"] = origin + shift / count
        squares = squares - shift**2 / count
    if state["scale"] is not None and arguments.get("scale", arguments.get("rescale", True)) is True:
        state["scale"] = np.sqrt(squares / (count - state["ddof"]))


def _learn_polynomials(call: TransformCall) -> None:
    """Learn orthogonal polynomials by Stieltjes' three-term recurrence, with a pass for each degree."""
    state = call.state
    if "alpha" not in state:  # raw powers learn nothing
        return
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}

    def sums(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σ w·x·p(x)² and Σ w·p(x)², for the highest polynomial p that is known so far."""
        previous, current = np.zeros(len(x)), np.ones(len(x))
        for degree, centre in alpha.items():
            beta = norms[degree] / norms[degree - 1] if degree else 0
            previous, current = current, (x - centre) * current - beta * previous
        return np.array([weights @ (x * current**2), weights @ current**2])

    for degree in range(len(state["norms2"])):
        moment, norms[degree] = call.values.total(sums)
        alpha[degree] = moment / norms[degree]
    state["alpha"] = {degree: alpha[degree] for degree in state["alpha"]}
    state["norms2"] = norms


def _learn_b_spline(call: TransformCall) -> None:
    """Learn knots at quantiles of the rows."""
    _place_knots(call, repeats=1 + int(call.arguments.get("degree", 3)), quantiles=call.values.quantiles)


def _learn_cubic_spline(call: TransformCall) -> None:
    """Learn the knots of a natural or cyclic spline, at quantiles of the distinct values, and its centring."""
    _place_knots(call, repeats=1, quantiles=call.values.distinct_quantiles)
    if isinstance(call.arguments.get("constraints"), str):  # "center"
        call.state["constraints"] = None  # for a moment, so that the basis is whole
        sums = call.output().total(_weight_and_column_sums)
        call.state["constraints"] = (sums[1:] / sums[0])[None]


def _place_knots(
    call: TransformCall, repeats: int, quantiles: Callable[[np.ndarray, float, float], np.ndarray]
) -> None:
    """Set the bounds and the inner knots that the formula leaves open. Each bound is a knot `repeats` times."""
    state, arguments = call.state, call.arguments
    extremes = call.values.fold(lambda x, _: np.array([x.min(), x.max()]), np.concatenate)
    low = float(extremes.min() if arguments.get("lower_bound") is None else arguments["lower_bound"])
    high = float(extremes.max() if arguments.get("upper_bound") is None else arguments["upper_bound"])
    inner = np.array(state["knots"][repeats:-repeats])
    if arguments.get("df") and arguments.get("knots") is None and len(inner):
        inner = quantiles(np.linspace(0, 1, len(inner) + 2)[1:-1], low, high)
    state["lower_bound"], state["upper_bound"] = low, high
    state["knots"] = [low] * repeats + inner.tolist() + [high] * repeats


def _weight_and_column_sums(basis: Mapping[int, np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.array([weights.sum(), *(weights @ column for column in basis.values())])


def _load_smooth() -> Callable[..., object]:
    from thetahat.models.formulas import knots

    return knots.s


def _learn_smooth(call: TransformCall) -> None:
    from thetahat.models.formulas import knots

    knots.learn(call.state, call.arguments, call.values)


def without_by(call: ast.Call) -> ast.Call:
    """Return the call from which a transform learns. A smooth's `by` only multiplies its basis, so it is left out."""
    keywords = [keyword for keyword in call.keywords if keyword.arg != "by"]
    if len(keywords) == len(call.keywords) or ast.unparse(call.func) != "s":
        return call
    return ast.Call(call.func, call.args, [*keywords, ast.keyword("has_by", ast.Constant(True))])


def _from_formulaic(name: str) -> Callable[..., object]:
    from formulaic.transforms import TRANSFORMS as FORMULAIC

    return FORMULAIC[name]


TRANSFORMS = {
    "bs": Transform(partial(_from_formulaic, "bs"), _learn_b_spline),
    "cc": Transform(partial(_from_formulaic, "cc"), _learn_cubic_spline),
    "cr": Transform(partial(_from_formulaic, "cr"), _learn_cubic_spline),
    "cs": Transform(partial(_from_formulaic, "cs"), _learn_cubic_spline),
    "center": Transform(partial(_from_formulaic, "center"), _learn_centre_and_scale),
    "poly": Transform(partial(_from_formulaic, "poly"), _learn_polynomials),
    "s": Transform(_load_smooth, _learn_smooth),
    "scale": Transform(partial(_from_formulaic, "scale"), _learn_centre_and_scale),
    "standardize": Transform(partial(_from_formulaic, "standardize"), _learn_centre_and_scale),
}
