"""The grouped effects on one group's rows, and the information that they share with dense coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.kernels.lazy import cached_property
from thetahat.models.marginal.elimination import Factor, Pattern
from thetahat.models.marginal.rows import add_level_products
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.marginal.rows import GroupRows
    from thetahat.models.marginal.split import Split
    from thetahat.models.marginal.spreads import Spread


class Effects:
    """The E effects that each row has, of the `size` that there are. Those are numbered as in a `JointPrecision`.

    Attributes:
        spans: Each term's places among the E. `counts` has its number of levels.
        coordinates: The row coordinate of each of the E.
        offsets: The number of each one's first level.
        columns: (E, rows), in their spreads' frames.
        cells: (E, rows): the numbers of each row's effects.
        places: For each pair e ≤ f, where each row's entry lies in the `pattern`.
    """

    def __init__(self, rows: GroupRows, terms: Sequence[GroupedTerm], spreads: Sequence[Spread]) -> None:
        self.rows = rows
        self.counts = [term.count for term in terms]
        widths = [spread.width for spread in spreads]
        ends = np.cumsum([0, *widths]).tolist()
        self.spans = list(map(slice, ends[:-1], ends[1:]))
        owners = [term for term in terms for _ in term.columns]
        self.coordinates = [rows.coordinate_of(term.param) for term in owners]
        sizes = [term.count for term in owners]
        self.offsets, self.size = np.cumsum([0, *sizes])[:-1], sum(sizes)

        self.columns = np.empty((len(owners), rows.length))
        self.cells = np.empty((len(owners), rows.length), np.intp)
        for term, spread, own in zip(terms, spreads, self.spans, strict=True):
            self.columns[own] = rows.effect_columns(term, spread.frame)
            self.cells[own] = rows.codes(term) + self.offsets[own, None]

        pairs = list(combinations(range(len(owners)), 2))
        sides = [[np.zeros(0, np.intp)], [np.zeros(0, np.intp)]]
        for e, f in pairs:
            is_one_factor = owners[e].factor == owners[f].factor  # then even a level without rows has the entry
            for side, each in zip(sides, (e, f), strict=True):
                side.append(self.offsets[each] + np.arange(sizes[each]) if is_one_factor else self.cells[each])
        self.pattern = Pattern(sizes, np.concatenate(sides[0]), np.concatenate(sides[1]))
        self.places = {(e, f): self.pattern.places(self.cells[e], self.cells[f]) for e, f in pairs}
        self.places |= {(e, e): self.pattern.diagonal[cells] for e, cells in enumerate(self.cells)}

    def loadings(self, outer: Floats, split: Split) -> Floats:
        """Return what each row's standard normal effects are multiplied by, as (E, rows)."""
        loadings = np.empty_like(self.columns)
        for spread, span, own in zip(split.grouped, split.spans, self.spans, strict=False):
            root = spread.root(outer[span]).value
            loadings[own] = root.T @ self.columns[own] if spread.width > 1 else root * self.columns[own]
        return loadings

    def add_times(self, etas: Floats, loadings: Floats, effects: Floats) -> None:
        """Add these effects to the row coordinates, which are (R, rows)."""
        for a, loading, cells in zip(self.coordinates, loadings, self.cells, strict=True):
            etas[a] += loading * effects[cells]

    def transposed(self, loadings: Floats, scores: Floats) -> Floats:
        """Return derivatives in the effects, from those (R, rows) in the row coordinates."""
        products = loadings * scores[self.coordinates]
        return np.bincount(self.cells.ravel(), products.ravel(), self.size).astype(float, copy=False)

    def cross(self, loadings: Floats, weights: Floats) -> Floats:
        """Return the information between the effects and the model's coordinates, as (size, k)."""
        rows = self.rows
        total = np.zeros((self.size, 1, rows.model.size))
        for stretch, design in rows.designs():
            weighted = {a: rows.weighted(design, weights[a, :, stretch]) for a in set(self.coordinates)}
            for e, a in enumerate(self.coordinates):
                add_level_products(total, self.cells[e, stretch], loadings[e, None, stretch], weighted[a], rows.length)
        return total[:, 0]


