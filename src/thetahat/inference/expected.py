"""Expectations over the data that each row could have had: the information, and the term from which bias follows.

With s the score and H the Hessian of a row, the information I = E[s·sᵀ], and K[a,b,c] = E[(s[a]·s[b] + H[a,b])·s[c]].
The adjustment A[c] = ½·Σ I⁻¹[a,b]·K[a,b,c] gives Cox and Snell's bias −I⁻¹·A, and Firth's adjusted score U + A.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from thetahat.data.censoring import window
from thetahat.data.rows import Rows
from thetahat.families.domains import Range
from thetahat.inference.censoring_times import schedule
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import Expr, lift, rewrite, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.tails import total
from thetahat.models import terms
from thetahat.models.blockwise import over_rows
from thetahat.models.coordinates import Coordinates
from thetahat.models.layout import each_block

NODES, SPAN = 56, 3.2  # of the tanh-sinh rule
MOST_COUNTS = 4000
BLOCK_CELLS = 2**19


class Expected(NamedTuple):
    information: np.ndarray  # (problems, k, k)
    adjustment: np.ndarray  # (problems, k)
    inverse: np.ndarray  # of the information


def expected(model: Any, stops: np.ndarray | None, points: np.ndarray, groups: np.ndarray) -> Expected:
    """`stops` are the times at which censoring would come."""
    if (rows := schedule(model.sample, stops)) is not None:
        return _expected(model, rows, points, groups, None)
    information = _in_blocks(model, stops, points, groups, None)
    return Expected(information, _in_blocks(model, stops, points, groups, inverse := inverted(information)), inverse)


@over_rows
def _in_blocks(model: Any, stops: Any, points: np.ndarray, groups: np.ndarray, inverse: Any) -> np.ndarray:
    """The information, or given its inverse the adjustment."""
    found = _expected(model, schedule(model.sample, stops), points, groups, inverse)  # type: ignore[arg-type]
    return found.information if inverse is None else found.adjustment


def _expected(model: Any, rows: Rows, points: np.ndarray, groups: np.ndarray, inverse: Any) -> Expected:
    """`rows` has what is set before a value is seen: covariates, truncation, and the "stop"."""
    k, q = model.size, len(model.coordinates.free)
    blocks = [*each_block(rows, groups, max(64, BLOCK_CELLS // (q * max(k, q * q))))]
    moments = [_moments(model.coordinates, *model.at_rows(rows, block, points)) for block in blocks]
    information, adjustment = np.zeros((len(points), k, k)), np.zeros((len(points), k))
    for block, (square, _) in zip(blocks, moments, strict=True):
        jacobian = model.jacobian(block)
        information[block.problems] += (
            block.sum(square) if jacobian is None else block.products(jacobian, square @ jacobian)
        )
    inverse = inverted(information) if inverse is None else inverse
    for block, (_, cube) in zip(blocks, moments, strict=True):
        jacobian = model.jacobian(block)
        if jacobian is None:
            adjustment[block.problems] += block.sum(np.einsum("rab,rabc->rc", inverse[block.owners], cube)) / 2
        else:
            spread = block.times(jacobian, inverse) @ jacobian.mT
            adjustment[block.problems] += (
                block.sum(np.einsum("rc,rck->rk", np.einsum("rab,rabc->rc", spread, cube), jacobian)) / 2
            )
    return Expected(information, adjustment, inverse)


def inverted(matrices: np.ndarray) -> np.ndarray:
    """NaN for those that have no inverse."""
    usable = np.linalg.slogdet(matrices)[0] > 0
    return np.where(
        usable[:, None, None],
        np.linalg.inv(np.where(usable[:, None, None], matrices, np.eye(matrices.shape[1]))),
        np.nan,
    )


def _moments(coordinates: Coordinates, at: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's information and K, weighted."""
    support, q = coordinates.family.support, len(coordinates.free)
    d = coordinates.distribution(at, columns)
    first, last = window(columns.get("low"), columns.get("high"), len(at), support.whole)
    stop = np.clip(columns.get("stop", np.inf), first, last)
    own = {name: c for name, c in columns.items() if name not in ("low", "high", "stop", "w")}
    own |= (_count_rule if support.whole else _line_rule)(d, first, stop)
    outer = {"first": first > support.low - support.whole, "last": last < support.high, "stop": stop < last}
    ends = tuple(name for name, binds in outer.items() if binds.any())
    own |= {name: {"first": first, "last": last, "stop": stop}[name] for name in ends}
    values = _kernel(coordinates, tuple(own), ends).values([*at.T, *own.values()], np.empty(0))
    values = (values[1:] * (columns.get("w", 1) / values[0])).T
    pair = np.array([[max(a, b) * (max(a, b) + 1) // 2 + min(a, b) for b in range(q)] for a in range(q)])
    return values[:, pair], values[:, pair.max() + 1 + q * pair[..., None] + np.arange(q)]


def _count_rule(d: Any, first: np.ndarray, stop: np.ndarray) -> dict[str, np.ndarray]:
    """Counts from `from`, `step` apart: all of them, unless their probabilities are many and smooth."""
    mean, variance = d.first_moment(), d.central_moment()
    reach = 9 * np.sqrt(variance)
    low = np.maximum(np.floor(np.minimum(mean, stop) - reach), np.maximum(first + 1, 0))
    high = np.minimum(
        np.maximum(mean, first) + reach + 25 * np.fmax(variance / mean, 1), np.minimum(stop, d.support_ends()[1])
    )
    is_bump = (low > np.maximum(first + 1, 0)) & (high < np.minimum(stop, d.support_ends()[1]))
    step = np.maximum(np.where(is_bump, np.floor(reach / 27), 1), np.ceil((high - low + 1) / MOST_COUNTS)).clip(1)
    return {"from": low, "step": step, "count": np.floor((high - low) / step) + 1}


def _line_rule(d: Any, first: np.ndarray, stop: np.ndarray) -> dict[str, np.ndarray]:
    """A logistic curve, on the support made unbounded, that follows the distribution between two of its points."""
    support, (least, most) = d.family.support, d.support_ends()
    low, high = np.maximum(first, least), np.minimum(stop, most)
    seen = d if np.all(first <= least) else d.given(above=first)
    left, right = (seen.inverse_cdf(np.array(p)) for p in (0.2, 0.8))
    origin, unit = (left + right) / 2, right - left
    left, right, low, high = (_unbounded(x, support, origin, unit) for x in (left, right, low, high))
    centre, width = (left + right) / 2, (right - left) / 2.5
    below, above = 1 / (1 + np.exp((centre - low) / width)), 1 / (1 + np.exp((high - centre) / width))
    inside = np.maximum(1 / (1 + np.exp((centre - high) / width)) - below, 0)
    return {
        "origin": origin,
        "unit": unit,
        "centre": centre,
        "width": width,
        "below": below,
        "above": above,
        "inside": inside,
    }


def _unbounded(x: np.ndarray, support: Range, origin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    if support.low == -np.inf:
        return np.arcsinh((x - origin) / unit)
    return np.log(x - support.low) - (np.log(support.high - x) if support.high < np.inf else 0)


def _node(j: Expr, support: Range) -> tuple[Expr, Expr]:
    """The j-th value, and its weight apart from the density."""
    if support.whole:
        return symbol("from") + symbol("step") * j, symbol("step")
    origin, unit, centre, width, below, above, inside = map(
        symbol, ("origin", "unit", "centre", "width", "below", "above", "inside")
    )
    step = 2 * SPAN / (NODES - 1)
    grown = m.exp(step * j - SPAN)
    lower, upper = (inside / (1 + m.exp(side * m.pi / 2 * (grown - 1 / grown))) for side in (-1, 1))
    t = centre + width * m.log((below + lower) / (above + upper))
    weight = (
        width * step * m.pi / 2 * (grown + 1 / grown) * (lower / (below + lower)) * (upper / (above + upper)) / inside
    )
    e = m.exp(t)
    if support.low == -m.inf:
        return origin + unit * (e - 1 / e) / 2, weight * unit * (e + 1 / e) / 2
    if support.high == m.inf:
        return support.low + e, weight * e
    length = support.high - support.low
    return support.low + length * (e / (1 + e)), weight * length / (e + 2 + 1 / e)


@cache
def _kernel(coordinates: Coordinates, columns: tuple[str, ...], ends: tuple[str, ...]) -> Kernel:
    """The total probability, then the lower triangles of the information and of K."""
    etas, support = coordinates.etas, coordinates.family.support

    def placed(exprs: list[Expr], x: Expr, end: Expr = terms.END) -> list[Expr]:
        return rewrite(exprs, lambda node, _: x if node is terms.X else end if node is terms.END else None)

    def between(low: str, high: str) -> Expr:
        """log P(low < X ≤ high), for ends that may be open in some rows."""
        above, below, both = (coordinates.log_probability(kind, columns) for kind in ("above", "below", "between"))
        a, b = symbol(low), symbol(high)
        has_low = lift(0) if low not in ends else a >= support.low if support.whole else a > support.low
        has_high = b < support.high if high in ends else lift(0)
        (above, both), (below,) = placed([above, both], a, b), placed([below], b)
        return m.where(has_low, m.where(has_high, both, above), m.where(has_high, below, 0))

    def products(log_probability: Expr) -> list[Expr]:
        value = log_probability - between("first", "last")
        s, pairs = [derivative(value, eta) for eta in etas], [(a, b) for a in range(len(etas)) for b in range(a + 1)]
        cubes = [(s[a] * s[b] + derivative(s[a], etas[b])) * c for a, b in pairs for c in s]
        return [value, lift(1), *(s[a] * s[b] for a, b in pairs), *cubes]

    def summed(j: Expr) -> list[Expr]:
        x, weight = _node(j, support)
        value, *outputs = placed(products(coordinates.log_probability("exact", columns)), x)
        mass = weight * m.exp(value)
        return [m.where((mass > 1e-200) & (mass < m.inf), mass * output, 0) for output in outputs]

    index = symbol("j")
    outputs = [total(lambda _, term=term: term, symbol("count") if support.whole else NODES) for term in summed(index)]  # type: ignore[misc]
    if "stop" in ends:
        value, *censored = products(between("stop", "last"))
        value = m.where(symbol("stop") > support.low - support.whole, value, 0)
        comes = (symbol("stop") < (symbol("last") if "last" in ends else support.high)) & (value > -400)
        outputs = [seen + m.where(comes, m.exp(value) * rest, 0) for seen, rest in zip(outputs, censored, strict=True)]
    return Kernel(outputs, (*coordinates.columns, *columns), (), coordinates.absorbing)
