"""Sufficient statistics, found from the traced log density: where it separates, sums over the rows stand for them.

The log density is expanded about an *anchor* value a, as f(x) = f(a) + Σ cᵢ(parameters)·tᵢ(x, a). The statistics are
the sums of the tᵢ. With the anchor among the data they stay small, so that an offset costs no digits.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, Expr, substitute, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.separate import separate
from thetahat.models import terms
from thetahat.models.coordinates import Coordinates
from thetahat.typing import Floats

ANCHOR = symbol("anchor")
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
    sums = rows.sums(_summing(statistics, tuple(rows.columns)), anchors[filled, None], filled)
    if not np.all(abs(sums) < LARGEST) or np.any((sums != 0) & (abs(sums) < 1 / LARGEST)):
        return None
    columns = {"anchor": anchors[filled], "n": rows.n[filled]}
    columns |= {f"sum {i}": column.copy() for i, column in enumerate(sums.T)}
    return Rows(columns, np.append(0, np.cumsum(rows.sizes > 0)))


@cache
def _summing(statistics: tuple[Expr, ...], columns: tuple[str, ...]) -> Kernel:
    return kernel_of(terms.weighted(statistics, columns), columns, ("anchor",))
