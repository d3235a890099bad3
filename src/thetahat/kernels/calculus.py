"""Exact derivatives of a traced formula."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, update_wrapper

from thetahat.kernels.expr import ONE, ZERO, Expr, Operand, apply, lift, rewrite, substitute, symbol

NEAR_ONE = 0.25  # a ratio within this distance of 1 has its logarithm taken from the difference
_ARGUMENT = symbol("argument")
_PIECEWISE_CONSTANT = ("frozen", "floor", "less", "less_equal", "equal", "both", "either", "lookup")


@cache
def derivative(f: Expr, by: Expr) -> Expr:
    """Return the derivative of `f` in the symbol `by`, by the chain rule."""
    if by.tag not in f.symbols or f.op in _PIECEWISE_CONSTANT:
        return ZERO
    if f is by:
        return ONE
    a, b = f.args[0], f.args[-1]
    da, db = derivative(a, by), derivative(b, by)
    match f.op:
        case "shortcut":
            return da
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
            return _log_ratio_derivative(f, by)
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
            return apply("total", da, b, tag=f.tag)
        case "polynomial":
            return polynomial(a, [power * c for power, c in enumerate(f.tag)][1:]) * da
        case "primitive":
            function, order = f.tag
            return apply("primitive", a, tag=(function, order + 1)) * da
    raise NotImplementedError(f.op)


def _log_ratio_derivative(f: Expr, by: Expr) -> Expr:
    """Return the derivative of log(top/bottom), from that of top − bottom where the two are close."""
    top, bottom, difference = f.args
    d_top, d_bottom, d_difference = (derivative(arg, by) for arg in f.args)
    far = _over(d_top, top) - _over(d_bottom, bottom)
    if d_top is ZERO or d_bottom is ZERO:
        return far
    excess = difference / bottom
    near = _over(d_difference - excess * d_bottom, top)
    return apply("where", abs(excess) < NEAR_ONE, near, far)


def _over(top: Expr, bottom: Expr) -> Expr:
    """Return top/bottom as a product with one reciprocal that all the derivatives share, unless it cancels."""
    if top.op == "negative":
        return -_over(top.args[0], bottom)
    quotient = top / bottom
    return top * (1 / bottom) if quotient.op == "divide" and quotient.args[1] is bottom else quotient


def jet(f: Expr, by: Sequence[Expr]) -> list[Expr]:
    """Return the value, the gradient, and the Hessian's lower triangle row by row, in one list."""
    gradient = [derivative(f, each) for each in by]
    hessian = [derivative(slope, each) for row, slope in enumerate(gradient) for each in by[: row + 1]]
    return [f, *gradient, *hessian]


def determinant(matrix: Sequence[Sequence[Expr]]) -> Expr:
    """Return the determinant of a small matrix, by expansion along its first column."""
    total = ZERO if matrix else ONE
    for at, row in enumerate(matrix):
        minor = [other[1:] for other in (*matrix[:at], *matrix[at + 1 :])]
        total += (-1) ** at * (row[0] * determinant(minor))
    return total


def polynomial(x: Expr, coefficients: Iterable[float]) -> Expr:
    """Return Σ coefficients[i]·xⁱ as one node."""
    tag = tuple(map(float, coefficients))
    return apply("polynomial", x, tag=tag) if len(tag) > 1 else lift(sum(tag))


class Primitive:
    """A function of one argument that is differentiated once for all, and not again through each parameter.

    It stays one node of a graph until `elementary` writes it out. Define it at the top of a module: it is pickled by
    name, as a function is.
    """

    __qualname__: str

    def __init__(self, formula: Callable[[Expr], Expr], slope: Callable[[Expr], Expr] | None) -> None:
        self.formula = formula
        self.slope = slope
        update_wrapper(self, formula)

    def __call__(self, x: Operand) -> Expr:
        return apply("primitive", x, tag=(self, 0))

    def __reduce__(self) -> str:
        return self.__qualname__


def primitive(formula: Callable[[Expr], Expr], slope: Callable[[Expr], Expr] | None = None) -> Primitive:
    """Decorate a function of one argument as a `Primitive`.

    `slope` is its derivative, where that is simpler than what the formula gives, as beside a guard against overflow.
    """
    return Primitive(formula, slope)


@cache
def _template(function: Primitive, order: int) -> Expr:
    """Return a primitive's derivative of this order, in the symbol `_ARGUMENT`."""
    if order == 0:
        return function.formula(_ARGUMENT)
    if order == 1 and function.slope is not None:
        return function.slope(_ARGUMENT)
    return derivative(_template(function, order - 1), _ARGUMENT)


@cache
def _elementary_template(function: Primitive, order: int) -> Expr:
    return elementary([_template(function, order)])[0]


def elementary(roots: Iterable[Expr]) -> list[Expr]:
    """Return the same values, in only the operations that generated code has."""

    def expand(node: Expr, args: list[Expr]) -> Expr | None:
        match node.op:
            case "primitive":
                return substitute(_elementary_template(*node.tag), _ARGUMENT, args[0])
            case "offset":
                return args[0] + args[1]
            case "probability":
                return apply("exp", args[0])
            case "frozen" | "shortcut":
                return args[0]
            case "log_ratio":
                top, bottom, difference = args
                ratio = top / bottom
                excess = _over(difference, bottom)
                # Near 1 the logarithm has slope 1, so what rounding took from the ratio can be added back.
                return apply("log", ratio) + apply("where", abs(excess) < NEAR_ONE, excess - (ratio - 1), 0)
        return None

    return rewrite(roots, expand)
