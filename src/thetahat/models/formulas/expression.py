"""Works out the arithmetic inside a formula by walking its syntax tree, so that only listed functions can run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.kernels.threads import ForkSafeLock
from thetahat.models.formulas.names import as_python

LONGEST = 20_000  # characters of a formula
DEEPEST = 200  # levels of nesting
MOST_BASIS = 1000  # columns of a spline or a polynomial
# The functions that give a basis, with the positions of their arguments df and degree.
SIZE_ARGUMENTS = {"bs": (1, 3), "cc": (1,), "cr": (1,), "cs": (1,), "poly": (1,)}
PARSER = ForkSafeLock()  # before Python 3.11.8 it can fail in two threads at once, as on a Dask worker
JOINING = "Join comparisons with & or |, each in brackets: (x > 1) & (g == 'a')."
CONSTANTS = {"pi": np.pi}
OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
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

ValueOf: TypeAlias = Callable[[ast.AST], object]  # evaluates a part of an expression


@dataclass(frozen=True)
class SyntaxFunction:
    """A function of formulas that needs the syntax of its call, not just the values of its arguments."""

    evaluate: Callable[[ast.Call, ValueOf], object]


Function: TypeAlias = Callable[..., object] | SyntaxFunction


class Expression:
    """One factor, response, condition or nonlinear formula, parsed.

    Names in backticks, or in Q("..."), may hold any character.

    Attributes:
        text: As it was written.
        tree: Python's syntax tree of it.
        names: The names that it reads, in order and without those of functions.
    """

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            with PARSER:
                self.tree = ast.parse(as_python(self.text), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", error)
            raise DataError(f"Cannot read {self.text[:200]!r} in the formula: {reason}.") from None
        self.names = list(dict.fromkeys(_names_in(self.tree, depth=0)))

    def __reduce__(self) -> tuple[type[Expression], tuple[str]]:
        return Expression, (self.text,)

    def evaluate(self, lookup: Callable[[str], object], functions: Mapping[str, Function]) -> object:
        """Return the value, where `lookup` gives that of each name and only `functions` may be called."""
        try:
            return _Interpreter(self.text, lookup, functions).value(self.tree)
        except DataError:
            raise
        except Exception as error:
            raise DataError(f"Cannot work out {self.text!r}: {error}") from error


parsed = lru_cache(maxsize=4096)(Expression)


@dataclass
class _Interpreter:
    """One evaluation of an expression. Syntax that is not listed here is refused."""

    text: str
    lookup: Callable[[str], object]
    functions: Mapping[str, Function]

    def value(self, node: ast.AST) -> object:
        if (name := name_of(node)) is not None:
            return self.lookup(name)
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.value(item) for item in items]
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.value(operand))
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as op, right=right):
                if _is_literal(left) or _is_literal(right):  # x > 1 & z is x > (1 & z)
                    raise DataError(f"In {self.text!r}, & and | come before the comparison. {JOINING}")
                return OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](_as_float(self.value(left)), _as_float(self.value(right)))
            case ast.Compare(ops=[_, _, *_]):
                raise DataError(f"{ast.unparse(node)!r} is not allowed in a formula. {JOINING}")
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.Attribute():  # np.pi, or contr.sum
                name = _dotted_name(node)
                return CONSTANTS.get(name) or self._function(name)
            case ast.Call(keywords=keywords) if all(map(_is_public, keywords)):
                return self._call(node)
        raise DataError(f"{ast.unparse(node)!r} is not allowed in a formula. Write powers as **.")

    def _call(self, call: ast.Call) -> object:
        name = _dotted_name(call.func)
        function = self._function(name)
        if name in SIZE_ARGUMENTS:
            self._refuse_huge_basis(call, SIZE_ARGUMENTS[name])
        if isinstance(function, SyntaxFunction):
            return function.evaluate(call, self.value)
        # A further argument of a ufunc is an array that it would write to.
        if isinstance(function, np.ufunc) and (len(call.args) != function.nin or call.keywords):
            raise DataError(f"{name} takes {function.nin} argument(s), in {self.text!r}.")
        return function(*map(self.value, call.args), **keyword_values(call, self.value))

    def _function(self, name: str) -> Function:
        if name in self.functions:
            return self.functions[name]
        if name in ("factor", "as.factor") and "C" in self.functions:
            raise DataError(f"In {self.text!r}, write C(...) for a category.")
        raise unknown("function", name, self.functions)

    def _refuse_huge_basis(self, call: ast.Call, positions: tuple[int, ...]) -> None:
        sizes = [call.args[at] for at in positions if at < len(call.args)]
        sizes += [keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree")]
        if any(isinstance(size, int | float) and size > MOST_BASIS for size in map(self.value, sizes)):
            raise DataError(f"In {self.text[:200]!r}, df and degree may be at most {MOST_BASIS:,}.")


def name_of(node: ast.AST) -> str | None:
    """Return the name that a node is, bare or as Q("..."), or None if it is anything more."""
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def keyword_values(call: ast.Call, value_of: ValueOf) -> dict[str, object]:
    """Return the values of a call's keyword arguments, by name."""
    return {str(keyword.arg): value_of(keyword.value) for keyword in call.keywords}


def _names_in(node: ast.AST, depth: int) -> list[str]:
    """Return the names that are read under a node, with repeats."""
    if depth > DEEPEST:
        raise DataError(f"The formula is nested more than {DEEPEST} deep.")
    if (name := name_of(node)) is not None:
        return [name]
    if isinstance(node, ast.Attribute):
        return []
    children = [*node.args, *node.keywords] if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for child in children for name in _names_in(child, depth + 1)]


def _is_public(keyword: ast.keyword) -> bool:
    """Return False for **arguments, and for formulaic's own, such as _state."""
    return keyword.arg is not None and not keyword.arg.startswith("_")


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _dotted_name(node: ast.AST) -> str:
    return ast.unparse(node).removeprefix("np.").removeprefix("numpy.")


def _as_float(value: object) -> object:
    """Return an operand of arithmetic in floats: integers and text could grow without limit, and booleans not add."""
    if not isinstance(value, np.ndarray | np.generic | int | float | str | bytes | list):
        return value  # such as a traced value
    array = None if isinstance(value, list) else np.asarray(value)
    if array is None or array.dtype.kind in "OSU":
        raise TypeError("arithmetic needs numbers of ordinary size, and cannot take a column of text or labels")
    is_lone_float = array.dtype.kind == "f" and not array.ndim  # Python's own would raise on division by 0
    return np.multiply(np.float64(1), value) if array.dtype.kind in "bi" or is_lone_float else value
