"""A quicker formula for the same values, which need not hold everywhere and is never differentiated."""

from collections.abc import Callable, Sequence
from functools import cache

from thetahat.kernels.expr import INDEX, OUTER_INDEX, Expr, apply, lift, rewrite


def with_shortcut(value: Expr, quicker: Callable[..., tuple[Expr, ...]], place: int, *arguments: Expr) -> Expr:
    """Return the value, with a note that `quicker(*arguments)[place]` is the same wherever it is not NaN.

    Define `quicker` at the top of a module, since it is pickled by name. It is only traced by `taken`.
    """
    return apply("shortcut", value, *arguments, tag=(quicker, place))


@cache
def taken(outputs: Sequence[Expr]) -> tuple[Expr, ...] | None:
    """Return the outputs by their shortcuts, each NaN wherever any shortcut fails; or None if they have none."""
    used: list[Expr] = []

    def take(node: Expr, args: list[Expr]) -> Expr | None:
        if node.op != "shortcut" or not node.symbols.isdisjoint([INDEX.tag, OUTER_INDEX.tag]):
            return None
        quicker, place = node.tag
        used.append(quicker(*args[1:])[place])
        return used[-1]

    quick = rewrite(outputs, take)
    if not used:
        return None
    holds = lift(True)
    for value in used:  # a branch of the formula could swallow the NaN
        holds &= value <= float("inf")
    return tuple(apply("where", holds, output, float("nan")) for output in quick)
