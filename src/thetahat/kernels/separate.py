"""Finds a formula's sufficient statistics, where it has them.

f(x, θ) − f(c, θ) is expanded into Σ coefficient(θ, c)·statistic(x, c). Every statistic vanishes at the anchor c, so
with c amid the data the sums are centred moments, and offset data loses no digits. For f = (x − μ)², the statistics
are x − c and (x − c)², with the coefficients 2(c − μ) and 1.
"""

from dataclasses import dataclass

from thetahat.kernels import math as m
from thetahat.kernels.expr import ONE, ZERO, Expr, substitute

Expansion = dict[Expr, Expr]  # each statistic's coefficient
MOST_STATISTICS = 12


class _NotSeparable(Exception):
    """The data and the parameters meet in a way that no rule takes apart."""


def separate(f: Expr, x: Expr, anchor: Expr) -> Expansion | None:
    """Return the expansion of f in the symbol `x` about the symbol `anchor`, or None if none is found."""
    try:
        return _Expander(x, anchor).change(f)
    except _NotSeparable:
        return None


@dataclass(frozen=True, eq=False)
class _Expander:
    """The rules that expand a node's change, Δe = e(x) − e(anchor), from those of its arguments."""

    x: Expr
    anchor: Expr

    def change(self, node: Expr) -> Expansion:
        """Return the expansion of Δnode."""
        if not self._has_data(node):
            return {}
        if node is self.x:
            return {self.x - self.anchor: ONE}
        a, b = node.args[0], node.args[-1]
        match node.op:
            case "add":
                return _sum(self.change(a), self.change(b))
            case "subtract":
                return _sum(self.change(a), _negated(self.change(b)))
            case "negative":
                return _negated(self.change(a))
            case "multiply":
                return self._change_of_product(a, b)
            case "divide" if not self._has_data(b):
                return {statistic: coefficient / b for statistic, coefficient in self.change(a).items()}
            case "divide" if a is ONE and self._has_only_data(b):  # Δ(1/b) = −(Δb/b)/b₀
                return {self._difference(b) / b: -1 / self._at_anchor(b)}
            case "divide" if a is not ONE:
                return self._change_of_product(a, 1 / b)
            case "log":
                return self._change_of_log(a)
            case "log1p":
                return self._change_of_log(1 + a)
            case "log_ratio":
                return _sum(self._change_of_log(a), _negated(self._change_of_log(node.args[1])))
            case "sin" | "cos" if not self._has_only_data(node):
                return self._change_of_wave(node)
        if self._has_only_data(node):
            return {node - self._at_anchor(node): ONE}
        raise _NotSeparable

    def _change_of_product(self, a: Expr, b: Expr) -> Expansion:
        """Expand Δ(ab) = b₀·Δa + a₀·Δb + Δa·Δb, where a₀ and b₀ are the values at the anchor."""
        change_a, change_b = self.change(a), self.change(b)
        crossed = [
            {statistic_a * statistic_b: coefficient_a * coefficient_b}
            for statistic_a, coefficient_a in change_a.items()
            for statistic_b, coefficient_b in change_b.items()
        ]
        expansion = _sum(_scaled(change_a, self._at_anchor(b)), _scaled(change_b, self._at_anchor(a)), *crossed)
        if len(expansion) > MOST_STATISTICS:
            raise _NotSeparable
        return expansion

    def _change_of_log(self, node: Expr) -> Expansion:
        """Expand Δlog(node), splitting products and quotients until each factor is data alone, or has none."""
        if not self._has_data(node):
            return {}
        if node.op in ("multiply", "divide"):
            first, second = map(self._change_of_log, node.args)
            return _sum(first, second if node.op == "multiply" else _negated(second))
        if self._has_only_data(node):
            return {m.log_ratio(node, self._at_anchor(node), self._difference(node)): ONE}
        raise _NotSeparable

    def _change_of_wave(self, wave: Expr) -> Expansion:
        """Expand a sine or cosine f by Δf = f₀′·sin(t) − 2·f₀·sin²(t/2), if its angle's change t has no parameter."""
        (angle,) = wave.args
        turn = self._difference(angle)
        if not turn.symbols <= self.x.symbols | self.anchor.symbols:
            raise _NotSeparable
        slope = m.cos(self._at_anchor(angle)) if wave.op == "sin" else -m.sin(self._at_anchor(angle))
        return {m.sin(turn): slope, m.sin(turn / 2) ** 2: -2 * self._at_anchor(wave)}

    def _difference(self, node: Expr) -> Expr:
        """Return Δnode as one expression, in which nothing large cancels."""
        return sum((coefficient * statistic for statistic, coefficient in self.change(node).items()), ZERO)

    def _at_anchor(self, node: Expr) -> Expr:
        return substitute(node, self.x, self.anchor)

    def _has_data(self, node: Expr) -> bool:
        return self.x.tag in node.symbols

    def _has_only_data(self, node: Expr) -> bool:
        return node.symbols <= self.x.symbols


def _scaled(expansion: Expansion, factor: Expr) -> Expansion:
    return {statistic: coefficient * factor for statistic, coefficient in expansion.items()}


def _negated(expansion: Expansion) -> Expansion:
    return _scaled(expansion, -ONE)


def _sum(*expansions: Expansion) -> Expansion:
    merged: Expansion = {}
    for expansion in expansions:
        for statistic, coefficient in expansion.items():
            merged[statistic] = merged.get(statistic, ZERO) + coefficient
    return merged
