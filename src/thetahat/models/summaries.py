"""Where a formula separates, sums over the rows stand for them."""

from __future__ import annotations

from functools import cache

import numpy as np

from thetahat.data.rows import Rows
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, Expr, substitute, symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.separate import separate
from thetahat.models import terms
from thetahat.models.coordinates import Coordinates

ANCHOR = symbol("anchor")


def statistics_of(coordinates: Coordinates, kind: str, sign: int) -> tuple[Expr, ...] | None:
    """For `summarised`, if a part of this kind has sufficient statistics."""
    summary = None if kind == "between" else summary_of(coordinates, kind, ("x",), sign)
    return summary and summary[0]


@cache
def summary_of(
    coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int
) -> tuple[tuple[Expr, ...], Kernel] | None:
    """The sufficient statistics, and a kernel that makes the objective from their sums."""
    if not set(columns) <= {"x", "w"}:
        return None
    value = coordinates.log_probability(kind, columns)
    expansion = separate(value, terms.X, ANCHOR)
    if not expansion:
        return None
    sums = [symbol(f"sum {i}") for i in range(len(expansion))]
    change: Expr = sum((c * total for c, total in zip(expansion.values(), sums, strict=True)), ZERO)
    whole = sign * (symbol("n") * substitute(value, terms.X, ANCHOR) + change)
    return (
        tuple(expansion),
        kernel_of(tuple(jet(whole, coordinates.etas)), ("anchor", "n", *(s.tag for s in sums)), coordinates.columns),
    )


@cache
def _summing(statistics: tuple[Expr, ...], columns: tuple[str, ...]) -> Kernel:
    return kernel_of(terms.weighted(statistics, columns), columns, ("anchor",))


def summarised(rows: Rows, statistics: tuple[Expr, ...], anchors: np.ndarray) -> Rows | None:
    filled = np.flatnonzero(rows.sizes)
    sums = rows.sums(_summing(statistics, tuple(rows.columns)), anchors[filled, None], filled)
    if not np.all(abs(sums) < 1e150) or np.any((sums != 0) & (abs(sums) < 1e-150)):  # squares left the floats
        return None
    columns = {"anchor": anchors[filled], "n": rows.n[filled]} | {f"sum {i}": s.copy() for i, s in enumerate(sums.T)}
    return Rows(columns, np.append(0, np.cumsum(rows.sizes > 0)))
