"""Finds the part of a formula that only some rows need, where that part has a loop and so is worth a real branch.

Generated code works out both sides of every `where`, so that rows can be vectorised. A row that has a loop of its own
is not vectorised anyway, and does better to skip it, as a Tweedie's zeros skip its series.
"""

from collections.abc import Sequence
from typing import NamedTuple

from thetahat.kernels.expr import Expr, walk


class Branch(NamedTuple):
    """A row's nodes in three stretches, of which the second matters only where the condition holds."""

    condition: Expr
    before: list[Expr]
    inside: list[Expr]
    after: list[Expr]


def around_loops(outputs: Sequence[Expr], nodes: list[Expr]) -> Branch | None:
    """Return the branch that skips the most of a row's `nodes`, and all their totals, or None if there is none."""
    conditions = dict.fromkeys(node.args[0] for node in nodes if node.op == "where")
    totals = {node for node in nodes if node.op == "total"}
    if not totals:
        return None
    branches = (_branch(outputs, nodes, totals, condition) for condition in conditions)
    return max((each for each in branches if each), key=lambda each: len(each.inside), default=None)


def _branch(outputs: Sequence[Expr], nodes: list[Expr], totals: set[Expr], condition: Expr) -> Branch | None:
    always: set[Expr] = set()  # what is needed even where the condition fails
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node in totals:
            return None
        if node not in always:
            always.add(node)
            is_choice = node.op == "where" and node.args[0] is condition
            pending += (condition, node.args[2]) if is_choice else node.args

    inside = [node for node in nodes if node not in always]
    needed_first = set(walk([condition, *inside])) & always
    if not set(walk(needed_first)).isdisjoint(inside):  # the branch would need its own result
        return None
    after = [node for node in nodes if node in always and node not in needed_first]
    return Branch(condition, [node for node in nodes if node in needed_first], inside, after)
