"""The graph that a formula leaves behind when it is called on symbols.

Equal subexpressions are one object, and operations are never reordered, so a formula rounds as it was written.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

# Operations that fold when every argument is a constant. The names are NumPy's.
FOLDED = (
    "add", "subtract", "multiply", "divide", "negative", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos",
    "arctan", "floor", "less", "less_equal", "equal",
)  # fmt: skip


def _binary(op: str, swapped: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda self, other: apply(op, other, self) if swapped else apply(op, self, other)


class Expr:
    __slots__ = ("args", "op", "rank", "symbols", "tag")

    def __init__(self, op: str, args: tuple[Expr, ...], tag: Any) -> None:
        self.op, self.args, self.tag = op, args, tag
        self.symbols: frozenset[str] = frozenset([tag] if op == "symbol" else ()).union(*(a.symbols for a in args))
        if op == "total":
            self.symbols -= {INDEX.tag}
        # Orders the arguments of + and * alike in every process, so that generated source has one hash.
        label = tag if op in ("symbol", "constant") else ""
        self.rank: int = hash((zlib.crc32(f"{op}{label}".encode()), *(a.rank for a in args)))

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", swapped=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)
    __and__, __or__ = _binary("both"), _binary("either")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple:
        return _node, (self.op, self.args, self.tag)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return (self < other) | (self > other)

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply("where", self > 0, self, -self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch with `if`, `min` or `max`: use th.math.where")

    def __float__(self) -> float:
        raise TypeError("a formula is traced on symbols, not numbers: use the functions of th.math")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Expr:
        """Lets formulas use NumPy's scalars and elementary functions."""
        if ufunc.__name__ in (*FOLDED, "power"):
            return apply(ufunc.__name__, *inputs)
        raise TypeError(f"{ufunc.__name__} cannot be traced: use the functions of th.math")


@cache
def _node(op: str, args: tuple[Expr, ...], tag: Any) -> Expr:
    return Expr(op, args, tag)


def symbol(name: str) -> Expr:
    return _node("symbol", (), name)


def lift(value: Any) -> Expr:
    return value if isinstance(value, Expr) else _node("constant", (), float(value) + 0.0)


ZERO, ONE = lift(0), lift(1)
INDEX = symbol("j")  # counts the terms of a `total`


def apply(op: str, *operands: Any, tag: Any = None) -> Expr:
    args = tuple(map(lift, operands))
    if op in FOLDED and all(a.op == "constant" for a in args):
        with np.errstate(all="ignore"):
            return lift(getattr(np, op)(*(a.tag for a in args)))
    if op in ("add", "multiply") and args[0].rank > args[1].rank:
        args = args[::-1]
    simpler = _SIMPLIFY[op](*args) if op in _SIMPLIFY else None
    return _node(op, args, tag) if simpler is None else simpler


def _add(a: Expr, b: Expr) -> Expr | None:
    for first, second in ((a, b), (b, a)):
        if second is ZERO:
            return first
        if second.op == "negative":
            return first - second.args[0]
    return None


def _subtract(a: Expr, b: Expr) -> Expr | None:
    if b is ZERO:
        return a
    if a is b:
        return ZERO
    if a is ZERO:
        return -b
    if b.op == "negative":
        return b.args[0] - a.args[0] if a.op == "negative" else a + b.args[0]
    if b.op == "offset":  # the origin cancels exactly, before the small part is taken off
        return (a - b.args[0]) - b.args[1]
    if a.op == "offset":
        return -(b - a)
    if a is ONE and b.op == "probability":
        return apply("probability", *b.args[::-1])
    return None


def _multiply(a: Expr, b: Expr) -> Expr | None:
    for first, second in ((a, b), (b, a)):
        if second is ZERO:
            return ZERO
        if second is ONE:
            return first
        if second is lift(-1):
            return -first
        if second.op == "negative":
            return -(first * second.args[0])
        if second.op == "divide" and second.args[1] is first:
            return second.args[0]
    return None


def _divide(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO or b is ONE:
        return a
    if a is b:
        return ONE
    if a.op == "negative":
        return -(a.args[0] / b)
    if a.op == "multiply" and any(b is factor for factor in a.args):
        return a.args[a.args[0] is b]
    return None


def _power(base: Expr, exponent: Expr) -> Expr:
    if exponent.op == "constant":
        value = exponent.tag
        if value < 0:
            return 1 / base**-value
        if value == 0.5:
            return apply("sqrt", base)
        if value in (0, 1):
            return base if value else ONE
        if value.is_integer():
            half = base ** (value // 2)
            return half * half * base ** (value % 2)
    return apply("exp", exponent * apply("log", base))


def _where(condition: Expr, then: Expr, otherwise: Expr) -> Expr | None:
    if condition.op == "constant":
        return then if condition.tag else otherwise
    return then if then is otherwise else None


_SIMPLIFY: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "times": lambda a, b: a * b if "constant" in (a.op, b.op) else None,
    "divide": _divide,
    "power": _power,
    "where": _where,
    "negative": lambda a: a.args[0] if a.op == "negative" else None,
    "log": lambda a: a.args[0] if a.op in ("exp", "probability") else None,
    "log1p": lambda a: a.args[0].args[1] if a.op == "negative" and a.args[0].op == "probability" else None,
    "total": lambda term, count: ZERO if term is ZERO else None,
    "both": lambda a, b: _where(a, b, a) if a.op == "constant" else _where(b, a, b) if b.op == "constant" else None,
    "either": lambda a, b: _where(a, a, b) if a.op == "constant" else _where(b, b, a) if b.op == "constant" else None,
}


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, after its arguments."""
    order: dict[Expr, None] = {}
    pending = [(root, False) for root in roots]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order[node] = None
        elif node not in order:
            pending += [(node, True), *((arg, False) for arg in node.args)]
    return list(order)


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr, list[Expr]], Expr | None]) -> list[Expr]:
    """Rebuilds the graph from its leaves. `rule` sees a node and its new arguments, and may replace it."""
    roots = list(roots)
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = [new[arg] for arg in node.args]
        replacement = rule(node, args)
        if replacement is None:
            same = all(a is b for a, b in zip(args, node.args, strict=True))
            replacement = node if same else apply(node.op, *args, tag=node.tag)
        new[node] = replacement
    return [new[root] for root in roots]


def substitute(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite([expr], lambda node, _: new if node is old else None)[0]
