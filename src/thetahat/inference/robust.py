"""Sandwich errors, which hold also where the family is wrong."""

from typing import Any

import numpy as np

from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO
from thetahat.model import terms
from thetahat.model.base import information
from thetahat.model.blockwise import over_rows
from thetahat.solve.board import Board
from thetahat.solve.estimates import BOUNDARY, CONVERGED, Estimates


def sandwich(model: Any, fitted: Estimates) -> Estimates:
    """H⁻¹·Σ w·s·sᵀ·H⁻¹ at the estimates, which stay as they are. A limit's errors come from the limit's own model."""
    groups, board, k = np.flatnonzero(fitted.status == CONVERGED), Board(model, fitted), model.size
    board.se[fitted.status > BOUNDARY] = board.cov[fitted.status > BOUNDARY] = np.nan
    for limit, reached, theirs in fitted.limits:
        board.boundary(np.flatnonzero(reached), limit, sandwich(theirs.model, theirs))
    if len(groups) and fitted.points is not None:
        points = fitted.points[groups]
        bread = np.linalg.inv(information(model.sums(points, groups), k))
        meat = -information(_squared_scores(model, points, groups), k)
        board.record(groups, points, board.values[groups], model.report(points)[1], bread @ meat @ bread)
    return board.result


@over_rows
def _squared_scores(model: Any, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    rows, kinds = model.sample.unified
    value = model.coordinates.of_any_row(kinds, model.column_names(rows))
    s = [derivative(value, eta) for eta in model.coordinates.etas]
    outputs = terms.weighted([ZERO, *s, *(a * b for i, a in enumerate(s) for b in s[: i + 1])], tuple(rows.columns))
    return model.summed(rows, outputs, points, groups)
