"""Works out the arithmetic inside a formula by walking its syntax tree, so that only listed functions can run."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.kernels.threads import ForkSafeLock
from thetahat.models.formulas.names import as_python

LONGEST, DEEPEST = 20_000, 200
MOST_BASIS = 1000  # columns of a spline or a polynomial
BASES = ("bs", "cc", "cr", "cs", "poly")
PARSER = ForkSafeLock()  # before Python 3.11.8 it can fail in two threads at once, as on a Dask worker
JOINING = "Join comparisons with & or |, each in brackets: (x > 1) & (g == 'a')."
CONSTANTS = {"pi": np.pi}
OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}


class Expression:
    """Names in backticks, or in Q("..."), may hold any character."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            with PARSER:
                self.tree = ast.parse(as_python(self.text), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise DataError(
                f"Cannot read {self.text[:200]!r} in the formula: {getattr(error, 'msg', error)}."
            ) from None
        self.names = list(dict.fromkeys(self._names(self.tree, 0)))

    def __reduce__(self) -> tuple[type["Expression"], tuple[str]]:
        return Expression, (self.text,)

    def _names(self, node: ast.AST, depth: int) -> list[str]:
        if depth > DEEPEST:
            raise DataError(f"The formula is nested more than {DEEPEST} deep.")
        if (name := name_of(node)) is not None:
            return [name]
        if isinstance(node, ast.Attribute):
            return []
        children = [*node.args, *node.keywords] if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        return [name for child in children for name in self._names(child, depth + 1)]

    def evaluate(self, lookup: Callable[[str], Any], functions: Mapping[str, Callable]) -> Any:
        """A function with the attribute `takes_syntax` is called with the node and a way to evaluate its parts."""

        def value(node: ast.AST) -> Any:
            if (name := name_of(node)) is not None:
                return lookup(name)
            match node:
                case ast.Constant(value=constant):
                    return constant
                case ast.List(elts=items) | ast.Tuple(elts=items):
                    return [value(item) for item in items]
                case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                    return OPERATORS[type(op)](value(operand))
                case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                    is_logic = isinstance(op, ast.BitAnd | ast.BitOr)
                    if is_logic and any(map(_is_fixed_value, (left, right))):  # x > 1 & z is x > (1 & z)
                        raise DataError(f"In {self.text!r}, & and | come before the comparison. {JOINING}")
                    return OPERATORS[type(op)](
                        *(value(side) if is_logic else _number(value(side)) for side in (left, right))
                    )
                case ast.Compare(ops=[_, _, *_]):
                    raise DataError(f"{ast.unparse(node)!r} is not allowed in a formula. {JOINING}")
                case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in OPERATORS:
                    return OPERATORS[type(op)](value(left), value(right))
                case ast.Attribute():
                    return CONSTANTS.get(_dotted(node)) or callee(node)
                case ast.Call(func=func, args=args, keywords=keywords) if all(
                    k.arg and k.arg[0] != "_" for k in keywords
                ):
                    called = callee(func)
                    if _dotted(func) in BASES:
                        sizes = [
                            *args[1:2],
                            *args[3:4] * (_dotted(func) == "bs"),
                            *(k.value for k in keywords if k.arg in ("df", "degree")),
                        ]
                        if any(isinstance(size, int | float) and size > MOST_BASIS for size in map(value, sizes)):
                            raise DataError(f"In {self.text[:200]!r}, df and degree may be at most {MOST_BASIS:,}.")
                    if hasattr(called, "takes_syntax"):
                        return called(node, value)
                    if isinstance(called, np.ufunc) and (len(args) != called.nin or keywords):  # or it writes to one
                        raise DataError(f"{_dotted(func)} takes {called.nin} argument(s), in {self.text!r}.")
                    return called(*map(value, args), **{str(k.arg): value(k.value) for k in keywords})
            raise DataError(f"{ast.unparse(node)!r} is not allowed in a formula. Write powers as **.")

        def callee(node: ast.AST) -> Callable:
            if _dotted(node) not in functions:
                if _dotted(node) in ("factor", "as.factor") and "C" in functions:
                    raise DataError(f"In {self.text!r}, write C(...) for a category.")
                raise unknown("function", _dotted(node), functions)
            return functions[_dotted(node)]

        try:
            return value(self.tree)
        except DataError:
            raise
        except Exception as error:
            raise DataError(f"Cannot work out {self.text!r}: {error}") from error


parsed = lru_cache(maxsize=4096)(Expression)


def name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _is_fixed_value(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _dotted(node: ast.AST) -> str:
    return ast.unparse(node).removeprefix("np.").removeprefix("numpy.")


def _number(value: Any) -> Any:
    """Floats throughout: Python's integers and strings could grow without limit, and booleans would not add."""
    kind = (
        np.asarray(value).dtype.kind if isinstance(value, np.ndarray | np.generic | int | float | str | bytes) else ""
    )
    if isinstance(value, list) or kind in ("O", "S", "U"):
        raise TypeError("arithmetic needs numbers of ordinary size, and cannot take a column of text or labels")
    return np.float64(1) * value if kind in ("b", "i", "f") and (kind != "f" or not np.ndim(value)) else value
