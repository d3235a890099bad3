"""A quicker formula for the same values, which need not hold everywhere and is never differentiated.

A shortcut is of one of two kinds. A traced one is a formula like any other, and pays once it is compiled. A direct one
is a function of arrays, which can call SciPy's special functions, and so runs only on NumPy. Both give NaN where they
are not to be trusted, and the caller then works out those values in full.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from thetahat.kernels.expr import INDEX, OUTER_INDEX, ZERO, Expr, apply, rewrite, walk

NAN = float("nan")
INDICES = (INDEX.tag, OUTER_INDEX.tag)


@dataclass(frozen=True)
class Direct:
    """A function from arrays to a pair of arrays, made callable on traced values."""

    function: Callable[..., tuple]

    def __call__(self, *arguments: Expr) -> tuple[Expr, Expr]:
        pair = apply("call", *arguments, tag=self.function)
        return apply("item", pair, tag=0), apply("item", pair, tag=1)


def with_shortcut(value: Expr, quicker: Callable[..., tuple[Expr, ...]], place: int, *arguments: Expr) -> Expr:
    """Return the value, with a note that `quicker(*arguments)[place]` is the same wherever it is not NaN.

    Define `quicker` at the top of a module, since it is pickled by name. It is only traced by `taken`.
    """
    return apply("shortcut", value, *arguments, tag=(quicker, place))


@cache
def taken(outputs: Sequence[Expr], direct: bool = False) -> tuple[Expr, ...] | None:
    """Return the outputs by their shortcuts of one kind, or None if they have none.

    All the outputs are NaN wherever a shortcut that they rest on fails.
    """
    used: set[Expr] = set()

    def take(node: Expr, args: list[Expr]) -> Expr | None:
        if node.op != "shortcut" or not node.symbols.isdisjoint(INDICES):
            return None
        quicker, place = node.tag
        if isinstance(quicker, Direct) != direct:
            return args[0]
        value = quicker(*args[1:])[place]
        used.add(value)
        return value

    quick = rewrite(outputs, take)
    if not used:
        return None
    has_failed = _failures(quick, used) > 0
    return tuple(apply("where", has_failed, NAN, output) for output in quick)


def _failures(outputs: Sequence[Expr], shortcuts: set[Expr]) -> Expr:
    """Return a count that is positive where the outputs rest on a shortcut that is NaN.

    The outputs themselves need not be NaN there, since a comparison swallows it. A shortcut on the side of a `where`
    that is not taken does not count, as at a value outside the support.
    """
    counts: dict[Expr, dict[Expr, None]] = {}  # for each node, in a fixed order so that the generated source is too
    for node in walk(outputs):
        if node in shortcuts:
            counts[node] = {apply("where", node <= float("inf"), 0, 1): None}
        elif node.op == "where" and node.symbols.isdisjoint(INDICES):
            condition, then, otherwise = (counts[arg] for arg in node.args)
            if then == otherwise:
                counts[node] = condition | then
            else:
                counts[node] = condition | {apply("where", node.args[0], sum(then, ZERO), sum(otherwise, ZERO)): None}
        else:
            counts[node] = {count: None for arg in node.args for count in counts[arg]}
    return sum({count: None for output in outputs for count in counts[output]}, ZERO)
