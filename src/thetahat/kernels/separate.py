"""Finds a formula's sufficient statistics, where it has them.

f(x, θ) − f(c, θ) is expanded into Σ coefficient(θ, c)·statistic(x, c). Every statistic vanishes at the anchor c, so
with c amid the data the sums are centred moments, and offset data loses no digits.
"""

from thetahat.kernels import math as m
from thetahat.kernels.expr import ONE, ZERO, Expr, substitute

Expansion = dict[Expr, Expr]  # statistic → coefficient
MOST_STATISTICS = 12


class _Entangled(Exception):
    pass


def separate(f: Expr, x: Expr, anchor: Expr) -> Expansion | None:
    def at_anchor(e: Expr) -> Expr:
        return substitute(e, x, anchor)

    def data_only(e: Expr) -> bool:
        return e.symbols <= x.symbols

    def change(e: Expr) -> Expansion:
        if x.tag not in e.symbols:
            return {}
        if e is x:
            return {x - anchor: ONE}
        a, b = e.args[0], e.args[-1]
        match e.op:
            case "add":
                return _sum(change(a), change(b))
            case "subtract":
                return _sum(change(a), _scaled(change(b), -ONE))
            case "negative":
                return _scaled(change(a), -ONE)
            case "multiply":
                return product(a, b)
            case "divide" if x.tag not in b.symbols:
                return {statistic: c / b for statistic, c in change(a).items()}
            case "divide" if a is ONE and data_only(b):
                return {difference(b) / b: -1 / at_anchor(b)}
            case "divide" if a is not ONE:
                return product(a, 1 / b)
            case "log":
                return log_change(a)
            case "log1p":
                return log_change(1 + a)
            case "sin" | "cos" if not data_only(e) and (turn := difference(a)).symbols <= x.symbols | anchor.symbols:
                slope = m.cos(at_anchor(a)) if e.op == "sin" else -m.sin(at_anchor(a))
                return {m.sin(turn): slope, m.sin(turn / 2) ** 2: -2 * at_anchor(e)}
            case "log_ratio":
                return _sum(log_change(a), _scaled(log_change(e.args[1]), -ONE))
        if data_only(e):
            return {e - at_anchor(e): ONE}
        raise _Entangled

    def difference(e: Expr) -> Expr:
        return sum((c * statistic for statistic, c in change(e).items()), ZERO)

    def product(a: Expr, b: Expr) -> Expansion:
        da, db = change(a), change(b)
        crossed = ({s * t: c * d} for s, c in da.items() for t, d in db.items())
        expansion = _sum(_scaled(da, at_anchor(b)), _scaled(db, at_anchor(a)), *crossed)
        if len(expansion) > MOST_STATISTICS:
            raise _Entangled
        return expansion

    def log_change(e: Expr) -> Expansion:
        if x.tag not in e.symbols:
            return {}
        if e.op in ("multiply", "divide"):
            return _sum(log_change(e.args[0]), _scaled(log_change(e.args[1]), ONE if e.op == "multiply" else -ONE))
        if data_only(e):
            return {m.log_ratio(e, at_anchor(e), difference(e)): ONE}
        raise _Entangled

    try:
        return change(f)
    except _Entangled:
        return None


def _scaled(expansion: Expansion, factor: Expr) -> Expansion:
    return {statistic: c * factor for statistic, c in expansion.items()}


def _sum(*expansions: Expansion) -> Expansion:
    merged: Expansion = {}
    for expansion in expansions:
        for statistic, c in expansion.items():
            merged[statistic] = merged.get(statistic, ZERO) + c
    return merged
