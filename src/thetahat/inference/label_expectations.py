"""The expectations of expected.py for a family of labels, as plain sums over the labels that a row could have had.

A row's skewness has q³ entries, which is too many to trace for dozens of labels. Only its product with the covariance V
of the row's coordinates is needed: Σ p·(sᵀ·V·s + trace(V·H))·s over the labels, each with its probability p, score s
and Hessian H.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import ZERO, lift, substitute
from thetahat.kernels.kernel import Kernel
from thetahat.models import terms
from thetahat.models.terms import COVARIATE

if TYPE_CHECKING:
    from thetahat.models.coordinates import Coordinates
    from thetahat.typing import Floats


class LabelExpectations:
    """Those of some rows, each times its weight. `at` has their coordinates, and `columns` their data."""

    def __init__(self, coordinates: Coordinates, at: Floats, columns: Mapping[str, np.ndarray]) -> None:
        self._inputs = {name: column for name, column in columns.items() if name.startswith(COVARIATE)}
        self._jets = _jets_of(coordinates, tuple(self._inputs))
        self._at = at
        self._weights = np.broadcast_to(columns.get("w", 1.0), len(at))[:, None]

    def information(self) -> Floats:
        """Return E[s·sᵀ], as (rows, q, q)."""
        _, masses, scores = self._evaluated()
        return (masses[..., None] * scores).mT @ scores

    def skewness_times(self, cov: Floats) -> Floats:
        """Return Σ cov[a, b]·K[a, b, c] over a and b, as (rows, q). `cov` is (rows, q, q)."""
        values, masses, scores = self._evaluated()
        row, column = np.tril_indices(cov.shape[1])
        entries = cov[:, row, column] * np.where(row == column, 1, 2)
        hessians, of_label = np.unique(self._jets.hessians, axis=0, return_inverse=True)  # a softmax has only one
        traces = np.empty((len(values), len(hessians)))
        for at, places in enumerate(hessians):
            is_used = places != _Jets.PLACE_OF_ZERO
            traces[:, at] = np.vecdot(entries[:, is_used], values[:, places[is_used]])
        factors = masses * (np.vecdot(scores @ cov, scores) + traces[:, of_label.ravel()])
        return (np.where(masses > 0, factors, 0)[:, None] @ scores)[:, 0]

    def _evaluated(self) -> tuple[Floats, Floats, Floats]:
        """Return the kernel's values, the weighted probabilities as (rows, labels), and scores as (rows, labels, q)."""
        columns = (column.astype(float) for column in self._inputs.values())
        values = np.array(np.broadcast_arrays(*self._jets.kernel(*self._at.T, *columns), self._at[:, 0])[:-1]).T
        masses = self._weights * np.exp(values[:, self._jets.values])
        return values, masses, np.where(masses[..., None] > 0, values[:, self._jets.scores], 0)


class _Jets:
    """A kernel of every label's log probability and its derivatives, which gives each distinct formula once.

    Attributes:
        values, scores, hessians: Their places among the kernel's outputs, with a first axis of labels.
    """

    PLACE_OF_ZERO = 0

    def __init__(self, coordinates: Coordinates, columns: tuple[str, ...]) -> None:
        log_probability, q = coordinates.log_probability("exact", columns), len(coordinates.etas)
        positions = range(len(coordinates.family.levels or ()))
        jets = [jet(substitute(log_probability, terms.X, lift(x)), coordinates.etas) for x in positions]
        distinct = {ZERO: self.PLACE_OF_ZERO}
        places = np.array([[distinct.setdefault(output, len(distinct)) for output in each] for each in jets])
        self.values, self.scores, self.hessians = places[:, 0], places[:, 1 : 1 + q], places[:, 1 + q :]
        self.kernel = Kernel(list(distinct), (*coordinates.columns, *columns), (), coordinates.absorbing)


@cache
def _jets_of(coordinates: Coordinates, columns: tuple[str, ...]) -> _Jets:
    return _Jets(coordinates, columns)
