"""Sufficient statistics, found from the traced log density: where it separates, sums over the rows stand for them.

The log density is expanded about an *anchor* value a, as f(x) = f(a) + Σ cᵢ(parameters)·tᵢ(x, a). The statistics are
the sums of the tᵢ. With the anchor among the data they stay small, so that an offset costs no digits.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels import math as m
from thetahat.kernels.calculus import NEAR_ONE, jet
from thetahat.kernels.expr import ONE, ZERO, Expr, substitute, symbol, walk
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.separate import separate
from thetahat.models import terms
from thetahat.models.coordinates import Coordinates
from thetahat.typing import Floats

ANCHOR = symbol("anchor")
LOG_RATIO = m.log_ratio(terms.X, ANCHOR)
FACTORS = 8  # rows that share one logarithm, of their product
WIDEST_RATIO = 1e35  # to the anchor, with which such a product stays within the floats
FEWEST_MULTIPLIED = 65_536  # rows
LARGEST = 1e150  # a sum beyond it, or below its inverse, may have squares outside the floats


class Summary(NamedTuple):
    """How one part of a likelihood is worked out without its rows."""

    statistics: tuple[Expr, ...]  # to be summed over the rows by `summarised`
    kernel: Kernel  # gives the packed value, gradient and Hessian from a row of such sums


def statistics_of(coordinates: Coordinates, kind: str, sign: int) -> tuple[Expr, ...] | None:
    """Return the sufficient statistics of a part of this kind, or None if it has none."""
    summary = None if kind == "between" else summary_of(coordinates, kind, ("x",), sign)
    return None if summary is None else summary.statistics


@cache
def summary_of(coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int) -> Summary | None:
    """Return the summary of a part whose rows have these columns, or None if its formula does not separate."""
    if not set(columns) <= {"x", "w"}:
        return None
    value = coordinates.log_probability(kind, columns)
    expansion = separate(value, terms.X, ANCHOR)  # from each statistic to its coefficient
    if not expansion:
        return None
    names = [f"sum {i}" for i in range(len(expansion))]
    change = sum((factor * symbol(name) for factor, name in zip(expansion.values(), names, strict=True)), ZERO)
    whole = sign * (symbol("n") * substitute(value, terms.X, ANCHOR) + change)
    kernel = kernel_of(tuple(jet(whole, coordinates.etas)), ("anchor", "n", *names), coordinates.columns)
    return Summary(tuple(expansion), kernel)


def summarised(rows: Rows, statistics: tuple[Expr, ...], anchors: Floats) -> Rows | None:
    """Return one row of sums for each group that has rows, or None if floats cannot be trusted to hold them."""
    filled = np.flatnonzero(rows.sizes)
    if len(rows) >= FEWEST_MULTIPLIED and _suits_products(rows, statistics, anchors):
        sums = _by_products(rows["x"], statistics, anchors[:, None])
    else:
        sums = rows.sums(_summing(statistics, tuple(rows.columns)), anchors[filled, None], filled)
    if not np.all(abs(sums) < LARGEST) or np.any((sums != 0) & (abs(sums) < 1 / LARGEST)):
        return None
    columns = {"anchor": anchors[filled], "n": rows.n[filled]}
    columns |= {f"sum {i}": column.copy() for i, column in enumerate(sums.T)}
    return Rows(columns, np.append(0, np.cumsum(rows.sizes > 0)))


@cache
def _summing(statistics: tuple[Expr, ...], columns: tuple[str, ...]) -> Kernel:
    return kernel_of(terms.weighted(statistics, columns), columns, ("anchor",))


def _suits_products(rows: Rows, statistics: tuple[Expr, ...], anchors: Floats) -> bool:
    """Return whether logarithms are only summed, over one group without weights whose values are of like size."""
    with_logs = [each for each in statistics if LOG_RATIO in set(walk([each]))]
    if len(with_logs) != 1 or with_logs[0] is not LOG_RATIO or len(rows.sizes) > 1 or len(rows.columns) > 1:
        return False
    least, greatest = rows.extremes
    return bool(least[0] > 0 and max(anchors[0] / least[0], greatest[0] / anchors[0]) < WIDEST_RATIO)


def _by_products(x: np.ndarray, statistics: tuple[Expr, ...], anchor: Floats) -> Floats:
    """Return the sums of the statistics, with a row from each of `FACTORS` stretches of x taken at a time."""
    length, first = len(x) // FACTORS, np.zeros(1, int)
    stretches = [x[at * length : (at + 1) * length] for at in range(FACTORS)]
    sums = _multiplying(statistics).sums(stretches, anchor, first, first + length)
    if len(rest := x[FACTORS * length :]):
        sums += _summing(statistics, ("x",)).sums([rest], anchor, first, first + len(rest))
    return sums


@cache
def _multiplying(statistics: tuple[Expr, ...]) -> Kernel:
    """Return the kernel that sums the statistics over `FACTORS` columns."""
    names = tuple(f"x {at}" for at in range(FACTORS))
    xs = [symbol(name) for name in names]
    totals = [
        _log_of_product(xs) if each is LOG_RATIO else sum((substitute(each, terms.X, x) for x in xs), ZERO)
        for each in statistics
    ]
    return kernel_of(tuple(totals), names, ("anchor",))


def _log_of_product(xs: list[Expr]) -> Expr:
    """Return the sum of `LOG_RATIO` over these values. If all are near the anchor, it comes from their excesses."""
    inverse = 1 / ANCHOR
    product, excess, squares = ONE, ZERO, ZERO
    for x in xs:
        own = (x - ANCHOR) * inverse
        product = product * (x * inverse)
        excess = excess + own * (1 + excess)
        squares = squares + own * own
    is_near = squares < NEAR_ONE**2
    rounded = m.where(is_near, 1 + excess, product)
    return m.log(rounded) + m.where(is_near, (excess - (rounded - 1)) / rounded, 0)
