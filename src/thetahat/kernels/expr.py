"""The graph that a formula leaves behind when it is called on symbols.

Equal subexpressions are one object (they are interned), so `is` compares graphs and a graph can be a dictionary's key.
Operations are never regrouped, so a formula rounds as it was written.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np

FlatNode: TypeAlias = tuple[str, tuple[int, ...], Hashable]  # an operation, the positions of its arguments, and its tag

# Operations that are worked out at once when every argument is a constant. The names are NumPy's.
FOLDED = (
    "add", "subtract", "multiply", "divide", "negative", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos",
    "arctan", "floor", "less", "less_equal", "equal",
)  # fmt: skip


class Expr:
    """One node of a traced formula. Arithmetic and comparisons on it build further nodes.

    Make nodes with `symbol`, `lift` and `apply`, which intern them. A node never changes.

    Attributes:
        op: "symbol", "constant", or an operation, under the name that generated code calls it by.
        args: The nodes that the operation is applied to.
        tag: What else defines the node: a symbol's name, a constant's value, a polynomial's coefficients, the name of
            a lookup table or of a total's index, or a primitive with the order of its derivative. Otherwise None.
        symbols: The names of the symbols that the value depends on.
        rank: Orders the arguments of + and * alike in every process, so that generated source has one hash.
    """

    __slots__ = ("args", "op", "rank", "symbols", "tag")

    def __init__(self, op: str, args: tuple[Expr, ...], tag: Hashable) -> None:
        self.op = op
        self.args = args
        self.tag: Any = tag  # its type depends on `op`
        own_symbols = frozenset([str(tag)] if op == "symbol" else ())
        self.symbols: frozenset[str] = own_symbols.union(*(arg.symbols for arg in args))
        if op == "total":
            self.symbols -= {tag}
        label = tag if op in ("symbol", "constant") else ""
        self.rank: int = hash((zlib.crc32(f"{op}{label}".encode()), *(arg.rank for arg in args)))

    def __reduce__(self) -> tuple[Callable[[list[FlatNode]], Expr], tuple[list[FlatNode]]]:
        """Pickle the graph as a flat list, since a deep one would overflow pickle's recursion."""
        nodes, _ = flatten([self])
        return _last_node, (nodes,)

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Expr:
        return self

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return apply("multiply", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Expr:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("subtract", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("divide", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return apply("power", self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return apply("power", other, self)

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply("where", self > 0, self, -self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("less", other, self)

    def __le__(self, other: Operand) -> Expr:
        return apply("less_equal", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return apply("less_equal", other, self)

    def __eq__(self, other: Operand) -> Expr:  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> Expr:  # type: ignore[override]
        return (self < other) | (self > other)

    __hash__ = object.__hash__

    def __and__(self, other: Operand) -> Expr:
        return apply("both", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("either", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch with `if`, `min` or `max`: use th.math.where")

    def __float__(self) -> NoReturn:
        raise TypeError("a formula is traced on symbols, not numbers: use the functions of th.math")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Operand) -> Expr:
        """Let formulas use NumPy's scalars and elementary functions."""
        if ufunc.__name__ in (*FOLDED, "power"):
            return apply(ufunc.__name__, *inputs)
        raise TypeError(f"{ufunc.__name__} cannot be traced: use the functions of th.math")


Operand: TypeAlias = Expr | float


@cache
def _interned(op: str, args: tuple[Expr, ...], tag: Hashable) -> Expr:
    return Expr(op, args, tag)


def symbol(name: str) -> Expr:
    """Return the node that stands for the input of this name."""
    return _interned("symbol", (), name)


def lift(value: Operand) -> Expr:
    """Return a number as a constant node, and a node as it is."""
    if isinstance(value, Expr):
        return value
    return _interned("constant", (), float(value) + 0.0)  # adding 0 turns -0.0 into 0.0


ZERO, ONE = lift(0), lift(1)
INDEX = symbol("j")  # counts the terms of a `total`
OUTER_INDEX = symbol("jj")  # counts those of a total whose terms hold totals themselves


def apply(op: str, *operands: Operand, tag: Hashable = None) -> Expr:
    """Return the node for an operation on operands, with constants folded and the rules of `_SIMPLIFY` applied."""
    args = tuple(map(lift, operands))
    if op in FOLDED and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return lift(getattr(np, op)(*(arg.tag for arg in args)))
    if op in ("add", "multiply") and args[0].rank > args[1].rank:
        args = args[::-1]
    simpler = _SIMPLIFY[op](*args) if op in _SIMPLIFY else None
    return _interned(op, args, tag) if simpler is None else simpler


# Each rule takes an operation's arguments, and returns a simpler equal node or None. Two operations exist for the
# rules' sake: "offset" is origin + small part, and "probability" holds log p and log(1 − p).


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
        origin, small_part = b.args
        return (a - origin) - small_part
    if a.op == "offset":
        return -(b - a)
    if a is ONE and b.op == "probability":
        log_p, log_complement = b.args
        return apply("probability", log_complement, log_p)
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


def _times(a: Expr, b: Expr) -> Expr | None:
    return a * b if "constant" in (a.op, b.op) else None


def _divide(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO or b is ONE:
        return a
    if a is b:
        return ONE
    if a.op == "negative":
        return -(a.args[0] / b)
    if a.op == "multiply":
        left, right = a.args
        if left is b:
            return right
        if right is b:
            return left
    return None


def _power(base: Expr, exponent: Expr) -> Expr:
    """Return a power in other operations: generated code has none. Whole exponents use repeated squaring."""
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


def _negative(a: Expr) -> Expr | None:
    return a.args[0] if a.op == "negative" else None


def _log(a: Expr) -> Expr | None:
    return a.args[0] if a.op in ("exp", "probability") else None


def _log1p(a: Expr) -> Expr | None:
    if a.op == "negative" and a.args[0].op == "probability":
        _, log_complement = a.args[0].args
        return log_complement
    return None


def _total(term: Expr, count: Expr) -> Expr | None:
    return ZERO if term is ZERO else None


def _both(a: Expr, b: Expr) -> Expr | None:
    for first, second in ((a, b), (b, a)):
        if first.op == "constant":
            return second if first.tag else first
    return None


def _either(a: Expr, b: Expr) -> Expr | None:
    for first, second in ((a, b), (b, a)):
        if first.op == "constant":
            return first if first.tag else second
    return None


_SIMPLIFY: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "times": _times,
    "divide": _divide,
    "power": _power,
    "where": _where,
    "negative": _negative,
    "log": _log,
    "log1p": _log1p,
    "total": _total,
    "both": _both,
    "either": _either,
}


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Return every node under the roots once, each after its arguments."""
    order: dict[Expr, None] = {}
    pending = [(root, False) for root in roots]
    while pending:
        node, has_its_arguments = pending.pop()
        if has_its_arguments:
            order[node] = None
        elif node not in order:
            pending.append((node, True))
            pending += [(arg, False) for arg in node.args]
    return list(order)


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr, list[Expr]], Expr | None]) -> list[Expr]:
    """Rebuild a graph from its leaves. `rule` sees each node with its new arguments, and may return a replacement."""
    roots = list(roots)
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = [new[arg] for arg in node.args]
        replacement = rule(node, args)
        if replacement is None:
            is_unchanged = all(a is b for a, b in zip(args, node.args, strict=True))
            replacement = node if is_unchanged else apply(node.op, *args, tag=node.tag)
        new[node] = replacement
    return [new[root] for root in roots]


def substitute(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Return `expr` with `new` wherever it has `old`."""
    return rewrite([expr], lambda node, _: new if node is old else None)[0]


def flatten(roots: Iterable[Expr]) -> tuple[list[FlatNode], list[int]]:
    """Return a graph as a list in which nodes refer to earlier ones by position, and the positions of the roots."""
    roots = list(roots)
    position = {node: at for at, node in enumerate(walk(roots))}
    nodes = [(node.op, tuple(position[arg] for arg in node.args), node.tag) for node in position]
    return nodes, [position[root] for root in roots]


def unflatten(nodes: Iterable[FlatNode]) -> list[Expr]:
    """Return the interned node for each entry of a flattened graph."""
    built: list[Expr] = []
    for op, positions, tag in nodes:
        built.append(_interned(op, tuple(built[at] for at in positions), tag))
    return built


def _last_node(nodes: list[FlatNode]) -> Expr:
    return unflatten(nodes)[-1]
