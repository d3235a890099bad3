"""Exact derivatives of a traced formula."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from typing import Any

from thetahat.kernels.expr import ONE, ZERO, Expr, apply, lift, rewrite, substitute, symbol

_ARGUMENT = symbol("argument")
_PIECEWISE_CONSTANT = ("frozen", "floor", "less", "less_equal", "equal", "both", "either", "lookup")


@cache
def derivative(f: Expr, by: Expr) -> Expr:
    if by.tag not in f.symbols or f.op in _PIECEWISE_CONSTANT:
        return ZERO
    if f is by:
        return ONE
    a, b = f.args[0], f.args[-1]
    da, db = derivative(a, by), derivative(b, by)
    match f.op:
        case "add" | "offset":
            return da + db
        case "subtract":
            return da - db
        case "negative":
            return -da
        case "multiply" | "times":
            return apply(f.op, da, b) + apply(f.op, a, db)
        case "divide":
            return _over(da, b) - f * _over(db, b)
        case "exp" | "probability":
            return f * da
        case "expm1":
            return apply("exp", a) * da
        case "log":
            return _over(da, a)
        case "log_ratio":
            below, d_below = f.args[1], derivative(f.args[1], by)
            far, excess = _over(da, a) - _over(d_below, below), b / below
            if da is ZERO or d_below is ZERO:
                return far
            return apply("where", abs(excess) < 0.25, _over(db - excess * d_below, a), far)
        case "log1p":
            return _over(da, 1 + a)
        case "sqrt":
            return 0.5 * _over(da, f)
        case "sin":
            return apply("cos", a) * da
        case "cos":
            return -apply("sin", a) * da
        case "arctan":
            return _over(da, 1 + a * a)
        case "where":
            return apply("where", a, derivative(f.args[1], by), db)
        case "total":
            return apply("total", da, b)
        case "polynomial":
            return polynomial(a, [power * c for power, c in enumerate(f.tag)][1:]) * da
        case "primitive":
            formula, order = f.tag
            return apply("primitive", a, tag=(formula, order + 1)) * da
    raise NotImplementedError(f.op)


def _over(top: Expr, bottom: Expr) -> Expr:
    """Division that all the derivatives share as one reciprocal, unless it cancels."""
    if top.op == "negative":
        return -_over(top.args[0], bottom)
    quotient = top / bottom
    return top * (1 / bottom) if quotient.op == "divide" and quotient.args[1] is bottom else quotient


def jet(f: Expr, by: Sequence[Expr]) -> list[Expr]:
    """The value, the gradient, and the Hessian's lower triangle row by row."""
    gradient = [derivative(f, each) for each in by]
    return [f, *gradient, *(derivative(g, each) for i, g in enumerate(gradient) for each in by[: i + 1])]


def polynomial(x: Expr, coefficients: Iterable[float]) -> Expr:
    """Σ coefficients[i]·xⁱ."""
    tag = tuple(map(float, coefficients))
    return apply("polynomial", x, tag=tag) if len(tag) > 1 else lift(sum(tag))


_SLOPES: dict[Callable[[Expr], Expr], Callable[[Expr], Expr]] = {}  # of the primitives that state their own


def primitive(formula: Callable[[Expr], Expr], slope: Callable[[Expr], Expr] | None = None) -> Callable[[Any], Expr]:
    """Marks a function of one argument, to be differentiated once for all and not through each parameter.

    `slope` is its derivative, where that is simpler than what the formula gives, as beside a guard against overflow.
    """
    if slope:
        _SLOPES[formula] = slope
    return wraps(formula)(lambda x: apply("primitive", x, tag=(formula, 0)))


@cache
def _template(formula: Callable[[Expr], Expr], order: int) -> Expr:
    if order == 1 and formula in _SLOPES:
        return _SLOPES[formula](_ARGUMENT)
    return formula(_ARGUMENT) if order == 0 else derivative(_template(formula, order - 1), _ARGUMENT)


@cache
def _elementary_template(formula: Callable[[Expr], Expr], order: int) -> Expr:
    return elementary([_template(formula, order)])[0]


def elementary(roots: Iterable[Expr]) -> list[Expr]:
    """The same values, with only the operations that generated code has."""

    def expand(node: Expr, args: list[Expr]) -> Expr | None:
        match node.op:
            case "primitive":
                return substitute(_elementary_template(*node.tag), _ARGUMENT, args[0])
            case "offset":
                return args[0] + args[1]
            case "probability":
                return apply("exp", args[0])
            case "frozen":
                return args[0]
            case "log_ratio":
                ratio, excess = args[0] / args[1], _over(args[2], args[1])
                # Near 1 the logarithm has slope 1, so what rounding took from the ratio can be added back.
                return apply("log", ratio) + apply("where", abs(excess) < 0.25, excess - (ratio - 1), 0)
        return None

    return rewrite(roots, expand)
