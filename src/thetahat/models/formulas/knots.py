"""The function `s` of a formula: its options, and the knots and basis that it learns from the fitted rows."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.models.formulas.expression import MOST_BASIS
from thetahat.models.formulas.splines import BSplines, in_order
from thetahat.models.formulas.weighted import Column, ColumnInMemory
from thetahat.typing import Floats

# By default there is a knot for every few rows, within limits (after Ruppert, 2002).
ROWS_A_KNOT, FEWEST_KNOTS, MOST_KNOTS, MOST_KNOTS_WITH_BY = 4, 10, 40, 20
BASES = {"cr": False, "tp": False, "cc": True}  # mgcv's names, and whether each is cyclic
COINCIDENT = 1e-7  # a gap between knots, as a share of the usual one


class Options(NamedTuple):
    """The checked arguments of `s`."""

    k: int | None
    most: int  # knots, by default
    is_cyclic: bool
    period: float | None


def s(
    x: np.ndarray,
    k: object = None,
    bs: object = None,
    period: object = None,
    has_by: bool = False,
    *,
    _state: dict[str, object],
) -> np.ndarray:
    """Return x, having learnt a basis from its unweighted values if the state is empty."""
    if not _state:
        if np.ndim(x) != 1 or x.dtype.kind not in "biuf":
            raise DataError("s() takes a column of numbers. For a category write C(g), or (1 | g).")
        ordered = np.sort(x.astype(float, copy=False))
        if not np.isfinite(ordered[[0, -1]]).all():
            raise DataError("Every value in s() must be a finite number.")
        arguments = {"k": k, "bs": bs, "period": period, "has_by": has_by}
        learn(_state, arguments, _Ordered(ordered))
    return x


def learn(state: dict[str, object], arguments: Mapping[str, object], values: Column) -> None:
    """Fill in the knots and the basis from all the rows. With one distinct value there are none."""
    options = _checked(arguments)
    count, low, high = values.fold(_extent, _merged_extents)
    distinct = len(values.fold(_least_distinct, _merged_distinct))
    if distinct == 1:
        state.update(knots=np.array([low]), is_cyclic=False, mixing=np.zeros((3, 0)))
        return
    size = min(options.k or int(np.clip(count // ROWS_A_KNOT, FEWEST_KNOTS, options.most)), distinct)
    if options.is_cyclic:
        # Without a period, the ends are one usual gap apart, as hours from 0 to 23 and months from 1 to 12 are.
        period = options.period or (high - low) * distinct / (distinct - 1)
        knots = low + np.linspace(0, period, max(size, 3) + 1)
    else:
        knots = np.concatenate([[low], values.distinct_quantiles(np.linspace(0, 1, size)[1:-1], low, high), [high]])
        gaps = np.diff(knots)
        knots = np.append(knots[:-1][gaps > COINCIDENT * np.quantile(gaps, 0.75)], high)
    splines = BSplines(knots, options.is_cyclic)
    sums = values.fold(splines.sums, _added)
    state.update(knots=knots, is_cyclic=options.is_cyclic, mixing=splines.mixing(sums))


def _checked(arguments: Mapping[str, object]) -> Options:
    k, bs, period = (arguments.get(name) for name in ("k", "bs", "period"))
    if k is not None and not (isinstance(k, int) and 3 <= k <= MOST_BASIS):
        raise DataError(f"k in s() is the number of knots: a whole number from 3 to {MOST_BASIS:,}.")
    if bs == "re":
        raise DataError('For s(g, bs="re") write the random effect (1 | g).')
    if bs is not None and not (isinstance(bs, str) and bs in BASES):
        raise unknown("value of bs", bs, BASES)
    if period is not None and not (isinstance(period, Real) and 0 < float(period) < np.inf):
        raise DataError("period in s() is the length of the cycle, such as 24: one positive number.")
    if period is not None and bs is not None and not BASES[str(bs)]:
        raise DataError(f"period makes a smooth cyclic, which bs={bs!r} is not. Leave bs out.")
    most = MOST_KNOTS_WITH_BY if arguments.get("has_by") else MOST_KNOTS
    length = float(period) if isinstance(period, Real) else None
    return Options(k, most, length is not None or BASES.get(str(bs), False), length)


class _Ordered(ColumnInMemory):
    """Unweighted values in ascending order, whose quantiles need no further sorting."""

    def __init__(self, values: Floats) -> None:
        super().__init__(values, np.broadcast_to(1.0, len(values)))

    def distinct_quantiles(self, shares: Floats, low: float, high: float) -> Floats:
        distinct = _distinct(self._values)
        ranks = shares * (len(distinct) - 1)
        below, above = distinct[np.floor(ranks).astype(int)], distinct[np.ceil(ranks).astype(int)]
        return below + (above - below) * (ranks % 1)


# Summaries of a block and ways to merge them. They are sent to workers, so they are not closures.


def _extent(values: Floats, weights: Floats) -> Floats:
    """Return the number of rows, and the least and the greatest value. Fractional weights count no rows."""
    is_whole = weights.strides == (0,) or not np.any(weights % 1)
    return np.array([weights.sum() if is_whole else len(weights), values.min(), values.max()])


def _merged_extents(extents: list[Floats]) -> Floats:
    counts, lows, highs = np.transpose(extents)
    return np.array([counts.sum(), lows.min(), highs.max()])


def _distinct(ordered: Floats) -> Floats:
    is_new = np.append(True, ordered[1:] > ordered[:-1])
    return ordered if is_new.all() else ordered[is_new]


def _least_distinct(values: Floats, weights: Floats) -> Floats:
    return _distinct(in_order(values, weights)[0])[:MOST_BASIS]


def _merged_distinct(each: list[Floats]) -> Floats:
    return np.unique(np.concatenate(each))[:MOST_BASIS]


def _added(each: list[Floats]) -> Floats:
    return np.asarray(np.sum(each, axis=0))
