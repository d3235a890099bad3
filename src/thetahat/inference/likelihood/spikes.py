"""Keeps an interval's search off the spike where an end of the distribution touches an observation.

The likelihood is multiplied by P(X ≤ x₁)/P(X ≤ x₂), where x₁ and x₂ are the two least values, or by the like ratio
at the upper end. That vanishes on the spike and matters little elsewhere, as the penalty of Hall and Wang (2005) does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.rows import Rows
from thetahat.inference.likelihood.optimum import Optimum, Sums
from thetahat.kernels.calculus import jet
from thetahat.models import terms
from thetahat.optimize.newton import maximize
from thetahat.optimize.step import PEAK
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.plain import PlainModel


def maximum_without_spikes(model: PlainModel, plain: Optimum, groups: Ints, is_upper: Bools) -> Optimum:
    """Return the maximum of the penalised likelihood for these groups, and NaN for the others.

    `is_upper` says for every group whether the end that moves is the upper one.
    """
    sums = _penalised_sums(model, is_upper)
    runs = maximize(sums, plain.points[None, groups], groups, model.n, model.reach).pick(0)
    points, loglik = np.full_like(plain.points, np.nan), np.full(len(model.n), np.nan)
    # Where the penalised maximum lies towards a limit, the search starts from the plain one.
    points[groups] = np.where((runs.state == PEAK)[:, None], runs.points, plain.points[groups])
    loglik[groups] = runs.value
    return Optimum(points, loglik, sums)


def _penalised_sums(model: PlainModel, is_upper: Bools) -> Sums:
    """Return `model.sums` with the penalty, which is the likelihood of two censored rows of opposite weights."""
    exact = next(part.rows for part in model.sample.subsample.parts if part.kind == "exact")
    penalties = []
    for kind, sign, is_guarded in (("below", 1, ~is_upper), ("above", -1, is_upper)):
        rows = _two_outermost(exact, sign, is_guarded)
        if len(rows):
            log_tail = model.coordinates.log_probability(kind, ("x", "w"))
            penalties.append((rows, terms.weighted(jet(log_tail, model.coordinates.etas), ("x", "w"))))

    def sums(points: Floats, groups: Ints) -> Floats:
        total = model.sums(points, groups)
        for rows, outputs in penalties:
            total = total + model.summed(rows, outputs, points, groups)
        return total

    return sums


def _two_outermost(rows: Rows, sign: int, is_guarded: Bools) -> Rows:
    """Return x₁ with its weight and x₂ with minus that, for each guarded group. A `sign` of −1 takes the greatest."""
    x = sign * rows["x"].astype(float)
    first = rows.reduce(np.minimum, x, np.inf)
    is_first = x == first[rows.owners]
    second = rows.reduce(np.minimum, np.where(is_first, np.inf, x), np.inf)
    weight = rows.reduce(np.add, rows.weights * is_first, 0.0)
    columns = {"x": sign * np.column_stack([first, second]).ravel(), "w": np.outer(weight, [1, -1]).ravel()}
    return Rows(columns, 2 * np.arange(len(first) + 1)).where(np.repeat(is_guarded & np.isfinite(second), 2))