class System:
    """The factored information of the grouped effects, with a border of b dense directions.

    Args:
        effects, loadings: The grouped effects.
        weights: The rows' information in their row coordinates, as (R, R, rows).
        directions, prior: The border, from `conditioning.border_of`. Those with a prior are *latent*, like the effects.
        damping: What is added to the prior precision of all that is latent.

    Raises:
        LinAlgError: If the information is not positive definite.
    """

    def __init__(
        self, effects: Effects, loadings: Floats, weights: Floats, directions: Floats, prior: Floats, damping: float
    ) -> None:
        self._effects, self._weights, self._directions = effects, weights, directions
        self.loadings, self.damping = loadings, damping
        self._factor = Factor(effects.pattern, self.matrix())
        self._latent = int(prior.trace())
        self._root: np.ndarray = np.zeros((0, 0))  # the Cholesky factor of the border's Schur complement
        self._followers = np.zeros((effects.size, 0))  # how the effects' modes move with each direction
        if directions.size:
            information, slopes = self.reduced
            self._root = np.linalg.cholesky(directions.T @ information @ directions + (1 + damping) * prior)
            self._followers = slopes @ directions
        logs = 2 * np.log(self._root.diagonal())
        self.latent_log_determinant = self._factor.log_determinant + float(logs[: self._latent].sum())
        self.log_determinant = self._factor.log_determinant + float(logs.sum())

    def matrix(self) -> Floats:
        """Return the information of the grouped effects, in the form of their pattern."""
        effects = self._effects
        values = np.zeros(effects.pattern.length)
        for (e, f), places in effects.places.items():
            weights = self._weights[effects.coordinates[e], effects.coordinates[f]]
            np.add.at(values, places, weights * self.loadings[e] * self.loadings[f])
        values[effects.pattern.diagonal] += 1 + self.damping
        return values

    def reduced_at(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the information of the model's k coordinates once the effects are eliminated, and the modes' slopes.

        The `weights` may differ from the system's own only in row coordinates that have no effects.
        """
        cross = self._effects.cross(self.loadings, weights)
        slopes = -self._factor.solve(cross)
        return self._effects.rows.gram(weights) + cross.T @ slopes, slopes

    @cached_property
    def reduced(self) -> tuple[Floats, Floats]:
        """The same at the system's own weights."""
        return self.reduced_at(self._weights)

    @cached_property
    def inverse(self) -> Floats:
        """The covariance of the grouped effects given the border, in the form of their pattern."""
        return self._factor.inverse()

    @cached_property
    def _border_covariance(self) -> Floats:
        return np.asarray(scipy.linalg.cho_solve((self._root, True), np.eye(len(self._root)), check_finite=False))

    def solve(self, score: Floats) -> Floats:
        """Return Newton's step for all that is latent: the effects, and then the penalised directions."""
        count, latent = self._effects.size, self._latent
        grouped = self._factor.solve(score[:count])
        if not latent:
            return grouped
        followers, root = self._followers[:, :latent], self._root[:latent, :latent]
        dense = scipy.linalg.cho_solve((root, True), score[count:] + score[:count] @ followers, check_finite=False)
        return np.concatenate([grouped + followers @ dense, dense])

    def solve_effects(self, scores: Floats) -> Floats:
        """Return Newton's steps for the effects alone, from one score in each column."""
        return self._factor.solve(scores)

    def leverages(self, penalised: Floats) -> Floats:
        """Return half the slope of the log determinant in the σ of each penalised direction, at constant weights."""
        products = penalised.T @ self.reduced[0] @ self._directions
        return np.asarray((products * self._border_covariance[: self._latent]).sum(axis=1))

    def covariances_with_rows(self, among: Sequence[int]) -> tuple[dict[int, Floats], dict[tuple[int, int], Floats]]:
        """Return each row's covariances that involve some of its row coordinates.

        The first are those of each such coordinate with the row's effects, as (E, rows). The second are those of each
        pair a ≤ b of them, as (rows,).
        """
        effects, loadings, rows = self._effects, self.loadings, self._effects.rows
        with_effects = {a: np.zeros_like(loadings) for a in among}
        for (e, f), places in effects.places.items():
            entries = self.inverse[places]
            with_effects[effects.coordinates[f]][e] += entries * loadings[f]
            if e != f:
                with_effects[effects.coordinates[e]][f] += entries * loadings[e]
        variances = {pair: np.zeros(rows.length) for pair in combinations_with_replacement(among, 2)}
        for (a, b), variance in variances.items():
            for e in (e for e, own in enumerate(effects.coordinates) if own == a):
                variance += loadings[e] * with_effects[b][e]

        for stretch, design in rows.designs() if self._directions.size else ():
            followers = self._followers[effects.cells[:, stretch]]  # (E, rows, b)
            slopes = {a: design[rows.spans[a]].T @ self._directions[rows.spans[a]] for a in among}
            for e, a in enumerate(effects.coordinates):
                slopes[a] += loadings[e, stretch, None] * followers[e]
            with_border = {a: slopes[a] @ self._border_covariance for a in among}
            for a in among:
                with_effects[a][:, stretch] += np.einsum("eib,ib->ei", followers, with_border[a])
            for (a, b), variance in variances.items():
                variance[stretch] += np.einsum("ib,ib->i", slopes[a], with_border[b])
        return with_effects, variances
